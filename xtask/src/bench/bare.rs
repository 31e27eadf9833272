//! The least that a program could do: peers that show what the machine allows.

use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use io_uring::{IoUring, opcode, types::Fd};
use iotape_traces::{Request, Trace};
use rustix::time::{ClockId, clock_gettime};

use super::clients;

pub fn peer(arguments: &[&str]) -> Result<()> {
    match *arguments {
        [mode @ ("paced" | "flat"), trace, file] => replay(trace, file, mode == "paced"),
        ["syscalls"] => syscalls(),
        ["faults"] => faults(),
        ["computing", file] => computing(file),
        ["clients", protocol, connections, writes, span_ms] => {
            let span = Duration::from_millis(span_ms.parse()?);
            clients::run(protocol.parse()?, connections.parse()?, writes.parse()?, span)
        }
        _ => bail!("no such peer"),
    }
}

/// Spins to each deadline and reads directly, or reads from the cache 32 at a time. Prints its rate.
fn replay(trace: &str, file: &str, is_paced: bool) -> Result<()> {
    let reads: Vec<_> = Trace::open(trace)?
        .requests()
        .map(|request| request.map(|Request { submit, offset, .. }| (submit, offset)))
        .collect::<Result<_, _>>()?;
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(if is_paced { libc::O_DIRECT } else { 0 })
        .open(file)?;
    let memory = vec![1_u8; 33 * 4096].leak().as_mut_ptr();
    let (mut ring, memory, began) =
        (IoUring::new(4096)?, memory.wrapping_add(memory.align_offset(4096)), Instant::now());
    for batch in reads.chunks(if is_paced { 1 } else { 32 }) {
        while is_paced && (began.elapsed().as_nanos() as u64) < batch[0].0 {}
        for (slot, &(_, offset)) in batch.iter().enumerate() {
            let read =
                opcode::Read::new(Fd(file.as_raw_fd()), memory.wrapping_add(slot * 4096), 4096)
                    .offset(offset)
                    .build();
            // SAFETY: the memory is leaked, and the file outlives the ring's last submit.
            unsafe { ring.submission().push(&read) }?;
        }
        ring.submit()?;
        ring.completion().for_each(drop);
    }
    println!("{}", reads.len() as f64 / began.elapsed().as_secs_f64());
    Ok(())
}

/// Prints the nanoseconds that a one-byte read of /dev/zero takes, at best over some rounds.
fn syscalls() -> Result<()> {
    let zero = std::fs::File::open("/dev/zero")?;
    let round = |_| {
        let began = Instant::now();
        (0..100_000).for_each(|_| _ = rustix::io::read(&zero, &mut [0]));
        began.elapsed().as_nanos()
    };
    println!("{}", (0..20).map(round).min().unwrap_or(0) as f64 / 1e5);
    Ok(())
}

/// Prints the nanoseconds that the first write to a page of memory takes, likewise.
fn faults() -> Result<()> {
    const PAGES: usize = 256;
    let mut least = u128::MAX;
    for _ in 0..400 {
        let mut memory = memmap2::MmapMut::map_anon(PAGES * 4096)?;
        let began = Instant::now();
        for page in memory.chunks_mut(4096) {
            std::hint::black_box(page)[0] = 1;
        }
        least = least.min(began.elapsed().as_nanos());
    }
    println!("{}", least as f64 / PAGES as f64);
    Ok(())
}

/// Six threads each read pages directly, and work on each for half a millisecond of their own CPU time.
fn computing(file: &str) -> Result<()> {
    let file = std::fs::File::options().read(true).custom_flags(libc::O_DIRECT).open(file)?;
    let pages = file.metadata()?.len() / 4096;
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let work = |seed: u64| -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut page = memmap2::MmapMut::map_anon(4096)?;
        for _ in 0..500 {
            file.read_exact_at(&mut page, rng.u64(..pages) * 4096)?;
            let until = used()? + Duration::from_micros(500);
            while used()? < until {
                std::hint::black_box(&mut page[..]).reverse();
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..6).map(|seed| scope.spawn(move || work(seed))));
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("it panicked")?)
    })
}
