//! What the store knows of the application's tables, and of its migrations.

use bincode::{Decode, Encode};

use super::shapes::{ByName, Shapes};
use crate::error::Result;
use crate::storage::{Edits, SMALL, TableId, Tables, frame};

pub(crate) const KEY: &[u8] = b"schema";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Schema {
    /// The version of the last completed migration.
    pub version: u32,
    /// The version and the name of the latest migration that older releases cannot work with.
    pub requires: Option<(u32, String)>,
    /// The progress of a migration that has started and not completed.
    pub under_way: Option<MigrationCursor>,
    /// Some commits wrote rows without an operation id, so their revisions have no receipt.
    pub has_writes_without_ids: bool,
    /// The shape of each table, by name. It is recorded at the table's first write, so a converted
    /// store may lack some.
    pub tables: Shapes,
}

/// Where an interrupted migration resumes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct MigrationCursor {
    pub version: u32,
    pub step: u32,
    /// The step has processed every stored key before this one.
    pub next_key: Vec<u8>,
}

impl Schema {
    /// The record may be absent.
    pub fn load(tables: &Tables) -> Result<Self> {
        let schema = tables.read(TableId::Meta).get(KEY, Self::decode)?.unwrap_or_default();
        Ok(Self { tables: schema.tables.load(tables)?, ..schema })
    }

    /// Adds the edits that store this schema in place of the `stored` one, which it has been made
    /// from. Without that one it stores all of it.
    pub fn add_edits(&self, stored: Option<&Self>, edits: &mut Edits) {
        let (empty, record) = (Self::default(), self.to_record());
        if record != stored.unwrap_or(&empty).to_record()
            || stored.unwrap_or(self).tables.is_inline()
        {
            edits.put(TableId::Meta, (KEY.to_vec(), record));
        }
        self.tables.add_edits(stored.map(|stored| &stored.tables), edits);
    }

    fn to_record(&self) -> Vec<u8> {
        let Self { version, requires, under_way, has_writes_without_ids, tables: _ } = self;
        let fields = (version, requires, under_way, has_writes_without_ids, ByName::new());
        frame::seal_encoded(TableId::Meta, KEY, 64, &fields)
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let (version, requires, under_way, has_writes_without_ids, inline): (_, _, _, _, ByName) =
            frame::open_decoded::<_, SMALL>(TableId::Meta, KEY, value)?;
        Ok(Self { version, requires, under_way, has_writes_without_ids, tables: inline.into() })
    }
}
