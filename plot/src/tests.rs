use iotape_traces::compare::{Comparison, Run};
use iotape_traces::stats::{Analysis, Options};
use iotape_traces::{Api, File, Flags, Header, Op, Request, Summary, Thread, Trace, Writer};

use crate::shapes::{Area, Shape};
use crate::*;

const SECOND: u64 = 1_000_000_000;

/// Requests given as submit time and latency. `u64::MAX` never finishes, and `None` is unobserved.
fn trace(path: &str, requests: impl IntoIterator<Item = (u64, Option<u64>)>) -> Trace {
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    let (file, thread) =
        (writer.add_file(File::new(path)).unwrap(), writer.add_thread(Thread::default()).unwrap());
    for (index, (submit, latency)) in requests.into_iter().enumerate() {
        let mut request =
            Request::new(submit, thread, [Op::Read, Op::Write, Op::Fsync][index % 3], file)
                .at(0, 4096);
        (request.api, request.reap) = (
            Api::Aio,
            latency.filter(|&latency| latency != u64::MAX).map(|latency| submit + latency),
        );
        request.flags.set(Flags::END_UNSEEN, latency.is_none());
        writer.request(&request).unwrap();
    }
    Trace::from_bytes(writer.finish(&Summary::default()).unwrap()).unwrap()
}

fn awkward_traces() -> Vec<Trace> {
    let steady =
        |gap: u64, latency: Option<u64>| (0..3000).map(move |index| (index * gap, latency));
    let with_one = |latency| {
        steady(1_000_000, Some(90_000))
            .map(move |(time, usual)| (time, if time == SECOND { Some(latency) } else { usual }))
    };
    vec![
        trace("empty", []),
        trace("single", [(5, Some(70_000))]),
        trace("zero", steady(0, Some(0))),
        trace("equal", steady(1000, Some(1000))),
        trace("no completions", steady(1000, None)),
        trace("week", steady(200 * SECOND, Some(80_000))),
        trace("outlier", with_one(30 * SECOND)),
        trace("stuck", with_one(u64::MAX)),
        trace(&"/データ/данные/\x1b[2J<script>&".repeat(200), steady(999, Some(5000))),
    ]
}

impl Page {
    fn texts(&self) -> impl Iterator<Item = (Area, &str)> {
        self.shapes.iter().filter_map(|shape| match shape {
            Shape::Text(area, text, _) => Some((*area, text.as_str())),
            _ => None,
        })
    }

    fn fills(&self, wanted: color::Color) -> impl Iterator<Item = Area> {
        self.shapes.iter().filter_map(move |shape| match shape {
            Shape::Fill(area, color) if *color == wanted => Some(*area),
            _ => None,
        })
    }
}

/// No label is ever left out to make room, so each level line has one, and a scale has at least two.
fn assert_scales_can_be_read(page: &Page) {
    let levels: Vec<_> = page.fills(color::GRID).filter(|line| line.height == 1.0).collect();
    for level in &levels {
        let beside = Area::new(level.x - 10.0, level.y, 10.0, 1.0);
        assert!(
            page.texts().any(|(text, _)| text.overlaps(beside)),
            "the line at {level:?} has no label"
        );
    }
    for axis in page.fills(color::BORDER).filter(|line| line.height > 20.0) {
        let marks = levels.iter().filter(|level| {
            level.overlaps(Area::new(axis.x, axis.y - 1.0, 3.0, axis.height + 3.0))
        });
        assert_ne!(marks.count(), 1, "the scale at {axis:?} has one mark");
    }
}

fn assert_readable(page: &Page) {
    assert_scales_can_be_read(page);
    let texts: Vec<_> = page.texts().collect();
    for (index, (area, text)) in texts.iter().enumerate() {
        assert!(
            area.x >= 0.0
                && area.y >= 0.0
                && area.right() <= page.width
                && area.bottom() <= page.height,
            "{text:?} is cut off"
        );
        let clash = texts[..index].iter().find(|(other, _)| other.overlaps(*area));
        assert!(clash.is_none(), "{text:?} collides with {clash:?}");
    }
    let svg = page.svg();
    assert!(
        !svg.contains("NaN")
            && !svg.contains("inf\"")
            && !svg.contains("<script")
            && !svg.contains('\x1b')
    );
}

#[test]
fn awkward_traces_give_readable_pages_alone_and_together() {
    let traces = awkward_traces();
    for group in traces.chunks(1).chain(traces.chunks(2)).chain([&traces[..]]) {
        let analyses = Analysis::together(group, &Options::default()).unwrap();
        let name = |analysis: &Analysis| {
            analysis.catalog.files().next().map_or(String::new(), |(_, file)| file.path.clone())
        };
        let names: Vec<_> = analyses.iter().map(name).collect();
        let named: Vec<_> = names.iter().map(String::as_str).zip(&analyses).collect();
        assert_readable(&report(&named));
        Chart::ALL.iter().for_each(|&one| assert_readable(&chart(&named, one)));
    }
}

#[test]
fn one_slow_request_and_one_that_never_finished_are_marked() {
    let traces = awkward_traces();
    let [slow, stuck] =
        [6, 7].map(|index| chart(&[("t", &Analysis::of(&traces[index]).unwrap())], Chart::Latency));
    assert!(slow.texts().any(|(_, text)| text.contains("max 30.0 s")));
    let heading = slow.texts().find(|(_, text)| *text == "Latency of writes").unwrap().0;
    let is_at_its_top = |shape: &Shape| matches!(shape, Shape::Dot((_, y), 3.0, _) if (0.0..30.0).contains(&(y - heading.bottom())));
    assert!(slow.shapes.iter().any(is_at_its_top));
    assert!(stuck.texts().any(|(_, text)| text.contains("never finished")));
    assert!(stuck.shapes.iter().any(|shape| matches!(shape, Shape::Line(_, _, color::ALARM))));
    assert!(slow.png().unwrap().len() > 10_000);
}

#[test]
fn comparisons_and_sheets_are_readable() {
    let runs: Vec<_> =
        awkward_traces().iter().map(|trace| Run::from(&Analysis::of(trace).unwrap())).collect();
    for (baseline, candidate) in
        [(&runs[..1], &runs[1..2]), (&runs[1..4], &runs[5..]), (&runs[3..4], &runs[3..4])]
    {
        let verdict = Comparison::new(baseline, candidate, &Default::default());
        assert_readable(&comparison(("old", "a"), &[((&"new".repeat(99), "b"), &verdict)]));
    }
    let never_ran = Comparison::new(&runs[..1], &[], &Default::default());
    let page = comparison(("old", "a"), &[(("new", "b"), &never_ran)]).svg();
    assert!(page.contains("nothing was measured") && page.matches(" error").count() == 1);
    let spread = |value: f64| Spread::of([value, value * 1.1]).unwrap();
    let panels = vec![
        Panel::bars(
            "bars",
            Unit::Time,
            vec![("x".repeat(300), spread(0.0)), ("y".into(), spread(5e6))],
        ),
        Panel::lines(
            "lines",
            Unit::ByteRate,
            ("size", Unit::Bytes),
            vec![Series::new("s", vec![(512.0, spread(1e6)), (65536.0, spread(1e9))])],
        ),
        Panel::scatter(
            "crowd",
            Unit::Time,
            ("CPU", Unit::Time),
            (0..40)
                .map(|index| (format!("point {index}"), spread(5e3), spread(9e4), index == 0))
                .collect(),
        ),
        Panel::lines("nothing", Unit::Count, ("batch", Unit::Count), Vec::new()),
    ];
    assert_readable(&Sheet { panels, ..Sheet::default() }.page());
}

#[test]
fn a_zoom_keeps_its_whole_axis_and_a_low_rate_has_no_sawtooth() {
    let sparse = trace(
        "f",
        (0..100).map(|index| (index * SECOND / 30 + index / 90 * 6 * SECOND, Some(1000))),
    );
    let mut options = Options::default();
    (options.from, options.to) =
        (Some(Default::default()), Some(std::time::Duration::from_secs(8)));
    let zoomed = chart(&[("t", &Analysis::with(&sparse, &options).unwrap())], Chart::Iops);
    assert!(zoomed.texts().any(|(_, text)| text == "8 s"));

    let even =
        Analysis::of(&trace("f", (0..120).map(|index| (index * SECOND / 12, Some(1000))))).unwrap();
    let page = chart(&[("t", &even)], Chart::Iops);
    let Some(Shape::Line(points, ..)) =
        page.shapes.iter().rfind(|own| matches!(own, Shape::Line(..)))
    else {
        panic!("there is no curve")
    };
    assert!(points.windows(2).all(|pair| (pair[0].1 - pair[1].1).abs() < 15.0), "{points:?}");
}

#[test]
fn a_name_in_another_script_is_drawn_if_a_font_has_it() {
    let has_font = crate::other_scripts::font_for('数').is_some();
    assert!(has_font || std::env::var_os("CI").is_none(), "fonts-wqy-microhei is not installed");
    let drawn = font::BODY.drawable("数\u{10fffd}");
    assert_eq!(drawn, if has_font { "数\\u{10fffd}" } else { "\\u{6570}\\u{10fffd}" });
    assert!(font::BODY.width(&font::BODY.drawable("数")) > 10.0);
}
