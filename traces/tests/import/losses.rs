//! Block captures that lack events. No latency may appear that the whole capture lacks.

use std::collections::BTreeSet;

use iotape_traces::import::Events;

use crate::{SECOND, convert, latencies, warns};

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

/// Time, CPU, action, and what follows it.
type Event = (u64, u64, char, String);

/// A device with 8 requests in flight on 4 CPUs. Every tenth goes to a journal of a few blocks.
fn workload(
    rng: &mut fastrand::Rng,
    count: u64,
    blocks: u64,
    mut delay: impl FnMut(u64) -> u64,
) -> Vec<Event> {
    let (mut events, mut free_at) = (Vec::new(), [0; 8]);
    for index in 0..count {
        let slot = free_at.iter_mut().min().unwrap();
        let (start, cpu) = (*slot + rng.u64(1000..20_000), rng.u64(..4));
        let what = match index % 10 {
            0 => format!("WS {} + 8", 8 * (index / 10 % 3)),
            _ => format!("R {} + 8", 800 + 8 * rng.u64(..blocks)),
        };
        *slot = start + rng.u64(100_000..120_000) + delay(start);
        let stages = [(0, 'Q'), (100, 'G'), (200, 'D')];
        events.extend(stages.map(|(after, action)| (start + after, cpu, action, what.clone())));
        events.push((*slot, rng.u64(..4), 'C', what));
    }
    events.sort();
    events
}

/// As blkparse prints those that are kept. The kernel's own drops take no sequence number.
fn printed(
    events: &[Event],
    leaves_gaps: bool,
    mut is_kept: impl FnMut(usize, &Event) -> bool,
) -> String {
    let mut numbers = [0; 4];
    let line = |(index, event): (usize, &Event)| {
        let (is_kept, (time, cpu, action, what)) = (is_kept(index, event), event);
        numbers[*cpu as usize] += u64::from(is_kept || leaves_gaps);
        let (number, seconds) =
            (numbers[*cpu as usize], format!("{}.{:09}", time / SECOND, time % SECOND));
        is_kept.then(|| format!("8,0 {cpu} {number} {seconds} 7 {action} {what} [0]\n"))
    };
    events.iter().enumerate().filter_map(line).collect()
}

fn timed(text: &str, events: Events) -> BTreeSet<(u64, u64)> {
    let (_, requests) = convert(&[text.as_bytes()], |options| options.events = events).unwrap();
    requests.iter().filter_map(|request| Some((request.offset, request.latency()?))).collect()
}

#[test]
fn dropping_events_or_cpus_adds_no_latency() {
    for seed in 0..96 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let blocks = [50, 5000, 1 << 30][seed as usize % 3];
        let (basis, leaves_gaps) = ([Events::Queue, Events::Issue][rng.usize(..2)], rng.bool());
        let events = workload(&mut rng, 2000, blocks, |_| 0);
        let whole = timed(&printed(&events, true, |_, _| true), basis);
        assert!(whole.len() > 1950, "seed {seed}: {}", whole.len());
        let is_kept = |index, event: &Event| match seed % 4 {
            0 => event.1 != 2,
            1 => rng.f64() > 0.1,
            2 => rng.f64() > 0.005,
            _ => event.1 != 1 || index % 3000 < 2500,
        };
        let part = timed(&printed(&events, leaves_gaps, is_kept), basis);
        assert_eq!(part.difference(&whole).next(), None, "seed {seed}");
        assert!(
            blocks < 1 << 30 || 5 * part.len() > 2 * whole.len(),
            "seed {seed}: {}",
            part.len()
        );
    }
}

#[test]
fn one_burst_that_hides_an_end_and_the_next_start_adds_no_latency() {
    let mut events = workload(&mut fastrand::Rng::with_seed(1), 2000, 5000, |_| 0);
    let twice = [(9_950, 'Q'), (10_060, 'C'), (10_940, 'Q'), (11_050, 'C')];
    events.extend(twice.map(|(micros, action)| (micros * 1000, 0, action, "R 400 + 8".into())));
    events.sort();
    let is_kept = |_, event: &Event| !(10_000_000..11_000_000).contains(&event.0);
    let part = timed(&printed(&events, true, is_kept), Events::Queue);
    assert!(part.len() > 1600 && part.iter().all(|own| own.1 <= 120_000), "{}", part.len());

    // Nothing but the gap in the numbers shows this one.
    let is_kept = |_, event: &Event| event.3 != "R 400 + 8" || is_kept(0, event);
    let part = timed(&printed(&events, true, is_kept), Events::Queue);
    assert!(part.len() > 1900 && part.iter().all(|own| own.1 <= 120_000), "{}", part.len());
}

#[test]
fn a_real_stall_is_kept() {
    let stalls =
        |text: &str| timed(text, Events::Queue).iter().filter(|own| own.1 > 29 * SECOND).count();
    let rng = &mut fastrand::Rng::with_seed(1);
    let is_stalled = |start| (5_000_000..SECOND).contains(&start);
    let of_device =
        workload(rng, 1000, 1 << 30, |start| if is_stalled(start) { 30 * SECOND } else { 0 });
    assert_eq!(stalls(&printed(&of_device, true, |_, _| true)), 8);
    // Several requests that waited through one silence vouch for each other.
    assert!(stalls(&printed(&of_device, true, |_, event| event.1 != 2)) >= 2);

    // One request is stuck while more pass than are held back, and events are lost long before.
    let mut of_one = workload(rng, 40_000, 5000, |_| 0);
    let what = || "R 99999999 + 8".to_owned();
    of_one.extend([
        (50_000_000, 0, 'Q', what()),
        (50_000_100, 0, 'D', what()),
        (31 * SECOND, 0, 'C', what()),
    ]);
    of_one.sort();
    assert_eq!(stalls(&printed(&of_one, true, |index, _| !(1000..1100).contains(&index))), 1);
    assert_eq!(stalls(&printed(&of_one, true, |_, event| event.2 != 'G')), 1);
}

#[test]
fn each_sign_of_a_loss_undoes_a_tie_across_it() {
    let parsed = |middle: &str| {
        let text = format!(
            "8,0 0 1 0.0 7 Q R 80 + 8 [a]\n8,0 0 2 0.001 0 C R 80 + 8 [0]\n\
             8,0 0 3 1.0 7 Q R 8 + 8 [a]\n8,0 0 4 1.0 7 D R 8 + 8 [a]\n{middle} 40.0 0 C R 8 + 8 [0]\n"
        );
        convert(&[text.as_bytes()], |_| {}).unwrap()
    };
    assert_eq!(latencies(&parsed("8,0 0 5").1)[1], Some(39_000_000));
    let requeued = "8,0 0 5 2.0 0 R R 8 + 8 [0]\n8,0 0 6 39.999 7 D R 8 + 8 [a]\n8,0 0 7";
    assert_eq!(latencies(&parsed(requeued).1)[1], Some(39_000_000));
    for sign in [
        "8,0 0 9",
        "8,0 0 5 39.999 7 D R 8 + 8 [a]\n8,0 0 6",
        "8,0 0 5 20.0 0 C R 800 + 8 [0]\n8,0 0 6",
    ] {
        let (report, requests) = parsed(sign);
        assert!(latencies(&requests) == [Some(1000), None] && warns(&report, "unsure"), "{sign}");
    }

    let event = |time: &str, name: &str, sector: u64| {
        format!("a-7 [001] {time}: block_rq_{name}: 8,0 R () {sector} + 8 [0]\n")
    };
    let start =
        event("1.0", "issue", 80) + &event("1.001", "complete", 80) + &event("2.0", "issue", 8);
    for sign in
        ["CPU:1 [LOST 9 EVENTS]", "CPU:0 [EVENTS DROPPED]", "##### CPU 0 buffer started ####"]
    {
        let text = format!("{start}{sign}\n{}", event("40.0", "complete", 8));
        assert_eq!(latencies(&convert(&[text.as_bytes()], |_| {}).unwrap().1), [Some(1000), None]);
    }
}

/// 200 reads of 300 µs, one each 0.2 s, and these events among them.
fn among_quick_reads(others: &[(u64, char, &str)], lost: impl Fn(u64) -> bool) -> String {
    let mut events =
        Vec::from_iter(others.iter().map(|own| (own.0 * 1000, 0, own.1, own.2.into())));
    for index in 0..200 {
        let (time, what) = (index * SECOND / 5, format!("R {} + 8", 80_000 + 8 * index));
        events.push((time, 0, 'Q', what.clone()));
        events.extend((!lost(index)).then_some((time + 300_000, 0, 'C', what)));
    }
    events.sort();
    printed(&events, true, |_, _| true)
}

#[test]
fn a_whole_capture_keeps_its_stalls_among_overlaps_and_slow_flushes() {
    let (small, large) = ("R 16 + 8", "R 8 + 256");
    let [flush, flushed] = ["FWS", "WS 0"];
    for others in [
        &[(1000, 'Q', small), (1010, 'Q', small), (1300, 'C', small), (30_001_010, 'C', small)][..],
        &[
            (1010, 'Q', large),
            (900_000, 'Q', small),
            (900_300, 'C', small),
            (30_001_010, 'C', large),
        ],
        &[(1000, 'Q', flush), (1010, 'Q', flush), (2000, 'C', flushed), (30_001_010, 'C', flushed)],
        // The first completion is of a request from before the capture.
        &[(1010, 'Q', large), (9000, 'C', "R 4000 + 8"), (30_001_010, 'C', large)],
    ] {
        let (report, requests) =
            convert(&[among_quick_reads(others, |_| false).as_bytes()], |_| {}).unwrap();
        let latencies = latencies(&requests);
        assert!(latencies.contains(&Some(30_000_000)) && !latencies.contains(&None), "{others:?}");
        assert!(!warns(&report, ""), "{others:?}");
    }
}

#[test]
fn lost_completions_alone_undo_a_long_tie() {
    let text =
        among_quick_reads(&[(1000, 'Q', "R 8 + 8"), (14_000_000, 'C', "R 8 + 8")], |index| {
            index % 6 == 5
        });
    let (report, requests) = convert(&[text.as_bytes()], |_| {}).unwrap();
    assert_eq!(latencies(&requests).into_iter().max(), Some(Some(300)));
    assert!(warns(&report, "unsure"));
}

#[test]
fn a_spell_whose_completions_are_all_lost_is_no_stall() {
    // Two of the spell's requests meet the completions of later ones, whose starts are lost too.
    let (one, other) = ("R 80408 + 8", "R 80416 + 8");
    let late = [(19_999_000, 'C', one), (19_999_500, 'C', other)];
    let text = among_quick_reads(&late, |index| (50..100).contains(&index));
    let (_, requests) = convert(&[text.as_bytes()], |_| {}).unwrap();
    assert_eq!(latencies(&requests).into_iter().max(), Some(Some(300)));
}

#[test]
fn a_lone_flush_does_not_vouch_for_itself() {
    let flush = [(1_001_000, 'Q', "FWS"), (9_001_000, 'C', "WS 0")];
    let text = among_quick_reads(&flush, |index| index % 6 == 5);
    let (_, requests) = convert(&[text.as_bytes()], |_| {}).unwrap();
    assert_eq!(latencies(&requests).into_iter().max(), Some(Some(300)));
}

#[test]
fn a_device_that_is_left_out_for_want_of_queue_events_is_counted() {
    let text = b"8,0 0 1 0.0 7 Q R 8 + 8 [a]\n8,16 0 1 0.1 7 D R 8 + 8 [a]\n";
    assert!(warns(&convert(&[text], |_| {}).unwrap().0, "an import of issue events"));
}
