//! CBOR one token at a time, for code that has no Rust type for a value.

use std::borrow::Cow;
use std::io;

use ciborium_ll::{Decoder, Encoder, Header, simple, tag};

use crate::error::{Error, Result};

/// The byte that ends a list, a map or a string whose length was not given.
const BREAK: u8 = 0xff;

/// A scalar, or the head of an item whose contents follow it.
#[derive(Debug, Clone, PartialEq)]
pub enum Token<'a> {
    /// Null.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer that is not negative.
    Unsigned(u128),
    /// An integer. One that has been read is negative.
    Signed(i128),
    /// A float, which is written in the fewest bytes that hold it exactly.
    Float(f64),
    /// A string.
    Text(Cow<'a, str>),
    /// Bytes.
    Bytes(Cow<'a, [u8]>),
    /// A list, with the number of its elements if that is given.
    List(Option<usize>),
    /// A map, with the number of its entries if that is given. Each is a key and then a value.
    Map(Option<usize>),
    /// A tag on the item that follows.
    Tag(u64),
}

impl Token<'_> {
    /// The registered tag for a list whose order means nothing.
    pub const SET: Token<'static> = Token::Tag(258);
    /// The registered tag for bytes that are JSON text.
    pub const JSON: Token<'static> = Token::Tag(262);
    /// How deep the lists and maps of a value may nest.
    pub const MAX_DEPTH: usize = 256;

    /// Appends the token, with the bytes that the typed API would write for it.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_to(out);
    }

    /// `out` is in memory, and takes every write.
    pub(in crate::codec) fn write_to(&self, out: impl io::Write) {
        let mut encoder = Encoder::from(out);
        let mut integer = |magnitude: u128, small: fn(u64) -> Header, large| {
            u64::try_from(magnitude).map(|magnitude| encoder.push(small(magnitude))).unwrap_or_else(
                |_| {
                    let zeros = magnitude.leading_zeros() as usize / 8;
                    encoder.push(Header::Tag(large))?;
                    encoder.bytes(&magnitude.to_be_bytes()[zeros..], None)
                },
            )
        };
        let written = match self {
            &Self::Unsigned(number) => integer(number, Header::Positive, tag::BIGPOS),
            &Self::Signed(number @ 0..) => integer(number as u128, Header::Positive, tag::BIGPOS),
            // CBOR has -1 - n for a negative n, which is its complement.
            &Self::Signed(number) => integer(!number as u128, Header::Negative, tag::BIGNEG),
            Self::Null => encoder.push(Header::Simple(simple::NULL)),
            Self::Bool(false) => encoder.push(Header::Simple(simple::FALSE)),
            Self::Bool(true) => encoder.push(Header::Simple(simple::TRUE)),
            &Self::Float(number) => encoder.push(Header::Float(number)),
            Self::Text(text) => encoder.text(text, None),
            Self::Bytes(bytes) => encoder.bytes(bytes, None),
            &Self::List(length) => encoder.push(Header::Array(length)),
            &Self::Map(length) => encoder.push(Header::Map(length)),
            &Self::Tag(tag) => encoder.push(Header::Tag(tag)),
        };
        debug_assert!(written.is_ok(), "a vector takes every write");
    }
}

/// The tokens of an [`Encoded`](crate::Encoded) value that have not been read yet.
#[derive(Clone)]
pub struct Tokens<'a>(pub(crate) &'a [u8]);

impl<'a> Tokens<'a> {
    /// Reads the next token.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`] past the end, and for an integer of more than 128 bits.
    #[inline]
    pub fn read(&mut self) -> Result<Token<'a>> {
        self.token().ok_or_else(|| Error::Unreadable("it is not CBOR that the store takes".into()))
    }

    /// Whether another element or entry follows. `left` starts as the length in the list's or the map's
    /// head, and this counts it down.
    pub fn has_more(&mut self, left: &mut Option<usize>) -> bool {
        match left {
            Some(count) => count.checked_sub(1).map(|fewer| *count = fewer).is_some(),
            None => self.0.strip_prefix(&[BREAK]).map(|rest| self.0 = rest).is_none(),
        }
    }

    #[inline]
    fn token(&mut self) -> Option<Token<'a>> {
        Some(match self.header()? {
            Header::Positive(number) => Token::Unsigned(number.into()),
            Header::Negative(number) => Token::Signed(!i128::from(number)),
            Header::Tag(tag::BIGPOS) => Token::Unsigned(self.large_integer()?),
            Header::Tag(tag::BIGNEG) => Token::Signed(!i128::try_from(self.large_integer()?).ok()?),
            Header::Tag(tag) => Token::Tag(tag),
            Header::Float(number) => Token::Float(number),
            Header::Simple(simple::FALSE) => Token::Bool(false),
            Header::Simple(simple::TRUE) => Token::Bool(true),
            Header::Simple(simple::NULL | simple::UNDEFINED) => Token::Null,
            Header::Bytes(length) => Token::Bytes(self.contents(length)?),
            Header::Text(length) => Token::Text(match self.contents(length)? {
                Cow::Borrowed(bytes) => str::from_utf8(bytes).ok()?.into(),
                Cow::Owned(bytes) => String::from_utf8(bytes).ok()?.into(),
            }),
            Header::Array(length) => Token::List(length),
            Header::Map(length) => Token::Map(length),
            Header::Simple(_) | Header::Break => return None,
        })
    }

    fn header(&mut self) -> Option<Header> {
        Decoder::from(&mut self.0).pull().ok()
    }

    /// The bytes of a string, which comes in chunks if it has no length.
    fn contents(&mut self, mut length: Option<usize>) -> Option<Cow<'a, [u8]>> {
        if let Some(length) = length {
            return self.0.split_off(..length).map(Cow::Borrowed);
        }
        let mut whole = Vec::new();
        while self.has_more(&mut length) {
            let (Header::Bytes(chunk) | Header::Text(chunk)) = self.header()? else { return None };
            whole.extend_from_slice(self.0.split_off(..chunk?)?);
        }
        Some(whole.into())
    }

    fn large_integer(&mut self) -> Option<u128> {
        let Header::Bytes(length) = self.header()? else { return None };
        let add = |high: u128, &byte| Some(high.checked_mul(256)? | u128::from(byte));
        self.contents(length)?.iter().try_fold(0, add)
    }
}

/// Shows the size alone, since the value may be private.
impl std::fmt::Debug for Tokens<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tokens({} bytes)", self.0.len())
    }
}
