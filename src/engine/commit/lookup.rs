//! Decides what an id gets, from what the store holds for it. The writer and the fast path for
//! replays share this decision, and `status` reports on the same records.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use super::group::Group;
use super::shared::Shared;
use super::view::{Found, View};
use crate::clock::{Now, Timestamp};
use crate::error::{Blocked, Error, Result};

use super::view::Located;
use crate::fingerprint::Prepared;
use crate::model::key;
use crate::model::{Difference, Intent, Issue, OperationId, Receipt, ReplayAge, Reply, Verdict};
use crate::records::claims::claim::Claim;
use crate::records::receipts::links;
use crate::records::refusals::record::RefusedAs;
use crate::state::Spelled;
use crate::state::{IdHash, Manifest, Prehashed, State};
use crate::sync::lock;

/// The ids that were mismatches in one batch.
pub(crate) type Mismatches = HashSet<IdHash, Prehashed>;

/// Returns the reply for a replay, `None` if the handler is to run, and otherwise the error that
/// refuses the operation. A damaged record never gets here, since it fails the lookup.
pub(super) fn decide(
    found: Found,
    operation: &Prepared,
    state: &State,
    shared: &Shared,
    now: Now,
) -> Result<Option<Reply>> {
    let (manifest, policy) = (&state.manifest, &state.manifest.policy);
    match found {
        Found::Receipt(_, receipt) if operation.matches(&receipt.intent) => {
            let window = policy.keep_for(&receipt.intent.kind, receipt.outcome.verdict()).window();
            let age = ReplayAge { age: now.store.since(receipt.store_time), window };
            Ok(Some(Reply { receipt, epoch: manifest.epoch, replay: Some(age) }))
        }
        Found::Claim(claim) if operation.matches(&claim.intent) => {
            Err(if claim.at(now.store).is_processing() {
                Error::Processing
            } else {
                Error::Unsettled
            })
        }
        Found::Receipt(_, receipt) => Err(refuse(&receipt.intent, operation, shared, now)),
        Found::Claim(claim) => Err(refuse(&claim.intent, operation, shared, now)),
        // Having no record does not make an id new. Retention may have forgotten it, which its date
        // shows, or damage may have taken its record.
        Found::Nothing
            if !is_too_old(
                &operation.intent.id,
                || policy.window_of(&operation.intent.kind),
                manifest,
                now,
            ) =>
        {
            match check_unseen(&operation.intent.id, state) {
                Err(Error::Expired) => Err(expire(&operation.intent, shared, now)),
                checked => checked.map(|()| None),
            }
        }
        Found::Nothing | Found::Tombstone => Err(expire(&operation.intent, shared, now)),
    }
}

/// Sends the event for what [`decide`] has answered. A subscriber may call the store, so the caller
/// must have released the view.
#[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
pub(super) fn report(id: &OperationId, decided: Result<Option<&Reply>, &Error>) {
    #[cfg(feature = "tracing")]
    match decided {
        Ok(Some(Reply { replay: Some(replay), .. })) => {
            crate::events::event!(debug, ?id, age = ?replay.age, "replay");
        }
        Err(Error::Mismatch) => {
            crate::events::event!(warn, ?id, "mismatch");
        }
        Err(Error::Expired) => {
            crate::events::event!(warn, ?id, "expired");
        }
        _ => {}
    }
}

/// Answers an id as expired, and notes the refusal if the store explains those.
fn expire(sent: &Intent, shared: &Shared, now: Now) -> Error {
    if shared.explains {
        lock(&shared.refusals).note(sent, RefusedAs::Expired, Vec::new(), now);
    }
    Error::Expired
}

/// Answers an intent that is not the one that its id was recorded for.
fn refuse(recorded: &Intent, operation: &Prepared, shared: &Shared, now: Now) -> Error {
    let sent = &operation.intent;
    let (later, known) = (recorded.payload_version, sent.payload_version);
    // A newer release of the application recorded this id. This one cannot compute that version's
    // fingerprint, so it cannot tell a retry from a mismatch.
    if recorded.kind == sent.kind && later > known {
        return Error::Newer(format!("this id has payload version {later}, not {known}"));
    }
    // With no telling what the payload means, it may be a true retry.
    if let Err(ambiguity) = operation.check_unambiguous() {
        return ambiguity;
    }
    if shared.explains {
        let differs = operation.differences(recorded);
        lock(&shared.refusals).note(sent, RefusedAs::Mismatch, differs, now);
    }
    Error::Mismatch
}

/// How an operation differs from its id's durable record, if there is one.
pub(crate) fn differences(shared: &Shared, operation: &Prepared) -> Result<Vec<Difference>> {
    let found = shared.with_view(|view| view.find(&operation.intent.id))?;
    Ok(match found {
        Found::Receipt(_, receipt) => operation.differences(&receipt.intent),
        Found::Claim(claim) => operation.differences(&claim.intent),
        Found::Nothing | Found::Tombstone => Vec::new(),
    })
}

/// Fails if an id that has no record may be one that damage has taken.
fn check_unseen(id: &OperationId, state: &State) -> Result<()> {
    if state.losses.untraced_ids.is_empty() {
        return Ok(());
    }
    let (header, issue) = (&state.header, id.issue(state.manifest.policy.reads_dates()));
    let check =
        |key: &Cow<'_, str>| state.losses.check_unseen(header.hash_parts(id.scope(), key), issue);
    header.spellings(id.into()).iter().try_for_each(check)
}

/// Whether an id with no record must be refused: its date is within the horizon of forgotten keys,
/// or it was issued longer ago than its window.
fn is_too_old(
    id: &OperationId,
    window: impl FnOnce() -> Duration,
    manifest: &Manifest,
    now: Now,
) -> bool {
    let reads_dates = manifest.policy.reads_dates();
    let issue = id.issue(reads_dates);
    // Only a date inside the key is checked against the horizon, since a retry can change a stated
    // one. A forgotten UUIDv7 may come back without the hyphens that made it count as dated.
    let date = match issue {
        Issue::Dated(issued) => Some(issued),
        _ => key::apparent_date_in(id.key()).filter(|_| reads_dates),
    };
    date.is_some_and(|date| manifest.horizon.contains(date))
        || issue.time().is_some_and(|issued| now.is_stale(issued, window()))
}

/// As [`is_too_old`], for an id that another operation names, so that its kind is unknown.
pub(super) fn named_id_is_too_old(scope: &str, key: &str, view: &View, now: Now) -> Result<bool> {
    is_expired(&OperationId::new(scope, key)?, &view.state, now)
}

/// Whether an id of any kind that has no record may have had one.
pub(super) fn is_expired(id: &OperationId, state: &State, now: Now) -> Result<bool> {
    if is_too_old(id, || state.manifest.policy.longest_window(), &state.manifest, now) {
        return Ok(true);
    }
    match check_unseen(id, state) {
        Err(Error::Expired) => Ok(true),
        checked => checked.map(|()| false),
    }
}

/// Fails with the first dependency that is not accepted.
pub(super) fn check_dependencies(
    operation: &Prepared,
    view: &View,
    group: &Group,
    mismatches: &Mismatches,
    now: Now,
) -> Result<()> {
    let scope = operation.intent.id.scope();
    for key in &operation.after {
        let Located { hash, found, .. } = group.find(view, Spelled::new(scope, key))?;
        let reason = match found {
            _ if mismatches.contains(&hash) => Blocked::Mismatch,
            Found::Receipt(_, receipt) => match receipt.outcome.verdict() {
                Verdict::Accepted => continue,
                Verdict::Rejected => Blocked::Rejected,
                Verdict::NeedsReview => Blocked::NeedsReview,
            },
            Found::Claim(_) => Blocked::NotSeen,
            Found::Nothing if !named_id_is_too_old(scope, key, view, now)? => Blocked::NotSeen,
            Found::Nothing | Found::Tombstone => Blocked::Expired,
        };
        return Err(Error::NotAttempted { blocked_by: key.clone(), reason });
    }
    Ok(())
}

/// Answers an id that has a durable record, without the writer lock. `None` sends the caller on to
/// `Engine::execute`.
pub(crate) fn answer_if_recorded(
    shared: &Shared,
    operation: &mut Prepared,
) -> Option<Result<Reply>> {
    let replay = shared.with_view(|view| {
        view.state.header.prehash(operation);
        match view.find(&*operation)? {
            // It may be in a pending group, so only the writer can say that it is new or too old.
            Found::Nothing => Ok(None),
            found => decide(found, operation, view.state, shared, shared.now()),
        }
    });
    // The error may come from a failure or from damage. Taking the writer lock runs the recovery,
    // so let the writer answer.
    if replay.is_err() && shared.condition.trouble().is_some() {
        return None;
    }
    report(&operation.intent.id, replay.as_ref().map(Option::as_ref));
    replay.transpose()
}

/// What the store can say about an id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The operation has a receipt.
    Recorded(Box<Evidence>),
    /// The operation has a claim whose lease is running.
    Processing(Box<Claim>),
    /// The operation has a claim whose lease has lapsed, or whose process has ended. Its work may
    /// or may not have been done.
    OutcomeUnknown(Box<Claim>),
    /// No operation with this id has been committed. One may still be on its way.
    #[non_exhaustive]
    NotSeen {
        /// `None` if the store vouches for its whole history. If it has ever forgotten opaque
        /// keys, it vouches only for what came after this time.
        since: Option<Timestamp>,
    },
    /// The id is too old for the store to tell. It will not run.
    Expired,
}

/// A receipt, with the later operations that link to it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evidence {
    /// The receipt.
    pub receipt: Receipt,
    /// The key of the operation that resolved this review.
    pub resolved_by: Option<String>,
    /// The keys of the operations that correct this one, oldest first.
    pub corrected_by: Vec<String>,
}

/// What the durable state says about an id.
pub(crate) fn status(shared: &Shared, id: &OperationId) -> Result<Status> {
    shared.with_view(|view| {
        let manifest = &view.state.manifest;
        Ok(match view.find(id)? {
            Found::Receipt(seq, receipt) => {
                let links = links::to(view.state, seq)?;
                let resolved_by =
                    links.iter().find(|link| link.resolves).map(|link| link.by.clone());
                let corrected_by =
                    links.into_iter().filter(|link| link.corrects).map(|link| link.by).collect();
                Status::Recorded(Box::new(Evidence {
                    receipt: *receipt,
                    resolved_by,
                    corrected_by,
                }))
            }
            Found::Claim(claim) => match Box::new(claim.at(shared.now().store)) {
                claim if claim.is_processing() => Status::Processing(claim),
                claim => Status::OutcomeUnknown(claim),
            },
            Found::Nothing if !is_expired(id, view.state, shared.now())? => {
                Status::NotSeen { since: manifest.forgot_opaque_until }
            }
            Found::Nothing | Found::Tombstone => Status::Expired,
        })
    })
}
