//! What a walk over a file's frames tells, before any request is read.

use super::frame::kind;
use super::index::Index;
use super::payload::{Opening, read_json};
use super::source::{Cursor, Source};
use crate::{Error, Header, NoteKind, Result, Summary};

#[derive(Debug)]
pub struct Outline {
    pub source: Source,
    pub header: Header,
    pub summary: Option<Summary>,
    pub index: Option<Index>,
    /// Where each chunk of late updates starts.
    pub update_chunks: Vec<u64>,
    pub last_ns: u64,
}

impl Outline {
    pub fn of(source: Source) -> Result<Self> {
        let mut opening = None;
        let mut summary = None;
        let mut index = None;
        let mut update_chunks = Vec::new();
        let mut last_ns = 0;
        let mut cursor = Cursor::default();
        while let Some(frame) = cursor.next(&source)? {
            if summary.is_some() {
                cursor.tolerate(&source, "another chunk follows the last one")?;
            }
            match frame.kind {
                kind::HEADER => opening = cursor.decode(&source, &frame, read_json)?,
                kind::END => summary = cursor.decode(&source, &frame, read_json)?,
                kind::UPDATES => update_chunks.push(cursor.offset),
                // A salvage has to open every chunk, to count the damaged ones.
                kind::INDEX if !source.salvage => {
                    index = cursor.decode(&source, &frame, Index::decode)?;
                    // Chunks were taken out or put in, so the offsets are another file's.
                    index.take_if(|index| index.end_offset != cursor.offset);
                }
                _ => {}
            }
            last_ns = frame.last_ns.max(last_ns);
        }
        let header = match opening {
            Some(Opening { format, header }) => {
                if format != Some(source.version()?).filter(|&version| version >= 3) {
                    source.tolerate(0, "its version is not the one that its header gives")?;
                }
                header
            }
            None if cursor.damaged == 0 => return Err(Error::NoHeader),
            None => Header { notes: vec![NoteKind::HeaderDamaged.into()], ..Header::default() },
        };
        Ok(Self { source, header, summary, index, update_chunks, last_ns })
    }
}
