//! The shape of each of the application's tables. Each has a record of its own, so that a new table
//! costs the same however many there are.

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

impl Shape {
    /// Decodes a record of the meta table into a name and a shape, if it is one of those.
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Option<(String, Self)>> {
        let Some(name) = key.strip_prefix(PREFIX.as_bytes()) else { return Ok(None) };
        let name = str::from_utf8(name).map_err(|_| frame::malformed(TableId::Meta, key))?;
        Ok(Some((name.to_owned(), frame::open_decoded::<_, SMALL>(TableId::Meta, key, value)?)))
    }
}

/// The shapes by name. A clone is cheap, and shares all that neither changes.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "export", serde(from = "ByName", into = "ByName"))]
pub(crate) struct Shapes {
    by_name: RedBlackTreeMapSync<String, Shape>,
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
            let shapes = Shape::decode(key, value)?.into_iter();
            shapes.for_each(|(name, shape)| self.by_name.insert_mut(name, shape));
            Ok(())
        })?;
        Ok(self)
    }

    pub fn get(&self, table: &str) -> Option<&Shape> {
        self.by_name.get(table)
    }

    pub fn len(&self) -> usize {
        self.by_name.size()
    }

    /// Sets a table's shape, or forgets it.
    pub fn set(&mut self, table: &str, shape: Option<Shape>) {
        match shape {
            Some(shape) => self.by_name.insert_mut(table.to_owned(), shape),
            None => _ = self.by_name.remove_mut(table),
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
            match self.get(name).map(|shape| frame::seal_encoded(TableId::Meta, &key, 32, shape)) {
                Some(value) => edits.put(TableId::Meta, (key, value)),
                None => edits.remove(TableId::Meta, key),
            }
        }
    }
}

impl From<ByName> for Shapes {
    fn from(shapes: ByName) -> Self {
        let is_inline = !shapes.is_empty();
        Self { by_name: shapes.into_iter().collect(), changes: ListSync::default(), is_inline }
    }
}

impl From<Shapes> for ByName {
    fn from(shapes: Shapes) -> Self {
        shapes.by_name.iter().map(|(name, shape)| (name.clone(), shape.clone())).collect()
    }
}

impl PartialEq for Shapes {
    fn eq(&self, other: &Self) -> bool {
        self.by_name == other.by_name
    }
}

impl Eq for Shapes {}
