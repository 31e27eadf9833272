//! Seeded properties of every parser, on files made here.

use std::io::{Cursor, Write};

use iotape_traces::import::{Events, Format, Input, Options, Report, import};
use iotape_traces::{Error, Op, Request, Trace};

/// Time in nanoseconds, whether it writes, sector, and sectors.
type Row = (u64, bool, u64, u64);

const SECOND: u64 = 1_000_000_000;

const TEXT: [Format; 7] = [
    Format::Fio,
    Format::Blkparse,
    Format::Msr,
    Format::Alibaba,
    Format::Tencent,
    Format::Spc,
    Format::Csv,
];

fn rows(rng: &mut fastrand::Rng, format: Format) -> Vec<Row> {
    let tick = if format == Format::Tencent { SECOND } else { 1000 };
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
            _ => format!(",{time},,,,1,1,,0,aio,{word},/my data/a b,{offset},{bytes},{bytes}"),
        }
    };
    let header = match format {
        Format::Fio => "fio version 3 iolog",
        Format::Blkparse => "#Maj,Mn CPU SeqNo Seconds PID Evt Typ Sector +Len Description",
        Format::Msr => "Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime",
        Format::Alibaba => "device_id,opcode,offset,length,timestamp",
        Format::Tencent => "Timestamp,Offset,Size,IOType,VolumeID",
        Format::Spc => "ASU,LBA,Size,Opcode,Timestamp",
        _ => {
            "due_ns,submit_ns,accept_ns,complete_ns,reap_ns,pid,tid,queue,batch,api,op,path,offset,length,result"
        }
    };
    (header, rows.iter().map(line).collect())
}

fn convert(
    files: &[&[u8]],
    change: impl FnOnce(&mut Options),
) -> Result<(Report, Vec<Request>), Error> {
    let (mut options, mut bytes) = (Options::default(), Vec::new());
    change(&mut options);
    let report = import(
        files.iter().map(|file| Input::new("in", Cursor::new(file.to_vec()))).collect(),
        &options,
        &mut bytes,
    )?;
    Ok((report, Trace::from_bytes(bytes)?.requests().collect::<Result<_, _>>()?))
}

fn as_rows(requests: &[Request]) -> Vec<Row> {
    requests
        .iter()
        .map(|request| {
            (request.submit, request.op == Op::Write, request.offset / 512, request.length / 512)
        })
        .collect()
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
            message.contains(&format!("line {}: ", at + 1)) && message.contains("--skip-bad"),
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
fn a_lost_completion_shifts_no_other_and_a_fua_write_ends_with_its_flush() {
    let latencies = |events: &[&str]| {
        let text: String = events.iter().map(|event| format!("8,0 0 1 {event} [0]\n")).collect();
        let (_, requests) = convert(&[(text + "fio (4711)\n").as_bytes()], |_| {}).unwrap();
        requests.iter().map(|request| Some(request.latency()? / 1_000_000)).collect::<Vec<_>>()
    };
    let lost = [
        "0.0 1 Q W 8 + 8",
        "0.5 1 Q W 8 + 8",
        "0.502 0 C W 8 + 8",
        "0.7 1 Q W 8 + 8",
        "0.702 0 C W 8 + 8",
    ];
    assert_eq!(latencies(&lost), [None, None, Some(2)]);
    let fua = [
        "0.0 1 Q WFS 8 + 8",
        "0.001 1 Q FWS",
        "0.002 0 C WS 8 + 8",
        "0.02 0 C FN 0",
        "0.02 0 C WS 8",
        "0.031 0 C WS 0",
    ];
    assert_eq!(latencies(&fua), [Some(20), Some(30)]);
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

const QUEUE: u64 = 1;
const ISSUE: u64 = 7;
const COMPLETE: u64 = 8;

fn record(big_endian: bool, action: u64, (time, writes, sector, sectors): Row) -> Vec<u8> {
    let fields = [
        (0x6561_7407, 4),
        (0, 4),
        (time, 8),
        (sector, 8),
        (sectors * 512, 4),
        (action | 1 << (16 + u8::from(writes)), 4),
        (9, 4),
        (8 << 20, 4),
        (0, 4),
        (0, 2),
        (0, 2),
    ];
    fields
        .into_iter()
        .flat_map(|(value, width): (u64, usize)| {
            if big_endian {
                value.to_be_bytes()[8 - width..].to_vec()
            } else {
                value.to_le_bytes()[..width].to_vec()
            }
        })
        .collect()
}

#[test]
fn blktrace_completions_are_matched_through_merges_and_splits_across_files() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (big_endian, mut sector, mut files) = (rng.bool(), 0, [Vec::new(), Vec::new()]);
        let queue = |index| {
            let sectors = rng.u64(1..64);
            sector += sectors;
            (index, true, sector - sectors, sectors)
        };
        let queued: Vec<Row> = (0..30).map(queue).collect();
        // The device's requests cut the same stretch at other places.
        let mut cuts: Vec<_> = (0..20).map(|_| rng.u64(..sector)).chain([0, sector]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut pieces: Vec<_> = cuts.windows(2).collect();
        rng.shuffle(&mut pieces);
        let done: Vec<Row> =
            (1000..).zip(pieces).map(|(time, cut)| (time, true, cut[0], cut[1] - cut[0])).collect();
        let issued: Vec<Row> = done.iter().map(|row| (row.0 - 500, row.1, row.2, row.3)).collect();
        for (action, rows) in [(QUEUE, &queued), (ISSUE, &issued), (COMPLETE, &done)] {
            rows.iter()
                .for_each(|&row| files[rng.usize(..2)].extend(record(big_endian, action, row)));
        }

        let (_, requests) = convert(&[&files[0], &files[1]], |_| {}).unwrap();
        assert_eq!(as_rows(&requests), queued);
        for (request, row) in requests.iter().zip(&queued) {
            assert_eq!(
                request.complete,
                done.iter()
                    .filter(|piece| piece.2 < row.2 + row.3 && row.2 < piece.2 + piece.3)
                    .map(|piece| piece.0)
                    .max(),
                "seed {seed}"
            );
        }
        let (_, requests) =
            convert(&[&files[0], &files[1]], |options| options.events = Events::Issue).unwrap();
        assert!(
            as_rows(&requests) == issued
                && requests.iter().all(|request| request.latency() == Some(500))
        );
    }
}

#[test]
fn blktrace_falls_back_on_issue_events_and_refuses_what_it_cannot_read() {
    let issue = record(false, ISSUE, (5, false, 8, 8));
    assert_eq!(as_rows(&convert(&[&issue], |_| {}).unwrap().1), [(0, false, 8, 8)]);
    let long = [&issue[..], &[0; 16]].concat().repeat(3);
    assert!(convert(&[&long], |_| {}).unwrap_err().to_string().contains("64-byte"));
    assert!(
        convert(&[&issue.repeat(2)[..70]], |_| {}).unwrap_err().to_string().contains("byte 48")
    );
}
