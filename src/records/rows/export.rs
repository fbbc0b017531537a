//! Rows in an export.

use serde::{Deserialize, Serialize};

use super::record::Stored;
use super::{record, sides, span};
use crate::codec::StoredKey;
use crate::error::Result;
use crate::model::Revision;
use crate::records::lines::{Base64, Import, LineWriter, ensure_in_order};
use crate::state::{Side, State};
use crate::storage::TableId;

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
    let mut live = sides::LiveRows::new(state);
    state.each_record(TableId::Rows, |key, stored| {
        let row = record::decode(key, stored)?;
        let Some((table, place)) = live.table_of(key)? else { return Ok(()) };
        let (Stored { revision, version, value }, table) = (row.in_place(place), table.to_owned());
        let (key, value) = (Base64(span::past_table(key).to_vec()), Base64(value.to_vec()));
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
        let mut key = span::prefix_of(&self.table, Side::First);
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
