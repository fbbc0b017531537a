//! Works out from the router which entries a segment has lost, where nothing else is left of them.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::records::receipts::index::page::{Entry, Slot};
use crate::records::receipts::index::router::runs::{Lead, Router};
use crate::records::repair::unless_damaged;
use crate::state::{IdHash, SegmentId, Seq};
use crate::storage::Tables;

/// The routes to some segments that no surviving entry accounts for: each one's prefix and position,
/// and a number that keeps equal ones apart.
pub(super) struct LostRoutes(BTreeSet<(u32, Option<Seq>, usize)>);

impl LostRoutes {
    /// `None` unless the router has all routes to all of the segments.
    pub fn read(tables: &Tables, segments: &[SegmentId]) -> Result<Option<Self>> {
        let routes = Router::of(tables).and_then(|router| router.routes_to(tables, segments));
        let number = |((prefix, lead), at): ((u32, Lead), usize)| (prefix, lead.position, at);
        Ok(unless_damaged(routes)?
            .flatten()
            .map(|routes| Self(routes.into_iter().zip(0..).map(number).collect())))
    }

    /// Takes out the route of an entry that has been found.
    pub fn note(&mut self, entry: Entry) {
        let prefix = entry.hash.prefix();
        let mut routes = self.0.range((prefix, None, 0)..).take_while(|route| route.0 == prefix);
        // A receipt may have come back from a loose leaf, and must not take the route of another id.
        let own = routes.find(|route| match (entry.slot, route.1) {
            (Slot::Log(seq), Some(position)) => seq == position,
            _ => true,
        });
        own.copied().inspect(|own| _ = self.0.remove(own));
    }

    /// The hashes of tombstones that keep the lost ids from running again.
    pub fn into_wildcards(self) -> BTreeSet<IdHash> {
        self.0.into_iter().map(|(prefix, ..)| IdHash::wildcard(prefix)).collect()
    }
}
