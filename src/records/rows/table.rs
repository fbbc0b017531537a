//! A table of the application's, named with the form of its keys; the bounds of a scan over it; and
//! a row as it is read without types.

use std::fmt;
use std::ops::Bound;

use super::span::Span;
use super::{record, span};
use crate::codec::{Encoded, KeyPart, StoredKey, key_parts};
use crate::error::{Error, Result};
use crate::model::Revision;
use crate::state::Place;

/// A longer key is cut short in a message.
const SHOWN_CHARACTERS: usize = 100;

/// Names a table of the application's state. It is the same table as the typed [`Table`](crate::Table) of that name.
#[derive(Clone)]
pub struct Table<'a> {
    pub(crate) name: &'a str,
    /// The form of key, in ASCII. A typed table builds it for each call, so it is kept off the
    /// heap. It is empty until [resolved](super::layers::Layers::resolve) if the caller gave none.
    pub(crate) key_form: StoredKey,
    pub(crate) version: u32,
    /// It is one of the library's own tables, whose form of key is not checked.
    pub(crate) is_reserved: bool,
    /// Where its rows are in the state that is being read. See [`Layers::locate`](super::layers::Layers::locate).
    pub(crate) place: Place,
}

impl<'a> Table<'a> {
    /// The table with this name, whose rows have version 1. `key_form` names the parts of its keys, with commas between:
    /// `string`, `bytes`, `uuid`, `time`, an array such as `array16`, or an integer type from `u8` to `i128`.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for any other form.
    pub fn new(name: &'a str, key_form: &str) -> Result<Self> {
        if let Some(part) = key_form.split(',').find(|part| !key_parts::is_form(part)) {
            return Err(Error::invalid("form of key", format_args!("{part:?} is no kind of part")));
        }
        let (key_form, place) = (key_form.as_bytes().into(), Place::default());
        Ok(Self { name, key_form, version: 1, is_reserved: false, place })
    }

    /// The table with this name, whose keys have the form that the store has noted for it. A new table takes
    /// its form from the first key that is written, with 64 bits for an integer.
    #[must_use]
    pub fn named(name: &'a str) -> Self {
        let (key_form, place) = Default::default();
        Self { name, key_form, version: 1, is_reserved: false, place }
    }

    /// Writes rows with this version. An older row is read as it is, with its own version, and a newer one gives
    /// [`Error::Newer`].
    #[must_use]
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    pub(crate) fn key_form(&self) -> &str {
        std::str::from_utf8(&self.key_form).unwrap_or_default()
    }

    /// What all of its stored keys start with.
    pub(crate) fn prefix(&self) -> StoredKey {
        span::prefix_of(self.name, self.place.side)
    }

    pub(crate) fn all_keys(&self) -> Span {
        span::starting_with(self.prefix())
    }

    /// Encodes a whole key. It fails if a part is missing, is extra or has the wrong type.
    pub(crate) fn stored_key(&self, key: &[KeyPart]) -> Result<StoredKey> {
        match self.stored_prefix(key)? {
            (stored, None) => Ok(stored),
            (_, Some(_)) => Err(self.bad_key_part(key.len())),
        }
    }

    /// The stored keys that a scan with these bounds covers.
    pub(crate) fn span(&self, keys: Keys<'_>) -> Result<Span> {
        let starting_with = |parts| self.stored_prefix(parts).map(|it| span::starting_with(it.0));
        let (mut prefix, next) = self.stored_prefix(keys.prefix)?;
        // Without its terminator, the last part of a key also matches longer strings.
        if let (None, Some("string" | "bytes")) = (next, self.key_form().rsplit(',').next()) {
            prefix.pop();
        }
        let Span { start, end } = span::starting_with(prefix);
        // A bound may give only the first parts of a key, so it stands for a span of keys.
        let start = match keys.start {
            Bound::Included(parts) => start.max(starting_with(parts)?.start),
            Bound::Excluded(parts) => start.max(starting_with(parts)?.end),
            Bound::Unbounded => start,
        };
        let end = match keys.end {
            Bound::Included(parts) => end.min(starting_with(parts)?.end),
            Bound::Excluded(parts) => end.min(starting_with(parts)?.start),
            Bound::Unbounded => end,
        };
        Ok(start..end)
    }

    /// Encodes the table's name and the first parts of a key, and gives the form of the next part if there is one.
    #[inline]
    fn stored_prefix(&self, key: &[KeyPart]) -> Result<(StoredKey, Option<&[u8]>)> {
        let (mut stored, mut forms) = (self.prefix(), self.key_form.split(|&byte| byte == b','));
        for (at, part) in key.iter().enumerate() {
            forms
                .next()
                .and_then(|form| key_parts::write_value(form, part, &mut stored))
                .ok_or_else(|| self.bad_key_part(at))?;
        }
        Ok((stored, forms.next()))
    }

    fn bad_key_part(&self, at: usize) -> Error {
        let (name, form, part) = (self.name, self.key_form(), at + 1);
        Error::invalid(
            "key",
            format_args!(
                "the keys of {name:?} are ({form}), and part {part} is missing or does not fit"
            ),
        )
    }

    /// The parts of a stored key, unless it has another form.
    pub(crate) fn read_key(&self, stored: &[u8]) -> Option<Vec<KeyPart>> {
        key_parts::read(self.key_form(), span::past_table(stored))
    }

    /// Decodes a row's record. It fails if a newer release of the application has written the row.
    pub(crate) fn open_row<'s>(&self, key: &[u8], stored: &'s [u8]) -> Result<record::Stored<'s>> {
        let row = record::decode(key, stored)?.in_place(self.place);
        if row.version > self.version {
            return Err(Error::Newer(format!(
                "{} has version {}, not {}",
                self.describe(key),
                row.version,
                self.version
            )));
        }
        Ok(row)
    }

    pub(crate) fn read_row(&self, key: &[u8], stored: &[u8]) -> Result<Row> {
        let record::Stored { revision, version, value } = self.open_row(key, stored)?;
        Ok(Row { value: Encoded(value.into()), revision, version })
    }

    /// As [`read_row`](Self::read_row), with the parts of its key.
    pub(crate) fn read_entry(&self, key: &[u8], stored: &[u8]) -> Result<(Vec<KeyPart>, Row)> {
        Ok((self.read_key(key).ok_or_else(|| self.foreign_key(key))?, self.read_row(key, stored)?))
    }

    /// The error for a stored key that does not have this table's form.
    pub(crate) fn foreign_key(&self, stored: &[u8]) -> Error {
        Error::Unreadable(format!("{} has a key of another type", self.describe(stored)))
    }

    /// Names a row for a message.
    pub(crate) fn describe(&self, stored: &[u8]) -> String {
        let stored = span::past_table(stored);
        let key = String::from_iter(
            key_parts::show(self.key_form(), stored).chars().take(SHOWN_CHARACTERS),
        );
        format!("the row {key} of table {:?}", self.name)
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}

/// Which of a table's rows a scan takes. Each field has the first parts of a key, or all of them.
#[derive(Debug, Clone, Copy)]
pub struct Keys<'a> {
    /// Only keys that start with these parts. Each must match whole, except that a string or bytes as the
    /// key's last part need only start so.
    pub prefix: &'a [KeyPart],
    /// Where the scan starts. A bound takes in, or leaves out, all keys that start with its parts.
    pub start: Bound<&'a [KeyPart]>,
    /// Where it ends, in the same way.
    pub end: Bound<&'a [KeyPart]>,
}

impl<'a> Keys<'a> {
    /// Every key.
    pub const ALL: Self = Self { prefix: &[], start: Bound::Unbounded, end: Bound::Unbounded };

    /// The field that has the most parts.
    pub(crate) fn longest(self) -> &'a [KeyPart] {
        [self.start, self.end].into_iter().fold(self.prefix, |longest, bound| match bound {
            Bound::Included(parts) | Bound::Excluded(parts) if parts.len() > longest.len() => parts,
            _ => longest,
        })
    }
}

/// The row under a key that its reader has given.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// Its value.
    pub value: Encoded,
    /// The revision that last wrote it.
    pub revision: Revision,
    /// The version of its value.
    pub version: u32,
}

/// A row as it is stored, without its types.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UntypedRow {
    /// The parts of its key. From [`untyped_rows`](crate::Snapshot::untyped_rows) they are a guess if
    /// the table has no [known form](crate::TableInfo::key_form).
    pub key: Vec<KeyPart>,
    /// Its value.
    pub value: Encoded,
    /// The revision that last wrote it.
    pub revision: Revision,
    /// The version of its value.
    pub version: u32,
}
