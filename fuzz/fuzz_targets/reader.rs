//! Mutates what is inside a trace's chunks, and frames them anew, so that checksums and
//! compression do not stop the mutations at the door.
#![no_main]

use iotape_traces::Trace;

const FIRST_RELEASE: &[u8] = include_bytes!("../../traces/tests/v1.iotape");
const OPENING_BYTES: usize = 12;

/// Each chunk with its frame.
fn chunks(file: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut chunks) = (&file[OPENING_BYTES..], Vec::new());
    while let Some(length) = rest.get(8..12) {
        let (chunk, after) =
            rest.split_at(32 + u32::from_le_bytes(length.try_into().unwrap()) as usize);
        chunks.push(chunk.to_vec());
        rest = after;
    }
    chunks
}

/// The other chunks stay as they are, so that an edited index is still where it says.
fn edited(chunk: &[u8], place: usize, byte: u8, is_inserted: bool) -> Vec<u8> {
    let payload = zstd::decode_all(&chunk[32..]).unwrap();
    let mut open = [&chunk[4..8], &chunk[16..24], &payload].concat();
    let place = place % open.len();
    if is_inserted {
        open.insert(place, byte)
    } else {
        open[place] = byte
    }
    let stored = zstd::bulk::compress(&open[12..], -9).unwrap();
    let [stored_bytes, raw_bytes, crc] =
        [stored.len() as u32, open.len() as u32 - 12, crc32fast::hash(&stored)]
            .map(u32::to_le_bytes);
    let frame = [b"\xf1CHK", &open[..4], &stored_bytes, &raw_bytes, &open[4..12], &crc].concat();
    [&frame[..], &crc32fast::hash(&frame).to_le_bytes(), &stored].concat()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&mode, data)) = data.split_first() else { return };
    // Each four bytes are an edit: a chunk, a place in it, and the byte to put there.
    let (edits, choices) = data.split_at(data.len().min(4 * usize::from(mode % 16)));
    let file = match mode / 16 {
        0 | 1 => FIRST_RELEASE.to_vec(),
        _ => iotape_fuzz::varied::trace(choices).expect("what the writer took can be finished"),
    };
    let mut chunks = chunks(&file);
    for edit in edits.chunks_exact(4) {
        let (index, place) =
            (usize::from(edit[0]) % chunks.len(), u16::from_le_bytes([edit[1], edit[2]]));
        chunks[index] = edited(&chunks[index], place.into(), edit[3], edit[0] >= 224);
    }
    let body = if mode / 16 == 0 && edits.is_empty() { data.to_vec() } else { chunks.concat() };
    let bytes = [&file[..OPENING_BYTES], &body].concat();
    let trace = if mode & 16 == 0 { Trace::salvage_bytes(bytes) } else { Trace::from_bytes(bytes) };
    trace.iter().for_each(iotape_fuzz::exercise_in_part);
});
