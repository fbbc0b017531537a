//! The note that commits may be missing from the journal's end. A recovery leaves it in the meta
//! table before it clears the evidence, and it stays until the store has started a new epoch.

use crate::error::Result;
use crate::storage::edits::Edits;
use crate::storage::frame;
use crate::storage::table::TableId;
use crate::storage::tables::Tables;

const KEY: &[u8] = b"lost-end";

pub(super) fn to_edits() -> Edits {
    let mut edits = Edits::default();
    edits.put(TableId::Meta, (KEY.to_vec(), frame::seal(TableId::Meta, KEY, &[])));
    edits
}

pub(crate) fn is_noted(tables: &Tables) -> Result<bool> {
    Ok(tables.read(TableId::Meta).get(KEY, |_| Ok(()))?.is_some())
}

pub(crate) fn remove(edits: &mut Edits) {
    edits.remove(TableId::Meta, KEY.to_vec());
}
