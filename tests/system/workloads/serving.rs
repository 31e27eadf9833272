//! Servers, and a program that is short of CPU.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::time::{ClockId, clock_gettime};

use super::calls::*;

/// A thread for each connection. Each byte is a query, which is answered once it is in the log and synced.
/// Whoever finds the log free syncs it for all who wait.
pub fn log_server() {
    let log = filled("disk/log", 0);
    let listener = UnixListener::bind("socket").unwrap();
    // How many have come, how many of those are safe, and whether a sync is under way.
    let state = Mutex::new((0, 0, false));
    let synced = Condvar::new();
    let commit = || {
        let mut held = state.lock().unwrap();
        held.0 += 1;
        let own = held.0;
        held = synced.wait_while(held, |held| held.2 && held.1 < own).unwrap();
        if held.1 < own {
            let (come, safe, _) = *held;
            held.2 = true;
            drop(held);
            log.write_all_at(&vec![1; 100 * (come - safe)], 100 * safe as u64).unwrap();
            log.sync_data().unwrap();
            let mut held = state.lock().unwrap();
            *held = (held.0, come, false);
            synced.notify_all();
        }
    };
    println!("listening");
    std::thread::scope(|scope| {
        for mut stream in listener.incoming().map(Result::unwrap) {
            scope.spawn(move || {
                while stream.read_exact(&mut [0]).is_ok() {
                    commit();
                    stream.write_all(b"!").unwrap();
                }
            });
        }
    });
}

/// The calls that read a query, and that answer it.
const CALLS: [[&str; 2]; 9] = [
    ["read", "write"],
    ["readv", "writev"],
    ["recvfrom", "sendto"],
    ["recvmsg", "sendmsg"],
    ["recvmmsg", "sendmmsg"],
    ["read", "sendfile"],
    ["uring read", "uring write"],
    ["uring recv", "uring send"],
    ["uring recvmsg", "uring sendmsg"],
];
pub const TURNS: u64 = 3 * CALLS.len() as u64;
pub const SERVICE: Duration = Duration::from_millis(3);

/// Moves one byte.
fn call(name: &str, socket: i32, ring: &mut IoUring, file: &File) {
    let (fd, byte, vector) = (socket as usize, buffer(), vectors(&[1]).as_ptr());
    // SAFETY: a header is plain integers and pointers.
    let header: &mut libc::mmsghdr = Box::leak(Box::new(unsafe { std::mem::zeroed() }));
    header.msg_hdr.msg_iov = vector.cast_mut();
    header.msg_hdr.msg_iovlen = 1;
    let message = &raw mut header.msg_hdr;
    let plain = |number, pointer: usize, count| syscall(number, [fd, pointer, count, 0, 0]);
    let mut queued = |entry| {
        submit(ring, &[entry], 1);
        ring.completion().next().unwrap().result().into()
    };
    let moved = match name {
        "read" => plain(libc::SYS_read, byte as usize, 1),
        "write" => plain(libc::SYS_write, byte as usize, 1),
        "readv" => plain(libc::SYS_readv, vector as usize, 1),
        "writev" => plain(libc::SYS_writev, vector as usize, 1),
        "recvfrom" => plain(libc::SYS_recvfrom, byte as usize, 1),
        "sendto" => plain(libc::SYS_sendto, byte as usize, 1),
        "recvmsg" => plain(libc::SYS_recvmsg, message as usize, 0),
        "sendmsg" => plain(libc::SYS_sendmsg, message as usize, 0),
        "recvmmsg" => plain(libc::SYS_recvmmsg, message as usize, 1),
        "sendmmsg" => plain(libc::SYS_sendmmsg, message as usize, 1),
        "sendfile" => syscall(libc::SYS_sendfile, [fd, file.as_raw_fd() as usize, 0, 1, 0]),
        "uring read" => queued(opcode::Read::new(Fd(socket), byte, 1).build()),
        "uring write" => queued(opcode::Write::new(Fd(socket), byte, 1).build()),
        "uring recv" => queued(opcode::Recv::new(Fd(socket), byte, 1).build()),
        "uring send" => queued(opcode::Send::new(Fd(socket), byte, 1).build()),
        "uring recvmsg" => queued(opcode::RecvMsg::new(Fd(socket), message).build()),
        _ => queued(opcode::SendMsg::new(Fd(socket), message).build()),
    };
    assert_eq!(moved, 1, "{name}");
}

/// A network of its own, with only the loopback.
fn isolate() {
    assert_eq!(syscall(libc::SYS_unshare, [libc::CLONE_NEWNET as usize, 0, 0, 0, 0]), 0);
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..2].copy_from_slice(b"lo");
    request[libc::IFNAMSIZ] = libc::IFF_UP as u8;
    let any = UnixStream::pair().unwrap().0;
    let set_flags = libc::SIOCSIFFLAGS as usize;
    let arguments = [any.as_raw_fd() as usize, set_flags, request.as_ptr() as usize, 0, 0];
    assert_eq!(syscall(libc::SYS_ioctl, arguments), 0);
}

/// One query through each pair of calls, over TCP on both versions of IP and over a Unix socket.
pub fn turns() {
    in_child(|| {
        isolate();
        let tcp = |address| {
            let listener = TcpListener::bind(address).unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            [OwnedFd::from(listener.accept().unwrap().0), client.into()]
        };
        let listener = UnixListener::bind("turns.socket").unwrap();
        let client = UnixStream::connect("turns.socket").unwrap();
        let unix = [OwnedFd::from(listener.accept().unwrap().0), client.into()];
        let file = filled("answer.data", 0);
        for [server, client] in [tcp("127.0.0.1:0"), tcp("[::1]:0"), unix] {
            // SAFETY: this program has one thread.
            if unsafe { libc::fork() } == 0 {
                let mut client = File::from(client);
                for _ in CALLS {
                    std::thread::sleep(SERVICE);
                    client.write_all(b"?").and(client.read_exact(&mut [0])).unwrap();
                }
                std::process::exit(0);
            }
            let mut ring = IoUring::new(2).unwrap();
            for [read, send] in CALLS {
                call(read, server.as_raw_fd(), &mut ring, &file);
                std::thread::sleep(SERVICE);
                call(send, server.as_raw_fd(), &mut ring, &file);
            }
            rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
        }
    });
}

/// Four threads each work for 2 ms on every one of 50 pages that they read.
pub fn computing() {
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open("disk/data").unwrap();
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let work = || {
        let arguments = [file.as_raw_fd() as usize, buffer() as usize, 4096, 0, 0];
        for _ in 0..50 {
            assert_eq!(syscall(libc::SYS_pread64, arguments), 4096);
            let until = used() + Duration::from_millis(2);
            while used() < until {
                std::hint::black_box((0..2000).map(std::hint::black_box).sum::<u64>());
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(work);
        }
    });
}
