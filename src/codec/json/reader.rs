//! Reads JSON text (RFC 8259) one value at a time.
//!
//! A general parser will not do: it rounds long numbers and hides duplicated names.

use std::borrow::Cow;
use std::fmt::Display;

use crate::error::{Error, Result};

/// A scalar, or the opening bracket of a container.
pub(crate) enum Start<'a> {
    Null,
    Bool(bool),
    /// The number as it is written.
    Number(&'a str),
    String(Cow<'a, str>),
    /// [`Reader::elements`] must come next.
    Array,
    /// [`Reader::members`] must come next.
    Object,
}

pub(crate) struct Reader<'a> {
    /// Names the text in an error.
    what: &'static str,
    text: &'a str,
    /// Always at a character's boundary, since it stops only at ASCII.
    at: usize,
}

impl<'a> Reader<'a> {
    /// Lets `value` read one value, and fails if anything follows it.
    pub fn read_whole(
        what: &'static str,
        text: &'a str,
        value: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut reader = Self { what, text, at: 0 };
        value(&mut reader)?;
        match reader.peek_past_space() {
            None => Ok(()),
            Some(_) => Err(reader.expected("the end of the text")),
        }
    }

    #[inline]
    pub fn start(&mut self) -> Result<Start<'a>> {
        match self.peek_past_space() {
            Some(b'{') => Ok(Start::Object),
            Some(b'[') => Ok(Start::Array),
            Some(b'"') => self.string().map(Start::String),
            Some(b'-' | b'0'..=b'9') => self.number().map(Start::Number),
            _ if self.eat_word("null") => Ok(Start::Null),
            _ if self.eat_word("true") => Ok(Start::Bool(true)),
            _ if self.eat_word("false") => Ok(Start::Bool(false)),
            _ => Err(self.expected("a value")),
        }
    }

    /// Lets `value` read each element of an array.
    pub fn elements(&mut self, value: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.list(b']', value)
    }

    /// Gives `value` the name of each member of an object, and lets it read the member's value.
    pub fn members(
        &mut self,
        mut value: impl FnMut(Cow<'a, str>, &mut Self) -> Result<()>,
    ) -> Result<()> {
        self.list(b'}', |reader| {
            reader.peek_past_space();
            let name = reader.string()?;
            reader.peek_past_space();
            reader.require(b':')?;
            value(name, reader)
        })
    }

    /// Reads from an opening bracket to `close`.
    fn list(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.at += 1;
        self.peek_past_space();
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            self.peek_past_space();
            if !self.eat(b',') {
                return self.require(close);
            }
        }
    }

    fn number(&mut self) -> Result<&'a str> {
        let start = self.at;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            let _signed = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    fn digits(&mut self) -> Result<()> {
        match self.take_while(|byte| byte.is_ascii_digit()) {
            "" => Err(self.expected("a digit")),
            _ => Ok(()),
        }
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        let plain = |byte| byte >= b' ' && byte != b'"' && byte != b'\\';
        self.require(b'"')?;
        let mut text = Cow::Borrowed(self.take_while(plain));
        while self.eat(b'\\') {
            text.to_mut().push(self.escape()?);
            text.to_mut().push_str(self.take_while(plain));
        }
        self.require(b'"')?;
        Ok(text)
    }

    fn escape(&mut self) -> Result<char> {
        let meaning = match self.peek() {
            Some(b'u') => return self.unicode_escape(),
            Some(byte @ (b'"' | b'\\' | b'/')) => byte.into(),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return Err(self.expected("an escape")),
        };
        self.at += 1;
        Ok(meaning)
    }

    fn unicode_escape(&mut self) -> Result<char> {
        let first = self.code_unit()?;
        let is_leading = (0xD800..0xDC00).contains(&first);
        let second = if is_leading && self.eat(b'\\') { Some(self.code_unit()?) } else { None };
        let decoded = char::decode_utf16([first].into_iter().chain(second)).next();
        decoded.and_then(Result::ok).ok_or_else(|| self.expected("a whole surrogate pair"))
    }

    fn code_unit(&mut self) -> Result<u16> {
        self.require(b'u')?;
        // `from_str_radix` would accept a leading plus sign, which JSON does not.
        let hex = self.text.get(self.at..self.at + 4).filter(|hex| !hex.starts_with('+'));
        let unit = hex.and_then(|hex| u16::from_str_radix(hex, 16).ok());
        let unit = unit.ok_or_else(|| self.expected("four hex digits"))?;
        self.at += 4;
        Ok(unit)
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn peek_past_space(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.peek() {
            self.at += 1;
        }
        self.peek()
    }

    #[inline]
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.text[self.at..];
        let length = rest.bytes().take_while(|&byte| wanted(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// Skips `byte`, which is ASCII, if it comes next, and returns whether it did.
    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    #[inline]
    fn require(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) {
            Ok(())
        } else {
            Err(self.expected(format_args!("`{}`", char::from(byte))))
        }
    }

    #[cold]
    fn expected(&self, what: impl Display) -> Error {
        Error::invalid(self.what, format!("expected {what} at byte {} of the JSON text", self.at))
    }
}
