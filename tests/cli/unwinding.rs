//! A caller's panic must not free what the kernel still owns.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use iotape_replay::unstable::{Completion, Io, Queue};
use iotape_replay::{Options, Placement, Replayer};
use iotape_traces::synth::Workload;
use iotape_traces::{Op, Trace};

use crate::support::{Bench, until};

/// Takes a request and never gives it back. It remembers the buffer, the file, and the thread.
struct Hoarder(Arc<OnceLock<(usize, i32, i32)>>);

impl Queue for Hoarder {
    fn supports(&self, _: Op) -> bool {
        true
    }

    unsafe fn submit(&self, batch: &[Io], _: &mut Vec<Completion>) -> io::Result<()> {
        // SAFETY: the buffer has a block's bytes, and no kernel is using it.
        unsafe { batch[0].buffer.write(0x5a) };
        self.0.get_or_init(|| {
            (batch[0].buffer as usize, batch[0].fd, rustix::thread::gettid().as_raw_pid())
        });
        Ok(())
    }

    fn reap(&self, _: u32, timeout: Duration, _: &mut Vec<Completion>) -> io::Result<()> {
        std::thread::sleep(timeout);
        Ok(())
    }
}

struct Trap<F>(F);

impl<F: Fn()> Write for Trap<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_panic_in_a_callback_or_a_writer_leaves_buffers_and_files_to_the_kernel() {
    for in_writer in [false, true] {
        let (bench, mut workload) = (Bench::new(), Workload::default());
        (workload.count, workload.file_size, workload.direct) = (Some(1), 4096, false);
        let trace = Trace::from_bytes(workload.write(Vec::new()).unwrap()).unwrap();
        let mut replayer = Replayer::new(&trace, &Placement::under(bench.root())).unwrap();
        let taken = Arc::new(OnceLock::new());
        let [for_queue, for_callback] = [(); 2].map(|()| Arc::clone(&taken));
        replayer.use_mechanism("hoarder", move |_| Ok(Box::new(Hoarder(Arc::clone(&for_queue)))));
        replayer.on_progress(move |_| assert!(in_writer || for_callback.get().is_none(), "sprung"));
        let out = Trap(|| assert!(!in_writer || taken.get().is_none(), "sprung"));
        assert!(catch_unwind(AssertUnwindSafe(|| replayer.run(&Options::default(), out))).is_err());

        let &(buffer, fd, thread) = taken.get().unwrap();
        until("its thread is gone", || {
            !std::fs::exists(format!("/proc/self/task/{thread}")).unwrap()
        });
        let (memory, mut byte) = (std::fs::File::open("/proc/self/mem").unwrap(), [0]);
        std::os::unix::fs::FileExt::read_exact_at(&memory, &mut byte, buffer as u64).unwrap();
        assert!(
            byte == [0x5a]
                && std::fs::read_link(format!("/proc/self/fd/{fd}"))
                    .unwrap()
                    .starts_with(bench.root())
        );
    }
}
