//! Finds the receipt or the tombstone of an id.
//!
//! Receipts are only ever appended to the log. The ids of the newest, the **tail**, are in a map
//! in memory. A full tail is sealed into a **segment** on disk. The **router** says which segment has
//! an id, and the **screen** in memory spares most new ids from asking it. So no commit writes at a
//! random place, and no memory grows with the number of ids.

pub(crate) mod builder;
pub(crate) mod lookup;
pub(crate) mod page;
mod recent;
pub(crate) mod router;
pub(crate) mod screen;
pub(crate) mod segment;
pub(crate) mod stored;
pub(crate) mod tail;
pub(crate) mod tail_ids;
