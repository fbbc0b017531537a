//! Builds the outline of a payload from its canonical form, and compares two outlines.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hasher;
use std::ops::Range;

use bincode::{BorrowDecode, Encode, config};
use siphasher::sip::SipHasher13;

use super::canonical::{BYTES, SOME, STRING};
use crate::model::key;
use crate::model::{Difference, OperationId, Outline};

/// A map or a list that would go past any of these is outlined as one value.
const MAX_FIELDS: usize = 256;
const MAX_DEPTH: usize = 8;
const MAX_NAME_BYTES: usize = 64;
const MAX_BYTES_OF_NAMES: usize = 4096;

/// A comparison names no more than this.
const MAX_PATHS: usize = 16;
const MAX_BYTES_OF_PATHS: usize = 1024;

/// One value in a payload. An outline is a list of these in breadth-first order, starting with the
/// payload itself.
#[derive(Encode, BorrowDecode)]
struct Field<'a> {
    /// Empty in a list.
    name: &'a str,
    hash: [u8; 4],
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Encode, BorrowDecode)]
enum Shape {
    Whole,
    /// With the number of fields in it.
    Map(u8),
    List(u8),
}

type Named<'a> = (&'a str, &'a [u8]);

/// Outlines a canonical payload. The hashes cover the id, so that equal values in two receipts do
/// not look alike.
pub(super) fn build(id: &OperationId, payload: &[u8]) -> Outline {
    let mut of_id = SipHasher13::new();
    let key = key::canonical(id.key());
    of_id.write(&[id.scope().len() as u8, key.len() as u8]);
    of_id.write(id.scope().as_bytes());
    of_id.write(key.as_bytes());

    let (mut fields_left, mut name_bytes_left) = (MAX_FIELDS - 1, MAX_BYTES_OF_NAMES);
    let (mut waiting, mut out) = (VecDeque::from([(("", payload), 0)]), Vec::with_capacity(64));
    // Going breadth first spends the limits on the outer fields before the nested ones.
    while let Some(((name, value), depth)) = waiting.pop_front() {
        let mut shape = Shape::Whole;
        if depth < MAX_DEPTH
            && let Some((opened, parts)) = open(value, fields_left)
            && let Some(left) =
                name_bytes_left.checked_sub(parts.iter().map(|part| part.0.len()).sum())
        {
            (shape, fields_left, name_bytes_left) = (opened, fields_left - parts.len(), left);
            waiting.extend(parts.into_iter().map(|part| (part, depth + 1)));
        }
        let mut hasher = of_id;
        hasher.write(name.as_bytes());
        hasher.write(value);
        let field = Field { name, hash: (hasher.finish() as u32).to_le_bytes(), shape };
        let _infallible = bincode::encode_into_std_write(field, &mut out, config::standard());
    }
    Outline(out.into())
}

/// The parts of a list or of a map with short names, unless there are more than `most`.
fn open(value: &[u8], most: usize) -> Option<(Shape, Vec<Named<'_>>)> {
    let [tag @ (b'{' | b'['), inside @ .., _] = value else { return None };
    let (is_map, mut inside, mut parts) = (*tag == b'{', inside, Vec::new());
    while !inside.is_empty() {
        let name = match is_map.then(|| take_value(&mut inside)) {
            None => "",
            Some(Some([STRING, _, _, _, _, name @ ..])) => str::from_utf8(name).ok()?,
            Some(_) => return None,
        };
        if parts.len() == most || name.len() > MAX_NAME_BYTES {
            return None;
        }
        parts.push((name, take_value(&mut inside)?));
    }
    let count = u8::try_from(parts.len()).ok()?;
    Some((if is_map { Shape::Map(count) } else { Shape::List(count) }, parts))
}

/// Takes one whole value from the front of canonical bytes.
fn take_value<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (mut rest, mut depth) = (*bytes, 0_usize);
    loop {
        match *rest.split_off_first()? {
            SOME => continue,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.checked_sub(1)?,
            b'#' => _ = rest.split_off(..=rest.iter().position(|&byte| byte == b';')?),
            STRING | BYTES => {
                let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
                rest.split_off(..usize::try_from(length).ok()?)?;
            }
            _ => {}
        }
        if depth == 0 {
            return bytes.split_off(..bytes.len() - rest.len());
        }
    }
}

/// Where two payloads differ, or `None` if an outline is malformed.
pub(super) fn compare(recorded: &Outline, sent: &Outline) -> Option<Vec<Difference>> {
    let (trees, mut found) = ([Tree::read(recorded)?, Tree::read(sent)?], Vec::new());
    descend(&trees, [0, 0], "", &mut found);
    // If paths have to be left out, a last `Difference::Payload` says that more differ.
    let (all, mut bytes) = (found.len(), 0);
    found.truncate(MAX_PATHS);
    found.retain(|difference| {
        bytes += if let Difference::Field(path) = difference { path.len() } else { 0 };
        bytes <= MAX_BYTES_OF_PATHS
    });
    found.extend((found.len() < all).then_some(Difference::Payload));
    Some(found)
}

/// A decoded outline: each field, with the index of its first child.
struct Tree<'a>(Vec<(Field<'a>, usize)>);

impl<'a> Tree<'a> {
    fn read(outline: &'a Outline) -> Option<Self> {
        let (mut bytes, mut fields, mut expected) = (&outline.0[..], Vec::new(), 1);
        let limited = config::standard().with_limit::<{ 4 * MAX_NAME_BYTES }>();
        while fields.len() < expected && expected <= MAX_FIELDS {
            let (field, read): (Field<'_>, _) =
                bincode::borrow_decode_from_slice(bytes, limited).ok()?;
            let first_part = expected;
            expected += field.shape.parts();
            fields.push((field, first_part));
            bytes = &bytes[read..];
        }
        (fields.len() == expected && bytes.is_empty()).then_some(Self(fields))
    }

    fn parts(&self, at: usize) -> Range<usize> {
        let (field, first) = &self.0[at];
        *first..first + field.shape.parts()
    }

    fn part_named(&self, at: usize, name: &str) -> Option<usize> {
        self.parts(at).find(|&part| self.0[part].0.name == name)
    }
}

impl Shape {
    fn parts(self) -> usize {
        match self {
            Self::Whole => 0,
            Self::Map(count) | Self::List(count) => count.into(),
        }
    }
}

/// Adds to `found` the deepest paths at which the fields at `at` differ.
fn descend(trees: &[Tree<'_>; 2], at: [usize; 2], path: &str, found: &mut Vec<Difference>) {
    let ([old, new], before) = ([0, 1].map(|side| &trees[side].0[at[side]].0), found.len());
    if old.hash == new.hash || before > MAX_PATHS {
        return;
    }
    match (old.shape, new.shape) {
        (Shape::Map(_), Shape::Map(_)) => {
            let names = |side: usize| {
                trees[side].parts(at[side]).map(move |part| trees[side].0[part].0.name)
            };
            for name in BTreeSet::from_iter(names(0).chain(names(1))) {
                if found.len() > MAX_PATHS {
                    return;
                }
                let path = join(path, name);
                match [0, 1].map(|side| trees[side].part_named(at[side], name)) {
                    [Some(old), Some(new)] => descend(trees, [old, new], &path, found),
                    _ => found.push(Difference::Field(path)),
                }
            }
        }
        // With another length, every element after the first new one would seem to differ.
        (Shape::List(_), Shape::List(_)) if old.shape == new.shape => {
            for (index, parts) in trees[0].parts(at[0]).zip(trees[1].parts(at[1])).enumerate() {
                descend(trees, parts.into(), &format!("{path}[{index}]"), found);
            }
        }
        _ => {}
    }
    // The hashes differ but no child accounts for it, so this field is reported as a whole.
    if found.len() == before {
        found.push(if path.is_empty() {
            Difference::Payload
        } else {
            Difference::Field(path.into())
        });
    }
}

/// Appends a field's name to a path, in quotes if it could be misread.
fn join(path: &str, name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    let is_taken = path.is_empty() && Difference::is_own_name(name);
    match (path, !is_taken && !name.is_empty() && name.chars().all(is_plain)) {
        ("", true) => name.to_owned(),
        (_, true) => format!("{path}.{name}"),
        (_, false) => format!("{path}[{name:?}]"),
    }
}
