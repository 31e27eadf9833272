//! A replay says when it could not do as it was asked, and nothing is recommended from that.

use iotape_traces::NoteKind;

use crate::support::Bench;

/// 200 reads, of which the first `queued` are asynchronous.
fn with_calls(queued: u64) -> Bench {
    let bench = Bench::new();
    let row = |index: u64| {
        format!(
            "{},{},read,f,{},4096\n",
            index * 50_000,
            if index < queued { "uring" } else { "sync" },
            index * 4096
        )
    };
    bench.write(
        "t.csv",
        "submit_ns,api,op,path,offset,length\n".to_owned() + &(0..200).map(row).collect::<String>(),
    );
    bench
}

#[test]
fn a_sweep_of_settings_that_reach_few_requests_recommends_nothing() {
    for (queued, said) in
        [(0, "reached none of the 200 requests"), (3, "reached only 3 of the 200")]
    {
        let bench = with_calls(queued);
        let sweep = bench
            .run("iotape sweep t.csv --mechanism posix-poll,uring-wait --submit-batch 1,32 --json")
            .json();
        assert!(
            sweep["recommended"].is_null()
                && sweep["command"].is_null()
                && sweep["leaders"] == serde_json::json!([])
        );
        assert!(
            sweep["conclusion"].as_str().unwrap().contains(&format!("--submit-batch {said}")),
            "{}",
            sweep["conclusion"]
        );
    }
}

#[test]
fn a_sweeps_command_leaves_out_what_reached_nothing() {
    let sweep =
        with_calls(0).run("iotape sweep t.csv --cache cold,warm --submit-batch 1,32 --json").json();
    let command = sweep["command"].as_str().unwrap();
    assert!(
        command.contains("--cache")
            && !command.contains("--submit-batch")
            && sweep["recommended"].is_null()
    );
}

#[test]
fn replay_and_compare_say_that_a_setting_reached_nothing() {
    let bench = with_calls(0);
    let said = "--reap-batch reached none of the 200 requests";
    assert!(bench.run("iotape replay t.csv --reap-batch 8 -o r.iotape").out.contains(said));
    assert!(bench.attempt("iotape compare r.iotape r.iotape").exits(125).err.contains(said));
    assert!(!with_calls(200).run("iotape replay t.csv --reap-batch 8").out.contains("reached"));
}

#[test]
fn a_discard_that_became_a_hole_is_noted_and_a_recorded_hole_is_not() {
    let bench = Bench::new();
    bench.write(
        "t.csv",
        "submit_ns,op,path,offset,length,op_flags\n1,discard,f,0,4096,0\n2,discard,f,0,4096,3\n",
    );
    bench.run("iotape replay t.csv -o r.iotape");
    assert_eq!(bench.load("r.iotape").count(NoteKind::DiscardsAsHoles), 1);
}
