//! What a trace may hold. Each limit lies above real use, and bounds the memory that a hostile
//! file can claim.

/// Bytes in one chunk, compressed or not.
pub(crate) const CHUNK_BYTES: usize = 16 << 20;
/// Requests, waits or updates in one chunk.
pub(crate) const CHUNK_ROWS: usize = 1 << 16;
/// Files in one trace. Threads and queues each have the same limit.
pub const NAMES: usize = 1 << 20;
/// Bytes of memory for all of a trace's files, threads, queues and notes together.
pub const CATALOG_BYTES: usize = 128 << 20;
/// Bytes in one path.
pub const PATH_BYTES: usize = 16 << 10;
/// Bytes in one read or write. Linux moves a little less than this at the most.
pub const TRANSFER_BYTES: u64 = 1 << 31;
/// Requests in flight at once.
pub const IN_FLIGHT: usize = 1 << 20;
/// Nanoseconds from a trace's start: 36 years.
pub const TIME_NS: u64 = 1 << 60;
/// Bytes in one line of an imported text file.
pub(crate) const LINE_BYTES: usize = 64 << 10;
/// Dependencies of one request.
pub(crate) const DEPENDENCIES: usize = 6;
/// How many requests back a dependency may lie.
pub const REACH: u64 = 1 << 15;
/// Holes and unwritten extents of one file.
pub const EXTENTS: usize = 4096;
/// Disks whose load a trace keeps.
pub const DISKS: usize = 32;
/// Connections that a trace tells apart at one time.
pub const CONNECTIONS: usize = 1 << 15;
/// The frames of a stack.
pub const FRAMES: usize = 64;
/// The bytes of a function's name.
pub const FUNCTION_BYTES: usize = 256;
