//! What the store knows of an id.

use std::fmt::Debug;

use super::lookup::is_expired;
use super::shared::Shared;
use super::view::Found;
use crate::claims::claim::Claim;
use crate::receipts::links;
use crate::time::timestamp::Timestamp;
use crate::types::error::Result;
use crate::types::id::OperationId;
use crate::types::receipt::Receipt;

/// What the store can say about an id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The operation has a receipt.
    Recorded(Box<Evidence>),
    /// The operation has a claim whose lease is running.
    Processing(Box<Claim>),
    /// The operation has a claim whose lease has lapsed, or whose process has ended. Its work may
    /// or may not have been done.
    OutcomeUnknown(Box<Claim>),
    /// No operation with this id has been committed. One may still be on its way.
    #[non_exhaustive]
    NotSeen {
        /// `None` if the store vouches for its whole history. If it has ever forgotten opaque
        /// keys, it vouches only for what came after this time.
        since: Option<Timestamp>,
    },
    /// The id is too old for the store to tell. It will not run.
    Expired,
}

/// A receipt, with the later operations that link to it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The receipt.
    pub receipt: Receipt,
    /// The key of the operation that resolved this review.
    pub resolved_by: Option<String>,
    /// The keys of the operations that correct this one, oldest first.
    pub corrected_by: Vec<String>,
}

pub(crate) fn status(shared: &Shared, id: &OperationId) -> Result<Status> {
    shared.with_view(|view| {
        let manifest = &view.state.manifest;
        Ok(match view.find(id.scope(), id.key(), view.state.header.hash(id))? {
            Found::Receipt(seq, receipt) => {
                let links = links::to(view.state, seq)?;
                let resolved_by =
                    links.iter().find(|link| link.resolves).map(|link| link.by.clone());
                let corrected_by =
                    links.into_iter().filter(|link| link.corrects).map(|link| link.by).collect();
                Status::Recorded(Box::new(Evidence { receipt, resolved_by, corrected_by }))
            }
            Found::Claim(claim) => match Box::new(claim.at(shared.now().store)) {
                claim if claim.is_processing() => Status::Processing(claim),
                claim => Status::OutcomeUnknown(claim),
            },
            Found::Nothing if !is_expired(id, view.state, shared.now())? => {
                Status::NotSeen { since: manifest.forgot_opaque_until }
            }
            Found::Nothing | Found::Tombstone => Status::Expired,
        })
    })
}
