//! What every kind of record depends on: the store's header, manifest, schema and recorded losses,
//! and a snapshot of one durable state.

mod durable;
pub(crate) mod header;
mod losses;
pub(crate) mod manifest;
mod parked;
pub(crate) mod schema;
mod seq;
mod shapes;

pub(crate) use self::durable::State;
pub(crate) use self::header::{Header, IdHash, Prehashed, Spelled};
pub(crate) use self::losses::{Losses, UntracedRange};
pub(crate) use self::manifest::{Head, Manifest, SegmentId};
pub(crate) use self::schema::{MigrationCursor, Schema};
pub(crate) use self::seq::Seq;
pub(crate) use self::shapes::{Noted, Place, Shape, Side};
