//! What is concluded from the turns on a server's connections. Times are in microseconds.

use iotape_traces::filter::Filter;
use iotape_traces::graph::{Kind, Profile, Vertex, Vertices};
use iotape_traces::stats::Analysis;
use iotape_traces::*;

/// A server with a thread for each connection, and one file.
#[derive(Default)]
struct Script(Vec<(u64, Event)>);

impl Script {
    fn turn(&mut self, connection: u32, time: u64, kind: TurnKind) -> &mut Self {
        let turn = Turn::new(time * 1000, ConnectionId(connection), ThreadId(connection), kind);
        self.0.push((turn.time_ns, Event::Turn(turn)));
        self
    }

    fn read(&mut self, connection: u32, arrived: u64, time: u64) -> &mut Self {
        self.turn(connection, time, TurnKind::Read { arrived_ns: Some(arrived * 1000) })
    }

    fn send(&mut self, connection: u32, time: u64) -> &mut Self {
        self.turn(connection, time, TurnKind::Sent)
    }

    fn call(&mut self, thread: u32, op: Op, offset: u64, [start, end]: [u64; 2]) -> &mut Self {
        let length = if op == Op::Write { 100 } else { 0 };
        let mut row =
            Request::new(start * 1000, ThreadId(thread), op, FileId(0)).at(offset, length);
        row.accept = Some(end * 1000);
        row.reap = row.accept;
        row.result = Some(length as i64);
        self.0.push((row.submit, Event::Request(row)));
        self
    }

    fn trace(&mut self) -> Trace {
        let mut header = Header::new(Origin::Recording);
        header.has_wake_ups = true;
        header.has_turns = true;
        let mut writer = Writer::new(Vec::new(), &header).unwrap();
        writer.add_file(File::new("log")).unwrap();
        for tid in 0..4 {
            writer.add_thread(Thread::new(tid, 1, "server")).unwrap();
        }
        self.0.sort_by_key(|(time, _)| *time);
        for (_, event) in &self.0 {
            writer.event(event.clone()).unwrap();
        }
        Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()
    }

    /// How many queries there were, and the longest's latency.
    fn queries(&mut self) -> Option<(u64, u64)> {
        let queries = Analysis::of(&self.trace()).unwrap().queries?;
        Some((queries.count(), queries.latency.percentiles()?.max / 1000))
    }
}

fn profile(trace: &Trace) -> Profile {
    Profile::of(trace).unwrap()
}

fn vertices(trace: &Trace) -> Vec<Vertex> {
    let profile = profile(trace);
    let mut graph = Vertices::new(trace.header(), &profile);
    let mut reader = trace.reader().with_wake_ups();
    let mut found = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        found.extend(graph.take(Some(&chunk)));
    }
    found.extend(graph.take(None));
    found
}

fn turns(trace: &Trace) -> Vec<Turn> {
    let mut reader = trace.reader().with_wake_ups();
    let mut found = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        found.extend(chunk.turns);
    }
    found
}

#[test]
fn a_query_runs_from_its_arrival_to_its_last_send() {
    assert_eq!(
        Script::default().read(0, 100, 900).send(0, 1000).send(0, 2100).queries(),
        Some((1, 2000))
    );
}

#[test]
fn a_request_in_pieces_is_one_query() {
    assert_eq!(
        Script::default().read(0, 100, 110).read(0, 200, 210).send(0, 1100).queries(),
        Some((1, 1000))
    );
}

#[test]
fn a_greeting_a_farewell_and_a_late_notice_are_no_part_of_a_query() {
    let mut script = Script::default();
    script
        .send(0, 10)
        .read(0, 100, 110)
        .send(0, 600)
        .send(0, 5_000_000)
        .read(0, 6_000_000, 6_000_010);
    assert_eq!(script.queries(), Some((1, 500)));
}

#[test]
fn a_connection_that_does_not_take_turns_gives_no_figure() {
    let mut script = Script::default();
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let arrived = rng.u64(..200_000);
        script.read(0, arrived, arrived + 10).send(0, arrived + 2500);
    }
    assert_eq!(script.queries(), None);
    assert!(profile(&script.trace()).is_pipelined);
}

#[test]
fn a_feed_to_a_replica_is_no_query() {
    let mut script = Script::default();
    for time in (0..3000).map(|index| index * 1000) {
        script.read(0, time + 100, time + 110).send(0, time + 600).send(1, time + 700);
        if time % 1_000_000 == 0 {
            script.read(1, time + 800, time + 810);
        }
    }
    for (_, event) in &mut script.0 {
        if let Event::Turn(turn) = event {
            turn.thread = ThreadId(0);
        }
    }
    assert_eq!(script.queries(), Some((3000, 500)));
}

#[test]
fn a_query_that_turns_out_to_overlap_is_not_replayed_as_one() {
    let mut script = pausing(|index| 5000 + index * 37 % 9000);
    script.read(1, 100, 110).read(1, 5000, 5010).send(1, 6000);
    let counts = |own: &&Vertex| matches!(own.kind, Kind::Answer { counts: true });
    assert_eq!(vertices(&script.trace()).iter().filter(counts).count(), 400);
}

#[test]
fn a_metrics_endpoint_decides_no_comparison() {
    let mut script = Script::default();
    script.call(1, Op::Write, 0, [10, 20]).read(0, 100, 110).send(0, 600);
    let analysis = Analysis::of(&script.trace()).unwrap();
    assert!(analysis.queries.is_some() && compare::Run::from(&analysis).queries.is_none());
}

/// One client, which pauses so after each answer.
fn pausing(mut pause: impl FnMut(u64) -> u64) -> Script {
    let mut script = Script::default();
    let mut now = 0;
    for index in 0..400 {
        now += pause(index);
        let answered = now + 2000 + index % 7 * 300;
        script.read(0, now, now + 10).send(0, answered);
        now = answered;
    }
    script
}

#[test]
fn clients_are_paced_unless_they_only_hiccup_or_sleep_after_each_answer() {
    let are_paced = |mut script: Script| profile(&script.trace()).clients.unwrap().are_paced;
    let mut rng = fastrand::Rng::with_seed(1);
    assert!(are_paced(pausing(|_| rng.u64(100..40_000))));
    assert!(are_paced(pausing(|index| if index % 5 == 0 { rng.u64(100..80_000) } else { 60 })));
    assert!(!are_paced(pausing(|index| if index % 100 == 0 { 20_000 } else { 60 })));
    assert!(!are_paced(pausing(|_| 10_000)));
}

#[test]
fn inside_a_transaction_a_query_follows_the_last_answer() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut script = pausing(|index| if index % 5 == 0 { rng.u64(5000..80_000) } else { 60 });
    let on_clock = vertices(&script.trace()).into_iter().filter_map(|vertex| match vertex.kind {
        Kind::Arrival(arrival) => Some(arrival.is_on_clock),
        _ => None,
    });
    assert!(on_clock.eq((0..400).map(|index| index % 5 == 0)));
}

#[test]
fn a_client_that_has_only_fallen_behind_keeps_its_clock() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut script = Script::default();
    let mut now = 0;
    for index in 0..400 {
        let [latency, pause] =
            if index % 10 == 0 { [90_000, 60] } else { [2000, rng.u64(3000..90_000)] };
        script.read(0, now, now + 10).send(0, now + latency);
        now += latency + pause;
    }
    let follows = |own: &Vertex| matches!(own.kind, Kind::Arrival(arrival) if !arrival.is_on_clock);
    assert!(!vertices(&script.trace()).iter().any(follows));
}

#[test]
fn a_call_that_was_under_way_is_an_obstacle_and_one_that_followed_is_the_querys_own() {
    let obstacles = |call_began: u64| {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut script = Script::default();
        for round in 0..20 {
            let base = round * 100_000 + rng.u64(..50_000);
            // The thread that read it sleeps, and another answers.
            let mut wake_up =
                WakeUp::new((base + 20_000) * 1000, Sleeper::Thread(ThreadId(0)), Waker::Timer);
            wake_up.asleep_since = Some((base + 2100) * 1000);
            let answer =
                Turn::new((base + 9050) * 1000, ConnectionId(0), ThreadId(2), TurnKind::Sent);
            script.0.extend([
                (wake_up.time_ns, Event::WakeUp(wake_up)),
                (answer.time_ns, Event::Turn(answer)),
            ]);
            script.read(0, base + 2000, base + 2010).call(
                1,
                Op::Read,
                0,
                [base + call_began, base + 9000],
            );
        }
        vertices(&script.trace()).iter().filter(|own| own.obstacle.is_some()).count()
    };
    assert_eq!([obstacles(1000), obstacles(2200)], [20, 0]);
}

/// Three queries come, and one's thread writes and syncs for them all.
fn committing(offset: impl Fn(u64) -> u64) -> Trace {
    let mut script = Script::default();
    for round in 0..20 {
        let began = round * 20_000 + round * round * 50;
        for connection in 0..3 {
            let own = began + u64::from(connection) * 20;
            script.read(connection, own, own + 10).send(connection, own + 4200);
            let sleeper = Sleeper::Thread(ThreadId(connection));
            let mut wake_up =
                WakeUp::new((began + 4150) * 1000, sleeper, Waker::Thread(ThreadId(0)));
            wake_up.asleep_since = Some((own + 15) * 1000);
            script.0.extend((connection > 0).then_some((wake_up.time_ns, Event::WakeUp(wake_up))));
        }
        script.call(0, Op::Write, offset(round), [began + 100, began + 110]);
        script.call(0, Op::Fdatasync, 0, [began + 120, began + 4100]);
    }
    script.trace()
}

#[test]
fn each_query_commits_by_itself_but_only_to_a_file_that_is_written_in_order() {
    let commits = |trace: &Trace| {
        let is_commit = |own: &Vertex| matches!(own.kind, Kind::Commit(_));
        vertices(trace).into_iter().filter(is_commit).count()
    };
    assert_eq!(commits(&committing(|round| round * 100)), 60);
    assert_eq!(commits(&committing(|round| (round * 7 % 20) << 20)), 0);
}

#[test]
fn turns_come_back_across_chunks_and_through_anonymizing() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut script = Script::default();
    for index in 1..60_000 {
        let kinds = [
            TurnKind::Sent,
            TurnKind::Read { arrived_ns: None },
            TurnKind::Read { arrived_ns: Some(index * 50_000 - rng.u64(..50_000)) },
        ];
        let connection = ConnectionId(rng.u32(..limits::CONNECTIONS as u32));
        let mut turn =
            Turn::new(index * 50_000, connection, ThreadId(rng.u32(..4)), kinds[rng.usize(..3)]);
        turn.is_first = rng.bool();
        script.0.push((turn.time_ns, Event::Turn(turn)));
    }
    let trace = script.call(0, Op::Write, 0, [1, 2]).trace();
    let written = Vec::from_iter(script.0.iter().filter_map(|(_, event)| match event {
        Event::Turn(turn) => Some(*turn),
        _ => None,
    }));
    assert!(turns(&trace) == written);
    let mut filter = Filter::default();
    filter.anonymize = true;
    let mut bytes = Vec::new();
    filter.apply(&trace, &mut bytes).unwrap();
    let facts = |turn: &Turn| (turn.time_ns, turn.connection, turn.kind, turn.is_first);
    let copied = turns(&Trace::from_bytes(bytes).unwrap());
    assert!(copied.iter().map(facts).eq(written.iter().map(facts)));
}
