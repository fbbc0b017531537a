//! The shape and the place of each of the application's tables. Each table has a record of its own, so
//! that a new one costs the same however many there are.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use rpds::{ListSync, RedBlackTreeMapSync};

use crate::error::Result;
use crate::storage::{Edits, SMALL, TableId, Tables, frame};

/// A shape's key in the meta table is this and the table's name.
const PREFIX: &str = "table:";
/// The least key after all of those.
const PAST_PREFIX: &str = "table;";

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Shape {
    /// The names of its key's parts, with commas between.
    pub key_form: String,
    /// No row has a higher version.
    pub row_version: u32,
}

/// One of the two ranges of keys that a table may have its rows in. A replacement fills the other one,
/// and then changes sides.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Side {
    #[default]
    First,
    Second,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::First { Self::Second } else { Self::First }
    }
}

/// Where a table's rows are. It is the default unless the table has been replaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Place {
    pub side: Side,
    /// The revision of the last replacement. Its rows were stored before that was known.
    pub replaced_at: u64,
    /// The other side may have rows: those that are being loaded, or those that have been replaced.
    pub has_spare_rows: bool,
}

/// What the schema has of one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Noted {
    pub shape: Option<Shape>,
    pub place: Place,
}

impl Noted {
    /// Decodes a record of the meta table into a name and what is noted of it, if it is one of those.
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Option<(String, Self)>> {
        let Some(name) = key.strip_prefix(PREFIX.as_bytes()) else { return Ok(None) };
        let name = str::from_utf8(name).map_err(|_| frame::malformed(TableId::Meta, key))?;
        let (shape, place) =
            frame::open_decoded::<(Option<Shape>, Place), SMALL>(TableId::Meta, key, value)?;
        Ok(Some((name.to_owned(), Self { shape, place })))
    }
}

/// The shapes by name. A clone is cheap, and shares all that neither changes.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "export", serde(from = "ByName", into = "ByName"))]
pub(crate) struct Shapes {
    by_name: RedBlackTreeMapSync<String, Noted>,
    /// The name that each change since the load was for, the latest first.
    changes: ListSync<String>,
    /// They are stored inside the schema's record, as older formats have them.
    is_inline: bool,
}

pub(super) type ByName = BTreeMap<String, Shape>;

impl Shapes {
    /// Adds the shapes that have records of their own.
    pub(super) fn load(mut self, tables: &Tables) -> Result<Self> {
        tables.read(TableId::Meta).each(PREFIX..PAST_PREFIX, |key, value| {
            let noted = Noted::decode(key, value)?.into_iter();
            noted.for_each(|(name, noted)| self.by_name.insert_mut(name, noted));
            Ok(())
        })?;
        Ok(self)
    }

    pub fn get(&self, table: &str) -> Option<&Shape> {
        self.by_name.get(table)?.shape.as_ref()
    }

    pub fn place(&self, table: &str) -> Place {
        self.by_name.get(table).map(|noted| noted.place).unwrap_or_default()
    }

    pub fn places(&self) -> impl Iterator<Item = (&str, Place)> {
        self.by_name.iter().map(|(name, noted)| (&**name, noted.place))
    }

    pub fn len(&self) -> usize {
        self.by_name.size()
    }

    /// Sets a table's shape, or forgets it.
    pub fn set(&mut self, table: &str, shape: Option<Shape>) {
        self.note(table, Noted { shape, place: self.place(table) });
    }

    pub fn set_place(&mut self, table: &str, place: Place) {
        self.note(table, Noted { shape: self.get(table).cloned(), place });
    }

    pub fn note(&mut self, table: &str, noted: Noted) {
        if noted == Noted::default() {
            self.by_name.remove_mut(table);
        } else {
            self.by_name.insert_mut(table.to_owned(), noted);
        }
        self.changes.push_front_mut(table.to_owned());
        self.is_inline = false;
    }

    pub(super) fn is_inline(&self) -> bool {
        self.is_inline
    }

    /// Adds the edits that store these shapes in place of the `stored` ones, which they have been
    /// made from. Without those it stores them all.
    pub(super) fn add_edits(&self, stored: Option<&Self>, edits: &mut Edits) {
        let changes = self.changes.len() - stored.map_or(0, |stored| stored.changes.len());
        let all = stored.is_none_or(Self::is_inline).then(|| self.by_name.keys());
        for name in self.changes.iter().take(changes).chain(all.into_iter().flatten()) {
            let key = [PREFIX, name].concat().into_bytes();
            let encode =
                |it: &Noted| frame::seal_encoded(TableId::Meta, &key, 32, &(&it.shape, it.place));
            match self.by_name.get(name).map(encode) {
                Some(value) => edits.put(TableId::Meta, (key, value)),
                None => edits.remove(TableId::Meta, key),
            }
        }
    }
}

impl From<ByName> for Shapes {
    fn from(shapes: ByName) -> Self {
        let is_inline = !shapes.is_empty();
        let noted = |(name, shape)| (name, Noted { shape: Some(shape), place: Place::default() });
        Self {
            by_name: shapes.into_iter().map(noted).collect(),
            changes: ListSync::default(),
            is_inline,
        }
    }
}

/// An export has no places, since an import puts every table on its first side.
impl From<Shapes> for ByName {
    fn from(shapes: Shapes) -> Self {
        let shape = |(name, noted): (&String, &Noted)| Some((name.clone(), noted.shape.clone()?));
        shapes.by_name.iter().filter_map(shape).collect()
    }
}

impl PartialEq for Shapes {
    fn eq(&self, other: &Self) -> bool {
        self.by_name == other.by_name
    }
}

impl Eq for Shapes {}
