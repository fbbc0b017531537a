//! Writes the canonical form, for typed values and JSON text alike.

use std::fmt::LowerExp;
use std::ops::Range;
use std::str::FromStr;

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::limits;
use crate::limits::Limits;
use crate::model::Fingerprint;

pub(super) const NULL: u8 = b'n';
pub(super) const TRUE: u8 = b't';
pub(super) const FALSE: u8 = b'f';
pub(super) const STRING: u8 = b's';
pub(super) const BYTES: u8 = b'b';
/// Marks a `Some` around a value that would otherwise look like `None`.
pub(super) const SOME: u8 = b'?';

/// A container that has been opened and not yet closed.
pub(super) struct Open {
    start: usize,
    first_item: usize,
}

/// Where an element, or a key with its value, lies in the output.
#[derive(Clone, Copy)]
struct Item {
    start: usize,
    key_end: usize,
    end: usize,
}

/// A version of the rules. New records use the last, and stores hold fingerprints of them all.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Edition {
    /// Format 1.
    First,
    /// Format 2 sorts the sequences that are values of an unordered map.
    Second,
    /// It sorts hashed collections, keeps a `None` that a wrapper writes on purpose, and makes
    /// linked keys canonical.
    Current,
}

/// The canonical bytes of an intent as they are written, with the limits on size and depth.
pub(super) struct Canonical<'a> {
    pub bytes: Vec<u8>,
    edition: Edition,
    /// For each edition, whether the intent has met a rule that came with it.
    met: [bool; 3],
    /// Where the name of the innermost field or entry lies in `bytes`.
    pub field: Range<usize>,
    /// Set if the meaning of some part of the payload cannot be known.
    pub ambiguity: Option<Error>,
    /// The items of every open container that will be sorted, the innermost last.
    items: SmallVec<[Item; 4]>,
    depth: usize,
    size: usize,
    limits: &'a Limits,
}

impl<'a> Canonical<'a> {
    pub fn new(limits: &'a Limits, edition: Edition) -> Self {
        Self {
            edition,
            met: [false; 3],
            field: 0..0,
            ambiguity: None,
            bytes: Vec::with_capacity(192),
            items: SmallVec::new(),
            depth: 0,
            size: 0,
            limits,
        }
    }

    /// Notes that a rule which came with `edition` bears on the intent, and returns whether to
    /// follow it.
    pub fn follows(&mut self, edition: Edition) -> bool {
        self.met[edition as usize] = true;
        self.edition >= edition
    }

    /// The earlier editions that may have given this intent another fingerprint.
    pub fn differing_editions(&self) -> impl Iterator<Item = Edition> + use<> {
        let [_, second, current] = self.met;
        [current.then_some(Edition::Second), second.then_some(Edition::First)].into_iter().flatten()
    }

    /// Notes that the innermost field has a sequence whose order may or may not be meant.
    pub fn note_ambiguous_order(&mut self, why: &str) {
        let field = self.bytes.get(self.field.clone()).and_then(name_of);
        let field = field.map_or("it".to_owned(), |name| format!("the field {name:?}"));
        let reason = format!("{field} has a sequence whose order may be an accident: {why}");
        self.ambiguity.get_or_insert(Error::invalid("payload", reason));
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(Sha256::digest(&self.bytes).into())
    }

    /// Counts input against the limit, before any memory is spent on it.
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        // An empty value counts as one byte, so that an endless run of them still reaches the
        // limit.
        self.size = self.size.saturating_add(bytes.max(1));
        limits::check("the payload", self.size, self.limits.payload_bytes, "bytes")
    }

    /// Writes a string or bytes. The limit on payloads keeps the length within 32 bits.
    pub fn sized(&mut self, tag: u8, bytes: &[u8]) {
        self.bytes.push(tag);
        self.bytes.extend((bytes.len() as u32).to_be_bytes());
        self.bytes.extend_from_slice(bytes);
    }

    pub fn open_sequence(&mut self) -> Result<Open> {
        self.open(b'[')
    }

    pub fn open_map(&mut self) -> Result<Open> {
        self.open(b'{')
    }

    /// Notes that the output from `start` is one item, to be sorted by the part before `key_end`.
    pub fn item(&mut self, start: usize, key_end: usize) {
        self.items.push(Item { start, key_end, end: self.bytes.len() });
    }

    /// Closes a sequence. Its elements are sorted only if they were noted as items.
    pub fn close_sequence(&mut self, open: Open) {
        self.sort(&open);
        self.close(open, b']');
    }

    pub fn close_map(&mut self, open: Open) -> Result<()> {
        if let Some(key) = self.sort(&open) {
            return Err(duplicate(&key));
        }
        self.close(open, b'}');
        Ok(())
    }

    /// Bounds the nesting of containers, options and newtypes together.
    pub fn check_levels(&self, levels: usize) -> Result<()> {
        limits::check(
            "the payload's nesting depth",
            levels,
            self.limits.depth + limits::WRAPPER_DEPTH,
            "levels",
        )
    }

    fn open(&mut self, tag: u8) -> Result<Open> {
        self.depth += 1;
        limits::check("the payload's nesting depth", self.depth, self.limits.depth, "levels")?;
        self.bytes.push(tag);
        Ok(Open { start: self.bytes.len(), first_item: self.items.len() })
    }

    fn close(&mut self, open: Open, tag: u8) {
        self.items.truncate(open.first_item);
        self.depth -= 1;
        self.bytes.push(tag);
    }

    /// Sorts the container's items by key, and returns a key that occurs twice.
    fn sort(&mut self, open: &Open) -> Option<Vec<u8>> {
        let items = self.items.get_mut(open.first_item..)?;
        let key = |item: &Item| &self.bytes[item.start..item.key_end];
        if items.is_sorted_by(|a, b| key(a) < key(b)) {
            return None;
        }
        items.sort_unstable_by_key(key);
        let twice = items.windows(2).find(|pair| key(&pair[0]) == key(&pair[1]));
        let twice = twice.map(|pair| key(&pair[0]).to_vec());

        // Append the items in their sorted order, and then remove the unsorted originals before
        // them.
        let unsorted_end = self.bytes.len();
        for item in items {
            self.bytes.extend_from_within(item.start..item.end);
        }
        self.bytes.drain(open.start..unsorted_end);
        twice
    }
}

fn duplicate(key: &[u8]) -> Error {
    let reason = match name_of(key) {
        Some(name) => format!("duplicate member name {name:?}"),
        None => "a map has a duplicate key".to_owned(),
    };
    Error::invalid("payload", reason)
}

/// The start of a key in canonical form, if it is a string.
fn name_of(key: &[u8]) -> Option<String> {
    // The four bytes after the tag are the string's length.
    let [STRING, _, _, _, _, name @ ..] = key else { return None };
    Some(String::from_utf8_lossy(name).chars().take(64).collect())
}

/// Writes a JSON number as its significant digits and an exponent, so that `1.50`, `15e-1` and
/// `1.5` give the same bytes.
pub(super) fn write_decimal(out: &mut Vec<u8>, text: &str) -> Result<()> {
    // Most numbers are small and whole.
    if let Ok(whole) = text.parse::<i64>() {
        write_integer(out, whole < 0, whole.unsigned_abs().into());
        return Ok(());
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.trim_start_matches('-').bytes().chain(fraction.bytes());
    let mut digits = digits.skip_while(|&digit| digit == b'0').peekable();
    // Zero has one form, whatever its sign and exponent.
    if digits.peek().is_none() {
        write_integer(out, false, 0);
        return Ok(());
    }
    let exponent: i64 = exponent
        .parse()
        .map_err(|_| Error::invalid("payload", "a number's exponent does not fit in 64 bits"))?;

    out.extend_from_slice(if whole.starts_with('-') { b"#-" } else { b"#" });
    out.extend(digits);
    finish(out, i128::from(exponent) - fraction.len() as i128);
    Ok(())
}

pub(super) fn write_integer(out: &mut Vec<u8>, negative: bool, magnitude: u128) {
    if magnitude == 0 {
        return out.extend_from_slice(b"#0e0;");
    }
    out.push(b'#');
    out.extend(negative.then_some(b'-'));
    // Dividing numbers of 128 bits is slow, and few are that large.
    let mut digits = itoa::Buffer::new();
    let digits = match u64::try_from(magnitude) {
        Ok(small) => digits.format(small),
        Err(_) => digits.format(magnitude),
    };
    out.extend_from_slice(digits.as_bytes());
    finish(out, 0);
}

/// Moves the zeros at the end of the digits just written into the exponent, and writes that.
fn finish(out: &mut Vec<u8>, mut exponent: i128) {
    while out.pop_if(|digit| *digit == b'0').is_some() {
        exponent += 1;
    }
    if exponent == 0 {
        return out.extend_from_slice(b"e0;");
    }
    out.push(b'e');
    out.extend_from_slice(itoa::Buffer::new().format(exponent).as_bytes());
    out.push(b';');
}

/// Writes a float as the shortest decimal that reads back as it.
pub(super) fn write_float<F>(out: &mut Vec<u8>, value: F) -> Result<()>
where
    F: LowerExp + FromStr + PartialEq + Copy + Into<f64>,
{
    if !value.into().is_finite() {
        return Err(Error::invalid("payload", "NaN and infinities have no canonical form"));
    }
    let shortest = format!("{value:e}");
    write_decimal(out, &even_of_tie(value, &shortest).unwrap_or(shortest))
}

/// A float can lie exactly between two shortest decimals. Formatters differ on which to print,
/// and Rust does not promise its choice, so this settles on the even one.
fn even_of_tie<F: LowerExp + FromStr + PartialEq>(value: F, shortest: &str) -> Option<String> {
    let digits = shortest.split_once('e')?.0.bytes().filter(u8::is_ascii_digit).count();
    // Decimals of six digits or fewer lie further apart than floats do.
    if digits <= 6 || !format!("{value:.digits$e}").contains("5e") {
        return None;
    }
    // No float has more than 767 significant digits, so this is the exact value.
    let exact = format!("{value:.767e}");
    let (mantissa, exponent) = exact.split_once('e')?;
    let lower = mantissa.trim_end_matches('0').strip_suffix('5')?.replace('.', "");
    let lower: i128 =
        lower.parse().ok().filter(|_| lower.trim_start_matches('-').len() == digits)?;
    let exponent = exponent.parse::<i32>().ok()? + 1 - digits as i32;
    let even = format!("{}e{exponent}", lower + lower % 2);
    (even.parse::<F>().ok()? == value).then_some(even)
}
