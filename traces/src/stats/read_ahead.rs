//! Decodes a trace on a second thread, since that is a third of the work of analysing it.

use std::sync::mpsc;
use std::thread;

use crate::{CpuSample, Gap, Reader, Request, Result, Wait};

/// A copy of one chunk's rows.
#[derive(Default)]
pub struct Rows {
    pub requests: Vec<Request>,
    pub waits: Vec<Wait>,
    pub cpu: Vec<CpuSample>,
    pub gaps: Vec<Gap>,
}

pub fn read_ahead(reader: &mut Reader, mut take: impl FnMut(&Rows) -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        // Three buffers go round. Either side stops when the other hangs up.
        let ((to_fill, empty), (to_take, full)) = (mpsc::channel(), mpsc::channel());
        for _ in 0..3 {
            let _ = to_fill.send(Rows::default());
        }
        let decode = move || {
            for mut rows in empty {
                let Some(chunk) = reader.next_chunk().transpose() else { break };
                let copied = chunk.map(|chunk| {
                    chunk.requests.clone_into(&mut rows.requests);
                    chunk.waits.clone_into(&mut rows.waits);
                    chunk.cpu.clone_into(&mut rows.cpu);
                    chunk.gaps.clone_into(&mut rows.gaps);
                    rows
                });
                let _ = to_take.send(copied);
            }
        };
        thread::Builder::new().name("iotape-decode".into()).spawn_scoped(scope, decode)?;
        for rows in full {
            let rows = rows?;
            take(&rows)?;
            let _ = to_fill.send(rows);
        }
        Ok(())
    })
}
