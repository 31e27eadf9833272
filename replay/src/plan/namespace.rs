//! Follows which file has each recorded path, to learn what a rename replaces.

use iotape_traces::{Catalog, FileId, Op, Request};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Namespace<'a> {
    catalog: &'a Catalog,
    seen: FxHashSet<FileId>,
    bearers: FxHashMap<&'a str, usize>,
    paths: FxHashMap<usize, &'a str>,
}

impl<'a> Namespace<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let (seen, bearers, paths) = Default::default();
        Self { catalog, seen, bearers, paths }
    }

    /// Takes the next request, which is on `target`. Gives the target that loses its name by it.
    pub fn follow(&mut self, request: &Request, target: usize) -> Option<usize> {
        if !self.seen.insert(request.file) && !request.op.names() {
            return None;
        }
        let file = &self.catalog[request.file];
        if let Some(path) = self.paths.remove(&target)
            && self.bearers.get(path) == Some(&target)
        {
            self.bearers.remove(path);
        }
        if request.op == Op::Unlink {
            return Some(target);
        }
        if file.deleted {
            return None;
        }
        self.paths.insert(target, &file.path);
        let before = self.bearers.insert(&file.path, target);
        before.filter(|_| request.op == Op::Rename && request.op_flags & libc::RENAME_EXCHANGE == 0)
    }
}
