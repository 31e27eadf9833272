//! Mutates what is inside a real trace's chunks, and frames them anew, so that checksums and
//! compression do not stop the mutations at the door.
#![no_main]

use std::sync::LazyLock;

use iotape_traces::Trace;

/// Each chunk's kind, last time and payload.
static CHUNKS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (mut rest, mut chunks) =
        (&include_bytes!("../../traces/tests/v1.iotape")[12..], Vec::new());
    while let Some((frame, after)) = rest.split_at_checked(32) {
        let (stored, after) =
            after.split_at(u32::from_le_bytes(frame[8..12].try_into().unwrap()) as usize);
        chunks.push([&frame[4..8], &frame[16..24], &zstd::decode_all(stored).unwrap()].concat());
        rest = after;
    }
    chunks
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Each four bytes are an edit: a chunk, a place in it, and the byte to put there.
    let mut chunks = CHUNKS.clone();
    for edit in data.chunks_exact(4) {
        let chunk = &mut chunks[usize::from(edit[0]) % CHUNKS.len()];
        let place = usize::from(u16::from_le_bytes([edit[1], edit[2]])) % chunk.len();
        if edit[0] >= 224 { chunk.insert(place, edit[3]) } else { chunk[place] = edit[3] }
    }
    let mut file = b"\x89IOTAPE\n\x01\0\0\0".to_vec();
    let raw = [&file, data].concat();
    for chunk in chunks {
        let stored = zstd::bulk::compress(&chunk[12..], -9).unwrap();
        let [stored_bytes, raw_bytes, crc] =
            [stored.len() as u32, chunk.len() as u32 - 12, crc32fast::hash(&stored)]
                .map(u32::to_le_bytes);
        let frame =
            [b"\xf1CHK", &chunk[..4], &stored_bytes, &raw_bytes, &chunk[4..12], &crc].concat();
        file.extend([&frame[..], &crc32fast::hash(&frame).to_le_bytes(), &stored].concat());
    }
    [file, raw]
        .into_iter()
        .filter_map(|bytes| Trace::salvage_bytes(bytes).ok())
        .for_each(|trace| iotape_fuzz::exercise(&trace));
});
