//! The kinds of record, one folder each. A folder holds all that depends on its kind's bytes.
//!
//! To add a kind of record:
//!
//! 1. In `storage/table.rs`, add a `TableId` with the next free number, append it to
//!    `TableId::ALL`, and give it a name in `TableId::name`. Its table is made with its first
//!    record. Backup, restore, compaction and the mending of pages then cover it.
//! 2. Add a folder here and declare it below. Its `record.rs` encodes and decodes the values
//!    through `storage::frame`, which gives each its checksum.
//! 3. In the folder's `mod.rs`, implement [`RecordKind`] for a unit struct. `verify` and `repair`
//!    are required; `measure` and `export` do nothing by default. `refusals` is the smallest
//!    example.
//! 4. Append that struct to [`KINDS`]. Verification, repair, statistics and export then call it.
//! 5. If it writes lines to an export, add a case for each to `Line` and to `Builder::add` in
//!    `rebuild/import.rs`.
//! 6. Write its records by adding them to the `Edits` of a commit, in `engine`.
//! 7. Describe its table and its bytes in `docs/format.md`.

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

/// Every kind, in the order of an export and of a repair. Receipts come first, since the repairs of
/// rows and of the outbox rely on the repaired head and log.
pub(crate) const KINDS: [&dyn RecordKind; 5] =
    [&ReceiptRecords, &RowRecords, &OutboxRecords, &ClaimRecords, &RefusalRecords];
