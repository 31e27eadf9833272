//! Turns what a call did by name into a request.

use iotape_traces::{NoteKind, Op, Request, Result, Sink};
use rustc_hash::FxHashMap;

use super::descriptions::{Named, printable_path};
use super::ledger::Ledger;
use crate::folders::Folder;
use crate::transport::message::Stamp;

const MOST_FOLDERS: usize = 4096;
/// After this long a folder is looked up again, in case a link has been changed.
const TRUST_NS: u64 = 1_000_000_000;

/// Gives the real path of a folder as a process names it.
pub type Resolver = fn(Option<u32>, &[u8]) -> Option<Folder>;

#[derive(Default)]
pub struct Naming {
    resolver: Option<Resolver>,
    /// By process and spelling.
    folders: FxHashMap<(Option<u32>, Vec<u8>), Folder>,
    cleared_at: u64,
}

/// A path with no `.`, `..` or doubled slash, were none of its parts a link.
fn tidy(path: &[u8]) -> Vec<u8> {
    let mut parts = Vec::new();
    for part in path.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.into_iter().flat_map(|part| b"/".iter().chain(part)).copied().collect()
}

impl Naming {
    pub fn new(resolver: Option<Resolver>) -> Self {
        Self { resolver, ..Self::default() }
    }

    /// A path as the probes would have found it from the open file, and its device.
    fn locate(&mut self, pid: Option<u32>, spelled: &[u8]) -> (String, (u32, u32)) {
        let end = spelled.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let slash = spelled[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        let (folder, name) = spelled[..end].split_at(slash);
        let (real, device) = self.folders.entry((pid, folder.into())).or_insert_with(|| {
            self.resolver
                .and_then(|resolve| resolve(pid, folder))
                .unwrap_or((folder.into(), (0, 0)))
        });
        (printable_path(&tidy(&[real, &b"/"[..], name].concat())), *device)
    }

    /// The request, with no time yet, if the call did anything that is recorded.
    pub fn request(
        &mut self,
        at: Stamp,
        Named { op, deed, paths, container, .. }: &Named,
        ledger: &mut Ledger,
        sink: &mut impl Sink,
    ) -> Result<Option<Request>> {
        if !deed.has_acted {
            return Ok(None);
        }
        let Some(thread) = ledger.thread_id(at, sink)? else { return Ok(None) };
        if self.folders.len() >= MOST_FOLDERS || at.time > self.cleared_at + TRUST_NS {
            self.folders.clear();
            self.cleared_at = at.time;
        }
        let pid = ledger.threads.caller(at.tid).pid();
        let paths: Vec<_> = paths
            .iter()
            .map(|path| self.locate(pid, path))
            .map(|(path, device)| ((path, container.clone()), device))
            .collect();
        let op = *op;
        let needs_name =
            op == Op::Rename || paths.iter().any(|(path, _)| !ledger.files.knows(path));
        if needs_name && !ledger.files.has_room_for_names() {
            ledger.counts.add(NoteKind::TooManyNames);
            return Ok(None);
        }
        let files = &mut ledger.files;
        let file = match (op, &paths[..]) {
            (Op::Create, _) => files.created(deed.file, sink)?,
            (Op::Truncate, _) if deed.file != 0 => files.id(deed.file, sink)?,
            (Op::Truncate, [.., (path, device)]) => files.named(op, path, *device, sink)?,
            (Op::Unlink, [.., (path, device)]) => {
                let file = files.named(op, path, *device, sink)?;
                files.unlinked(path);
                file
            }
            (Op::Rename, [.., (from, _), (to, device)]) => {
                files.renamed(from, to, *device, deed.op_flags & libc::RENAME_EXCHANGE != 0);
                files.named(op, to, *device, sink)?
            }
            _ => return Ok(None),
        };
        let mut request = Request::new(0, thread, op, file).at(deed.size.min(i64::MAX as u64), 0);
        request.op_flags = deed.op_flags;
        Ok(Some(request))
    }
}
