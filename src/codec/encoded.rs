//! The application's values, in a form that can be read without their types (CBOR).

use std::fmt;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::cbor;
use super::cbor::{Bounded, Bytes, Form, Token, Tokens, write};
use crate::error::{Error, Result};
use crate::limits;
use crate::limits::MAX_BYTES;

/// A value of the application's as the store keeps it: one item of CBOR (RFC 8949).
///
/// It reads back at least as faithfully as through JSON. As there, `Some(None)` and `Some(())` read
/// back as `None`, in the first answer too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Encoded(pub(crate) Bytes);

impl Encoded {
    /// Takes one item of CBOR that has been encoded elsewhere.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless the bytes are one whole item that nests no deeper than 256 levels;
    /// [`Error::TooLarge`] past 256 MiB.
    pub fn from_cbor(bytes: &[u8]) -> Result<Self> {
        limits::check("a value", bytes.len(), MAX_BYTES, "bytes")?;
        cbor::read::<IgnoredAny>(bytes).map_err(|why| Error::invalid("value", why))?;
        Ok(Self(bytes.into()))
    }

    /// A value that is these bytes, whatever they are.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] past 256 MiB.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        limits::check("a value", bytes.len(), MAX_BYTES, "bytes")?;
        let mut out = Bounded::new(usize::MAX);
        Token::Bytes(bytes.into()).write_to(&mut out);
        Ok(Self(out.bytes))
    }

    /// Encodes a value as the store would.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if it cannot be encoded; [`Error::TooLarge`] past 256 MiB.
    pub fn from_value(value: &impl Serialize) -> Result<Self> {
        Self::new("the value", value, MAX_BYTES)
    }

    /// Reads the value as a `T`.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] if it is not one.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        read(&self.0).map_err(Error::Unreadable)
    }

    /// Reads the value piece by piece, for a caller that has no type for it.
    #[must_use]
    pub fn tokens(&self) -> Tokens<'_> {
        Tokens(&self.0)
    }

    /// The stored bytes.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Encodes `value` and reads it back, so that nothing is stored that only fails or changes once
    /// it is needed.
    pub(crate) fn round_trip<T: Serialize + DeserializeOwned>(
        what: &'static str,
        value: &T,
        limit: usize,
    ) -> Result<(Self, T)> {
        let unreadable =
            |why| Error::invalid("value", format!("{what} would not read back: {why}"));
        let (readable, has_two_forms) = write(what, value, Form::Readable, limit)?;
        if !has_two_forms {
            let read = cbor::read(&readable).map_err(unreadable)?;
            return Ok((Self(readable), read));
        }

        // Some part of the value has both a readable and a compact form. Readers try the compact
        // form first, and may misread readable bytes as another value. So store the first form for
        // which an ordinary read gives what a readable one does, which is what JSON would give. The
        // bytes are sorted for the comparison, because hash maps and sets come in any order.
        let contents = |value: &T| {
            let mut bytes = write(what, value, Form::Readable, limit).ok()?.0;
            bytes.sort_unstable();
            Some(bytes)
        };
        let expected = cbor::read_as::<T>(&readable, Form::Readable).map(|read| contents(&read));
        for form in [Form::Readable, Form::Compact] {
            let (bytes, _) = write(what, value, form, limit)?;
            let is_faithful =
                |read: &T| expected.as_ref().map_or(true, |expected| *expected == contents(read));
            if let Some(read) = cbor::read(&bytes).ok().filter(is_faithful) {
                return Ok((Self(bytes), read));
            }
        }
        // Neither form will do. Report the reader's own error if there is one.
        expected.map_err(unreadable)?;

        Err(unreadable("it would change".to_owned()))
    }

    /// Encodes a value whose type the reader will choose.
    pub(crate) fn new(what: &'static str, value: &impl Serialize, limit: usize) -> Result<Self> {
        let (bytes, _) = write(what, value, Form::Readable, limit)?;
        cbor::read::<IgnoredAny>(&bytes)
            .map_err(|why| Error::invalid("value", format!("{what} would not read back: {why}")))?;
        Ok(Self(bytes))
    }
}

/// Shows the size alone, since the value may be private.
impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Encoded({} bytes)", self.0.len())
    }
}

/// As [`Encoded::decode`], for borrowed bytes.
pub(crate) fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    cbor::read(bytes)
}
