//! The examples for many hosts.

use crate::model_disk::Model;
use crate::servers::{CLIENTS, EACH, SPAN, Server};
use crate::support::Bench;

crate::tests! {
    "root losetup mkfs.ext4 chrt unshare $IOTAPE_PYTHON" duckdb_ranks_hosts_by_their_queries_and_names_the_reason,
    "$IOTAPE_PYTHON" the_daemonset_fits_kubernetes_schema,
}

fn python(bench: &Bench, script: &str, argument: &str) -> crate::support::Ended {
    let python = std::env::var("IOTAPE_PYTHON").unwrap();
    bench.attempt(&format!("{python} -c '{script}' {argument}"))
}

fn duckdb_ranks_hosts_by_their_queries_and_names_the_reason() {
    let server = Server::start();
    let bench = &server.bench;
    bench.run("mkdir queries reasons");
    for (host, model) in [("healthy", Model::new(1, 1, 32)), ("sick", Model::new(1, 30, 32))] {
        let record =
            format!("exec $0 record --no-posix -o {host}.iotape -p {}", server.process.pid());
        let mut recorder =
            bench.start(&format!("unshare --uts sh -c 'hostname {host}; {record}' iotape"));
        recorder.until_it_says("recording to");
        server.load(model, SPAN / 2);
        recorder.interrupt().exits(0);
        for table in ["queries", "reasons"] {
            bench.run(&format!(
                "iotape export {host}.iotape --format parquet-{table} -o {table}/{host}.parquet"
            ));
        }
    }
    // A trace that has neither gives tables with no rows.
    bench.run("iotape synth -o none.iotape --count 9");
    for table in ["queries", "reasons"] {
        bench.run(&format!(
            "iotape export none.iotape --format parquet-{table} -o {table}/none.parquet"
        ));
    }
    bench.write("fleet.sql", include_str!("../../examples/fleet.sql"));
    let script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(open(sys.argv[1]).read()).fetchall()))";
    let ranks = python(bench, script, "fleet.sql").exits(0).json();
    let hosts =
        Vec::from_iter(ranks.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()));
    assert_eq!(hosts, ["sick", "healthy"]);
    assert!(ranks[0][1] == CLIENTS * EACH && ranks[0][3] == "flush", "{ranks}");
    let p99_ns =
        bench.load("sick.iotape").analysis.queries.unwrap().latency.quantile(0.99).unwrap();
    assert!(
        (ranks[0][2].as_f64().unwrap() * 1e6 / p99_ns as f64 - 1.0).abs() < 0.02,
        "{ranks} and {p99_ns}"
    );
}

fn the_daemonset_fits_kubernetes_schema() {
    let (bench, example) = (Bench::new(), include_str!("../../examples/daemonset.yaml"));
    let script = "import kubernetes_validate, sys, yaml; kubernetes_validate.validate(yaml.safe_load(open(sys.argv[1])), \"1.32\", strict=True)";
    bench.write("right.yaml", example);
    python(&bench, script, "right.yaml").exits(0);
    bench.write("wrong.yaml", example.replace("hostPID", "hostPid"));
    assert!(python(&bench, script, "wrong.yaml").exits(1).err.contains("hostPid"));

    // Its flags get as far as looking for the node's cgroup.
    let flags = example
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- "))
        .filter(|word| word.starts_with("--"));
    bench
        .attempt(&format!("iotape record {}", Vec::from_iter(flags).join(" ")))
        .refuses("not a cgroup v2");
}
