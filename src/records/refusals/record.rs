//! One id whose retries were refused, and its record under the number of its slot.

use std::fmt;

use bincode::{Decode, Encode};

use crate::clock::{StoreTime, Timestamp};
use crate::error::Result;
use crate::model::{Difference, OperationId};
use crate::storage::{Record, TableId, frame};

/// The most that decoding a record may allocate, which is far more than any record takes.
const DECODING_LIMIT: usize = 64 << 10;

/// The retries of one id that a store has refused. See [`Store::refusals`](crate::Store::refusals).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusedRetry {
    /// The id.
    pub id: OperationId,
    /// The answer that the latest of them got.
    pub refused_as: RefusedAs,
    /// The kind that it came with.
    pub kind: String,
    /// What differed in it, if it was a mismatch. The paths of fields give way to
    /// [`Difference::Payload`] once the receipt has lost its detail.
    pub differs: Vec<Difference>,
    /// How many got that answer.
    pub count: u64,
    /// What the wall clock read at the first.
    pub first_at: Timestamp,
    /// What it read at the latest.
    pub last_at: Timestamp,
    pub(super) store_time: StoreTime,
    /// A later refusal has a higher number.
    pub(super) number: u64,
}

/// The answer to a retry that was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusedAs {
    /// [`Error::Mismatch`](crate::Error::Mismatch).
    Mismatch,
    /// [`Error::Expired`](crate::Error::Expired).
    Expired,
}

impl fmt::Display for RefusedAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mismatch => "mismatch",
            Self::Expired => "expired",
        })
    }
}

/// The fields of a refusal's record, in their stored order.
#[derive(Encode, Decode)]
struct Stored {
    number: u64,
    scope: String,
    key: String,
    kind: String,
    count: u64,
    first_at: i64,
    last_at: i64,
    store_time: i64,
    answer: StoredAnswer,
}

#[derive(Encode, Decode)]
enum StoredAnswer {
    Mismatch(Vec<StoredDifference>),
    Expired,
}

/// Mirrors [`Difference`], so that a change to the public type cannot change the stored bytes.
#[derive(Encode, Decode)]
enum StoredDifference {
    Kind,
    PayloadVersion,
    Resolves,
    Corrects,
    Payload,
    Field(String),
}

pub(super) fn encode(slot: u8, retry: &RefusedRetry) -> Record {
    let differs = retry.differs.iter().map(|difference| match difference {
        Difference::Kind => StoredDifference::Kind,
        Difference::PayloadVersion => StoredDifference::PayloadVersion,
        Difference::Resolves => StoredDifference::Resolves,
        Difference::Corrects => StoredDifference::Corrects,
        Difference::Payload => StoredDifference::Payload,
        Difference::Field(path) => StoredDifference::Field(path.clone()),
    });
    let stored = Stored {
        number: retry.number,
        scope: retry.id.scope().to_owned(),
        key: retry.id.key().to_owned(),
        kind: retry.kind.clone(),
        count: retry.count,
        first_at: retry.first_at.unix_millis(),
        last_at: retry.last_at.unix_millis(),
        store_time: retry.store_time.0,
        answer: match retry.refused_as {
            RefusedAs::Mismatch => StoredAnswer::Mismatch(differs.collect()),
            RefusedAs::Expired => StoredAnswer::Expired,
        },
    };
    (vec![slot], frame::seal_encoded(TableId::Refusals, &[slot], 128, &stored))
}

pub(super) fn decode(key: &[u8], value: &[u8]) -> Result<(u8, RefusedRetry)> {
    let stored: Stored = frame::open_decoded::<_, DECODING_LIMIT>(TableId::Refusals, key, value)?;
    let (&[slot], Ok(id)) = (key, OperationId::new(stored.scope, stored.key)) else {
        return Err(frame::malformed(TableId::Refusals, key));
    };
    let (refused_as, differs) = match stored.answer {
        StoredAnswer::Mismatch(differs) => (RefusedAs::Mismatch, differs),
        StoredAnswer::Expired => (RefusedAs::Expired, Vec::new()),
    };
    let differs = differs.into_iter().map(|difference| match difference {
        StoredDifference::Kind => Difference::Kind,
        StoredDifference::PayloadVersion => Difference::PayloadVersion,
        StoredDifference::Resolves => Difference::Resolves,
        StoredDifference::Corrects => Difference::Corrects,
        StoredDifference::Payload => Difference::Payload,
        StoredDifference::Field(path) => Difference::Field(path),
    });
    let retry = RefusedRetry {
        id,
        refused_as,
        kind: stored.kind,
        differs: differs.collect(),
        count: stored.count,
        first_at: Timestamp::from_unix_millis(stored.first_at),
        last_at: Timestamp::from_unix_millis(stored.last_at),
        store_time: StoreTime(stored.store_time),
        number: stored.number,
    };
    Ok((slot, retry))
}
