//! A range of keys whose records damage has taken.

use std::fmt::Debug;

use bincode::{Decode, Encode};

use super::area::{Area, Record};
use super::frame::{self, LARGE};
use crate::types::error::Result;

/// The keys from `start` up to `end`, or with no end all that follow.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct KeySpan {
    pub start: Vec<u8>,
    pub end: Option<Vec<u8>>,
}

/// The least key that comes after `key`.
pub(crate) fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl KeySpan {
    pub fn only(key: &[u8]) -> Self {
        Self { start: key.to_vec(), end: Some(key_after(key)) }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && self.reaches_past(key)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.start <= other.start
            && (self.end.is_none() || (other.end.is_some() && other.end <= self.end))
    }

    pub fn reaches_past(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| key < end)
    }
}

/// Mending a tree leaves these in [`Area::Gaps`], until the records have been repaired too.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Gap {
    pub(super) area: u8,
    pub keys: KeySpan,
    /// What was lost was a branch, so the leaves under it may still be in the file.
    pub is_branch: bool,
    /// How many records redb had noted for the whole area.
    pub noted_records: u64,
}

impl Gap {
    pub fn new(area: Area, keys: KeySpan, noted_records: u64) -> Self {
        Self { area: area as u8, keys, is_branch: false, noted_records }
    }

    pub fn is_in(&self, area: Area) -> bool {
        self.area == area as u8
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.area == other.area && self.keys.covers(&other.keys)
    }

    pub fn to_record(&self, number: u64) -> Record {
        let key = number.to_be_bytes();
        (key.to_vec(), frame::seal_encoded(Area::Gaps, &key, 64, self))
    }

    pub fn from_record(key: &[u8], value: &[u8]) -> Result<Self> {
        frame::open_decoded::<_, LARGE>(Area::Gaps, key, value)
    }
}
