//! Writes lines of JSON that are safe for a terminal too.

use std::io::{self, Write};

use serde_json::ser::{Formatter, Serializer};

pub fn write_line(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Escaping))?;
    out.write_all(b"\n")
}

/// The controls that JSON allows, and the invisible characters that break lines or reorder text.
fn is_unsafe(character: char) -> bool {
    matches!(character, '\u{7f}'..='\u{9f}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (at, character) in text.char_indices().filter(|&(_, it)| is_unsafe(it)) {
            write!(out, "{}\\u{:04x}", &text[written..at], u32::from(character))?;
            written = at + character.len_utf8();
        }
        out.write_all(&text.as_bytes()[written..])
    }

    fn write_raw_fragment<W: ?Sized + Write>(&mut self, out: &mut W, json: &str) -> io::Result<()> {
        self.write_string_fragment(out, json)
    }
}

/// An error's message with those of its causes. One of the library's has its own causes in it.
pub fn with_causes(error: &anyhow::Error) -> String {
    let last = error.chain().position(|cause| cause.is::<counterfoil::Error>());
    let causes = error.chain().take(last.map_or(usize::MAX, |last| last + 1));
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}
