//! Seeded properties of every parser of text, on files made here.

use std::io::Write;

use iotape_traces::Op;
use iotape_traces::import::Format;

use crate::{Row, SECOND, as_rows, convert};

const TEXT: [Format; 13] = [
    Format::Fio,
    Format::Blkparse,
    Format::Msr,
    Format::Alibaba,
    Format::Tencent,
    Format::Spc,
    Format::Csv,
    Format::Ftrace,
    Format::Biosnoop,
    Format::FioLatency,
    Format::Disksim,
    Format::Mqsim,
    Format::Systor,
];

fn rows(rng: &mut fastrand::Rng, format: Format) -> Vec<Row> {
    let tick = match format {
        Format::Tencent => SECOND,
        Format::FioLatency => 1_000_000,
        Format::Mqsim => 100_000,
        _ => 1000,
    };
    (0..rng.u64(3..40))
        .map(|index| (index * tick * 3, rng.bool(), rng.u64(..1 << 32), rng.u64(1..999)))
        .collect()
}

fn lines(format: Format, rows: &[Row]) -> (&'static str, Vec<String>) {
    let line = |&(time, writes, sector, sectors): &Row| {
        let (offset, bytes, [letter, word]) =
            (sector * 512, sectors * 512, if writes { ["W", "write"] } else { ["R", "read"] });
        let seconds = format!("{}.{:09}", time / SECOND, time % SECOND);
        match format {
            Format::Fio => format!("{} /my data/a b {word} {offset} {bytes}", time / 1000),
            Format::Blkparse => {
                format!("  8,0    1  7  {seconds}  99  Q  {letter}S {sector} + {sectors} [my app]")
            }
            Format::Msr => {
                format!("{},web,1,{word},{offset},{bytes},20", 128_166_372_003_061_629 + time / 100)
            }
            Format::Alibaba => {
                format!("4,{letter},{offset},{bytes},{}", 1_577_808_000_000_000 + time / 1000)
            }
            Format::Tencent => format!(
                "{},{sector},{sectors},{},1063",
                1_538_323_200 + time / 1_000_000_000,
                u8::from(writes)
            ),
            Format::Spc => format!("0,{sector},{bytes},{letter},{}", &seconds[..seconds.len() - 3]),
            Format::Ftrace => format!(
                "  my app-99  [001] ..... {seconds}: block_rq_issue: 8,0 {letter}S {bytes} () {sector} + {sectors} be,0,4 [my app]"
            ),
            Format::Biosnoop => {
                format!(
                    "{}  my app  99  sda  {letter} {sector} {bytes:<7}   0.25",
                    &seconds[..seconds.len() - 3]
                )
            }
            Format::FioLatency => {
                format!("{}, 81234, {}, {bytes}, {offset}, 0", time / 1_000_000, u8::from(writes))
            }
            Format::Disksim => format!(
                "{}.{:06} 0 {sector} {sectors} {}",
                time / 1_000_000,
                time % 1_000_000,
                u8::from(!writes)
            ),
            Format::Mqsim => format!("{time} 0 {sector} {sectors} {}", u8::from(!writes)),
            Format::Systor => format!(
                "{}.{:09},0.000412,{letter},3,{offset},{bytes}",
                1_455_645_600 + time / SECOND,
                time % SECOND
            ),
            _ => format!(",{time},,,,1,1,,0,aio,{word},/my data/a b,{offset},{bytes},{bytes}"),
        }
    };
    let header = match format {
        Format::Fio => "fio version 3 iolog",
        Format::Blkparse => "#Maj,Mn CPU SeqNo Seconds PID Evt Typ Sector +Len Description",
        Format::Msr => "Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime",
        Format::Alibaba => "device_id,opcode,offset,length,timestamp",
        Format::Tencent => "Timestamp,Offset,Size,IOType,VolumeID",
        Format::Ftrace => "cpus=2",
        Format::Biosnoop => "TIME(s) COMM PID DISK T SECTOR BYTES LAT(ms)",
        Format::FioLatency => "time,latency,direction,bytes,offset,priority",
        Format::Disksim | Format::Mqsim => "time device sector sectors flags",
        Format::Systor => "Timestamp,Response,IOType,LUN,Offset,Size",
        Format::Spc => "ASU,LBA,Size,Opcode,Timestamp",
        _ => {
            "due_ns,submit_ns,accept_ns,complete_ns,reap_ns,pid,tid,queue,batch,api,op,path,offset,length,result"
        }
    };
    (header, rows.iter().map(line).collect())
}

/// Saves lines as some person or program might.
fn save(rng: &mut fastrand::Rng, format: Format, header: &str, mut lines: Vec<String>) -> Vec<u8> {
    let at = rng.usize(1..lines.len());
    lines.swap(at - 1, at);
    if rng.bool() {
        lines.insert(0, header.into());
    }
    if header.contains(',') && format != Format::Blkparse {
        let (delimiter, quote) =
            ([",", ";", "\t", ", "][rng.usize(..4)], ["", "\""][rng.usize(..2)]);
        lines.iter_mut().for_each(|line| {
            *line = format!(
                "{quote}{}{quote}",
                line.replace(',', &format!("{quote}{delimiter}{quote}"))
            )
        });
    }
    for extra in ["", "# a comment, 1, 2", "  "] {
        lines.insert(rng.usize(..lines.len()), extra.into());
    }
    let text = ["", "Our storage trace\n"][rng.usize(..2)].to_owned()
        + &lines.join(["\n", "\r\n", "\r"][rng.usize(..3)])
        + "\n";
    let text = if rng.bool() { text.to_uppercase() } else { text };
    let marked = format!("\u{feff}{text}");
    let bytes = match rng.u8(..5) {
        0 => marked.into_bytes(),
        1 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        2 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into_bytes(),
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&bytes).unwrap();
    [gzip.finish().unwrap(), zstd::encode_all(&bytes[..], 1).unwrap(), bytes][rng.usize(..3)]
        .clone()
}

fn for_each_text_format(property: impl Fn(&mut fastrand::Rng, Format, &[Row])) {
    for (format, seed) in TEXT.into_iter().flat_map(|format| std::iter::repeat(format).zip(0..60)) {
        println!("{format:?}, seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let rows = rows(&mut rng, format);
        property(&mut rng, format, &rows);
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    for_each_text_format(|rng, format, rows| {
        let (header, lines) = lines(format, rows);
        let (report, requests) = convert(&[&save(rng, format, header, lines)], |_| {}).unwrap();
        assert_eq!((report.format, as_rows(&requests)), (format, rows.to_vec()));
    });
}

#[test]
fn a_torn_line_is_named_or_skipped_and_counted() {
    for_each_text_format(|rng, format, rows| {
        let (mut lines, at) = (lines(format, rows).1, rng.usize(1..rows.len()));
        let kept = rng.usize(6..lines[at].len() / 2);
        lines[at].truncate(kept);
        let text = lines.join("\n") + "\n";
        let message = convert(&[text.as_bytes()], |_| {}).unwrap_err().to_string();
        assert!(
            message.contains(&format!("line {}: ", at + 1))
                && message.contains("left out and counted"),
            "{message}"
        );
        let (report, requests) =
            convert(&[text.as_bytes()], |options| options.skip_bad = true).unwrap();
        assert_eq!(
            (report.skipped, as_rows(&requests)),
            (1, [&rows[..at], &rows[at + 1..]].concat())
        );
    });
}

#[test]
fn a_lone_time_far_ahead_is_the_line_that_is_blamed() {
    for_each_text_format(|rng, format, rows| {
        let (mut damaged, at) = (rows.to_vec(), rng.usize(1..rows.len() - 1));
        damaged[at].0 += 1000 * SECOND;
        let text = lines(format, &damaged).1.join("\n") + "\n";
        let message = convert(&[text.as_bytes()], |_| {}).unwrap_err().to_string();
        assert!(message.contains(&format!("line {}: its time is", at + 1)), "{message}");
        let (_, requests) = convert(&[text.as_bytes()], |options| options.skip_bad = true).unwrap();
        assert_eq!(as_rows(&requests), [&rows[..at], &rows[at + 1..]].concat());
    });
}

#[test]
fn what_could_be_misread_is_refused_with_its_cause() {
    let msr = "128172300283436651,web,0,Write,0,512,9\n";
    for (text, cause) in [
        (&*format!("{}{msr}{msr}", &msr[1..]), "line 1: its time is years before"),
        ("1 /d/data add\n2 /d/data read 0 512\n3 /d/ta read 0 512\n", "line 3: the log never adds"),
        ("1 /a read 0 512\n2 /a wri3 /a write 0 512\n", "line 2: its file name"),
        ("fio version 3 iolog\n1 /a wrte 0 x\n2 /a read 0 512\n", "line 2"),
        ("fio version 4 iolog\n2 /a read 0 512\n", "version \"4\" is unknown"),
        ("8,0 0 2 0.1 1 G W 8 + 8 [a]  8,0 0 3 0.2 1 Q R 16 + 8 [a]\n", "two events"),
        ("0,0,512,r,0.1\n0,0,512,r,0.21,8,512,w,0.3\n", "line 2: it has 9 cells"),
        ("device_id,kind,length,offset,timestamp\n1,R,512,8192,7\n", "no column named opcode"),
        ("submit_ns,op,path,offset\n1,read,a,0\n", "no column named length"),
        ("submit_ns,op,path,offset,length\n1577808000000000000,read,a,0,1\n", "1970"),
        ("submit_ns,op,path,offset,length,segments\n1,read,a,0,1,70000\n", "too large"),
    ] {
        let message = convert(&[text.as_bytes()], |_| {}).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_cut_archive_and_an_overlong_line_can_be_skipped() {
    let rows: Vec<Row> = (0..2000).map(|index| (index * 1000, false, index * 7919, 8)).collect();
    let text = lines(Format::Alibaba, &rows).1.join("\n") + "\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let overlong = text.replacen('\n', &format!("\n{}\n", "\0".repeat(200_000)), 1);
    for (file, cause, least) in [
        (&gzip[..gzip.len() / 2], "cut short", 500),
        (overlong.as_bytes(), "line 2: it is over", 2000),
    ] {
        assert!(convert(&[file], |_| {}).unwrap_err().to_string().contains(cause));
        let (report, requests) = convert(&[file], |options| options.skip_bad = true).unwrap();
        assert!(
            report.skipped == 1 && requests.len() >= least && rows.starts_with(&as_rows(&requests))
        );
    }
}

#[test]
fn a_spreadsheets_rounding_is_named() {
    let message = |text: &str| convert(&[text.as_bytes()], |_| {}).unwrap_err().to_string();
    assert!(
        message("1.28E+17,web,1,Read,0,512,20\n")
            .contains("line 1: the timestamp \"1.28E+17\" looks rounded")
    );
    assert!(message(&"128166372003061000,web,1,Read,0,512,20\n".repeat(3)).contains("ends in 000"));
    assert!(message("0,R,0,512,1\n#REF!,R,0,512,2\n").contains("line 2"));
    let (_, exact) = convert(&[b"0,0,512,r,0\n0,8,5.12E+02,w,1E-06\n"], |_| {}).unwrap();
    assert_eq!(as_rows(&exact)[1], (1000, true, 8, 1));
}

#[test]
fn a_version_2_iolog_waits_in_milliseconds_from_its_start() {
    let (_, requests) = convert(&[b"fio version 2 iolog\nf add\nf read 0 512\nf wait 5 0\nf trim 0 512\nf wait 7 0\nf datasync 0 0\n"], |_| {}).unwrap();
    assert_eq!(
        requests.iter().map(|request| (request.submit, request.op)).collect::<Vec<_>>(),
        [(0, Op::Read), (5_000_000, Op::Discard), (7_000_000, Op::Fdatasync)]
    );
}
