//! Folded stacks, as flame graphs are drawn from: a line for each stack, with its time in microseconds.

use std::collections::BTreeMap;
use std::io::Write;

use rustc_hash::FxHashMap;

use crate::{Note, NoteKind, Reader, Result, Stack, ThreadId, patterns, text};

pub(super) fn write(reader: &mut Reader, out: &mut impl Write) -> Result<Vec<Note>> {
    #[expect(clippy::mutable_key_type, reason = "a stack's hash leaves out what it caches")]
    let mut weights: FxHashMap<(ThreadId, Stack), u64> = FxHashMap::default();
    while let Some(chunk) = reader.next_chunk()? {
        for call in chunk.call_stacks {
            let weight = weights.entry((call.thread, call.stack.clone())).or_default();
            *weight = weight.saturating_add(call.weight_ns);
        }
    }
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for ((thread, stack), weight_ns) in weights {
        let role = reader.catalog().thread(thread).map(|thread| patterns::role(&thread.name));
        let names = role.iter().chain(stack.frames().iter().rev());
        let names = Vec::from_iter(names.map(|name| text::printable(name).replace(';', ":")));
        let weight = lines.entry(names.join(";")).or_default();
        *weight = weight.saturating_add(weight_ns);
    }
    for (line, weight_ns) in &lines {
        writeln!(out, "{line} {}", weight_ns.div_ceil(1000))?;
    }
    Ok(Vec::from_iter(lines.is_empty().then(|| NoteKind::NoStacks.into())))
}
