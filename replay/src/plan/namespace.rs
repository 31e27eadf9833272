//! Follows which file has each recorded path, to learn what a rename replaces.

use iotape_traces::{Catalog, FileId, Op, Request};
use rustc_hash::{FxHashMap, FxHashSet};

/// A path, and the container that it is in.
type Location<'a> = (&'a str, Option<&'a str>);

pub struct Namespace<'a> {
    catalog: &'a Catalog,
    seen: FxHashSet<FileId>,
    bearers: FxHashMap<Location<'a>, usize>,
    paths: FxHashMap<usize, Location<'a>>,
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
            && self.bearers.get(&path) == Some(&target)
        {
            self.bearers.remove(&path);
        }
        if request.op == Op::Unlink {
            return Some(target);
        }
        if file.deleted {
            return None;
        }
        let location = (file.path.as_str(), file.container.as_deref());
        self.paths.insert(target, location);
        let before = self.bearers.insert(location, target);
        before.filter(|_| request.op == Op::Rename && request.op_flags & libc::RENAME_EXCHANGE == 0)
    }
}
