//! A row of the application's: the revision that wrote it, and its value.

use crate::storage::area::Area;
use crate::storage::frame::{self, LARGE};
use crate::types::error::Result;
use crate::types::receipt::Revision;

pub(crate) fn encode(key: &[u8], revision: Revision, value: &[u8]) -> Vec<u8> {
    frame::seal_encoded(Area::Rows, key, value.len() + 10, &(revision.get(), value))
}

pub(crate) fn decode<'a>(key: &[u8], stored: &'a [u8]) -> Result<(Revision, &'a [u8])> {
    let (revision, value) = frame::open_decoded::<_, LARGE>(Area::Rows, key, stored)?;
    Ok((Revision::new(revision), value))
}
