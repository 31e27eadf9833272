//! Each rule, on written-out sleeps. Times are in units of 1,024 µs, which rounding leaves alone.

use iotape_traces::Milestone::{Accept, End, Submit};

use super::*;
use crate::pairing::frontier::Stream;

const UNIT: u64 = 1_024_000;

struct Script {
    wake_ups: WakeUps,
    requests: u64,
}

/// What a request waited for: a request, its milestone, and the delay.
type Waits = Vec<(u64, Milestone, u64)>;

impl Script {
    fn new() -> Self {
        Self { wake_ups: WakeUps { are_seen: true, ..WakeUps::default() }, requests: 0 }
    }

    fn begin(&mut self, tid: u32, time: u64) -> Waits {
        let mut events = Vec::new();
        self.wake_ups.begin_call(tid, RequestId(self.requests), time * UNIT, &mut events).unwrap();
        self.requests += 1;
        let wait = |event| match event {
            Event::Dependency(own) => (own.on.0, own.milestone, own.delay_ns / UNIT),
            other => panic!("{other:?}"),
        };
        events.into_iter().map(wait).collect()
    }

    /// A synchronous request that takes one unit.
    fn call(&mut self, tid: u32, time: u64) -> Waits {
        let waits = self.begin(tid, time);
        self.wake_ups.end_call(tid, RequestId(self.requests - 1), End, (time + 1) * UNIT);
        waits
    }

    fn submit(&mut self, tid: u32, time: u64) -> Waits {
        let waits = self.begin(tid, time);
        self.wake_ups.end_call(tid, RequestId(self.requests - 1), Accept, time * UNIT);
        waits
    }

    fn complete(&mut self, request: u64, finder: u32, time: u64) {
        let end = Anchor { request, milestone: End, time: time * UNIT, stream: Stream::Queue(0) };
        self.wake_ups.post(1, finder, end, Some(time * UNIT), time * UNIT);
    }

    fn wake(&mut self, cause: Cause, waker: u32, woken: u32, sleep: std::ops::Range<u64>) {
        self.wake_ups.wake(cause, waker, woken, Some(sleep.start * UNIT), sleep.end * UNIT);
    }
}

#[test]
fn a_wait_for_another_thread_is_a_dependency_however_many_lie_between() {
    let mut script = Script::new();
    script.call(2, 0);
    script.call(1, 9);
    script.wake(Cause::ByThread, 1, 7, 0..11);
    script.wake(Cause::ByThread, 7, 2, 3..15);
    // It ran for 2 before the sleep and 1 after it, and the others for 5 after their read.
    assert_eq!(script.call(2, 16), [(0, End, 3), (1, End, 6)]);
}

#[test]
fn a_wait_for_the_outside_takes_as_long_unless_a_client_only_passed_on_an_answer() {
    let mut script = Script::new();
    script.call(1, 0);
    script.call(2, 3);
    script.wake(Cause::ByKernel, 0, 1, 1..6);
    assert_eq!(script.call(1, 6), [(0, End, 5)]);
    script.call(2, 10);
    script.wake(Cause::AsClient, 2, 99, 0..11);
    script.wake(Cause::ByClient, 99, 1, 7..13);
    assert_eq!(script.call(1, 13), [(3, End, 2)]);
}

#[test]
fn a_timer_keeps_its_place_while_others_work_and_its_length_while_they_idle() {
    let mut script = Script::new();
    script.call(9, 0);
    for time in 1..=48 {
        script.call(1, time);
    }
    script.wake(Cause::ByTimer, 0, 9, 1..50);
    assert_eq!(script.call(9, 50), [(48, End, 1)]);
    script.wake(Cause::ByTimer, 0, 9, 51..100);
    assert_eq!(script.call(9, 100), [(49, End, 49)]);
}

#[test]
fn a_thread_that_is_mostly_at_work_keeps_its_pause_beside_one_that_never_pauses() {
    let mut script = Script::new();
    for time in 0..10 {
        script.call(9, time);
    }
    for time in 10..13 {
        script.call(1, time);
    }
    script.wake(Cause::ByTimer, 0, 9, 10..13);
    assert_eq!(script.call(9, 13), [(9, End, 3)]);
}

#[test]
fn threads_that_all_pause_between_requests_keep_their_pauses() {
    let mut script = Script::new();
    for round in 0..20_u64 {
        for (tid, time) in [(1, 4 * round), (2, 4 * round + 2)] {
            script.wake(Cause::ByTimer, 0, tid, time.saturating_sub(3)..time);
            let waits = script.call(tid, time);
            assert!(round < 2 || waits == [(script.requests - 3, End, 3)], "{round}: {waits:?}");
        }
    }
}

#[test]
fn a_thread_asleep_from_the_start_or_just_made_begins_where_its_waker_is() {
    for cause in [Cause::ByThread, Cause::Newborn] {
        let mut script = Script::new();
        script.call(1, 0);
        script.call(1, 20);
        script.call(3, 21);
        script.wake_ups.wake(cause, 1, 2, None, 23 * UNIT);
        assert_eq!(script.call(2, 24), [(1, End, 3)]);
    }
}

#[test]
fn a_completion_is_waited_for_in_a_call_in_an_event_loop_or_by_spinning() {
    let ways: [fn(&mut Script); 4] = [
        |script| {
            script.wake(Cause::ByKernel, 0, 1, 2..10);
            script.wake_ups.strand(1, 0).begin_wait(10 * UNIT);
            script.complete(0, 1, 10);
            script.wake_ups.strand(1, 0).end_wait(10 * UNIT);
        },
        |script| {
            script.wake_ups.strand(1, 0).begin_wait(2 * UNIT);
            script.complete(0, 1, 10);
            script.wake_ups.strand(1, 0).end_wait(10 * UNIT);
        },
        |script| {
            script.wake(Cause::ByKernel, 0, 1, 2..10);
            script.complete(0, 1, 10);
        },
        |script| script.complete(0, 1, 10),
    ];
    // Only a sleep shows where the work before it ended.
    for (way, own) in ways.into_iter().zip([3, 3, 3, 1]) {
        let mut script = Script::new();
        script.submit(1, 0);
        way(&mut script);
        assert_eq!(script.submit(1, 11), [(0, Accept, own), (0, End, 1)]);
    }
}

#[test]
fn a_completion_that_was_there_before_it_was_wanted_adds_no_delay() {
    for cause in [Cause::ByTimer, Cause::ByKernel] {
        let mut script = Script::new();
        script.submit(1, 0);
        script.complete(0, 1, 1);
        script.wake(cause, 0, 1, 0..10);
        assert_eq!(script.submit(1, 10), [(0, Accept, 10), (0, End, 0)]);
    }
}

#[test]
fn a_request_that_ended_inside_its_call_is_not_work_that_goes_on() {
    let mut script = Script::new();
    script.begin(1, 0);
    script.complete(0, 1, 0);
    script.wake_ups.end_call(1, RequestId(0), Accept, 0);
    script.call(2, 1);
    script.wake(Cause::ByTimer, 0, 2, 2..10);
    assert_eq!(script.call(2, 10), [(1, End, 8)]);
}

#[test]
fn what_is_out_of_reach_gives_way_to_the_latest_request() {
    let mut script = Script::new();
    script.call(1, 0);
    for time in 1..=limits::REACH {
        script.begin(2, time);
    }
    assert_eq!(script.call(1, limits::REACH + 2), [(limits::REACH, Submit, 2)]);
}

#[test]
fn a_forgotten_thread_starts_from_where_the_others_are() {
    let mut script = Script::new();
    script.call(1, 0);
    script.call(2, 2);
    script.call(3, 4);
    script.wake_ups.forget_quiet_since(2 * UNIT);
    assert_eq!(script.call(1, 6), [(2, End, 1)]);
    assert_eq!(script.call(2, 8), [(1, End, 5)]);
}
