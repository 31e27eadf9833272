//! The bytes of a trace file, as `docs/format.md` specifies them.

mod columns;
pub(crate) mod encoder;
pub(crate) mod frame;
pub(crate) mod index;
pub(crate) mod outline;
pub(crate) mod payload;
mod rows;
mod sections;
pub(crate) mod source;
mod stack_rows;
mod thread_rows;

/// Why some bytes make no sense.
pub(crate) type Malformed = &'static str;

/// Takes a fixed number of bytes off the front of `bytes`.
fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (front, rest) = bytes.split_first_chunk().ok_or("a field is cut short")?;
    *bytes = rest;
    Ok(*front)
}

fn take_slice<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..length).ok_or("a field is cut short")
}
