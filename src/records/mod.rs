//! The kinds of record, one folder each. A folder holds all that depends on its kind's bytes.

pub(crate) mod claims;
pub(crate) mod kind;
#[cfg(feature = "export")]
pub(crate) mod lines;
pub(crate) mod outbox;
pub(crate) mod receipts;
pub(crate) mod refusals;
pub(crate) mod repair;
pub(crate) mod rows;

use self::claims::ClaimRecords;
use self::kind::RecordKind;
use self::outbox::OutboxRecords;
use self::receipts::ReceiptRecords;
use self::refusals::RefusalRecords;
use self::rows::RowRecords;

/// In the order of an export.
pub(crate) const KINDS: [&dyn RecordKind; 5] =
    [&ReceiptRecords, &RowRecords, &OutboxRecords, &ClaimRecords, &RefusalRecords];
