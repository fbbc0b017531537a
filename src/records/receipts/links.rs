//! What later operations did to a receipt, kept beside it so that the receipt never changes.

use std::ops::Range;

use bincode::{Decode, Encode};

use crate::error::Result;
use crate::state::{Seq, State};
use crate::storage::{Record, SMALL, TableId, frame};

/// One later operation's link to a receipt. It leaves the store when that receipt does.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Link {
    pub resolves: bool,
    pub corrects: bool,
    /// The key of the later operation.
    pub by: String,
}

impl Link {
    pub fn encode(&self, target: Seq, by: Seq) -> Record {
        // The target comes first, so a receipt's links are adjacent and in the order of the log.
        let key = [target.key(), by.key()].concat();
        let value = frame::seal_encoded(TableId::Links, &key, self.by.len() + 4, self);
        (key, value)
    }

    /// Returns the link with its target and the later operation's position.
    pub fn decode(key: &[u8], value: &[u8]) -> Result<(Seq, Seq, Self)> {
        let link = frame::open_decoded::<_, SMALL>(TableId::Links, key, value)?;
        let (target, by) =
            key.split_at_checked(8).ok_or_else(|| frame::malformed(TableId::Links, key))?;
        Ok((Seq::from_key(target)?, Seq::from_key(by)?, link))
    }

    /// The keys of all links to the receipts in `targets`.
    pub fn keys_of(targets: Range<Seq>) -> Range<Vec<u8>> {
        targets.start.key().to_vec()..targets.end.key().to_vec()
    }
}

/// The links to the receipt at `target`, oldest first.
pub(crate) fn to(state: &State, target: Seq) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    state.read(TableId::Links).each(Link::keys_of(target..target.next()), |key, value| {
        links.push(Link::decode(key, value)?.2);
        Ok(())
    })?;
    Ok(links)
}
