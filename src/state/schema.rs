//! What the store knows of the application's tables, and of its migrations.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

use crate::error::Result;
use crate::storage::{Record, SMALL, TableId, frame};

pub(crate) const KEY: &[u8] = b"schema";

#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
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
    pub tables: BTreeMap<String, Shape>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cfg_attr(feature = "export", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Shape {
    /// The names of its key's parts, with commas between.
    pub key_form: String,
    /// No row has a higher version.
    pub row_version: u32,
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
    pub fn to_record(&self) -> Record {
        (KEY.to_vec(), frame::seal_encoded(TableId::Meta, KEY, 256, self))
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        frame::open_decoded::<_, SMALL>(TableId::Meta, KEY, value)
    }
}
