//! What damage has taken for good, and what the store refuses because of it.

use std::fmt;

use crate::clock::Timestamp;
use crate::error::UntracedIds;

/// The losses that make a store refuse some work, until they are
/// [accepted](crate::Store::accept_loss). Its text says what is refused and why.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// The ids of which no trace is left. A key that the store has not seen may be one of them, and
    /// gets [`Damaged`](crate::Error::Damaged).
    pub untraced_ids: Option<UntracedIds>,
    /// A key that is dated this or later runs all the same, as does every
    /// [generated](crate::Store::generate_key) one. It is `None` if no ids are untraced.
    pub runs_keys_from: Option<Timestamp>,
    /// The ranges of [lost rows](crate::Store::lost_rows), in which an absent row reads as damaged.
    pub row_ranges: usize,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = self.untraced_ids.zip(self.runs_keys_from).map(|(ids, from)| {
            let from = from.unix_millis().div_euclid(1000) + 1;
            format!("{ids}, so a new key that may be one of them is refused unless it is dated {from} or later, in Unix seconds")
        });
        let ranges = if self.row_ranges == 1 { "range" } else { "ranges" };
        let rows = (self.row_ranges > 0).then(|| {
            format!(
                "rows are lost in {} {ranges} of keys, where reading an absent row fails",
                self.row_ranges
            )
        });
        f.write_str(&Vec::from_iter(ids.into_iter().chain(rows)).join("; "))
    }
}
