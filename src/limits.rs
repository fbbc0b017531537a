//! Bounds on what one call may ask of the store.

use crate::error::{Error, Result};

const MIB: usize = 1 << 20;

/// The most that any limit on bytes may be set to. Decoders rely on it.
pub(crate) const MAX_BYTES: usize = 256 * MIB;
/// The most that the limit on depth may be set to, since nested values are walked by recursion.
const MAX_DEPTH: usize = 512;

/// The levels that options and newtypes may add to a value's depth. They leave no trace in its
/// encoding, but take as much of the stack.
pub(crate) const WRAPPER_DEPTH: usize = 512;

/// Bounds on input. What passes one is refused with [`Error::TooLarge`], and nothing is stored.
///
/// No limit on bytes may be set above 256 MiB, nor the depth above 512.
///
/// ```
/// let mut limits = counterfoil::Limits::default();
/// limits.payload_bytes = 4096;
/// let store = counterfoil::Options::new().limits(limits).open_in_memory()?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a payload: the length of its strings, bytes and JSON text, and one byte for
    /// every other value. Default: 1 MiB.
    pub payload_bytes: usize,
    /// The encoded size of an outcome. Default: 1 MiB.
    pub result_bytes: usize,
    /// The encoded size of a receipt's detail. Default: 2 MiB, so that it can hold the payload.
    pub detail_bytes: usize,
    /// How deep a payload's lists, maps and structs may nest. Options and newtypes may add 512
    /// levels. Default: 128.
    pub depth: usize,
    /// The operations in one call, and the dependencies of one operation. Default: 10,000.
    pub batch_operations: usize,
    /// The ids and details of one batch, and likewise its answers. Once the answers have reached it,
    /// the rest of the batch is refused and can be sent again. Default: 256 MiB.
    pub batch_bytes: usize,
    /// The keys, values and effects that one handler writes, with 128 bytes for each write or
    /// removal. Default: 16 MiB.
    pub write_bytes: usize,
    /// The asynchronous operations that may wait before callers get [`Error::Overloaded`].
    /// Blocking callers wait instead. Default: 16,384.
    pub queued_operations: usize,
    /// The same, for the bytes of their ids, dependencies and details. What a handler has captured
    /// is not counted, and a single call may be larger. Default: 64 MiB.
    pub queued_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            payload_bytes: MIB,
            result_bytes: MIB,
            detail_bytes: 2 * MIB,
            depth: 128,
            batch_operations: 10_000,
            batch_bytes: MAX_BYTES,
            write_bytes: 16 * MIB,
            queued_operations: 16_384,
            queued_bytes: 64 * MIB,
        }
    }
}

impl Limits {
    pub(crate) fn validate(&self) -> Result<()> {
        for bytes in [self.payload_bytes, self.result_bytes, self.detail_bytes, self.write_bytes] {
            check("a limit on bytes", bytes, MAX_BYTES, "bytes")?;
        }
        check("the limit on depth", self.depth, MAX_DEPTH, "levels")
    }
}

/// Fails with [`Error::TooLarge`] if `size` is over `limit`.
pub(crate) fn check(
    what: &'static str,
    size: usize,
    limit: usize,
    unit: &'static str,
) -> Result<()> {
    if size > limit { Err(Error::TooLarge { what, limit, unit }) } else { Ok(()) }
}
