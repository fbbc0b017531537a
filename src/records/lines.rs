//! The lines of an export: their writer and reader, the JSON forms of bytes, and the state that an
//! import builds from them.
//!
//! Each line ends in a checksum of itself and of all the lines before it, so an edit, a deletion or
//! a move shows at the line where it was made.

use std::fmt::Display;
use std::io;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};

use crc32fast::Hasher;
use data_encoding::{BASE64, HEXLOWER};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, Result};
use crate::state::{Header, Manifest};
use crate::storage::Edits;

const BUFFER_BYTES: usize = 1 << 16;

/// How a line ends: the running checksum as its last member, and the closing brace.
fn ending(crc: &Hasher) -> String {
    format!(",\"crc\":\"{:08x}\"}}", crc.clone().finalize())
}

/// Writes one JSON object for each line, with its checksum.
pub(crate) struct LineWriter<'a> {
    out: BufWriter<&'a mut dyn Write>,
    crc: Hasher,
    text: Vec<u8>,
}

impl<'a> LineWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self {
            out: BufWriter::with_capacity(BUFFER_BYTES, out),
            crc: Hasher::new(),
            text: Vec::new(),
        }
    }

    /// Writes an object whose one member is `line`, under `name`.
    pub fn write(&mut self, name: &str, line: &impl Serialize) -> Result<()> {
        self.text.clear();
        let mut serializer = serde_json::Serializer::with_formatter(&mut self.text, Ascii);
        serializer.collect_map([(name, line)]).map_err(io::Error::from)?;
        // Drop the closing brace, so that the checksum can follow as a member of the same object.
        self.text.pop();
        self.crc.update(&self.text);
        self.out.write_all(&self.text)?;
        Ok(writeln!(self.out, "{}", ending(&self.crc))?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}

/// Writes printable ASCII alone, which no editor re-encodes and no terminal obeys.
struct Ascii;

impl serde_json::ser::Formatter for Ascii {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        // serde_json has already escaped the control characters below 0x20.
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match unit {
            ..0x7f => out.write_all(&[unit as u8]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

/// Reads the lines of an export, and refuses the first whose checksum is wrong.
pub(crate) struct LineReader<R: Read> {
    input: BufReader<R>,
    max_bytes: usize,
    crc: Hasher,
    text: Vec<u8>,
    number: u64,
}

impl<R: Read> LineReader<R> {
    pub fn new(input: R, max_bytes: usize) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, max_bytes, crc: Hasher::new(), text: Vec::new(), number: 0 }
    }

    /// The next line that is not empty.
    pub fn read<L: DeserializeOwned>(&mut self) -> Result<Option<L>> {
        loop {
            self.text.clear();
            self.number += 1;
            // Reading one byte past the limit tells a line that is too long, and bounds the memory.
            let read =
                (&mut self.input).take(self.max_bytes as u64 + 1).read_until(b'\n', &mut self.text);
            match read.map_err(|error| self.refuse(format_args!("it cannot be read: {error}")))? {
                0 => return Ok(None),
                length if length > self.max_bytes => {
                    return Err(self.refuse(format_args!(
                        "it is longer than the limit of {} bytes",
                        self.max_bytes
                    )));
                }
                _ => {}
            }
            // An editor may add a byte order mark, carriage returns or blank lines. The checksum
            // leaves all of those out.
            let text =
                self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text).trim_ascii();
            if text.is_empty() {
                continue;
            }
            // Every ending has the same length, so it can be split off before its value is known.
            let (body, end) = text.split_at(text.len().saturating_sub(ending(&self.crc).len()));
            self.crc.update(body);
            if !end.starts_with(b",\"crc\":") {
                return Err(
                    self.refuse("it has no checksum: it is cut short, or is no part of an export")
                );
            }
            if end != ending(&self.crc).as_bytes() {
                return Err(self.refuse("its checksum is wrong: it was edited, or lines before it were added, moved or removed"));
            }
            let line = serde_json::from_slice(&[body, b"}"].concat());
            // The parser's message may quote the input, so escape it before it reaches a terminal.
            return line.map(Some).map_err(|error| self.refuse(error.to_string().escape_debug()));
        }
    }

    /// An error that names the line which was read last.
    pub fn refuse(&self, cause: impl Display) -> Error {
        Error::invalid("export", format_args!("line {}: {cause}", self.number))
    }
}

/// A fixed number of bytes, as lower-case hex in JSON.
pub(crate) struct Hex<const N: usize>(pub [u8; N]);

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&HEXLOWER.encode(&self.0))
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        let bytes =
            HEXLOWER.decode(String::deserialize(text)?.as_bytes()).map_err(de::Error::custom)?;
        bytes
            .try_into()
            .map(Self)
            .map_err(|_| de::Error::custom(format!("expected {N} bytes of hex")))
    }
}

/// Bytes of any length, as Base64 in JSON.
pub(crate) struct Base64(pub Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        BASE64.decode(String::deserialize(text)?.as_bytes()).map(Self).map_err(de::Error::custom)
    }
}

/// The store that an import is building. Each kind of record adds to it as its lines are read.
pub(crate) struct Import {
    pub header: Header,
    pub manifest: Manifest,
    pub edits: Edits,
}

/// Refuses an export whose lines are out of order, unless `holds`.
pub(crate) fn ensure_in_order(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid("export", "it is out of order")) }
}
