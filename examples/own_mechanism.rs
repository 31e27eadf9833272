//! A mechanism and a batching policy from outside the crate. It needs the `unstable` feature.

use std::sync::Mutex;
use std::time::Duration;

use iotape_replay::unstable::{Completion, Held, Io, Policy, Queue};
use iotape_replay::{Options, Placement, Replayer};
use iotape_traces::stats::Analysis;
use iotape_traces::synth::Workload;
use iotape_traces::{Op, Trace};

/// Reads each batch in the order of its offsets, as an elevator would.
#[derive(Default)]
struct Elevator(Mutex<Vec<Completion>>);

impl Queue for Elevator {
    fn supports(&self, op: Op) -> bool {
        op == Op::Read
    }

    unsafe fn submit(&self, batch: &[Io], _: &mut Vec<Completion>) -> std::io::Result<()> {
        let mut batch = batch.to_vec();
        batch.sort_by_key(|io| io.offset);
        for io in batch {
            // SAFETY: the replayer keeps the buffer valid for `length` bytes.
            let read = unsafe {
                libc::pread(io.fd, io.buffer.cast(), io.length as usize, io.offset as i64)
            };
            let errno = || std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO);
            let result = if read < 0 { (-errno()).into() } else { read as i64 };
            self.0.lock().expect("no thread panicked").push(Completion { token: io.token, result });
        }
        Ok(())
    }

    fn reap(&self, _: u32, _: Duration, done: &mut Vec<Completion>) -> std::io::Result<()> {
        done.append(&mut self.0.lock().expect("no thread panicked"));
        Ok(())
    }
}

/// Submits five at a time, and waits for half of what is in flight.
struct Fives;

impl Policy for Fives {
    fn is_full(&self, held: Held) -> bool {
        held.count == 5
    }

    fn reap_minimum(&self, in_flight: u32, _: u32) -> u32 {
        in_flight / 2
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut workload = Workload::default();
    (workload.count, workload.file_size, workload.direct) = (Some(100), 1 << 20, false);
    let trace = Trace::from_bytes(workload.write(Vec::new())?)?;

    let mut replayer = Replayer::new(&trace, &Placement::under(std::env::temp_dir()))?;
    replayer.use_mechanism("elevator", |_depth| Ok(Box::new(Elevator::default())));
    replayer.use_policy(Fives);
    let mut result = Vec::new();
    replayer.run(&Options::default(), &mut result)?;

    let analysis = Analysis::of(&Trace::from_bytes(result)?)?;
    assert_eq!(
        (analysis.totals.bytes_read, analysis.submit_batches.mean()),
        (100 * 4096, Some(5.0))
    );
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
