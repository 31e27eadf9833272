//! How `record` is run, and how it ends.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use iotape_traces::stats::FindingKind;
use iotape_traces::{Api, NoteKind, Op};

use crate::model_disk::{Model, ModelDisk};
use crate::support::{Bench, Running, shapes, until};
use crate::workloads;

crate::tests! {
    "root" attaching_sees_a_file_that_was_already_open,
    "root" several_pids_may_come_as_pidof_prints_them,
    "root unshare" a_recorder_in_a_pid_namespace_finds_a_containers_extents,
    "root losetup mkfs.ext4 chrt" stores_that_wait_for_the_journal_are_writes,
    "root losetup mkfs.ext4 chrt fio" a_running_target_is_not_its_own_neighbour,
    "root" a_summary_says_what_faults_read_around,
    "root mount" a_full_disk_names_the_output,
    "root" the_commands_status_is_passed_on_and_bad_starts_harm_nothing,
    "root" kill_9_leaves_all_but_the_last_second_and_no_probe,
    "root mount" a_size_cap_and_a_full_disk_both_leave_a_trace,
    "root mount fsfreeze mkfs.ext4 fio" a_frozen_file_system_is_named_and_trips_the_flight_recorder,
    "root mount" a_kernel_without_io_uring_or_native_aio_still_records,
    "root" sigusr1_saves_only_the_window,
    "root" what_comes_and_goes_does_not_fill_the_flight_recorder,
    "root setpriv" two_capabilities_are_enough_and_fewer_are_refused,
    "root" under_sudo_the_command_and_the_trace_are_the_users,
    "root setpriv" the_demo_works_with_and_without_privilege,
    "root $IOTAPE_EXAMPLES" a_service_records_itself,
}

pub fn ticking(bench: &Bench) -> Running {
    let mut ticker = bench.start(&workloads::command("tick"));
    ticker.until_it_says("ticking");
    ticker
}

pub fn attach(bench: &Bench, flags: &str) -> Running {
    let mut recorder = bench.start(&format!("iotape record --no-posix {flags}"));
    recorder.until_it_says("recording to");
    recorder
}

fn ticks(bench: &Bench) -> u64 {
    bench.path("tick.data").metadata().unwrap().len()
}

fn several_pids_may_come_as_pidof_prints_them() {
    let benches = [Bench::new(), Bench::new(), Bench::new()];
    let tickers = benches.each_ref().map(ticking);
    let [first, second, third] = tickers.each_ref().map(Running::pid);
    let record = "iotape record --no-posix -o t.iotape --duration 300ms -p";
    benches[0].run(&format!("{record} '{first} {second}\n{third}\n'"));
    assert_eq!(benches[0].load("t.iotape").analysis.by_thread.len(), 3);
    benches[0].attempt(&format!("{record} ''")).refuses("pidof finds no such process");
}

fn a_recorder_in_a_pid_namespace_finds_a_containers_extents() {
    let bench = Bench::new();
    bench.shell("mkdir volume inside && echo > volume/data && truncate -s 1M volume/data").exits(0);
    let container =
        "unshare --mount sh -c 'mount --bind volume inside; read line < inside/data; sleep 0.3'";
    let namespace = "unshare --pid --fork --mount-proc";
    bench.run(&format!("{namespace} iotape record --no-posix -o t.iotape -- {container}"));
    assert!(crate::harmless::surveyed(&bench, "t.iotape").contains(&"data".into()));
}

fn stores_that_wait_for_the_journal_are_writes() {
    let bench = Bench::new();
    let disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    bench.run("mount -o remount,commit=1 disk");
    disk.settle(Model::new(300, 2, 32)).unwrap();
    bench.run(&format!("iotape record --no-posix -o t.iotape -- {}", workloads::command("stores")));
    let mut faults = bench.load("t.iotape").on("/stored");
    faults.retain(|request| request.api == Api::Mmap);
    assert!(faults.iter().all(|fault| fault.op == Op::Write), "{:?}", shapes(&faults));
    assert!(faults.iter().any(|fault| fault.latency() > Some(200_000_000)), "none waited");
}

fn a_running_target_is_not_its_own_neighbour() {
    let bench = Bench::new();
    let _disk = ModelDisk::start(bench.root(), 128 << 20).unwrap();
    let job = "fio --name=j --filename=disk/data --size=8m --rw=randread --direct=1";
    bench.run(&format!("{job} --create_only=1"));
    let fio = bench.start(&format!("{job} --thread --time_based --runtime=60 --rate_iops=2000"));
    std::thread::sleep(Duration::from_secs(1));
    bench
        .run(&format!("iotape record -o t.iotape --device disk --duration 500ms -p {}", fio.pid()));
    let analysis = bench.load("t.iotape").analysis;
    assert_eq!(analysis.neighbours.as_deref(), Some(&[][..]));
    let disk = analysis.devices.iter().find(|disk| disk.name.starts_with("loop")).unwrap();
    let parts = disk.shares.unwrap().each().map(|part| part.bytes());
    assert!(
        parts[0] > 0 && parts.iter().sum::<u64>() <= disk.all.bytes(),
        "{parts:?} of {:?}",
        disk.all
    );
}

fn a_summary_says_what_faults_read_around() {
    let (bench, _) = crate::tracer::record("--no-posix", &workloads::command("cache mappings"));
    bench.run("iotape filter t.iotape -o part.iotape --path *.data --path *.origin");
    let said = bench.run("iotape stats part.iotape").out;
    assert!(
        said.contains("and mapped files") && said.contains("was the kernel's read-around"),
        "{said}"
    );
    assert!(!said.contains("the page cache served"), "{said}");
}

fn a_full_disk_names_the_output() {
    let bench = Bench::new();
    bench.run("iotape synth -o t.iotape --count 200 --file-size 1MiB");
    bench.run("iotape export t.iotape --format csv -o t.csv");
    bench.shell("mkdir mnt && mount -t tmpfs -o size=4k none mnt && head -c 4096 /dev/zero > mnt/ballast").exits(0);
    let _mounted = Mounted(&bench);
    for command in [
        "replay t.iotape",
        "replay t.iotape --runs 1",
        "filter t.iotape",
        "import t.csv",
        "synth",
        "report t.iotape",
        "export t.iotape --format csv",
        "export t.iotape --format parquet",
    ] {
        let name = format!("mnt/{}.png", command.replace(' ', "_"));
        let ended = bench.attempt(&format!("iotape {command} -o {name}"));
        assert!(ended.err.contains("No space"), "{command}: {}", ended.err);
        ended.refuses(&name);
    }
}

fn attaching_sees_a_file_that_was_already_open() {
    let (bench, elsewhere) = (Bench::new(), Bench::new());
    let (ticker, _bystander) = (ticking(&bench), ticking(&elsewhere));
    let ended =
        bench.run(&format!("iotape record -o t.iotape -p {} --duration 500ms", ticker.pid()));
    let recorded = bench.load("t.iotape");
    assert!(
        recorded.requests.len() > 20
            && recorded.requests.windows(2).all(|pair| pair[1].offset == pair[0].offset + 1)
    );
    let (file, thread) = (
        &recorded.catalog[recorded.requests[0].file],
        &recorded.catalog[recorded.requests[0].thread],
    );
    assert_eq!(
        (&file.path, file.size, thread.pid),
        (
            &bench.path("tick.data").display().to_string(),
            Some(recorded.requests[0].offset),
            Some(ticker.pid())
        )
    );
    assert!(
        !recorded.analysis.caveats.truncated && ended.err.contains("a disk that is being traced")
    );
    let (events, rest) = ended.err.split_once("cost: ").unwrap().1.split_once(" events, ").unwrap();
    assert!(events.replace(',', "").parse::<usize>().unwrap() >= 2 * recorded.requests.len() - 1);
    assert!(rest.contains("of CPU in iotape and about"), "{rest}");
}

fn the_commands_status_is_passed_on_and_bad_starts_harm_nothing() {
    let bench = Bench::new();
    bench.attempt("iotape record --no-posix -o t.iotape -- sh -c 'exit 7'").exits(7);
    let before = bench.read("t.iotape");
    bench.write("plain", "not a program");
    bench.attempt("iotape record --no-posix -o t.iotape -- ./plain").refuses("cannot run");
    bench.attempt("iotape record -o t.iotape -p 4194303").refuses("no process");
    bench.attempt("iotape record -o t.iotape --cgroup .").refuses("not a cgroup v2");
    bench.attempt("unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec $0 record -o t.iotape -- true' iotape").refuses("CONFIG_DEBUG_INFO_BTF");
    assert_eq!((bench.read("t.iotape"), bench.leftovers()), (before, vec![]));
}

fn kill_9_leaves_all_but_the_last_second_and_no_probe() {
    let bench = Bench::new();
    let ticker = ticking(&bench);
    let recorder = attach(&bench, &format!("-o t.iotape -p {}", ticker.pid()));
    let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid())).unwrap();
    let infos: Vec<_> =
        descriptors.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok()).collect();
    let programs: Vec<u32> = infos
        .iter()
        .flat_map(|info| info.lines())
        .filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok())
        .collect();
    std::thread::sleep(Duration::from_millis(700));
    let a_second_before = ticks(&bench);
    std::thread::sleep(Duration::from_secs(1));
    recorder.signal(libc::SIGKILL);
    recorder.wait();
    let (recorded, at_death) = (bench.load("t.iotape"), ticks(&bench));
    assert!(
        recorded.analysis.caveats.truncated
            && recorded.requests.last().unwrap().offset + 1 >= a_second_before
    );
    until("the application runs on", || ticks(&bench) > at_death + 10);
    const BPF_PROG_GET_FD_BY_ID: i32 = 13;
    // SAFETY: the attribute is the id and two zeroed words, and outlives the call.
    let is_loaded = |id: u32| unsafe {
        libc::close(
            libc::syscall(libc::SYS_bpf, BPF_PROG_GET_FD_BY_ID, [id, 0, 0].as_ptr(), 12) as i32
        ) == 0
    };
    assert!(programs.len() > 5);
    until("its probes are gone", || !programs.iter().any(|&id| is_loaded(id)));
}

/// A file system of the test's own, at `mnt`.
pub struct Mounted<'a>(pub &'a Bench);

impl<'a> Mounted<'a> {
    pub fn ext4(bench: &'a Bench) -> Self {
        bench.shell("truncate -s 64M disk.img && mkfs.ext4 -q disk.img && mkdir mnt && mount -o loop disk.img mnt").exits(0);
        Self(bench)
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        self.0.shell("fsfreeze -u mnt; umount -l mnt");
    }
}

fn a_size_cap_and_a_full_disk_both_leave_a_trace() {
    let (bench, flood) = (Bench::new(), workloads::command("flood"));
    bench.run(&format!("iotape record --no-posix -o t.iotape --max-size 100KiB -- {flood}"));
    let capped = bench.load("t.iotape");
    assert!(
        (50_000..=102_400).contains(&capped.trace.size())
            && !capped.analysis.caveats.truncated
            && capped.count(NoteKind::SizeCap) == 1
    );

    bench.shell("mkdir mnt && mount -t tmpfs -o size=128k none mnt").exits(0);
    let _mounted = Mounted(&bench);
    let ended = bench
        .attempt(&format!(
            "iotape record --no-posix -o mnt/t.iotape -- sh -c '{flood} flood && touch survived'"
        ))
        .exits(125);
    let cut = bench.load("mnt/t.iotape");
    assert!(
        ended.err.contains("No space")
            && bench.path("survived").exists()
            && cut.analysis.caveats.truncated
            && cut.requests.len() > 1000
    );
}

fn a_frozen_file_system_is_named_and_trips_the_flight_recorder() {
    let bench = Bench::new();
    let _mounted = Mounted::ext4(&bench);
    for (engine, kind, said) in [
        ("libaio", FindingKind::BlockedSubmit, "a submit call blocked for"),
        ("io_uring", FindingKind::Stall, "stall of"),
    ] {
        let job = format!(
            "--name=w --filename=mnt/{engine} --size=8m --overwrite=1 --rw=randwrite --direct=1 --iodepth=4 --ioengine={engine}"
        );
        bench.run(&format!("fio {job} --create_only=1"));
        let fio =
            bench.start(&format!("fio {job} --thread --time_based --runtime=60 --rate_iops=500"));
        let (whole, mut flight) = (
            attach(&bench, &format!("-o t.iotape -p {}", fio.pid())),
            attach(
                &bench,
                &format!("-o {engine}.iotape --keep 5s --trigger-latency 700ms -p {}", fio.pid()),
            ),
        );
        std::thread::sleep(Duration::from_secs(1));
        bench.run("fsfreeze -f mnt");
        flight.until_it_says("had been in flight for");
        std::thread::sleep(Duration::from_millis(600));
        bench.run("fsfreeze -u mnt");
        std::thread::sleep(Duration::from_secs(1));
        whole.interrupt().exits(0);
        flight.interrupt().exits(0);
        fio.interrupt();

        let analysis = bench.load("t.iotape").analysis;
        assert!(
            analysis
                .findings
                .iter()
                .any(|finding| finding.kind == kind && finding.duration_ns > Some(1_000_000_000)),
            "{:?}",
            analysis.findings
        );
        assert!(
            bench.run("iotape stats t.iotape").out.contains(said)
                && bench.run("iotape report t.iotape").out.contains(said)
        );
        let captured = bench.load(&format!("{engine}.iotape")).analysis;
        assert!(captured.longest_stall_ns > 1_000_000_000, "{:?}", captured.findings);
        assert!(!bench.path(&format!("{engine}-2.iotape")).exists());
        if let Ok(folder) = std::env::var("IOTAPE_KEEP_TRACES") {
            std::fs::copy(bench.path("t.iotape"), format!("{folder}/frozen-{engine}.iotape"))
                .unwrap();
        }
    }
}

fn sigusr1_saves_only_the_window() {
    let bench = Bench::new();
    let ticker = ticking(&bench);
    let mut recorder = attach(&bench, &format!("-o t.iotape --keep 500ms -p {}", ticker.pid()));
    let at_start = ticks(&bench);
    std::thread::sleep(Duration::from_millis(2500));
    assert!(!bench.path("t.iotape").exists());
    recorder.signal(libc::SIGUSR1);
    recorder.until_it_says("saved t.iotape");
    recorder.interrupt().exits(0);
    let saved = bench.load("t.iotape");
    assert!(
        (400_000_000..1_600_000_000).contains(&saved.analysis.duration_ns)
            && saved.requests[0].offset > at_start + 50
    );
}

fn what_comes_and_goes_does_not_fill_the_flight_recorder() {
    let (bench, churn) = (Bench::new(), workloads::command("churn"));
    let ended = bench.run(&format!("iotape record --no-posix -o t.iotape --keep 300ms -- {churn}"));
    let (turns, saved) = (ended.out.trim().parse::<u32>().unwrap(), bench.load("t.iotape"));
    let writes = Vec::from_iter(saved.on(".turn").into_iter().filter(|own| own.queue.is_some()));
    for write in &writes {
        let turn = write.length.to_string();
        assert!(saved.catalog[write.file].path.ends_with(&format!("/{turn}.turn")));
        assert_eq!(saved.catalog[write.thread].name, turn);
        // A turn takes two entries for its file, one for each name; and two threads, with io_uring's worker.
        let ids = [write.file.0 / 2, write.thread.0 / 2, write.queue.unwrap().0];
        assert!(ids.iter().all(|&id| id < turns / 2), "{ids:?} after {turns} turns");
    }
    let lengths = Vec::from_iter(writes.iter().map(|write| write.length as u32));
    assert!(lengths.len() > 10 && lengths.iter().copied().eq(lengths[0]..=turns), "{lengths:?}");
    assert_eq!(shapes(&saved.on("/lasting.data")), [("write", 5, 4)]);
    assert_eq!(saved.analysis.caveats.gaps, []);
}

/// A folder that anyone may use, with its own copy of the program.
fn public_bench() -> Bench {
    let bench = Bench::under("/var/tmp");
    std::fs::set_permissions(bench.root(), std::fs::Permissions::from_mode(0o777)).unwrap();
    std::fs::copy(crate::support::iotape(), bench.path("copy")).unwrap();
    bench
}

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

fn two_capabilities_are_enough_and_fewer_are_refused() {
    let bench = public_bench();
    let with = |capabilities: &str| {
        bench.attempt(&format!("{NOBODY} --inh-caps={capabilities} --ambient-caps={capabilities} ./copy record -o t.iotape -- sh -c 'echo x > written'"))
    };
    ["-all", "+bpf", "+perfmon"]
        .into_iter()
        .for_each(|capabilities| with(capabilities).refuses("CAP_BPF and CAP_PERFMON"));
    assert!(!bench.path("t.iotape").exists() && !bench.path("written").exists());
    with("+bpf,+perfmon").exits(0);
    assert_eq!(shapes(&bench.load("t.iotape").on("/written")), [("create", 0, 0), ("write", 0, 2)]);
}

fn under_sudo_the_command_and_the_trace_are_the_users() {
    let bench = public_bench();
    let ended = bench.run("env SUDO_UID=65534 SUDO_GID=65534 iotape record --no-posix -o t.iotape -- sh -c 'id -u; id -G; grep CapEff /proc/self/status'");
    assert_eq!(ended.out, "65534\n65534\nCapEff:\t0000000000000000\n");
    let trace = bench.path("t.iotape").metadata().unwrap();
    assert_eq!((trace.uid(), trace.mode() & 0o777), (65534, 0o600));
}

fn the_demo_works_with_and_without_privilege() {
    let bench = public_bench();
    for (user, folder, said) in [("", "root", "with eBPF"), (NOBODY, "nobody", "built in")] {
        let ended = bench.run(&format!("{user} ./copy demo -o {folder}"));
        assert!(
            ended.err.contains(said)
                && ended.out.contains("× slower for")
                && ended.out.contains("of the run waited for")
                && ended.out.contains("uring-wait")
                && ended.out.contains(&format!("{folder}/report.png"))
        );
        let counts = ["recorded", "aio-getevents", "uring-wait"]
            .map(|name| bench.load(&format!("{folder}/{name}.iotape")).requests.len());
        assert!(
            counts[0] > 1000
                && counts == [counts[0]; 3]
                && bench.read(&format!("{folder}/report.png")).starts_with(b"\x89PNG")
        );
    }
    let checks = bench.run(&format!("{NOBODY} ./copy doctor --json")).json()["checks"].clone();
    assert!(checks[0]["problem"].as_str().unwrap().contains("CAP_BPF") && checks[1]["ok"] == true);
    assert!(bench.run("iotape doctor").out.contains("yes  record io_uring"));
}

fn a_service_records_itself() {
    let ended =
        Bench::new().run(&format!("{}/record_self", std::env::var("IOTAPE_EXAMPLES").unwrap()));
    assert_eq!((ended.out.as_str(), ended.err.as_str()), ("200 writes to the journal\n", ""));
}

/// The recorder is shown this kernel's own types, with those of the two interfaces renamed.
fn a_kernel_without_io_uring_or_native_aio_still_records() {
    let bench = Bench::new();
    let mut types = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    for name in ["io_uring", "io_kiocb", "io_ring_ctx", "kioctx", "ioctx_table", "aio_kiocb"] {
        for start in 0..types.len() - name.len() {
            if types[start..].starts_with(name.as_bytes()) {
                types[start] = b'X';
            }
        }
    }
    bench.write("vmlinux", types);
    let script = "mount --bind vmlinux /sys/kernel/btf/vmlinux && exec $0 record -o t.iotape -- sh -c \"echo x > written\"";
    bench.run(&format!("unshare -m sh -c '{script}' iotape"));
    let recorded = bench.load("t.iotape");
    assert_eq!(shapes(&recorded.on("/written")), [("create", 0, 0), ("write", 0, 2)]);
    assert_eq!(recorded.count(NoteKind::NoUring), 1);
}
