//! Records a request before and after it is carried out, and so recognises a repeat of one whose answer
//! was never shown.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::carry_out::{carry_out, check};
use super::request::{Answer, ControlError, Request};
use super::wire;
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::raw::store::Store;
use crate::records::changes::record::{self, Change, Repeat, Stage};

/// After this long, the same request is a new one even if nobody has seen the answer to the last.
const REPEAT_WITHIN: Duration = Duration::from_secs(3600);
const MAX_NAME_CHARS: usize = 64;
const MAX_TEXT_CHARS: usize = 1000;

/// Who asks: the user id that the system gives, and the name that they give themselves.
pub(super) type Asker<'a> = (Option<u32>, &'a str);

/// A request that is done and recorded.
pub(super) struct Served {
    pub answer: Answer,
    /// When it was first made, if this was a repeat.
    pub first_asked_at: Option<Timestamp>,
    change: Change,
}

impl Store {
    /// As [`Store::changes`](crate::Store::changes).
    pub fn changes(&self) -> Result<Vec<Change>> {
        self.latest_changes(usize::MAX)
    }

    fn latest_changes(&self, most: usize) -> Result<Vec<Change>> {
        self.read(|shared| record::latest(&shared.state()?, most))
    }

    /// A disk that is too full for the record must not stop the sweep or the policy that would free it.
    fn record_change(&self, change: &Change) -> Result<()> {
        match self.worker()?.lock.acquire()?.record_change(change) {
            Err(Error::Full) => Ok(()),
            recorded => recorded,
        }
    }
}

/// No other request may be served meanwhile.
pub(super) fn serve(
    store: &Store,
    request: &Request,
    (user_id, user_name): Asker<'_>,
) -> Result<Served, ControlError> {
    let hash: [u8; 32] = Sha256::digest(wire::to_bytes(request)).into();
    let (digest, now) = (std::array::from_fn(|at| hash[at]), store.shared().now());
    let last = store.latest_changes(1)?.pop();
    let number = last.as_ref().map_or(1, |last| last.number.saturating_add(1));
    // Only the latest change can be repeated, since any other may have been undone by a later one.
    let repeated = last.filter(|Change { user_id: last_user, repeat, .. }| {
        (*last_user, repeat.digest) == (user_id, digest)
            && repeat.stage != Stage::Shown
            && now.store.since(repeat.store_time) < REPEAT_WITHIN
    });
    let first_asked_at = repeated.as_ref().map(|change| change.asked_at);
    let mut change = match repeated {
        Some(change) => change,
        None => {
            check(store, request)?;
            let tokens = store.snapshot()?.state.manifest.tokens;
            let change = Change {
                number,
                asked_at: now.wall,
                user_id,
                user_name: user_name.chars().take(MAX_NAME_CHARS).collect(),
                request: shortened(request),
                outcome: None,
                repeat: Repeat { digest, store_time: now.store, tokens, stage: Stage::Begun },
            };
            store.record_change(&change).map(|()| change)?
        }
    };
    if let Stage::Answered(answer) = &change.repeat.stage {
        return Ok(Served { answer: wire::from_bytes(answer)?, first_asked_at, change });
    }

    let done = carry_out(store, request, first_asked_at.map(|_| change.repeat.tokens));
    change.outcome = Some(match &done {
        Ok(answer) => {
            change.repeat.stage = Stage::Answered(wire::to_bytes(answer));
            shortened(answer)
        }
        Err(error) => {
            // After a failure of the store it stays begun, since some of it may be done.
            if !matches!(error, ControlError::Store(_)) {
                change.repeat.stage = Stage::Shown;
            }
            shortened(format_args!("failed: {error}"))
        }
    });
    // The change is durable and is on record as begun, so its answer stands even if this fails.
    let _begun_at_least = store.record_change(&change);
    Ok(Served { answer: done?, first_asked_at, change })
}

impl Served {
    /// Records that the answer has been shown.
    pub fn acknowledge(mut self, store: &Store) -> Result<()> {
        self.change.repeat.stage = Stage::Shown;
        store.record_change(&self.change)
    }
}

fn shortened(text: impl std::fmt::Display) -> String {
    text.to_string().chars().take(MAX_TEXT_CHARS).collect()
}
