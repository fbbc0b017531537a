//! What an import has gathered for its next commit.

use crate::state::header::Header;
use crate::state::manifest::Manifest;
use crate::storage::edits::Edits;
use crate::types::error::{Error, Result};

pub(crate) struct Import {
    pub header: Header,
    pub manifest: Manifest,
    pub edits: Edits,
}

pub(crate) fn ensure_in_order(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid("export", "it is out of order")) }
}
