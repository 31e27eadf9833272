//! Decodes a trace on a second thread, since that is a third of the work of analysing it.

use std::sync::mpsc;
use std::thread;

use crate::{Chunk, CpuSample, File, Gap, LoadSample, Reader, Request, Result, Wait};

/// A copy of one chunk's rows.
#[derive(Default)]
pub struct Rows {
    pub requests: Vec<Request>,
    pub waits: Vec<Wait>,
    pub cpu: Vec<CpuSample>,
    pub gaps: Vec<Gap>,
    pub loads: Vec<LoadSample>,
    /// The files that come into use, each with the index of its first request.
    pub new_files: Vec<(usize, File)>,
}

/// `glance` sees each chunk on the decoding thread.
pub fn read_ahead(
    reader: &mut Reader,
    mut glance: impl FnMut(&Chunk) + Send,
    mut take: impl FnMut(&Rows) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        // Three buffers go round. Either side stops when the other hangs up.
        let ((to_fill, empty), (to_take, full)) = (mpsc::channel(), mpsc::channel());
        for _ in 0..3 {
            let _ = to_fill.send(Rows::default());
        }
        let decode = move || {
            let mut is_known = Vec::new();
            for mut rows in empty {
                let Some(chunk) = reader.next_chunk().transpose() else { break };
                let copied = chunk.map(|chunk| {
                    glance(&chunk);
                    chunk.requests.clone_into(&mut rows.requests);
                    chunk.waits.clone_into(&mut rows.waits);
                    chunk.cpu.clone_into(&mut rows.cpu);
                    chunk.gaps.clone_into(&mut rows.gaps);
                    chunk.loads.clone_into(&mut rows.loads);
                    rows.new_files.clear();
                    for (index, request) in chunk.requests.iter().enumerate() {
                        let file = request.file.0 as usize;
                        if is_known.get(file) != Some(&true) {
                            is_known.resize(is_known.len().max(file + 1), false);
                            is_known[file] = true;
                            rows.new_files.push((index, chunk.catalog[request.file].clone()));
                        }
                    }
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
