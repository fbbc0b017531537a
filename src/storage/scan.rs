//! The terms of a scan.

use std::ops::{Bound, RangeBounds, RangeFrom};

use crate::types::error::Result;

/// Whether a scan goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scan {
    Continue,
    Stop,
}

/// An end of a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    First,
    Last,
}

impl End {
    /// Whether a scan from this end meets `a` before `b`.
    pub(super) fn meets_first(self, a: &[u8], b: &[u8]) -> bool {
        if self == Self::First { a < b } else { a > b }
    }

    pub fn take<I: DoubleEndedIterator>(self, items: &mut I) -> Option<I::Item> {
        if self == Self::First { items.next() } else { items.next_back() }
    }
}

/// Every key of an area.
pub(crate) const ALL: RangeFrom<[u8; 0]> = []..;

pub(crate) type Keys<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<Scan>;

/// As [`Visit`], for a pass that never stops early.
pub(crate) type Each<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

pub(crate) const EVERY_KEY: Keys<'static> = (Bound::Unbounded, Bound::Unbounded);

pub(super) fn is_within(keys: Keys<'_>, key: &[u8]) -> bool {
    RangeBounds::<[u8]>::contains(&keys, key)
}
