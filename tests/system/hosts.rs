//! `iotape kernels --host`, through an sshd of the test's own on loopback.

use crate::support::{Bench, Running, until};

crate::tests! {
    "root sshd ssh" hosts_replay_and_clean_up_and_one_failing_loses_nothing,
    "root sshd ssh" a_dropped_connection_is_reported,
}

fn sshd(bench: &Bench) -> Running {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let root = bench.root().display();
    bench.shell("mkdir -p /run/sshd; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done").exits(0);
    bench.write("sshd_config", format!("ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nPidFile none\nStrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"));
    bench.write("known_hosts", format!("[127.0.0.1]:{port} {}", bench.text("host.pub")));
    let everyone = format!(
        "HostName 127.0.0.1\nPort {port}\nIdentityFile {root}/user\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {root}/known_hosts\n"
    );
    bench.write(
        "ssh_config",
        format!("Host locked\nUser nobody\nPubkeyAuthentication no\nHost *\n{everyone}"),
    );
    let mut server = bench.start(&format!("/usr/sbin/sshd -D -e -f {root}/sshd_config"));
    server.until_it_says("Server listening");
    server
}

fn is_empty(bench: &Bench, folder: &str) -> bool {
    std::fs::read_dir(bench.path(folder)).unwrap().next().is_none()
}

fn hosts_replay_and_clean_up_and_one_failing_loses_nothing() {
    let (bench, hostile) = (Bench::new(), "a b'; touch pwned; $(touch pwned)");
    let (_server, dir) = (sshd(&bench), bench.path(hostile));
    bench.run("iotape synth -o t.iotape --count 300 --file-size 1MiB");
    bench.run("chmod 600 t.iotape");
    let flags = format!(
        "--ssh-config ssh_config --dir {} --runs 3 --json -o out",
        shlex::try_quote(dir.to_str().unwrap()).unwrap()
    );
    let ended = bench.attempt(&format!(
        "iotape kernels t.iotape --host old --host new --host locked --threshold 10000% {flags}"
    ));
    let candidates = ended.json()["candidates"].clone();
    assert_eq!(bench.shell("find out -type f -perm /077").exits(0).out, "");
    assert_eq!(
        [0, 1, 2].map(|index| candidates[index]["runs"].as_array().unwrap().len()),
        [3, 3, 0],
        "{}",
        ended.err
    );
    assert!(
        candidates[1]["comparison"]["figures"][0]["ratio"].is_f64()
            && candidates[2]["failure"]["kind"] == "connection"
    );
    assert!(
        ended.err.contains("may be their hardware")
            && is_empty(&bench, hostile)
            && !bench.path("pwned").exists()
    );
    assert_eq!((ended.code, bench.load("out/new/run-03.iotape").requests.len()), (125, 300));
}

fn a_dropped_connection_is_reported() {
    let bench = Bench::new();
    let server = sshd(&bench);
    bench.run("iotape synth -o t.iotape --rate 100 --duration 300s --file-size 1MiB");
    let kernels = bench.start(&format!(
        "iotape kernels t.iotape --host box --ssh-config ssh_config --dir {} --runs 1 -o out",
        bench.path("far").display()
    ));
    until("the replay has begun", || bench.shell("ls far/*/iotape-scratch-*/filled").code == 0);
    let sessions =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", server.pid())).unwrap();
    bench.attempt(&format!("sh -c 'kill -9 {sessions}'"));
    let ended = kernels.wait().exits(125);
    assert!(
        ended.err.contains("box lost its connection") && is_empty(&bench, "far"),
        "{}",
        ended.err
    );
}
