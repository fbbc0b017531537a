//! The application's values as CBOR.
//!
//! Some types, such as addresses and UUIDs, have a **compact** form and a **readable** one. serde
//! asks for the readable one wherever it buffers: in a flattened field, and in an enum that is
//! untagged or internally tagged. So values are stored in the readable form, unless only the
//! compact one reads back. Older stores hold either, and a reader tries both.

mod de;
mod numbers;
mod ser;
mod tokens;

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::numbers::exact_float;
pub use self::tokens::{Token, Tokens};
use crate::error::Error;

/// Many values are a number or two. This keeps those off the heap, and is no larger than a vector.
pub(super) type Bytes = smallvec::SmallVec<[u8; 16]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Compact,
    Readable,
}

/// Encodes a value in `form`, and also returns whether any part of it has two forms. `what` names
/// it in an error.
pub(super) fn write(
    what: &'static str,
    value: &(impl Serialize + ?Sized),
    form: Form,
    limit: usize,
) -> Result<(Bytes, bool), Error> {
    let (mut sink, seen) = (Bounded::new(limit), ser::Seen::default());
    let written = ciborium::into_writer(&ser::Context::new(form, &seen).around(value), &mut sink);
    written.map_err(|error| match error {
        _ if seen.is_too_deep.get() => {
            Error::TooLarge { what, limit: ser::MAX_LEVELS, unit: "levels" }
        }
        // The output is in memory, and fails only at the limit.
        ciborium::ser::Error::Io(_) => Error::TooLarge { what, limit, unit: "bytes" },
        ciborium::ser::Error::Value(reason) => {
            Error::invalid("value", format!("{what} cannot be encoded: {reason}"))
        }
    })?;
    Ok((numbers::unwrapped(&sink.bytes).map_or(sink.bytes, Bytes::from), seen.has_two_forms.get()))
}

/// Reads a value of either form. If neither reads, the error is the compact form's.
pub(super) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    read_as(bytes, Form::Compact).or_else(|error| read_as(bytes, Form::Readable).map_err(|_| error))
}

pub(super) fn read_as<T: DeserializeOwned>(bytes: &[u8], form: Form) -> Result<T, String> {
    use ciborium::de::Error::{Io, RecursionLimitExceeded, Semantic, Syntax};
    use ciborium::de::from_reader_with_buffer as from_reader;
    let unwrapped = numbers::unwrapped(bytes);
    let mut bytes = unwrapped.as_deref().unwrap_or(bytes);
    // No string in the value is longer than the value, and most values are short.
    let (mut short, mut long) = ([0; 128], Vec::new());
    let scratch = short.get_mut(..bytes.len().max(4)).unwrap_or_else(|| {
        long = vec![0; bytes.len()];
        &mut long
    });
    let read = match form {
        Form::Compact => from_reader(&mut bytes, scratch).map(|read: de::Adapted<T, false>| read.0),
        Form::Readable => from_reader(&mut bytes, scratch).map(|read: de::Adapted<T, true>| read.0),
    };
    match read {
        Ok(value) if bytes.is_empty() => Ok(value),
        Ok(_) => Err("the type reads only a part of it".into()),
        Err(Semantic(_, reason)) => Err(reason.escape_debug().to_string()),
        Err(RecursionLimitExceeded) => Err("it nests deeper than 256 levels".into()),
        Err(Io(_) | Syntax(_)) => Err("it is not well-formed CBOR".into()),
    }
}

/// Stops an encoder at the limit, before it has built the whole value.
pub(super) struct Bounded {
    pub bytes: Bytes,
    limit: usize,
}

impl Bounded {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Bytes::new(), limit }
    }
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match bytes {
            _ if bytes.len() > self.limit - self.bytes.len() => {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            // Each head of an item comes as one byte, and then as the rest, which is usually empty.
            [] => {}
            &[byte] => self.bytes.push(byte),
            _ => self.bytes.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
