//! Does what a request asks for, through the same calls that an application has.

use std::collections::BTreeSet;
use std::time::Duration;

use super::request::{Answer, Claims, ControlError, Finding, Request};
use crate::codec::Encoded;
use crate::engine::commit::lookup::Status;
use crate::engine::upkeep::compaction::Compaction;
use crate::error::{Error, FailedClaim, Result};
use crate::model::{Epoch, OperationId, Outcome};
use crate::raw::store::Store;
use crate::records::claims::claim::{Claim, Settlement};
use crate::records::outbox::effect::{Effect, EffectId};
use crate::records::outbox::lanes::{self, EffectCursor};
use crate::records::receipts::retention::stage::Ages;

/// How many effects share a commit.
const PAGE_EFFECTS: usize = 1024;
/// A compaction in place needs a moment at which no snapshot is open. It waits this often for one.
const BUSY_WAITS: (u32, Duration) = (50, Duration::from_millis(20));

/// Refuses a request that names what the store does not have, before anything is changed or recorded.
pub(super) fn check(store: &Store, request: &Request) -> Result<(), ControlError> {
    match request {
        Request::RetryEffects(ids) => check_effects(store, ids, "parked effect", |effect| {
            effect.check_can_be_retried().map(|()| effect.parked.is_some())
        }),
        Request::DropEffects(ids) => check_effects(store, ids, "effect", |_| Ok(true)),
        Request::Settle { claims: Claims::One { scope, key }, finding, unsuited } => {
            settlement(finding)?;
            match store.status(&OperationId::new(scope, key)?)? {
                Status::OutcomeUnknown(claim) => check_can_be_settled(&claim, unsuited),
                _ => Err(no_claim(scope, key)),
            }
        }
        Request::Settle { finding, .. } => Ok(settlement(finding).map(drop)?),
        Request::Policy(change) => match store.policy()? {
            policy if change.remove_rule && change.rule(&policy).is_none() => {
                Err(ControlError::Failed("there is no such rule".to_owned()))
            }
            policy => Ok(change.apply(policy).validate()?),
        },
        _ => Ok(()),
    }
}

fn check_effects(
    store: &Store,
    ids: &[EffectId],
    what: &str,
    counts: impl Fn(&Effect) -> Result<bool>,
) -> Result<(), ControlError> {
    let found = lanes::find(store.snapshot()?.state, ids)?;
    for id in ids {
        if !found.get(id).map_or(Ok(false), &counts)? {
            return Err(ControlError::NotFound(format!("no {what} has the id \"{id}\"")));
        }
    }
    Ok(())
}

/// If an earlier try was cut short, `resumed` is the count of fencing tokens that it began with.
pub(super) fn carry_out(
    store: &Store,
    request: &Request,
    resumed: Option<u64>,
) -> Result<Answer, ControlError> {
    let retry = |effects: &[Effect]| store.worker()?.lock.acquire()?.set_parked(effects, None);
    let can_be_retried = |effect: &Effect| effect.parked.is_some() && !effect.is_lost;
    let parked = || store.snapshot().map(|snapshot| EffectCursor::for_parked(&snapshot.state));
    Ok(match request {
        Request::RetryAllEffects => {
            Answer::Effects(change_effects(store, parked()?, can_be_retried, retry)?)
        }
        Request::RetryEffects(ids) => {
            let ids = BTreeSet::from_iter(ids);
            let is_wanted = |it: &Effect| ids.contains(&it.id) && can_be_retried(it);
            change_effects(store, parked()?, is_wanted, retry)?;
            Answer::Effects(ids.len() as u64)
        }
        Request::DropEffects(ids) => {
            let ids = BTreeSet::from_iter(ids);
            let (all, is_wanted) = (EffectCursor::default(), |it: &Effect| ids.contains(&it.id));
            // Dropping an effect is confirming it without a delivery.
            let dropped = change_effects(store, all, is_wanted, |it| store.drop_effects(it))?;
            Answer::Effects(if resumed.is_some() { ids.len() as u64 } else { dropped })
        }
        Request::Settle { claims: Claims::One { scope, key }, finding, unsuited } => {
            settle_one(store, &OperationId::new(scope, key)?, finding, unsuited, resumed)?;
            Answer::Settled { settled: 1, failed: 0, failures: Vec::new() }
        }
        Request::Settle { claims: Claims::All { scope, kind }, finding, unsuited } => {
            let fits = |wanted: Option<&str>, name: &str| wanted.is_none_or(|it| it == name);
            let is_named = |claim: &Claim| {
                fits(scope.as_deref(), claim.id().scope()) && fits(kind.as_deref(), claim.kind())
            };
            settle_all(store, is_named, finding, unsuited, resumed)?
        }
        Request::Vouch { lift } => {
            let blocked = store.clock()?.blocked_dates.into_iter().filter(|_| *lift);
            // The store lifts dates only under a date that is vouched for.
            store.vouch_for_date()?;
            blocked
                .into_iter()
                .try_for_each(|dates| store.lift_dates(dates))
                .map(|()| Answer::Done)?
        }
        Request::Policy(change) => {
            store.update_policy(Box::new(|policy| change.apply(policy))).map(|_| Answer::Done)?
        }
        Request::Sweep { trust_clock } => Answer::Swept(store.sweep(if *trust_clock {
            Ages::ByWallClock
        } else {
            Ages::ByStoreTime
        })?),
        Request::Compact { in_place } => {
            compact(store, if *in_place { Compaction::InPlace } else { Compaction::Rewrite })?
        }
        Request::AcceptLoss => {
            let (loss, effects) = store.worker()?.lock.acquire()?.accept_loss()?;
            let (untraced_ids, row_ranges) =
                loss.map_or((None, 0), |loss| (loss.untraced_ids, loss.row_ranges as u64));
            Answer::LossAccepted { untraced_ids, row_ranges, effects }
        }
    })
}

/// Passes the wanted effects to `change`, a page at a time, and counts them.
fn change_effects(
    store: &Store,
    mut cursor: EffectCursor,
    is_wanted: impl Fn(&Effect) -> bool,
    change: impl Fn(&[Effect]) -> Result<()>,
) -> Result<u64> {
    let mut count = 0;
    loop {
        let page = cursor.next(&store.snapshot()?.state, PAGE_EFFECTS, &is_wanted)?;
        if page.is_empty() {
            return Ok(count);
        }
        change(&page)?;
        count += page.len() as u64;
    }
}

fn check_can_be_settled(
    claim: &Claim,
    unsuited: &Option<(String, String)>,
) -> Result<(), ControlError> {
    let reserved = "this claim has reserved state, which only the application can spend or return";
    let why = claim.has_reserved().then_some(reserved).or(why_unsuited(unsuited, claim));
    why.map_or(Ok(()), |why| Err(ControlError::Failed(why.to_owned())))
}

/// Whether the id has been claimed again since an earlier try, which may have settled its first claim.
fn is_newer(claim: &Claim, epoch: Epoch, resumed: Option<u64>) -> bool {
    resumed.is_some_and(|tokens| claim.token.epoch == epoch && claim.token.number > tokens)
}

fn settle_one(
    store: &Store,
    id: &OperationId,
    finding: &Finding,
    unsuited: &Option<(String, String)>,
    resumed: Option<u64>,
) -> Result<(), ControlError> {
    let (settlement, epoch) = (settlement(finding)?, store.snapshot()?.epoch());
    if let Status::OutcomeUnknown(claim) = store.status(id)?
        && !is_newer(&claim, epoch, resumed)
    {
        check_can_be_settled(&claim, unsuited)?;
        match store.step(|engine| engine.settle_as(&claim, settlement)) {
            // The application has ended or renewed the claim meanwhile.
            Err(Error::Superseded | Error::Processing) => {}
            Err(error) if !error.is_of_the_store() => {
                return Err(ControlError::Failed(error.to_string()));
            }
            settled => return Ok(settled?),
        }
    }
    match resumed {
        Some(tokens) if was_settled_as(store, id, finding, tokens)? => Ok(()),
        _ => Err(no_claim(id.scope(), id.key())),
    }
}

fn settle_all(
    store: &Store,
    is_named: impl Fn(&Claim) -> bool,
    finding: &Finding,
    unsuited: &Option<(String, String)>,
    resumed: Option<u64>,
) -> Result<Answer> {
    let (settlement, epoch) = (settlement(finding)?, store.snapshot()?.epoch());
    let mut handler = |claim: &Claim, _: &mut crate::raw::Transaction<'_>| {
        if !is_named(claim) || is_newer(claim, epoch, resumed) || claim.has_reserved() {
            return Ok(None);
        }
        why_unsuited(unsuited, claim).map_or(Ok(Some(settlement.clone())), |why| Err(why.into()))
    };
    match store.settle_all(None, &mut handler) {
        Err(Error::NotSettled { settled, failed, claims }) => {
            let failure = |FailedClaim { scope, key, error }| match error {
                Error::Application(why) => (scope, key, why.to_string()),
                error => (scope, key, error.to_string()),
            };
            Ok(Answer::Settled {
                settled,
                failed,
                failures: claims.into_iter().map(failure).collect(),
            })
        }
        settled => Ok(Answer::Settled { settled: settled?, failed: 0, failures: Vec::new() }),
    }
}

/// Whether an id is as an earlier try would have left it. The application may have settled it otherwise.
fn was_settled_as(store: &Store, id: &OperationId, finding: &Finding, tokens: u64) -> Result<bool> {
    Ok(match (settlement(finding)?, store.status(id)?) {
        (Settlement::Decided(outcome), Status::Recorded(found)) => found.receipt.outcome == outcome,
        (Settlement::Expired, Status::Expired) => true,
        (Settlement::NothingHappened, Status::NotSeen { .. }) => true,
        (
            Settlement::NothingHappened,
            Status::Processing(claim) | Status::OutcomeUnknown(claim),
        ) => claim.token.number > tokens,
        _ => false,
    })
}

fn settlement(finding: &Finding) -> Result<Settlement<Encoded>> {
    Ok(match finding {
        Finding::NothingHappened => Settlement::NothingHappened,
        Finding::Accepted(cbor) => {
            Settlement::Decided(Outcome::Accepted(Encoded::from_cbor(cbor)?))
        }
        Finding::Rejected(rule) => Settlement::Decided(Outcome::rejected(rule, ())?),
        Finding::Expired => Settlement::Expired,
    })
}

fn why_unsuited<'a>(unsuited: &'a Option<(String, String)>, claim: &Claim) -> Option<&'a str> {
    unsuited.as_ref().filter(|(kind, _)| kind == claim.kind()).map(|(_, why)| &**why)
}

fn no_claim(scope: &str, key: &str) -> ControlError {
    ControlError::NotFound(format!("{key:?} in {scope:?} has no claim whose outcome is unknown"))
}

fn compact(store: &Store, how: Compaction) -> Result<Answer> {
    let (bytes_before, mut waits) = (store.disk()?.size()?, 0..BUSY_WAITS.0);
    loop {
        match store.compact(how) {
            Err(Error::Busy) if waits.next().is_some() => std::thread::sleep(BUSY_WAITS.1),
            compacted => break compacted?,
        }
    }
    Ok(Answer::Compacted { bytes_before, bytes_after: store.disk()?.size()? })
}
