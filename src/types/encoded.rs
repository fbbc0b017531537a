//! The application's values, in a form that can be read without their types (CBOR).

use std::{fmt, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Error, Result};

/// Many values are a number or two. This keeps those off the heap, and is no larger than a vector.
type Bytes = smallvec::SmallVec<[u8; 16]>;

/// A value of the application's as the store keeps it: one item of CBOR (RFC 8949).
///
/// As in JSON, `Some(None)` and `Some(())` read back as `None`, in the first answer too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Encoded(pub(crate) Bytes);

impl Encoded {
    /// Reads the value as a `T`.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if it is not one.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.0)
    }

    /// The stored bytes.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Encodes `value` and reads it back as a `T`, so that nothing is stored that only fails
    /// once it is needed.
    pub(crate) fn round_trip<T: DeserializeOwned>(
        what: &'static str,
        value: &(impl Serialize + ?Sized),
        limit: usize,
    ) -> Result<(Self, T)> {
        let mut sink = Bounded { bytes: Bytes::new(), limit };
        ciborium::into_writer(value, &mut sink).map_err(|error| match error {
            ciborium::ser::Error::Io(_) => Error::TooLarge { what, limit, unit: "bytes" },
            ciborium::ser::Error::Value(reason) => {
                Error::invalid("value", format!("{what} cannot be encoded: {reason}"))
            }
        })?;
        let read = read(&sink.bytes).map_err(|reason| {
            Error::invalid("value", format!("{what} would not read back: {reason}"))
        })?;
        Ok((Self(sink.bytes), read))
    }

    /// Encodes a value whose type the reader will choose.
    pub(crate) fn new(what: &'static str, value: &impl Serialize, limit: usize) -> Result<Self> {
        Ok(Self::round_trip::<serde::de::IgnoredAny>(what, value, limit)?.0)
    }
}

/// Shows the size alone, since the value may be private.
impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Encoded({} bytes)", self.0.len())
    }
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    read(bytes).map_err(Error::Unreadable)
}

fn read<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, String> {
    use ciborium::de::Error::{Io, RecursionLimitExceeded, Semantic, Syntax};
    // No string in the value is longer than the value, and most values are short.
    let (mut short, mut long) = ([0; 128], Vec::new());
    let scratch = short.get_mut(..bytes.len().max(4)).unwrap_or_else(|| {
        long.resize(bytes.len().min(4096), 0);
        &mut long
    });
    match ciborium::de::from_reader_with_buffer(&mut bytes, scratch) {
        Ok(value) if bytes.is_empty() => Ok(value),
        Ok(_) => Err("the type reads only a part of it".into()),
        Err(Semantic(_, reason)) => Err(reason.escape_debug().to_string()),
        Err(RecursionLimitExceeded) => Err("it nests deeper than 256 levels".into()),
        Err(Io(_) | Syntax(_)) => Err("it is not well-formed CBOR".into()),
    }
}

/// Stops an encoder at the limit, before it has built the whole value.
struct Bounded {
    bytes: Bytes,
    limit: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.limit - self.bytes.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
