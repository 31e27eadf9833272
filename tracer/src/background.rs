use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use iotape_traces::Sink;

use crate::{Error, Status, Tracer};

/// A recording that runs on a thread of its own. Dropping it stops the recording.
pub struct Recording<S> {
    stop: StopOnDrop,
    thread: JoinHandle<Result<(S, Status), Error>>,
}

struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Tracer {
    /// Feeds `sink` from a new thread until [`Recording::stop`]. That thread's own I/O, the
    /// sink's included, is not recorded.
    pub fn spawn<S: Sink + Send + 'static>(mut self, mut sink: S) -> Result<Recording<S>, Error> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::Builder::new().name("iotape-tracer".into()).spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                self.poll(&mut sink)?;
            }
            let status = self.finish(&mut sink)?;
            Ok((sink, status))
        });
        let thread = thread.map_err(Error::while_trying_to("start the recording thread"))?;
        Ok(Recording { stop: StopOnDrop(stop), thread })
    }
}

impl<S> Recording<S> {
    /// Ends the recording, and gives back the sink with the final figures.
    pub fn stop(self) -> Result<(S, Status), Error> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
