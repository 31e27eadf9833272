//! Real servers, with clients on another host.

use std::path::Path;

use anyhow::Result;
use rustix::process::Signal;

use super::applications::{Background, Job, postgres_cluster};
use super::harness::Bench;
use super::network::{ADDRESS, Network};
use super::protocols::{KEYS, PORT};
use crate::shell::{quoted, read};

pub const PACKAGES: &str = "etcd-server ethtool iproute2 redis-server";

/// How many connections, how many writes on each, and over how many milliseconds.
pub type Load = &'static str;

/// A hundred writes a second, whatever the server does.
pub const PACED: Load = "16 35 5600";
/// Each client asks again as soon as it is answered.
pub const FLAT_OUT: Load = "16 120 0";

/// Starts a server, and returns once it has made a write.
fn serve(bench: &Bench, line: &str, stop: Signal, protocol: &str, load: Load) -> Result<Job> {
    let network = Network::start()?;
    let mut server = Background::start(bench, &format!("{} {line}", network.on_server()), stop)?;
    let clients = format!("{} {} bench peer clients {protocol}", network.on_client(), bench.this);
    server.until(|| read(&format!("{clients} 1 1 0")).is_ok())?;
    // The first fills its caches, and the second outlasts the work that this leaves over.
    for warm_up in [FLAT_OUT, PACED] {
        bench.run(&format!("{clients} {warm_up}"))?;
    }
    Ok(Job {
        command: format!("{clients} {load}"),
        server: Some(server),
        network: Some(network),
        ..Job::default()
    })
}

/// A process for each connection, any of which may flush the log for the others.
pub fn postgres(bench: &Bench, folder: &Path, protocol: &str, load: Load) -> Result<Job> {
    let (programs, data) = postgres_cluster(bench, folder)?;
    std::fs::write(
        folder.join("db/pg_hba.conf"),
        "local all all trust\nhost all all samenet trust",
    )?;
    let line = format!("{programs}/postgres -D {data} -k {data} -c autovacuum=off");
    let mut alone = Background::start(bench, &format!("{line} -c listen_addresses="), Signal::INT)?;
    alone.until(|| read(&format!("{programs}/pg_isready -h {data}")).is_ok())?;
    bench.run(&format!("{programs}/pgbench -h {data} -i"))?;
    drop(alone);
    let line = format!("{line} -h {ADDRESS} -p {PORT} -c full_page_writes=off");
    serve(bench, &line, Signal::QUIT, protocol, load)
}

/// An event loop, which syncs its log before it answers.
pub fn redis(bench: &Bench, folder: &Path, load: Load) -> Result<Job> {
    let line = format!(
        "redis-server --dir {} --bind {ADDRESS} --port {PORT} --protected-mode no \
         --save '' --appendonly yes --appendfsync always",
        quoted(folder)
    );
    serve(bench, &line, Signal::KILL, "redis", load)
}

/// Its queries move between threads, and one that serves none of them flushes the log.
pub fn etcd(bench: &Bench, folder: &Path, load: Load) -> Result<Job> {
    let url = format!("http://{ADDRESS}:{PORT}");
    let line = format!(
        "etcd --data-dir {} --listen-client-urls {url} --advertise-client-urls {url}",
        quoted(folder.join("etcd"))
    );
    serve(bench, &line, Signal::KILL, "etcd", load)
}

/// A thread for each connection. The table is larger than its cache, so a query may read before it commits.
pub fn mariadb(bench: &Bench, folder: &Path, load: Load) -> Result<Job> {
    let own = format!("--no-defaults --datadir={} --user=root", quoted(folder.join("db")));
    bench.run(&format!("mariadb-install-db {own}"))?;
    let socket = quoted(bench.path("socket"));
    let line = format!(
        "mariadbd {own} --socket={socket} --skip-grant-tables --skip-name-resolve \
         --innodb-buffer-pool-size=32M --innodb-linux-aio=aio"
    );
    let mut alone = Background::start(bench, &format!("{line} --skip-networking"), Signal::TERM)?;
    alone.until(|| read(&format!("mariadb --no-defaults --socket={socket} -e 'do 1'")).is_ok())?;
    let table = format!("--mysql-socket={socket} --mysql-db=test --table-size={}", 2 * KEYS);
    bench.run(&format!("sysbench oltp_read_write {table} prepare"))?;
    drop(alone);
    let line = format!("{line} --bind-address={ADDRESS} --port={PORT}");
    serve(bench, &line, Signal::KILL, "mariadb", load)
}
