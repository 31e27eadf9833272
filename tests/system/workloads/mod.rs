//! Small programs that do what applications do, for the tracer to watch. Each has a file of its own.

pub mod bystander;
mod calls;
mod churn;
mod faults;
pub mod implied;
pub mod lives;
mod long_records;
pub mod moving;
mod sensitive;
pub mod serving;

use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use io_uring::squeue::Flags;
use io_uring::types::{Fd, Fixed, FsyncFlags};
use io_uring::{IoUring, opcode};

use self::calls::*;

pub const LONG_NAME: &str = "a name that is much longer than one event can carry, so that it has to be sent in several pieces é";

pub const RING_READS: u64 = 1500;

/// The command line that runs some of these.
pub fn command(names: &str) -> String {
    format!(
        "{} --workload {names}",
        shlex::try_quote(std::env::current_exe().unwrap().to_str().unwrap()).unwrap()
    )
}

pub fn run(name: &str) {
    match name {
        "aio" => aio(),
        "aio_ring" => aio_ring(),
        "uring" => uring(),
        "namesakes" => namesakes(),
        "posix" => posix(),
        "sync" => sync(),
        "files" => files(),
        "flood" => flood(),
        "churn" => churn::churn(),
        "tick" => tick(),
        "late" => late(),
        "overlay" => overlay(),
        "batches" => batches(),
        "cached_aio" => cached_aio(),
        "racing_appends" => implied::racing_appends(),
        "batched_appends" => implied::batched_appends(),
        "links" => implied::links(),
        "long_records" => long_records::capture(),
        "names" => lives::names(),
        "skewed_reads" => skewed_reads(),
        "cache" => lives::cache(),
        "maildir" => lives::maildir(),
        "impatient" => lives::impatient(),
        "handover" => lives::handover(),
        "copies" => moving::copies(),
        "clone" => moving::clone(),
        "mappings" => moving::mappings(),
        "private" => faults::private(),
        "signalled" => faults::signalled(),
        "namesake_threads" => faults::namesake_threads(),
        "hotplug" => faults::hotplug(),
        "stores" => faults::stores(),
        "leases" => sensitive::leases(),
        "watched" => sensitive::watched(),
        "unwinding" => sensitive::unwinding(),
        "log_server" => serving::log_server(),
        "turns" => serving::turns(),
        "computing" => serving::computing(),
        "populate" => moving::populate(),
        "sync_everything" => moving::sync_everything(),
        _ => panic!("no workload {name}"),
    }
}

/// Reads `data` at random, and its start far more often than its end.
fn skewed_reads() {
    let (file, mut rng) = (File::open("data").unwrap(), fastrand::Rng::with_seed(1));
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random).unwrap();
    let pages = file.metadata().unwrap().len() / 16384;
    for _ in 0..12_000 {
        let page = (rng.f64().powi(2) * pages as f64) as u64;
        file.read_exact_at(&mut [0; 16384], page * 16384).unwrap();
    }
}

fn aio() {
    const IO_PGETEVENTS: i64 = if cfg!(target_arch = "aarch64") { 292 } else { 333 };
    let (file, aio, memory) = (filled("aio.data", libc::O_DIRECT), Aio::new(), buffer() as usize);
    let read = |block: i64, bytes| Aio::iocb(&file, 0, block * 4096, memory, bytes);
    let mut first = [
        read(1, 4096),
        Aio::iocb(&file, 8, 8192, vectors(&[4096, 8192]).as_ptr() as usize, 2),
        Aio::iocb(&file, 2, 0, 0, 0),
        Aio::iocb(&file, 3, 0, 0, 0),
    ];
    let eventfd = rustix::event::eventfd(0, rustix::event::EventfdFlags::empty()).unwrap();
    (first[0].aio_flags, first[0].aio_resfd, first[0].aio_reqprio) =
        (3, eventfd.as_raw_fd() as u32, 2 << 13 | 5);
    first[1].aio_rw_flags = libc::RWF_DSYNC;
    assert_eq!(aio.submit(&first), 4);
    aio.reap(IO_PGETEVENTS, 4);

    let mut partial = [read(10, 4096), read(11, 4096), read(12, 4096)];
    partial[1].aio_rw_flags = 1 << 30;
    assert_eq!((aio.submit(&partial), aio.submit(&partial[1..])), (1, -1));
    aio.reap(libc::SYS_io_getevents, 1);

    let large: Vec<_> = (0..300).map(|block| read(100 + block, 4096)).collect();
    assert_eq!(aio.submit(&large), 300);
    aio.reap(libc::SYS_io_getevents, 300);

    // One iocb in flight three times, and the last is misaligned.
    let mut reused = [read(0, 0)];
    for (data, bytes) in [(1, 4096), (2, 8192), (3, 100)] {
        (reused[0].aio_data, reused[0].aio_nbytes) = (data, bytes);
        assert_eq!(aio.submit(&reused), 1);
    }
    aio.reap(libc::SYS_io_getevents, 3);
}

/// Reaps from a ring that it has not touched before, for more than a lap, with one iocb.
fn aio_ring() {
    let (file, aio) = (filled("ring.data", 0), Aio::new());
    // SAFETY: a context's id is the address of its ring, which opens with these four words.
    let [_, slots, head, tail] = unsafe { &*(aio.0 as *const [AtomicU32; 4]) };
    let mut iocb = [Aio::iocb(&file, 0, 0, buffer() as usize, 0)];
    for bytes in 1..=RING_READS {
        iocb[0].aio_nbytes = bytes;
        assert_eq!(aio.submit(&iocb), 1);
        while head.load(SeqCst) == tail.load(SeqCst) {}
        head.store((head.load(SeqCst) + 1) % slots.load(SeqCst), SeqCst);
    }
    syscall(libc::SYS_io_destroy, [aio.0, 0, 0, 0, 0]);
}

fn uring() {
    let (file, mut ring, memory) =
        (filled("uring.data", libc::O_DIRECT), IoUring::new(16).unwrap(), buffer());
    let fd = Fd(file.as_raw_fd());
    let read =
        |fd, block: u64, bytes| opcode::Read::new(fd, memory, bytes).offset(block * 4096).build();
    ring.submitter().register_files(&[-1, fd.0]).unwrap();
    // SAFETY: the buffer is leaked.
    unsafe {
        ring.submitter()
            .register_buffers(&[libc::iovec { iov_base: memory.cast(), iov_len: 65536 }])
    }
    .unwrap();
    let entries = [
        opcode::Readv::new(fd, vectors(&[4096, 4096, 8192]).as_ptr(), 3).offset(4096).build(),
        opcode::WriteFixed::new(Fixed(1), memory, 8192, 0)
            .offset(65536)
            .build()
            .flags(Flags::IO_LINK),
        opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        read(fd, 40, 4096).flags(Flags::ASYNC),
        read(fd, 41, 100),
        opcode::Nop::new().build(),
    ];
    submit_traceably(&mut ring, &entries, 6);
    ring.completion().for_each(drop);
    let allocate = opcode::Fallocate::new(fd, 4096).offset(2 << 20).build();
    let (skip, cqes) = if is_old(&ring) { (Flags::empty(), 2) } else { (Flags::SKIP_SUCCESS, 1) };
    submit_traceably(&mut ring, &[read(fd, 50, 4096).flags(skip | Flags::IO_LINK), allocate], cqes);
    ring.completion().for_each(drop);
    in_child(|| submit(&mut ring, &[read(fd, 60, 4096)], 1));

    let (cached, mut small) = (filled("overflow.data", 0), IoUring::new(2).unwrap());
    for block in 0..8 {
        submit(
            &mut small,
            &[read(Fd(cached.as_raw_fd()), block, 100 + block as u32).user_data(block)],
            0,
        );
    }
}

/// Reads with one user_data, of which the first ends last. Then one more, by itself.
fn namesakes() {
    let (file, mut ring) = (filled("namesakes.data", 0), IoUring::new(4).unwrap());
    let read = |bytes| opcode::Read::new(Fd(file.as_raw_fd()), buffer(), bytes).build();
    submit(&mut ring, &[read(1).flags(Flags::ASYNC), read(2), read(3)], 3);
    ring.completion().for_each(drop);
    submit(&mut ring, &[read(4)], 1);
}

fn posix() {
    let file = filled("posix.data", 0);
    let block = |opcode, offset| {
        // SAFETY: an aiocb is plain integers and pointers.
        let block: &mut libc::aiocb = Box::leak(Box::new(unsafe { std::mem::zeroed() }));
        (block.aio_fildes, block.aio_lio_opcode, block.aio_offset) =
            (file.as_raw_fd(), opcode, offset);
        (block.aio_buf, block.aio_nbytes) = (buffer().cast(), 1000);
        block.aio_sigevent.sigev_notify = libc::SIGEV_NONE;
        &raw mut *block
    };
    let all = [
        block(0, 0),
        block(0, 5000),
        block(0, 0),
        block(libc::LIO_READ, 10_000),
        block(libc::LIO_WRITE, 15_000),
    ];
    // SAFETY: the blocks and their buffers are leaked, and SIGWINCH is ignored.
    unsafe {
        ((*all[0]).aio_sigevent.sigev_notify, (*all[0]).aio_sigevent.sigev_signo) =
            (libc::SIGEV_SIGNAL, libc::SIGWINCH);
        assert_eq!(
            [
                libc::aio_read(all[0]),
                libc::aio_write(all[1]),
                libc::aio_fsync(libc::O_DSYNC, all[2])
            ],
            [0; 3]
        );
        assert_eq!(libc::lio_listio(libc::LIO_NOWAIT, all[3..].as_ptr(), 2, null_mut()), 0);
        for block in all {
            while libc::aio_error(block) == libc::EINPROGRESS {
                libc::aio_suspend(&block.cast_const(), 1, null());
            }
            libc::aio_return(block);
        }
    }
}

fn sync() {
    use rustix::fs::FallocateFlags;
    let (mut file, mut bytes) = (File::create_new("sync.data").unwrap(), [0; 300]);
    file.write_all(&bytes).and(file.write_all_at(&bytes[..200], 1000)).unwrap();
    assert_eq!(
        file.write_vectored(&[IoSlice::new(&bytes[..10]), IoSlice::new(&bytes[..20])]).unwrap(),
        30
    );
    rustix::io::pwritev2(
        &file,
        &[IoSlice::new(&bytes[..40])],
        2000,
        rustix::io::ReadWriteFlags::DSYNC,
    )
    .unwrap();
    file.rewind()
        .and(file.read_exact(&mut bytes[..50]))
        .and(file.read_exact_at(&mut bytes[..60], 70))
        .unwrap();
    assert_eq!(file.read_vectored(&mut [IoSliceMut::new(&mut bytes[..80])]).unwrap(), 80);
    rustix::io::preadv(&file, &mut [IoSliceMut::new(&mut bytes)], 2000).unwrap();
    file.sync_all().and(file.sync_data()).unwrap();
    syscall(libc::SYS_sync_file_range, [file.as_raw_fd() as usize, 0, 4096, 2, 0]);
    rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, 65536).unwrap();
    rustix::fs::fallocate(
        &file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        4096,
        8192,
    )
    .unwrap();
    file.set_len(500).unwrap();
    File::options().append(true).open("sync.data").unwrap().write_all(&bytes[..5]).unwrap();
    std::fs::read("/proc/self/stat").and(std::fs::write("/dev/null", "x")).unwrap();
}

fn files() {
    for name in ["first.data", LONG_NAME] {
        std::fs::write(name, "reuses a descriptor").unwrap();
    }
    let mut deleted = File::create("deleted.data").unwrap();
    std::fs::remove_file("deleted.data").and(deleted.write_all(b"x")).unwrap();
    (0..20).for_each(|index| in_child(|| std::fs::write(format!("{index}.brief"), "x").unwrap()));
    in_child(|| {
        use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
        assert_eq!(
            syscall(
                libc::SYS_unshare,
                [(libc::CLONE_NEWNS | libc::CLONE_NEWPID) as usize, 0, 0, 0, 0]
            ),
            0
        );
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        std::fs::create_dir("inner").unwrap();
        mount("none", "inner", "tmpfs", MountFlags::empty(), None).unwrap();
        in_child(|| std::fs::write("inner/contained.data", "x").unwrap());
    });
}

/// Reads whose results tell them apart, faster than a small buffer can take them.
fn flood() {
    let (file, mut ring, aio, memory) =
        (filled("flood.data", 0), IoUring::new(8).unwrap(), Aio::new(), buffer());
    let mut iocb = [Aio::iocb(&file, 0, 0, memory as usize, 0)];
    for round in 0..30_000 {
        let bytes = 1 + round % 4001;
        submit(&mut ring, &[opcode::Read::new(Fd(file.as_raw_fd()), memory, bytes).build()], 1);
        ring.completion().for_each(drop);
        iocb[0].aio_nbytes = bytes.into();
        aio.submit(&iocb);
        syscall(libc::SYS_io_getevents, [aio.0, 1, 1, memory as usize, 0]);
    }
}

/// A write every millisecond or so, for ever, each one byte further on.
fn tick() {
    let mut file = File::create("tick.data").unwrap();
    println!("ticking");
    loop {
        file.write_all(b"x").unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn late() {
    let (device, aio) = (
        File::options().read(true).custom_flags(libc::O_DIRECT).open("/dev/nullb0").unwrap(),
        Aio::new(),
    );
    for block in 0..20 {
        aio.submit(&[Aio::iocb(&device, 0, block * 4096, buffer() as usize, 4096)]);
        std::thread::sleep(Duration::from_millis(50));
        aio.reap(libc::SYS_io_getevents, 1);
    }
}

/// Direct and buffered reads through overlayfs.
fn overlay() {
    use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
    assert_eq!(syscall(libc::SYS_unshare, [libc::CLONE_NEWNS as usize, 0, 0, 0, 0]), 0);
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    for folder in ["lower", "upper", "work", "merged"] {
        std::fs::create_dir(folder).unwrap();
    }
    mount(
        "none",
        "merged",
        "overlay",
        MountFlags::empty(),
        c"lowerdir=lower,upperdir=upper,workdir=work",
    )
    .unwrap();
    let aio = Aio::new();
    for file in [filled("merged/direct.data", libc::O_DIRECT), filled("merged/buffered.data", 0)] {
        let reads: Vec<_> = (0..10)
            .map(|block| Aio::iocb(&file, 0, block * 4096, buffer() as usize, 4096))
            .collect();
        assert_eq!(aio.submit(&reads), 10);
        aio.reap(libc::SYS_io_getevents, 10);
    }
}

/// Batches of eight, faster than a small buffer can take them, and then slowly.
fn batches() {
    let (file, mut ring, aio, memory) =
        (filled("batches.data", 0), IoUring::new(8).unwrap(), Aio::new(), buffer());
    let entries = vec![opcode::Read::new(Fd(file.as_raw_fd()), memory, 1).build(); 8];
    let iocbs = [Aio::iocb(&file, 0, 0, memory as usize, 1); 8];
    for round in 0..4020 {
        submit(&mut ring, &entries, 8);
        ring.completion().for_each(drop);
        aio.submit(&iocbs);
        syscall(libc::SYS_io_getevents, [aio.0, 8, 8, memory as usize, 0]);
        if round >= 4000 {
            std::thread::sleep(Duration::from_millis(30));
        }
    }
}

pub const CACHED_READS: usize = 3000;

/// Five threads, whose reads the kernel completes inside their own calls.
fn cached_aio() {
    let file = filled("cached.data", 0);
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| {
                let (mut ring, aio, memory) = (IoUring::new(8).unwrap(), Aio::new(), buffer());
                let entries = vec![opcode::Read::new(Fd(file.as_raw_fd()), memory, 1).build(); 6];
                let iocbs = [Aio::iocb(&file, 0, 0, memory as usize, 1); 6];
                for _ in 0..CACHED_READS / 6 {
                    aio.submit(&iocbs);
                    syscall(libc::SYS_io_getevents, [aio.0, 6, 6, memory as usize, 0]);
                    submit(&mut ring, &entries, 6);
                    ring.completion().for_each(drop);
                }
            });
        }
    });
}
