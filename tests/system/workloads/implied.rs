//! Requests whose offset, length or start the kernel decides.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use io_uring::squeue::Flags;
use io_uring::types::{Fd, Timespec};
use io_uring::{IoUring, opcode};

use super::calls::*;

/// For each of four threads.
pub const RACING_CALLS: usize = 5000;

fn appending(name: &str) -> File {
    File::options().append(true).create(true).open(name).unwrap()
}

/// Each thread is named by a letter, and writes nothing but that.
fn race(call: impl Fn(&[u8]) + Sync) {
    std::thread::scope(|scope| {
        for letter in b'a'..=b'd' {
            let call = &call;
            let work =
                move || (0..RACING_CALLS).for_each(|index| call(&[letter; 40][..10 + index % 30]));
            std::thread::Builder::new()
                .name(char::from(letter).into())
                .spawn_scoped(scope, work)
                .unwrap();
        }
    });
}

pub fn racing_appends() {
    let log = appending("append.race");
    race(|bytes| (&log).write_all(bytes).unwrap());
    let shared = File::create("position.race").unwrap();
    race(|bytes| (&shared).write_all(bytes).unwrap());
    let shared = File::open("position.race").unwrap();
    race(|bytes| (&shared).read_exact(&mut [0; 40][..bytes.len()]).unwrap());
}

pub fn batched_appends() {
    let (log, aio, mut ring, memory) =
        (appending("batch.log"), Aio::new(), IoUring::new(8).unwrap(), buffer());
    aio.submit(&[10, 20, 30].map(|bytes| Aio::iocb(&log, 1, 0, memory as usize, bytes)));
    aio.reap(libc::SYS_io_getevents, 3);
    let write = |bytes| opcode::Write::new(Fd(log.as_raw_fd()), memory, bytes).build();
    submit_traceably(&mut ring, &[write(40), write(50), write(60)], 3);
    log.write_all_at(&[0; 70], 5).unwrap();
    const NOAPPEND: rustix::io::ReadWriteFlags = rustix::io::ReadWriteFlags::from_bits_retain(0x20);
    // Refused before Linux 6.9, and recorded at its offset all the same.
    let _ = rustix::io::pwritev2(&log, &[IoSlice::new(&[0; 3])], 7, NOAPPEND);
}

pub fn links() {
    let (file, mut ring, memory) = (filled("links.data", 0), IoUring::new(8).unwrap(), buffer());
    let read = |offset: u64, bytes| {
        opcode::Read::new(Fd(file.as_raw_fd()), memory, bytes).offset(offset).build()
    };
    // Zero has not always meant the whole of the buffer.
    let most = if is_old(&ring) { 8192 } else { 0 };
    let mut run = |entries: &[io_uring::squeue::Entry]| {
        submit_traceably(&mut ring, entries, entries.len());
        ring.completion().for_each(drop);
    };
    run(&[
        read(u64::MAX, 100).flags(Flags::IO_LINK),
        read(u64::MAX, 200).flags(Flags::IO_LINK),
        read(u64::MAX, 300),
    ]);

    run(&[opcode::ProvideBuffers::new(memory, 4096, 1, 7, 0).build()]);
    let chosen = opcode::Read::new(Fd(file.as_raw_fd()), std::ptr::null_mut(), most)
        .offset(8192)
        .buf_group(7);
    run(&[chosen.build().flags(Flags::BUFFER_SELECT)]);

    let pause = Timespec::from(Duration::from_millis(200));
    let timeout = opcode::Timeout::new(&pause).build();
    run(&[timeout.clone().flags(Flags::IO_HARDLINK), read(1000, 1)]);
    run(&[timeout, read(2000, 1).flags(Flags::IO_DRAIN)]);
}
