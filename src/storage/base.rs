//! What a snapshot reads where the journal has nothing newer.

use super::area::Area;
use super::scan::{Each, End, Keys, Scan, Visit};
use super::snapshot::BtreeSnapshot;
use super::totals::Totals;
use crate::types::error::Result;

/// The records of one redb transaction, in the form that commits write them: single receipts, in the current format.
pub(crate) trait Base: Send + Sync {
    /// The transaction underneath.
    fn stored(&self) -> &BtreeSnapshot;

    /// Calls `read` with the value under `key`, if there is one.
    fn get(&self, area: Area, key: &[u8], read: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

    /// Visits the records under `keys`, in order from one end.
    fn walk(&self, area: Area, keys: Keys<'_>, from: End, visit: Visit<'_>) -> Result<Scan>;

    /// The number of records, as it was noted at the commit. A scan finds fewer if damage has taken some.
    fn count(&self, area: Area) -> Result<u64>;

    /// What the log and the rows add up to.
    fn totals(&self) -> Result<Totals>;

    /// Visits an area's records from loose leaves, which may be stale, in no order.
    fn each_found(&self, area: Area, visit: Each<'_>) -> Result<()>;
}
