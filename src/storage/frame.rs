//! The frame around every stored value: a version byte, the body, and a CRC-32 that also covers
//! the table and the key, so that a sound value in the wrong place is damage too.

use std::sync::LazyLock;

use bincode::{BorrowDecode, Encode, config};

use super::table::{KeySpan, TableId, position_near};
use crate::error::{Error, Result};
use crate::limits::MAX_BYTES;

const VERSION: u8 = 1;
/// What a frame adds to its body: the version byte and the checksum.
const FRAME_BYTES: usize = 5;

/// bincode writes a smaller number as one byte.
pub(crate) const ONE_BYTE_NUMBERS: u8 = 251;

/// The most that decoding one of the store's own small records may allocate.
pub(crate) const SMALL: usize = 8 << 20;
/// The limit for a receipt, whose large fields are borrowed instead of allocated.
pub(crate) const LARGE: usize = 2 * MAX_BYTES + SMALL;

/// Frames `body` as the value to store under `key`.
pub(crate) fn seal(table: TableId, key: &[u8], body: &[u8]) -> Vec<u8> {
    let mut value = Vec::with_capacity(body.len() + FRAME_BYTES);
    append(&mut value, table, key, body);
    value
}

/// As [`seal`], onto the end of `out`.
pub(crate) fn append(out: &mut Vec<u8>, table: TableId, key: &[u8], body: &[u8]) {
    append_with(out, table, key, |out| out.extend_from_slice(body));
}

/// Encodes `body` and frames it. `size_hint` only sizes the buffer.
pub(crate) fn seal_encoded(
    table: TableId,
    key: &[u8],
    size_hint: usize,
    body: &impl Encode,
) -> Vec<u8> {
    let mut value = Vec::with_capacity(size_hint + FRAME_BYTES);
    append_encoded(&mut value, table, key, body);
    value
}

/// As [`seal_encoded`], onto the end of `out`.
pub(crate) fn append_encoded(out: &mut Vec<u8>, table: TableId, key: &[u8], body: &impl Encode) {
    append_with(out, table, key, |out| encode_onto(out, body));
}

/// Appends `body` with no frame.
pub(crate) fn encode_onto(out: &mut Vec<u8>, body: &impl Encode) {
    // Integers, strings and bytes always encode, and writing to a vector cannot fail.
    let _infallible = bincode::encode_into_writer(body, Append(out), config::standard());
}

/// As [`encode_onto`], but quicker for the short slices that most are.
#[inline]
pub(crate) fn encode_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    match u8::try_from(bytes.len()) {
        Ok(short @ ..ONE_BYTE_NUMBERS) => out.push(short),
        _ => encode_onto(out, &bytes.len()),
    }
    out.extend_from_slice(bytes);
}

/// Unlike bincode's adapter for `io::Write`, this compiles down to a copy.
struct Append<'a>(&'a mut Vec<u8>);

impl bincode::enc::write::Writer for Append<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), bincode::error::EncodeError> {
        match bytes {
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }
}

fn append_with(out: &mut Vec<u8>, table: TableId, key: &[u8], write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(VERSION);
    write(out);
    out.extend(checksum(table, key, &out[start..]));
}

/// Gives `value` the checksum that it lacks, so that a fuzzer gets past it.
pub(crate) fn with_checksum(table: TableId, key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &checksum(table, key, value)].concat()
}

/// Checks a value and returns its body.
pub(crate) fn open<'a>(table: TableId, key: &[u8], value: &'a [u8]) -> Result<&'a [u8]> {
    match value.split_last_chunk() {
        Some((framed, stored)) if *stored == checksum(table, key, framed) => match framed {
            [VERSION, body @ ..] => Ok(body),
            _ => Err(damage(table, key, "has an unknown encoding version")),
        },
        _ => Err(damage(table, key, "fails its checksum")),
    }
}

/// Whether the checksum matches. Unlike [`open`], it builds no error and accepts any version.
pub(crate) fn is_sound(table: TableId, key: &[u8], value: &[u8]) -> bool {
    value.split_last_chunk().is_some_and(|(framed, stored)| *stored == checksum(table, key, framed))
}

/// The body of a value that may be damaged.
pub(crate) fn unchecked_body(value: &[u8]) -> &[u8] {
    value.get(1..value.len().saturating_sub(4)).unwrap_or_default()
}

/// Checks and decodes a value with an optional last field, which is not stored when it has its
/// default.
pub(crate) fn open_extended<'a, T: BorrowDecode<'a, ()>, Added: BorrowDecode<'a, ()>>(
    table: TableId,
    key: &[u8],
    value: &'a [u8],
) -> Result<(T, Option<Added>)> {
    let (body, config) = (open(table, key, value)?, config::standard().with_limit::<LARGE>());
    let decoded =
        bincode::borrow_decode_from_slice(body, config).ok().and_then(|(decoded, read)| {
            if read == body.len() {
                return Some((decoded, None));
            }
            let (added, more) = bincode::borrow_decode_from_slice(&body[read..], config).ok()?;
            (read + more == body.len()).then_some((decoded, Some(added)))
        });
    decoded.ok_or_else(|| malformed(table, key))
}

/// Checks and decodes a value. `LIMIT` bounds what a false length can make the decoder allocate,
/// and trailing bytes are damage.
pub(crate) fn open_decoded<'a, T: BorrowDecode<'a, ()>, const LIMIT: usize>(
    table: TableId,
    key: &[u8],
    value: &'a [u8],
) -> Result<T> {
    let body = open(table, key, value)?;
    match bincode::borrow_decode_from_slice(body, config::standard().with_limit::<LIMIT>()) {
        Ok((decoded, read)) if read == body.len() => Ok(decoded),
        _ => Err(malformed(table, key)),
    }
}

pub(crate) fn malformed(table: TableId, key: &[u8]) -> Error {
    damage(table, key, "is malformed")
}

/// The error for a damaged record, which names it by at most 80 bytes of its key.
pub(crate) fn damage(table: TableId, key: &[u8], problem: &str) -> Error {
    let shown = key.get(..80).unwrap_or(key);
    let hex = || shown.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let place = match (table, key.try_into()) {
        (TableId::Log, Ok(seq)) => format!("the receipt at position {}", u64::from_be_bytes(seq)),
        (TableId::Meta, _) => format!("the {} record", shown.escape_ascii()),
        (TableId::Outbox, _) => format!("the effect \"{}\"", shown.escape_ascii()),
        (TableId::Rows, _) => format!("the row \"{}\"", shown.escape_ascii()),
        _ => format!("record {} of the {} table", hex(), table.name()),
    };
    Error::damaged(format_args!("{place} {problem}"))
}

/// Names the records under some keys, for a message.
pub(crate) fn describe_span(table: TableId, KeySpan { start, end }: &KeySpan) -> String {
    let show = |key: &[u8]| {
        // A bound made by `key_after` ends in an extra zero, which would only confuse the message.
        let key = key.strip_suffix(&[0]).unwrap_or(key);
        match table {
            TableId::Log => format!("position {}", position_near(key)),
            _ => format!("\"{}\"", key.get(..80).unwrap_or(key).escape_ascii()),
        }
    };
    let start = if start.is_empty() { "the start".to_owned() } else { show(start) };
    format!("the records from {start} to {}", end.as_deref().map_or("the end".to_owned(), show))
}

fn checksum(table: TableId, key: &[u8], framed: &[u8]) -> [u8; 4] {
    /// Choosing the instructions for this processor costs as much as a short value's checksum does.
    static EMPTY: LazyLock<crc32fast::Hasher> = LazyLock::new(crc32fast::Hasher::new);
    // Each update has a fixed cost too, so a short record is put together first.
    let (mut crc, mut short) = (EMPTY.clone(), [table as u8; 192]);
    match short.get_mut(..1 + key.len() + framed.len()) {
        Some(record) => {
            record[1..][..key.len()].copy_from_slice(key);
            record[1 + key.len()..].copy_from_slice(framed);
            crc.update(record);
        }
        None => [&[table as u8], key, framed].into_iter().for_each(|part| crc.update(part)),
    }
    crc.finalize().to_le_bytes()
}
