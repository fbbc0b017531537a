//! Rows in an export.

use serde::{Deserialize, Serialize};

use super::record;
use super::record::Stored;
use crate::codec::StoredKey;
use crate::codec::key::{read_escaped, write_escaped};
use crate::error::Result;
use crate::model::Revision;
use crate::records::lines::{Base64, Import, LineWriter, ensure_in_order};
use crate::state::State;
use crate::storage::{TableId, frame};

/// A row as a line of an export. Its key is without the table's name, and version 1 is left out.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RowLine {
    table: String,
    key: Base64,
    revision: u64,
    value: Base64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
}

pub(super) fn write(state: &State, out: &mut LineWriter<'_>) -> Result<()> {
    state.each_record(TableId::Rows, |key, stored| {
        let (Stored { revision, version, value }, mut rest) = (record::decode(key, stored)?, key);
        let table = read_escaped(&mut rest).and_then(|name| String::from_utf8(name).ok());
        let table =
            table.ok_or_else(|| frame::damage(TableId::Rows, key, "belongs to no table"))?;
        let (key, value) = (Base64(rest.to_vec()), Base64(value.to_vec()));
        out.write(
            "row",
            &RowLine {
                table,
                key,
                revision: revision.get(),
                value,
                version: (version != 1).then_some(version),
            },
        )
    })
}

impl RowLine {
    /// Adds the row to an import. `last` is the stored key of the row before.
    pub fn import(self, last: &mut Option<StoredKey>, import: &mut Import) -> Result<()> {
        let mut key = StoredKey::new();
        write_escaped(self.table.as_bytes(), &mut key);
        key.extend(self.key.0);
        let stored = record::encode(
            &key,
            Stored {
                revision: Revision::new(self.revision),
                version: self.version.unwrap_or(1),
                value: &self.value.0,
            },
        );
        // `append` needs ascending keys. The check also refuses a row that comes twice.
        ensure_in_order(last.as_ref().is_none_or(|last| *last < key))?;
        import.edits.append(TableId::Rows, last.insert(key), &stored);
        Ok(())
    }
}
