use std::io::Write;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Note, NoteKind, Op, Reader, Result, text};

/// fio reads a name with `%256s`.
const LONGEST_NAME: usize = 255;

pub(super) fn write(reader: &mut Reader, out: &mut impl Write) -> Result<Vec<Note>> {
    writeln!(out, "fio version 3 iolog")?;
    let (mut names, mut opened, mut order) =
        (FxHashMap::default(), FxHashSet::default(), Vec::new());
    let (mut origin, mut time, mut renamed, mut left_out, mut discards) = (None, 0, 0, 0, 0);
    while let Some(chunk) = reader.next_chunk()? {
        for request in chunk.requests {
            let action = match request.op {
                _ if request.length > u32::MAX.into()
                    || request.length == 0 && !request.op.syncs() =>
                {
                    None
                }
                Op::Read | Op::Write => Some(request.op.name()),
                Op::Fsync => Some("sync"),
                Op::Fdatasync => Some("datasync"),
                Op::Discard => Some("trim"),
                _ => None,
            };
            let Some(action) = action else {
                left_out += 1;
                continue;
            };
            discards += u64::from(request.op == Op::Discard);
            time = (request.submit - *origin.get_or_insert(request.submit)) / 1000;
            let name: &String = names.entry(request.file).or_insert_with(|| {
                let path = &chunk.catalog[request.file].path;
                let is_unusable = path.is_empty()
                    || path.len() > LONGEST_NAME
                    || path.contains(|c: char| c.is_whitespace() || text::is_unsafe(c));
                renamed += u64::from(is_unusable);
                if is_unusable { format!("iotape-file{}", request.file.0) } else { path.clone() }
            });
            if !opened.contains(name) {
                writeln!(out, "{time} {name} add\n{time} {name} open")?;
                opened.insert(name.clone());
                order.push(name.clone());
            }
            writeln!(out, "{time} {name} {action} {} {}", request.offset, request.length)?;
        }
    }
    order.iter().try_for_each(|name| writeln!(out, "{time} {name} close"))?;
    let notes = [
        Some(NoteKind::IologLacksDetail.into()),
        Some(NoteKind::IologNamesRealPaths.into()),
        NoteKind::IologLeftOut.times(left_out),
        NoteKind::IologRenamed.times(renamed),
        NoteKind::IologDiscards.times(discards),
    ];
    Ok(notes.into_iter().flatten().collect())
}
