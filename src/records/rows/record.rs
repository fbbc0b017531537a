//! A row of the application's: the revision that wrote it, its value, and its version unless that is 1.

use crate::error::Result;
use crate::model::Revision;
use crate::state::Place;
use crate::storage::{TableId, frame};

/// A row's record, which borrows its value.
pub(crate) struct Stored<'a> {
    pub revision: Revision,
    pub version: u32,
    pub value: &'a [u8],
}

impl Stored<'_> {
    /// Gives a row that a replacement has loaded the revision of that replacement.
    pub fn in_place(self, place: Place) -> Self {
        Self { revision: self.revision.max(Revision::new(place.replaced_at)), ..self }
    }
}

pub(crate) fn encode(key: &[u8], Stored { revision, version, value }: Stored<'_>) -> Vec<u8> {
    // The size hints allow for the numbers and the length that go with the value.
    match version {
        1 => frame::seal_encoded(TableId::Rows, key, value.len() + 10, &(revision.get(), value)),
        _ => frame::seal_encoded(
            TableId::Rows,
            key,
            value.len() + 15,
            &(revision.get(), value, version),
        ),
    }
}

pub(crate) fn decode<'a>(key: &[u8], stored: &'a [u8]) -> Result<Stored<'a>> {
    let (revision, value, version) =
        frame::open_extended::<(u64, &[u8]), u32>(TableId::Rows, key, stored).map(
            |((revision, value), version)| (Revision::new(revision), value, version.unwrap_or(1)),
        )?;
    Ok(Stored { revision, version, value })
}
