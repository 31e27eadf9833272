//! What a server's clients see, as recorded and as predicted.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use iotape_traces::stats::Class;
use serde_json::Value;

use crate::model_disk::{Model, ModelDisk};
use crate::recorder::attach;
use crate::support::{Bench, Loaded, Running, sorted};
use crate::workloads::{self, serving};

crate::tests! {
    "root" queries_are_seen_through_every_usual_call,
    "root losetup mkfs.ext4 chrt" a_paced_server_keeps_its_length_and_its_queries_follow_the_disk,
    "root losetup mkfs.ext4 chrt" clients_that_wait_take_longer_on_a_slower_disk,
    "root losetup mkfs.ext4 chrt" more_load_is_predicted_until_the_queries_suffer,
    "root losetup mkfs.ext4 chrt" pipelined_queries_get_no_figure_and_no_prediction,
    "root losetup mkfs.ext4 chrt $IOTAPE_KERNELS qemu-system-x86_64" a_guest_is_judged_by_its_queries,
    "root losetup mkfs.ext4 chrt" queries_outlast_the_flight_recorder_and_a_filter,
}

pub const FAST: Model = Model::new(2, 4, 32);
pub const SLOW: Model = Model::new(6, 12, 32);
pub const CLIENTS: u64 = 12;
pub const EACH: u64 = 25;
pub const SPAN: Duration = Duration::from_secs(3);

pub fn assert_every_turn_is_seen(recorded: &Loaded) {
    let queries = recorded.analysis.queries.as_ref().unwrap();
    assert_eq!(queries.count(), serving::TURNS);
    let quickest = Duration::from_nanos(queries.latency.quantile(0.0).unwrap());
    assert!(quickest >= serving::SERVICE.mul_f64(0.99), "{quickest:?}");
}

fn queries_are_seen_through_every_usual_call() {
    assert_every_turn_is_seen(&crate::tracer::record("--no-posix", &workloads::command("turns")).1);
}

/// The workload's server, with its log on a model disk.
pub struct Server {
    pub process: Running,
    pub disk: ModelDisk,
    pub bench: Bench,
}

/// The clients' own account.
pub struct Seen {
    length: Duration,
    pub p50: Duration,
    mean: Duration,
}

impl Server {
    pub fn start() -> Self {
        // A socket's path must be short.
        let bench = Bench::under("/var/tmp");
        let disk = ModelDisk::start(bench.root(), 64 << 20).unwrap();
        let mut process = bench.start(&workloads::command("log_server"));
        process.until_it_says("listening");
        Self { process, disk, bench }
    }

    pub fn connect(&self) -> UnixStream {
        let stream = UnixStream::connect(self.bench.path("socket")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream
    }

    /// Each client asks at random times within `span`, but not before it has its last answer.
    pub fn load(&self, model: Model, span: Duration) -> Seen {
        self.disk.settle(model).unwrap();
        let start = Instant::now();
        let client = |seed| {
            let (mut stream, mut rng) = (self.connect(), fastrand::Rng::with_seed(seed));
            let times = sorted((0..EACH).map(|_| start + span.mul_f64(rng.f64())).collect());
            Vec::from_iter(times.into_iter().map(|due| {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let asked = Instant::now();
                stream.write_all(b"?").and(stream.read_exact(&mut [0])).unwrap();
                asked.elapsed()
            }))
        };
        let latencies = std::thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..CLIENTS).map(|seed| scope.spawn(move || client(seed))));
            sorted(threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect())
        });
        let mean = latencies.iter().sum::<Duration>() / latencies.len() as u32;
        Seen { length: start.elapsed(), p50: latencies[latencies.len() / 2], mean }
    }

    pub fn record<T>(&self, flags: &str, during: impl FnOnce() -> T) -> T {
        let recorder = attach(&self.bench, &format!("-p {} {flags}", self.process.pid()));
        let outcome = during();
        recorder.interrupt().exits(0);
        outcome
    }

    pub fn json(&self, model: Model, line: &str) -> Value {
        self.disk.settle(model).unwrap();
        self.bench.run(&format!("iotape {line} --json")).json()
    }
}

#[track_caller]
pub fn assert_near(figures: &Value, path: &str, truth: Duration, share: f64) {
    let figure = figures.pointer(path).and_then(Value::as_f64).unwrap();
    let error = figure / truth.as_nanos() as f64 - 1.0;
    assert!(error.abs() <= share, "{path} is {error:+.2} from {truth:?}: {figures}");
}

pub const P50: &str = "/queries/latency_ns/p50";

fn a_guest_is_judged_by_its_queries() {
    let server = Server::start();
    server.record("-o t.iotape", || server.load(FAST, SPAN));
    let flags = "--disk-latency 1ms --disk-latency 2ms --runs 3";
    let result = crate::counted::kernels(&server.bench, &["6.1"; 2], flags).exits(1).json();
    assert_eq!(result["decided_by"][0], "query_p50");
    for candidate in result["candidates"].as_array().unwrap() {
        assert_eq!(candidate["runs"][0]["queries"]["count"], CLIENTS * EACH);
        assert_near(&candidate["runs"][0], "/duration_ns", SPAN, 0.05);
    }
}

fn a_paced_server_keeps_its_length_and_its_queries_follow_the_disk() {
    let server = Server::start();
    let fast = server.record("-o fast.iotape", || server.load(FAST, SPAN));
    let slow = server.record("-o slow.iotape", || server.load(SLOW, SPAN));
    assert!(slow.p50 > 2 * fast.p50, "{:?} and {:?}", fast.p50, slow.p50);
    for (name, seen, other, model) in [("fast", &fast, &slow, SLOW), ("slow", &slow, &fast, FAST)] {
        let recorded = server.json(model, &format!("stats {name}.iotape"));
        assert_eq!(recorded["queries"]["count"], CLIENTS * EACH);
        assert_near(&recorded, P50, seen.p50, 0.1);
        let reasons = &recorded["queries"]["reasons"];
        let syncing =
            ["flush", "write_back", "journal"].map(|own| crate::reasons::share(reasons, own));
        assert!(syncing.iter().sum::<f64>() > 0.6, "{reasons}");
        let explored =
            server.bench.run(&format!("iotape export {name}.iotape --format perfetto")).out;
        assert_eq!(explored.matches(r#""name":"query""#).count() as u64, CLIENTS * EACH);
        assert!(
            explored.contains(r#""name":"critical path""#)
                && explored.contains(r#""name":"write_back""#)
        );

        // On the fast disk about half of the queries find no sync under way. Their median lies on that edge,
        // and leaps with the least change in the disk, so there the mean is compared.
        let assert_like = |figures: &Value| {
            assert_near(figures, "/queries/latency_ns/mean", other.mean, 0.2);
            if name == "fast" {
                assert_near(figures, P50, other.p50, 0.2);
            }
        };
        let replay = server.json(model, &format!("replay {name}.iotape --dir disk -o {name}.out"));
        assert_eq!(replay["queries"]["count"], CLIENTS * EACH);
        assert_near(&replay, "/duration_ns", other.length, 0.05);
        assert_like(&replay);
        assert!(replay["prediction"]["text"].as_str().unwrap().contains("at the same rate"));
        // Groups grow on the slower disk, and split on the faster.
        let more_syncs = replay["syncs"].as_f64().unwrap() / recorded["syncs"].as_f64().unwrap();
        assert!(if name == "fast" { more_syncs < 0.75 } else { more_syncs > 1.33 }, "{more_syncs}");
        assert!(!replay["notes"].to_string().contains("cpu_spent"), "{replay}");

        // The disk is slower than it is set to be, so the model gets what a sync really took on it.
        let there = server.bench.load(if name == "fast" { "slow.iotape" } else { "fast.iotape" });
        let sync_ns = there.analysis.class_latency(Class::Sync).quantile(0.5).unwrap();
        let transfer = model.transfer.as_micros() as u64;
        let flush = sync_ns / 1000 - transfer;
        let modelled = server.json(
            model,
            &format!("predict {name}.iotape --disk custom:read={transfer}us,flush={flush}us"),
        );
        assert_eq!(modelled["queries"]["count"], CLIENTS * EACH);
        assert_near(&modelled, "/duration_ns", other.length, 0.05);
        assert_like(&modelled);
    }
}

fn clients_that_wait_take_longer_on_a_slower_disk() {
    let server = Server::start();
    server.record("-o t.iotape", || server.load(FAST, Duration::ZERO));
    let truth = server.load(SLOW, Duration::ZERO);
    let replay = server.json(SLOW, "replay t.iotape --dir disk");
    assert_eq!(replay["replay"]["clients"], "waiting");
    assert_near(&replay, "/duration_ns", truth.length, 0.2);
    assert_near(&replay, P50, truth.p50, 0.2);
    server
        .bench
        .attempt("iotape replay t.iotape --dir disk --load 2")
        .refuses("no rate to multiply");
}

fn more_load_is_predicted_until_the_queries_suffer() {
    let server = Server::start();
    server.record("-o t.iotape", || server.load(FAST, SPAN));
    let truth = server.load(FAST, SPAN / 3);
    let replay = server.json(FAST, "replay t.iotape --dir disk --load 3");
    assert_near(&replay, "/duration_ns", truth.length, 0.1);
    assert_near(&replay, P50, truth.p50, 0.2);

    let swamped = server.json(SLOW, "replay t.iotape --dir disk --load 10");
    assert_eq!(swamped["prediction"]["keeps_up"], false, "{swamped}");
    // Under a cap the groups grow, until each sync's one write is allowed.
    let capped = server.load(FAST.capped(50, u64::MAX), SPAN);
    let modelled =
        server.json(FAST, "predict t.iotape --disk custom:read=2ms,flush=4ms,iops=50,slack=0s");
    assert_near(&modelled, P50, capped.p50, 0.2);
    // Twelve clients, each of which waits for a sync of 6 ms or more, cannot ask 2,000 times a second.
    let found = server.json(FAST, "headroom t.iotape --dir disk --query-p99 100ms --runs 1");
    assert!((3.0..20.0).contains(&found["factor"].as_f64().unwrap()), "{found}");
}

fn pipelined_queries_get_no_figure_and_no_prediction() {
    let server = Server::start();
    server.disk.settle(FAST).unwrap();
    server.record("-o t.iotape", || {
        let mut stream = server.connect();
        for _ in 0..100 {
            stream.write_all(b"?").unwrap();
            std::thread::sleep(Duration::from_millis(3));
        }
        stream.read_exact(&mut [0; 100]).unwrap();
    });
    let recorded = server.json(FAST, "stats t.iotape");
    assert!(recorded["queries"].is_null(), "{recorded}");
    assert!(recorded["overlapped_queries"].as_u64().unwrap() > 20, "{recorded}");
    let replay = server.json(FAST, "replay t.iotape --dir disk");
    assert!(replay["prediction"].is_null(), "{replay}");
    assert!(replay["no_prediction"].as_str().unwrap().contains("pipelining"));
}

fn queries_outlast_the_flight_recorder_and_a_filter() {
    let server = Server::start();
    let seen = server.record("-o kept.iotape --keep 60s", || server.load(FAST, SPAN / 2));
    let names = server.bench.root().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let kept = Vec::from_iter(names.filter(|name| name.to_str().unwrap().starts_with("kept")));
    let kept = kept[0].display();
    server.bench.run(&format!("iotape filter {kept} -o t.iotape --anonymize"));
    let replay = server.json(FAST, "replay t.iotape --dir disk");
    assert_eq!(replay["queries"]["count"], CLIENTS * EACH);
    assert_near(&replay, P50, seen.p50, 0.2);
    // Tenants have no queries, and a closed loop of them would be wrong.
    assert_eq!(
        server.json(FAST, "replay t.iotape --dir disk --copies 2")["replay"]["pace"],
        "recorded"
    );
    let causal = server.json(FAST, "replay t.iotape --dir disk --copies 2 --pace causal");
    assert!(causal["no_prediction"].as_str().unwrap().contains("replay it whole"), "{causal}");
}
