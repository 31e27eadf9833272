//! Real programs, each set up to do a fixed amount of work.

use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::harness::Bench;
use super::network::Network;
use crate::shell::{command, quoted, read};

pub const PACKAGES: &str = "lmdb-utils mariadb-server postgresql rocksdb-tools sqlite3 sysbench";

/// A process that is told to stop, and waited for, when this is dropped.
pub struct Background(Child, Signal);

impl Background {
    pub fn start(bench: &Bench, line: &str, stop: Signal) -> Result<Self> {
        let mut command = command(line)?;
        command.current_dir(bench.folder.path()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(command.spawn()?, stop))
    }

    /// A recording of a running process, once it has begun.
    pub fn record(bench: &Bench, iotape: &str, trace: &str, pid: u32) -> Result<Self> {
        let _ = std::fs::remove_file(bench.path(trace));
        let line = format!("{iotape} record -o {trace} -p {pid} --duration 5m");
        let mut recorder = Self::start(bench, &line, Signal::INT)?;
        recorder.until(|| bench.path(trace).exists()).map(|()| recorder)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn until(&mut self, is_ready: impl Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        while !is_ready() {
            ensure!(self.0.try_wait()?.is_none(), "a process ended as it was starting");
            ensure!(began.elapsed() < Duration::from_secs(60), "a process took a minute to start");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), self.1);
        let _ = self.0.wait();
    }
}

#[derive(Default)]
pub struct Job {
    /// The application itself, or a client of the server.
    pub command: String,
    pub server: Option<Background>,
    /// What to run before each time.
    pub reset: Option<String>,
    /// If its command is the [clients](super::clients), which print what they saw.
    pub network: Option<Network>,
}

impl Job {
    /// Runs it, and gives what it printed.
    pub fn record(&self, bench: &Bench, iotape: &str, trace: &str) -> Result<String> {
        let Some(server) = &self.server else {
            return Ok(bench.run(&format!("{iotape} record -o {trace} -- {}", self.command))?.out);
        };
        let _recorder = Background::record(bench, iotape, trace, server.pid())?;
        Ok(bench.run(&self.command)?.out)
    }
}

/// Prepares one, with its data in a folder.
pub type Application = fn(&Bench, &Path) -> Result<Job>;

/// One thread with four direct requests in flight.
pub fn fio(bench: &Bench, folder: &Path) -> Result<Job> {
    let fio =
        format!("fio --thread --name=j --filename={}/data --size=128m --direct=1", quoted(folder));
    bench.run(&format!("{fio} --rw=write --bs=1m"))?;
    let command = format!("{fio} --rw=randrw --ioengine=libaio --iodepth=4 --io_size=24m");
    Ok(Job { command, ..Job::default() })
}

/// 200 threads that each read synchronously.
pub fn crowd(bench: &Bench, folder: &Path) -> Result<Job> {
    let fio =
        format!("fio --thread --name=j --filename={}/data --size=128m --direct=1", quoted(folder));
    bench.run(&format!("{fio} --rw=write --bs=1m"))?;
    let command = format!(
        "{fio} --rw=randread --ioengine=psync --numjobs=200 --io_size=600k --group_reporting"
    );
    Ok(Job { command, ..Job::default() })
}

/// Each transaction creates, syncs and unlinks a journal.
pub fn sqlite(bench: &Bench, folder: &Path) -> Result<Job> {
    let rows = "insert into t(b) values (randomblob(900));\n".repeat(80);
    std::fs::write(
        bench.path("work.sql"),
        format!("create table t(a integer primary key, b);\n{rows}"),
    )?;
    let database = quoted(folder.join("db"));
    let command = format!("sqlite3 {database} '.read work.sql'");
    Ok(Job { command, reset: Some(format!("rm -f {database}")), ..Job::default() })
}

/// Replaces `db` with a copy of `original` that is not in the page cache.
fn cold_copy(inside: &str) -> Option<String> {
    Some(format!("{inside} dd if=original of=db bs=1M oflag=direct conv=fsync"))
}

/// Lookups and a few updates in a cold database, which SQLite reads through a mapping.
pub fn sqlite_mapped(bench: &Bench, folder: &Path) -> Result<Job> {
    let inside = format!("env -C {}", quoted(folder));
    let rows = "create table t(a integer primary key, b); insert into t select value, randomblob(900) from generate_series(1, 150000)";
    bench.run(&format!("{inside} sqlite3 original '{rows}'"))?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut work = String::from("pragma mmap_size = 1000000000;\n");
    for step in 0..2000 {
        let row = rng.u32(1..150_000);
        work += &match step % 50 {
            0 => format!("update t set b = randomblob(900) where a = {row};\n"),
            _ => format!("select 1 from t where a = {row} and b = 0;\n"),
        };
    }
    std::fs::write(folder.join("work.sql"), work)?;
    Ok(Job {
        command: format!("{inside} sqlite3 db '.read work.sql'"),
        reset: cold_copy(&inside),
        ..Job::default()
    })
}

/// LMDB takes more keys into a cold tree, which it reads through a mapping.
pub fn lmdb(bench: &Bench, folder: &Path) -> Result<Job> {
    let inside = format!("env -C {}", quoted(folder));
    let mut rng = fastrand::Rng::with_seed(1);
    for (name, count) in [("first", 60_000), ("more", 2000)] {
        let mut records =
            String::from("VERSION=3\nformat=print\ntype=btree\nmapsize=1073741824\nHEADER=END\n");
        for _ in 0..count {
            records += &format!(" {:016x}\n {}\n", rng.u64(..), "v".repeat(900));
        }
        std::fs::write(bench.path(name), records + "DATA=END\n")?;
    }
    let load = |name: &str| format!("{inside} mdb_load -n -f {}", quoted(bench.path(name)));
    bench.run(&format!("{} original", load("first")))?;
    Ok(Job { command: format!("{} db", load("more")), reset: cold_copy(&inside), ..Job::default() })
}

/// A reader of small blocks holds up a writer of large ones, through a pipe.
pub fn pipeline(bench: &Bench, folder: &Path) -> Result<Job> {
    let inside = format!("env -C {} sh -c", quoted(folder));
    bench.run(&format!("{inside} 'head -c 24M /dev/urandom > source; cp source copy'"))?;
    let copy = "dd if=source iflag=direct bs=16k | dd of=copy iflag=fullblock oflag=direct conv=notrunc bs=256k";
    Ok(Job { command: format!("{inside} '{copy}'"), ..Job::default() })
}

/// Buffered reads of a file whose first three quarters are cached.
pub fn warm(bench: &Bench, folder: &Path) -> Result<Job> {
    let inside = format!("env -C {}", quoted(folder));
    let fio = format!("{inside} fio --thread --name=j --filename=data --size=256m");
    bench.run(&format!("{fio} --rw=write --bs=1m --direct=1"))?;
    let reset =
        "cat data > /dev/null; dd if=data of=/dev/null iflag=nocache bs=1M skip=192 count=0";
    Ok(Job {
        command: format!("{fio} --rw=randread --invalidate=0 --io_size=24m"),
        reset: Some(format!("{inside} sh -c '{reset}'")),
        ..Job::default()
    })
}

/// `tar` of small files whose names and inodes are not cached. The folder must be a mount point.
pub fn cold_tree(_: &Bench, folder: &Path) -> Result<Job> {
    for number in 0..900 {
        let leaf = folder.join(format!("tree/{}/{}", number / 30, number / 3));
        std::fs::create_dir_all(&leaf)?;
        std::fs::write(leaf.join(number.to_string()), [1; 2500])?;
    }
    let root = quoted(folder);
    let remount = "d=$(findmnt -no SOURCE -M $0); umount $0; blockdev --flushbufs $d; mount $d $0";
    Ok(Job {
        command: format!("sh -c 'tar -c -C $0 tree | wc -c' {root}"),
        reset: Some(format!("sh -ec '{remount}' {root}")),
        ..Job::default()
    })
}

/// More threads than its one CPU can serve, if the disk is quick enough.
pub fn computing(bench: &Bench, folder: &Path) -> Result<Job> {
    let data = quoted(folder.join("data"));
    bench.run(&format!("dd if=/dev/zero of={data} bs=1M count=64 oflag=direct"))?;
    let command = format!("taskset -c 0 {} bench peer computing {data}", bench.this);
    Ok(Job { command, ..Job::default() })
}

/// Four OLTP clients, and a table three times the size of the buffer pool.
pub fn mariadb(bench: &Bench, folder: &Path) -> Result<Job> {
    mariadb_with(bench, folder, "")
}

/// The same without its purge of old rows, which reads more on a slower disk.
pub fn mariadb_unpurged(bench: &Bench, folder: &Path) -> Result<Job> {
    mariadb_with(bench, folder, "--innodb-force-recovery=2")
}

fn mariadb_with(bench: &Bench, folder: &Path, flags: &str) -> Result<Job> {
    let own = format!("--no-defaults --datadir={} --user=root", quoted(folder.join("db")));
    bench.run(&format!("mariadb-install-db {own}"))?;
    let socket = quoted(bench.path("socket"));
    let settings = "--skip-networking --skip-grant-tables --innodb-buffer-pool-size=16M --innodb-linux-aio=aio";
    let mut server = Background::start(
        bench,
        &format!("mariadbd {own} --socket={socket} {settings} {flags}"),
        Signal::KILL,
    )?;
    server.until(|| {
        read(&format!("mariadb --no-defaults --socket={socket} -e 'select 1'")).is_ok()
    })?;
    let sysbench = format!(
        "sysbench oltp_read_write --mysql-socket={socket} --mysql-db=test --table-size=200000 --rand-type=uniform"
    );
    bench.run(&format!("{sysbench} prepare"))?;
    let command = format!("{sysbench} --threads=4 --events=250 --time=0 run");
    bench.run(&command)?;
    Ok(Job { command, server: Some(server), ..Job::default() })
}

/// From what sysbench printed.
pub fn transactions_a_second(report: &str) -> Result<f64> {
    let rest = report.split("transactions:").nth(1).unwrap_or_default();
    let rate = rest.split(['(', ' ']).filter(|word| !word.is_empty()).nth(1);
    Ok(rate.context("sysbench gave no rate")?.parse()?)
}

/// Makes an empty one. Gives what to put before a program's name, and the data's folder.
pub fn postgres_cluster(bench: &Bench, folder: &Path) -> Result<(String, String)> {
    let programs = read("sh -c 'ls -d /usr/lib/postgresql/*/bin | tail -1'")?;
    let own =
        format!("setpriv --reuid postgres --regid postgres --clear-groups {}", programs.trim());
    let data = quoted(folder.join("db"));
    bench.run(&format!("install -d -o postgres -m 700 {data}"))?;
    bench.run(&format!("{own}/initdb --no-sync -D {data}"))?;
    Ok((own, data))
}

/// A server of many processes, with four clients and data larger than its own buffers.
pub fn postgres(bench: &Bench, folder: &Path) -> Result<Job> {
    let (own, data) = postgres_cluster(bench, folder)?;
    let line =
        format!("{own}/postgres -D {data} -k {data} -c listen_addresses= -c shared_buffers=16MB");
    let mut server = Background::start(bench, &line, Signal::QUIT)?;
    server.until(|| read(&format!("{own}/pg_isready -h {data}")).is_ok())?;
    bench.run(&format!("{own}/pgbench -h {data} -i -s 8"))?;
    let command = format!("{own}/pgbench -h {data} -n -c 4 -j 4 -t 200");
    bench.run(&command)?;
    Ok(Job {
        command,
        server: Some(server),
        reset: Some(format!("{own}/psql -h {data} -c checkpoint")),
        network: None,
    })
}

/// A log-structured store that syncs each batch, and creates and deletes files as it compacts.
pub fn rocksdb(_: &Bench, folder: &Path) -> Result<Job> {
    let data = quoted(folder.join("db"));
    let command = format!(
        "db_bench --db={data} --benchmarks=fillrandom --num=12000 --batch_size=40 --value_size=1000 --sync=1 \
         --write_buffer_size=524288 --target_file_size_base=524288 --compression_type=none"
    );
    Ok(Job { command, reset: Some(format!("rm -rf {data}")), ..Job::default() })
}
