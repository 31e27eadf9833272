//! A tag, a length and a body. A reader passes over a tag that it does not know.

use super::frame::Payload;
use super::{Malformed, take, take_slice};

pub fn section(out: &mut Payload, tag: u8, body: impl FnOnce(&mut Payload)) {
    out.bytes.extend([tag, 0, 0, 0, 0]);
    let start = out.bytes.len();
    body(out);
    let length = (out.bytes.len() - start) as u32;
    out.bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

pub fn take_section<'a>(bytes: &mut &'a [u8]) -> Result<(u8, &'a [u8]), Malformed> {
    let [tag] = take(bytes)?;
    let length = u32::from_le_bytes(take(bytes)?);
    Ok((tag, take_slice(bytes, length as usize)?))
}
