//! Work on a whole store, from a snapshot and in bounded memory. It loops over the kinds of record.

pub(crate) mod copy;
#[cfg(feature = "export")]
pub(crate) mod export;
#[cfg(feature = "export")]
pub(crate) mod import;
pub(crate) mod inspect;
pub(crate) mod lost_meta;
pub(crate) mod progress;
pub(crate) mod repair;
pub(crate) mod salvage;

use crate::claims::ClaimRecords;
use crate::kind::Kind;
use crate::outbox::OutboxRecords;
use crate::receipts::ReceiptRecords;
use crate::refusals::RefusalRecords;
use crate::rows::RowRecords;

/// In the order of an export.
pub(crate) const KINDS: [&dyn Kind; 5] =
    [&ReceiptRecords, &RowRecords, &OutboxRecords, &ClaimRecords, &RefusalRecords];
