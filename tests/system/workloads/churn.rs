//! Threads, rings and files that come and go, beside a file that is open throughout.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};

use super::calls::{buffer, submit_traceably};

/// Thread `N` writes `N` bytes to the file `N.turn`. Prints the last `N`.
pub fn churn() {
    let (mut lasting, memory) = (File::create("lasting.data").unwrap(), buffer() as usize);
    lasting.write_all(b"first").unwrap();
    let (began, mut turn) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(12) {
        turn += 1;
        let live = move || {
            let file = File::create("new").unwrap();
            std::fs::rename("new", format!("{turn}.turn")).unwrap();
            let write = opcode::Write::new(Fd(file.as_raw_fd()), memory as *const u8, turn).build();
            submit_traceably(&mut IoUring::new(1).unwrap(), &[write], 1);
            std::fs::remove_file(format!("{turn}.turn")).unwrap();
        };
        std::thread::Builder::new().name(turn.to_string()).spawn(live).unwrap().join().unwrap();
        std::thread::sleep(Duration::from_millis(5));
    }
    lasting.write_all(b"last").unwrap();
    println!("{turn}");
}
