//! Stored values from JSON text and as JSON text, where that changes nothing in them.

use std::fmt::Write;

use smallvec::SmallVec;

use super::reader::{Reader, Start};
use crate::codec::cbor::{Bounded, Token, Tokens, exact_float};
use crate::codec::encoded::Encoded;
use crate::error::{Error, Result};
use crate::limits;
use crate::limits::MAX_BYTES;

/// A longer name or number is cut short in a message.
const SHOWN_CHARACTERS: usize = 64;

impl Encoded {
    /// Takes JSON text. A number with neither a fraction nor an exponent is stored as an integer, and any
    /// other as a float.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for broken JSON, a duplicated member, or a number that would have to be
    /// rounded; [`Error::TooLarge`] as soon as the stored form passes `most_bytes` or 256 levels.
    pub fn from_json(text: &str, most_bytes: usize) -> Result<Self> {
        let most_bytes = most_bytes.min(MAX_BYTES);
        let mut writer = Writer { out: Bounded::new(usize::MAX), most_bytes };
        Reader::read_whole("value", text, |reader| writer.value(reader, 0))?;
        Ok(Self(writer.out.bytes))
    }

    /// The value as JSON text, from which [`from_json`](Self::from_json) gives the same value back. There
    /// is none if it holds bytes, a tag, a key that is no string, a NaN or an infinity.
    #[must_use]
    pub fn to_json(&self) -> Option<String> {
        let mut text = String::with_capacity(2 * self.as_bytes().len() + 8);
        write_json(&mut self.tokens(), &mut text, 0).map(|()| text)
    }
}

struct Writer {
    out: Bounded,
    most_bytes: usize,
}

impl Writer {
    fn value(&mut self, reader: &mut Reader<'_>, depth: usize) -> Result<()> {
        let deeper = || limits::check("a value", depth + 1, Token::MAX_DEPTH, "levels");
        let start = self.out.bytes.len();
        let token = match reader.start()? {
            Start::Null => Token::Null,
            Start::Bool(value) => Token::Bool(value),
            Start::Number(text) => number(text)?,
            Start::String(text) => Token::Text(text),
            Start::Array => {
                deeper()?;
                let mut count = 0;
                reader.elements(|reader| self.value(reader, depth + 1).map(|()| count += 1))?;
                Token::List(Some(count))
            }
            Start::Object => {
                deeper()?;
                let mut names = SmallVec::<[_; 4]>::new();
                reader.members(|name, reader| {
                    Token::Text(name.as_ref().into()).write_to(&mut self.out);
                    names.push(name);
                    self.value(reader, depth + 1)
                })?;
                names.sort_unstable();
                if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
                    let reason = format!("duplicate member name {:?}", shown(&pair[0]));
                    return Err(Error::invalid("value", reason));
                }
                Token::Map(Some(names.len()))
            }
        };
        // A container's length is known only now, so its head is moved in front of its contents.
        let end = self.out.bytes.len();
        token.write_to(&mut self.out);
        if start < end {
            let head = self.out.bytes.len() - end;
            self.out.bytes[start..].rotate_right(head);
        }
        limits::check("a value", self.out.bytes.len(), self.most_bytes, "bytes")
    }
}

fn number(text: &str) -> Result<Token<'static>> {
    // Most numbers are small and whole, and those of 128 bits are slow to read.
    if let Ok(small) = text.parse::<u64>() {
        return Ok(Token::Unsigned(small.into()));
    }
    let token = match text.contains(['.', 'e', 'E']) || text == "-0" {
        true => exact_float(text).map(Token::Float),
        false => {
            text.parse().map(Token::Unsigned).or_else(|_| text.parse().map(Token::Signed)).ok()
        }
    };
    token.ok_or_else(|| {
        let reason = "fits neither a double nor an integer of 128 bits; store it as a string";
        Error::invalid("value", format_args!("the number {} {reason}", shown(text)))
    })
}

fn shown(text: &str) -> String {
    text.chars().take(SHOWN_CHARACTERS).collect()
}

fn write_json(tokens: &mut Tokens<'_>, text: &mut String, depth: usize) -> Option<()> {
    match tokens.read().ok()? {
        Token::Null => text.push_str("null"),
        Token::Bool(value) => text.push_str(if value { "true" } else { "false" }),
        Token::Unsigned(number) => match u64::try_from(number) {
            Ok(small) => text.push_str(itoa::Buffer::new().format(small)),
            Err(_) => text.push_str(itoa::Buffer::new().format(number)),
        },
        Token::Signed(number) => text.push_str(itoa::Buffer::new().format(number)),
        // This form always has a point or an exponent, so it reads back as a float.
        Token::Float(number) if number.is_finite() => write!(text, "{number:?}").ok()?,
        Token::Text(string) => write_string(&string, text)?,
        head @ (Token::List(mut left) | Token::Map(mut left)) if depth < Token::MAX_DEPTH => {
            let is_map = matches!(head, Token::Map(_));
            text.push(if is_map { '{' } else { '[' });
            while tokens.has_more(&mut left) {
                if is_map {
                    let Token::Text(name) = tokens.read().ok()? else { return None };
                    write_string(&name, text)?;
                    text.push(':');
                }
                write_json(tokens, text, depth + 1)?;
                text.push(',');
            }
            if text.ends_with(',') {
                text.pop();
            }
            text.push(if is_map { '}' } else { ']' });
        }
        _ => return None,
    }
    Some(())
}

fn write_string(string: &str, text: &mut String) -> Option<()> {
    text.push('"');
    let mut rest = string;
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        text.push_str(&rest[..at]);
        match rest.as_bytes()[at] {
            control @ ..b' ' => write!(text, "\\u{control:04x}").ok()?,
            byte => text.extend(['\\', byte.into()]),
        }
        rest = &rest[at + 1..];
    }
    text.push_str(rest);
    text.push('"');
    Some(())
}
