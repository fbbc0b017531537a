//! The kinds of record, one folder each. A folder holds all that depends on its kind's bytes.
//!
//! To add a kind of record:
//!
//! 1. In `storage/table.rs`, add a `TableId` with the next free number, append it to
//!    `TableId::ALL`, and give it a name in `TableId::name`. Its table is made with its first
//!    record. Backup, restore, compaction and the mending of pages then cover it.
//! 2. Add a folder here and declare it below. Its `record.rs` encodes and decodes the values
//!    through `storage::frame`, which gives each its checksum.
//! 3. In the folder's `mod.rs`, implement [`RecordKind`] for a unit struct. `claims` is the
//!    smallest example. A kind that may be lost only needs an `Expendable`, as in `refusals`.
//! 4. Append it to [`KINDS`]. Verification, repair, statistics and export then call it.
//! 5. Add a case for each of its lines to `Line` and to `Builder::add` in `rebuild/import.rs`, and
//!    say in `rebuild/salvage.rs` what the loss of one of its edits means.
//! 6. To write a record with an operation, add it to the plan's edits in `Group::add_writes`
//!    (`engine/commit/group.rs`), and count its bytes there. A replay never gets that far. To write
//!    one in a commit of its own, follow `engine/manual.rs`.
//! 7. Offer its reads in `raw/snapshot.rs` and `api/snapshot.rs`.
//! 8. Describe it in `docs/format.md`, with its export. A release that lacks the table cannot
//!    replay its edits, so it needs a new `FORMAT_VERSION`, unless that one is yet to be released.

pub(crate) mod changes;
pub(crate) mod claims;
pub(crate) mod kind;
#[cfg(feature = "export")]
pub(crate) mod lines;
pub(crate) mod outbox;
pub(crate) mod receipts;
pub(crate) mod refusals;
pub(crate) mod repair;
pub(crate) mod rows;

use self::changes::CHANGES;
use self::claims::ClaimRecords;
use self::kind::RecordKind;
use self::outbox::OutboxRecords;
use self::receipts::ReceiptRecords;
use self::refusals::REFUSALS;
use self::rows::RowRecords;

/// Every kind, in the order of an export and of a repair. Receipts come first, since the repairs of
/// rows and of the outbox rely on the repaired head and log.
pub(crate) const KINDS: [&dyn RecordKind; 6] =
    [&ReceiptRecords, &RowRecords, &OutboxRecords, &ClaimRecords, &REFUSALS, &CHANGES];
