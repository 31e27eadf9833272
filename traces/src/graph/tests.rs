//! Each rule, on traces of written-out sleeps. Times are in units of 1,024 µs.

use std::ops::Range;
use std::time::Duration;

use crate::Milestone::{Accept, End, Submit};
use crate::filter::Filter;
use crate::stats::Analysis;
use crate::*;

const UNIT: u64 = 1_024_000;
const QUEUE: QueueId = QueueId(0);

#[derive(Clone, Default)]
struct Script {
    rows: Vec<Request>,
    /// Each with the time at which a recorder would write it.
    others: Vec<(u64, Event)>,
}

fn by(thread: u32) -> Waker {
    Waker::Thread(ThreadId(thread))
}

fn dependencies(trace: &Trace) -> Vec<Dependency> {
    let mut reader = trace.reader().with_dependencies();
    let mut found = Vec::new();
    while let Some(chunk) = reader.next_chunk().unwrap() {
        found.extend(chunk.steps.iter().flat_map(|step| step.dependencies));
    }
    found
}

impl Script {
    fn begin(&mut self, thread: u32, time: u64) -> &mut Request {
        let mut row = Request::new(time * UNIT, ThreadId(thread), Op::Read, FileId(0));
        row.batch = self.rows.len() as u64;
        self.rows.push(row);
        self.rows.last_mut().unwrap()
    }

    /// A synchronous request that takes one unit.
    fn call(&mut self, thread: u32, time: u64) -> &mut Self {
        let row = self.begin(thread, time);
        row.accept = Some((time + 1) * UNIT);
        row.reap = row.accept;
        self
    }

    /// Of thread 1, in a call that takes no time.
    fn submit(&mut self, time: u64) -> &mut Self {
        let row = self.begin(1, time);
        row.api = Api::Uring;
        row.queue = Some(QUEUE);
        row.accept = Some(row.submit);
        self
    }

    /// The first request does.
    fn complete(&mut self, time: u64) -> &mut Self {
        self.rows[0].complete = Some(time * UNIT);
        self.rows[0].delivery = Some(Delivery::new(ThreadId(1), 0));
        self
    }

    fn reap(&mut self, call: Range<u64>) -> &mut Self {
        let wait = Wait::new(call.start * UNIT, call.end * UNIT, ThreadId(1), QUEUE, 1);
        self.others.push((wait.end, Event::Wait(wait)));
        self
    }

    fn add(&mut self, wake_up: WakeUp) -> &mut Self {
        self.others.push((wake_up.time_ns, Event::WakeUp(wake_up)));
        self
    }

    fn wake(&mut self, waker: Waker, thread: u32, sleep: Range<u64>) -> &mut Self {
        // It comes before whatever else happens then.
        let time = (sleep.end * UNIT).saturating_sub(1);
        let mut wake_up = WakeUp::new(time, Sleeper::Thread(ThreadId(thread)), waker);
        wake_up.asleep_since = Some(sleep.start * UNIT);
        self.add(wake_up)
    }

    fn trace(&self) -> Trace {
        let mut header = Header::new(Origin::Recording);
        header.has_wake_ups = true;
        let mut writer = Writer::new(Vec::new(), &header).unwrap();
        writer.add_file(File::new("data")).unwrap();
        writer.add_queue(Queue::new(Api::Uring)).unwrap();
        for row in &self.rows {
            writer
                .event(Event::Thread(row.thread, Thread::new(row.thread.0, 1, "worker")))
                .unwrap();
        }
        let mut events = self.others.clone();
        events.extend(self.rows.iter().map(|row| (row.submit, Event::Request(*row))));
        events.sort_by_key(|(time, _)| *time);
        for (_, event) in events {
            writer.event(event).unwrap();
        }
        Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()
    }

    /// What the last request waited for: a request, its milestone, and the delay.
    fn waits(&self) -> Vec<(u64, Milestone, u64)> {
        let last = RequestId(self.rows.len() as u64 - 1);
        let own = dependencies(&self.trace()).into_iter().filter(|own| own.request == last);
        own.map(|own| (own.on.0, own.milestone, (own.delay_ns + 1) / UNIT)).collect()
    }
}

#[test]
fn a_wait_for_another_thread_is_a_dependency_however_many_lie_between() {
    let mut script = Script::default();
    script.call(2, 0).call(1, 9).wake(by(1), 7, 0..11).wake(by(7), 2, 3..15);
    // It ran for 2 before the sleep and 1 after it, and the others for 5 after their read.
    assert_eq!(script.call(2, 16).waits(), [(0, End, 3), (1, End, 6)]);
}

#[test]
fn a_wait_for_the_outside_takes_as_long_unless_a_client_only_passed_on_an_answer() {
    let mut script = Script::default();
    script.call(1, 0).call(2, 3).wake(Waker::Kernel, 1, 1..6);
    assert_eq!(script.call(1, 6).waits(), [(0, End, 5)]);
    let client = ClientId(0);
    script.call(2, 10).add(WakeUp::new(11 * UNIT, Sleeper::Client(client), by(2)));
    script.wake(Waker::Client(client), 1, 7..13);
    assert_eq!(script.call(1, 13).waits(), [(3, End, 2)]);
}

#[test]
fn a_timer_keeps_its_place_while_others_work_and_its_length_while_they_idle() {
    let mut script = Script::default();
    script.call(9, 0);
    for time in 1..=48 {
        script.call(1, time);
    }
    assert_eq!(script.wake(Waker::Timer, 9, 1..50).call(9, 50).waits(), [(48, End, 1)]);
    assert_eq!(script.wake(Waker::Timer, 9, 51..100).call(9, 100).waits(), [(49, End, 49)]);
}

#[test]
fn a_thread_that_is_mostly_at_work_keeps_its_pause_beside_one_that_never_pauses() {
    let mut script = Script::default();
    for time in 0..13 {
        script.call(if time < 10 { 9 } else { 1 }, time);
    }
    assert_eq!(script.wake(Waker::Timer, 9, 10..13).call(9, 13).waits(), [(9, End, 3)]);
}

#[test]
fn threads_that_all_pause_between_requests_keep_their_pauses() {
    let mut script = Script::default();
    for turn in 0..40_u64 {
        let thread = 1 + turn as u32 % 2;
        let time = 2 * turn;
        script.wake(Waker::Timer, thread, time.saturating_sub(3)..time).call(thread, time);
        assert!(turn < 4 || script.waits() == [(turn - 2, End, 3)], "{turn}: {:?}", script.waits());
    }
}

#[test]
fn a_thread_asleep_from_the_start_or_just_made_begins_where_its_waker_is() {
    for waker in [by(1), Waker::Parent(ThreadId(1))] {
        let mut script = Script::default();
        script.call(1, 0).call(1, 20).call(3, 21);
        script.add(WakeUp::new(23 * UNIT, Sleeper::Thread(ThreadId(2)), waker));
        assert_eq!(script.call(2, 24).waits(), [(1, End, 3)]);
    }
}

#[test]
fn a_completion_is_waited_for_in_a_call_in_an_event_loop_or_by_spinning() {
    let ways: [fn(&mut Script) -> &mut Script; 4] = [
        |script| script.wake(Waker::Kernel, 1, 2..10).reap(10..10),
        |script| script.reap(2..10),
        |script| script.wake(Waker::Kernel, 1, 2..10),
        |script| script,
    ];
    // Only a sleep shows where the work before it ended.
    for (way, own) in ways.into_iter().zip([3, 3, 3, 1]) {
        let mut script = Script::default();
        way(script.submit(0).complete(10));
        assert_eq!(script.submit(11).waits(), [(0, Accept, own), (0, End, 1)]);
    }
}

#[test]
fn a_completion_that_was_there_before_it_was_wanted_adds_no_delay() {
    for waker in [Waker::Timer, Waker::Kernel] {
        let mut script = Script::default();
        script.submit(0).complete(1).wake(waker, 1, 0..10);
        assert_eq!(script.submit(10).waits(), [(0, Accept, 10), (0, End, 0)]);
    }
}

#[test]
fn a_request_that_ended_inside_its_call_is_not_work_that_goes_on() {
    let mut script = Script::default();
    script.submit(0).complete(0).call(2, 1).wake(Waker::Timer, 2, 2..10);
    assert_eq!(script.call(2, 10).waits(), [(1, End, 8)]);
}

#[test]
fn a_request_that_is_written_at_its_end_is_no_delay() {
    let mut script = Script::default();
    script.call(1, 0).wake(Waker::OwnRequest, 1, 3..500).begin(1, 500);
    assert_eq!(script.waits(), [(0, End, 2)]);
}

#[test]
fn what_is_out_of_reach_gives_way_to_the_latest_request() {
    let mut script = Script::default();
    script.call(1, 0);
    for time in 1..=limits::REACH {
        script.begin(2, time);
    }
    assert_eq!(script.call(1, limits::REACH + 2).waits(), [(limits::REACH, Submit, 2)]);
}

#[test]
fn after_a_loss_a_thread_starts_from_where_the_others_are() {
    let mut script = Script::default();
    script
        .call(1, 0)
        .others
        .push((2 * UNIT, Event::Gap(Gap::new(2 * UNIT, 3 * UNIT, 1, "a test"))));
    assert_eq!(script.call(2, 4).call(1, 6).waits(), [(1, End, 1)]);
}

/// Two threads that wake each other in turn, through a third that makes no request, over several chunks.
fn relay() -> Script {
    let mut script = Script::default();
    for turn in 0..20_000 {
        let thread = 1 + turn as u32 % 2;
        let time = 10 * turn;
        script.call(thread, time);
        script.wake(by(thread), 7, time.saturating_sub(7)..time + 2);
        script.wake(by(7), 3 - thread, time.saturating_sub(8)..time + 3);
        let ran =
            CpuTime::new((time + 3) * UNIT, ThreadId([thread, 7][turn as usize / 2 % 2]), UNIT);
        script.others.push((ran.time_ns, Event::CpuTime(ran)));
    }
    script
}

fn filtered(trace: &Trace, change: impl FnOnce(&mut Filter)) -> Trace {
    let mut filter = Filter::default();
    change(&mut filter);
    let mut bytes = Vec::new();
    filter.apply(trace, &mut bytes).unwrap();
    Trace::from_bytes(bytes).unwrap()
}

#[test]
fn the_graph_goes_on_across_chunks_and_a_copy_keeps_the_facts() {
    let trace = relay().trace();
    let graph = dependencies(&trace);
    for request in 1..20_000 {
        let relayed = Dependency::new(RequestId(request), RequestId(request - 1), End, 9 * UNIT);
        let from = graph.partition_point(|own| own.request.0 < request);
        assert!(graph[from..].iter().take(4).any(|own| *own == relayed), "{request}");
    }
    let copy = filtered(&trace, |filter| filter.anonymize = true);
    assert!(copy.header().has_wake_ups && dependencies(&copy) == graph);
    assert_eq!(Analysis::of(&copy).unwrap().cpu_time_ns(), Some(20_000 * UNIT));
    let one_process = filtered(&trace, |filter| filter.pids = vec![1]);
    assert_eq!(Analysis::of(&one_process).unwrap().cpu_time_ns(), None);
}

#[test]
fn a_stretch_of_a_trace_has_the_graph_that_it_had_in_the_whole() {
    let part = filtered(&relay().trace(), |filter| {
        filter.from = Some(Duration::from_nanos(100_000 * UNIT));
    });
    let graph = dependencies(&part);
    let relayed = |own: &&Dependency| own.on.0 + 1 == own.request.0 && own.delay_ns == 9 * UNIT;
    assert_eq!(graph.iter().filter(relayed).count(), 9999);
}
