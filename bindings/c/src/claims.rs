//! Claims, for work outside the store; and the status of an id.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::time::Duration;

use counterfoil::raw::{self, Begun, HeldClaim};
use counterfoil::{BoxError, Claim, Error, Lease, OperationId, Status};

use crate::error::{Failure, Result, call, cf_code, goes_on};
use crate::memory::{Backing, Out, Place};
use crate::operation::cf_operation;
use crate::pointers::{Context, Lent, Text, required};
use crate::reply::cf_reply;
use crate::store::{Open, StoreHandle};
use crate::transaction::{Tx, cf_handler};
use crate::value::cf_value;

/// An operation that has begun and has no receipt yet, as it stood when it was read.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct cf_claim {
    /// The scope of its operation.
    scope: *const c_char,
    /// The key of its operation.
    key: *const c_char,
    /// The kind of its operation.
    kind: *const c_char,
    /// The detail of its operation.
    detail: cf_value,
    /// Whether its lease was running. If not, its outcome is unknown.
    processing: bool,
    /// Whether a handler has reserved something for it, which only another handler can spend or return.
    reserved: bool,
    /// What the wall clock read when it began, in milliseconds since 1970.
    begun_at_ms: i64,
    /// Its fencing token. Within an epoch, a later holder has a higher one.
    token: u64,
    /// The epoch of that token.
    epoch: u64,
    /// The library's own.
    internal: *const c_void,
}

/// What `internal` points to.
#[derive(Clone)]
enum Source {
    Held(HeldClaim),
    Listed(Box<Claim>),
}

impl Source {
    fn of(claim: Lent<cf_claim>) -> Result<Self> {
        let internal = required("claim", claim.copy())?.internal;
        // SAFETY: The caller passes a claim that the library has made and that is still alive, or a copy of
        // one. `show` has set this field to a `Source` that lives as long. It is cloned before any callback
        // could free it.
        required("claim", unsafe { internal.cast::<Self>().as_ref() }).cloned()
    }

    fn claim(&self) -> &Claim {
        match self {
            Self::Held(held) => held.claim(),
            Self::Listed(claim) => claim,
        }
    }

    fn held(self) -> Result<HeldClaim> {
        let Self::Held(held) = self else {
            return Err(Failure::invalid(
                "claim",
                "it is not from cf_begin, so it can only be settled",
            ));
        };
        Ok(held)
    }

    fn show(self, backing: &mut Backing) -> cf_claim {
        let claim = self.claim();
        cf_claim {
            scope: backing.text(claim.id().scope()),
            key: backing.text(claim.id().key()),
            kind: backing.text(claim.kind()),
            detail: claim
                .detail()
                .map_or(cf_value::NOTHING, |detail| cf_value::new(detail, backing)),
            processing: claim.is_processing(),
            reserved: claim.has_reserved(),
            begun_at_ms: claim.begun_at().unix_millis(),
            token: claim.token().number(),
            epoch: claim.token().epoch().get(),
            internal: backing.internal(self),
        }
    }
}

/// Claims an operation whose work happens outside the store, such as turning a motor. It gives either a
/// `claim`, which is durable, or the `reply` that the operation has already. The other is NULL.
///
/// Do the work, and then call cf_complete(), or cf_release() if you are sure that nothing happened. Until the
/// lease ends, a retry gets CF_PROCESSING. If it ends or the program dies first, the outcome is unknown: a
/// retry gets CF_UNSETTLED, and the work is never started again until the claim is settled.
///
/// `reserve` may be NULL. If it decides the operation, that is the reply. Otherwise its writes commit with the
/// claim, which then ends only with a handler. That handler's writes commit even if it rejects.
#[unsafe(no_mangle)]
pub extern "C" fn cf_begin(
    store: StoreHandle,
    operation: Lent<cf_operation>,
    lease_ms: u64,
    reserve: cf_handler,
    context: Context,
    claim: Place<cf_claim>,
    reply: Place<cf_reply>,
) -> cf_code {
    let (claim, reply) = (Out::new("claim", claim), Out::new("reply", reply));
    call(|| {
        let (claim, reply, open) = (claim?, reply?, store.get()?);
        let (operation, settings) = (required("operation", operation.copy())?, &open.settings);
        let lease = Lease::new(Duration::from_millis(lease_ms));
        let begun = open.raw().begin(operation.read(&settings.limits)?, lease, &mut |tx| {
            let Some(reserve) = reserve else { return Ok(None) };
            Ok(settings.may_decide(tx, |tx| reserve(tx, context))?)
        })?;
        match begun {
            Begun::Claimed(held) => claim.build(|backing| Ok(Source::Held(held).show(backing))),
            Begun::Answered(answer) => {
                reply.build(|backing| cf_reply::new(&answer, operation.result_version(), backing))
            }
        }
    })
}

/// Lets the lease of a claim from cf_begin() run for `lease_ms` from now. Zero ends it, which tells retries at
/// once that the outcome is unknown.
#[unsafe(no_mangle)]
pub extern "C" fn cf_renew(store: StoreHandle, claim: Lent<cf_claim>, lease_ms: u64) -> cf_code {
    let lease = Duration::from_millis(lease_ms);
    call(|| Ok(store.get()?.raw().renew(&Source::of(claim)?.held()?, lease)?))
}

/// Ends a claim from cf_begin() with the receipt that `handler` decides. This works after the lease has ended
/// too, unless somebody has settled the claim, which is CF_SUPERSEDED.
#[unsafe(no_mangle)]
pub extern "C" fn cf_complete(
    store: StoreHandle,
    claim: Lent<cf_claim>,
    handler: cf_handler,
    context: Context,
    reply: Place<cf_reply>,
) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("reply", reply)?, store.get()?);
        let held = Source::of(claim)?.held()?;
        let reply = open.raw().complete(&held, &mut open.settings.deciding(handler, context)?)?;
        out.build(|backing| cf_reply::new(&reply, u32::MAX, backing))
    })
}

/// Ends a claim from cf_begin() whose work was not done, so that a retry may run. `undo` returns what was
/// reserved, and may be NULL if nothing was.
#[unsafe(no_mangle)]
pub extern "C" fn cf_release(
    store: StoreHandle,
    claim: Lent<cf_claim>,
    undo: cf_handler,
    context: Context,
) -> cf_code {
    call(|| {
        let (open, held) = (store.get()?, Source::of(claim)?.held()?);
        with_undo(&open, undo, context, |undo| open.raw().release(&held, undo))
    })
}

/// Ends a claim whose outcome is unknown with the receipt that `handler` decides. Its result has the version
/// that the claim began with.
#[unsafe(no_mangle)]
pub extern "C" fn cf_settle(
    store: StoreHandle,
    claim: Lent<cf_claim>,
    handler: cf_handler,
    context: Context,
    reply: Place<cf_reply>,
) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("reply", reply)?, store.get()?);
        let source = Source::of(claim)?;
        let (claim, version) = (source.claim(), source.claim().result_version());
        let handler = &mut open.settings.deciding(handler, context)?;
        let reply = open.raw().settle(claim, version, handler)?;
        out.build(|backing| cf_reply::new(&reply, version, backing))
    })
}

/// Ends a claim whose outcome is unknown by saying that its work was not done and never will be, so that a
/// retry may run. `undo` is as for cf_release().
#[unsafe(no_mangle)]
pub extern "C" fn cf_settle_nothing_happened(
    store: StoreHandle,
    claim: Lent<cf_claim>,
    undo: cf_handler,
    context: Context,
) -> cf_code {
    call(|| {
        let (open, source) = (store.get()?, Source::of(claim)?);
        with_undo(&open, undo, context, |undo| {
            open.raw().settle_nothing_happened(source.claim(), undo)
        })
    })
}

fn with_undo(
    open: &Open,
    undo: cf_handler,
    context: Context,
    end: impl FnOnce(Option<raw::Write<'_>>) -> std::result::Result<(), Error>,
) -> Result {
    let Some(undo) = undo else { return Ok(end(None)?) };
    Ok(end(Some(&mut |tx| {
        open.settings.write(tx, |tx| undo(tx, context)).map_err(BoxError::from)
    }))?)
}

/// Settles a claim as a cf_handler decides an operation, or with cf_nothing_happened() or cf_expire(). If it
/// calls none of these, the claim stays as it is.
pub type cf_settler =
    Option<extern "C-unwind" fn(tx: Tx, claim: &cf_claim, context: Context) -> cf_code>;

/// Calls `settle` for every claim whose outcome is unknown, as a daemon does when it starts. One that fails
/// holds up no other, and the call then ends with CF_NOT_SETTLED.
#[unsafe(no_mangle)]
pub extern "C" fn cf_settle_all(
    store: StoreHandle,
    settle: cf_settler,
    context: Context,
) -> cf_code {
    call(|| {
        let (open, settle) = (store.get()?, required("handler", settle)?);
        open.raw().settle_all(None, &mut |claim, tx| {
            let mut backing = Backing::default();
            let claim = Source::Listed(Box::new(claim.clone())).show(&mut backing);
            Ok(open.settings.run(tx, |tx| settle(tx, &claim, context))?)
        })?;
        Ok(())
    })
}

/// Is given each claim in turn, and may call the store. It returns CF_OK to go on, or CF_STOP.
pub type cf_claim_visitor =
    Option<extern "C-unwind" fn(claim: &cf_claim, context: Context) -> cf_code>;

/// Shows `visit` every open claim, in no order.
#[unsafe(no_mangle)]
pub extern "C" fn cf_claims(
    store: StoreHandle,
    visit: cf_claim_visitor,
    context: Context,
) -> cf_code {
    call(|| {
        let (open, visit) = (store.get()?, required("visitor", visit)?);
        for claim in open.raw().claims()? {
            let mut backing = Backing::default();
            if !goes_on(visit(&Source::Listed(Box::new(claim?)).show(&mut backing), context))? {
                break;
            }
        }
        Ok(())
    })
}

/// What a store knows of an id.
#[repr(C)]
pub enum cf_state {
    /// Nothing with this id has been committed. An attempt may still be on its way.
    CF_STATE_NOT_SEEN,
    /// It has a receipt.
    CF_STATE_RECORDED,
    /// It has a claim whose lease is running.
    CF_STATE_PROCESSING,
    /// It has a claim whose work may or may not have been done.
    CF_STATE_OUTCOME_UNKNOWN,
    /// It is too old for the store to tell, and will not run.
    CF_STATE_EXPIRED,
}

/// The status of an id.
#[repr(C)]
pub struct cf_status {
    /// What the store knows.
    state: cf_state,
    /// The reply that a retry would get, or NULL.
    reply: *const cf_reply,
    /// Its claim, or NULL.
    claim: *const cf_claim,
    /// The key of the operation that has resolved its review, or NULL.
    resolved_by: *const c_char,
    /// If the store has ever lost or forgotten ids, CF_STATE_NOT_SEEN holds only from this time on. Otherwise
    /// it is INT64_MIN.
    not_seen_since_ms: i64,
}

/// Says what became of an operation, and runs nothing.
#[unsafe(no_mangle)]
pub extern "C" fn cf_get_status(
    store: StoreHandle,
    scope: Text,
    key: Text,
    status: Place<cf_status>,
) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("status", status)?, store.get()?);
        let status = open.raw().status(&OperationId::new(scope.get("scope")?, key.get("key")?)?)?;
        out.build(|backing| Ok(cf_status::new(status, backing)))
    })
}

impl cf_status {
    fn new(status: Status, backing: &mut Backing) -> Self {
        let only = |state| {
            let (reply, claim, resolved_by) = (ptr::null(), ptr::null(), ptr::null());
            Self { state, reply, claim, resolved_by, not_seen_since_ms: i64::MIN }
        };
        let mut claimed = |state, claim| {
            let claim = Source::Listed(claim).show(backing);
            Self { claim: backing.one(claim), ..only(state) }
        };
        match status {
            Status::Processing(claim) => claimed(cf_state::CF_STATE_PROCESSING, claim),
            Status::OutcomeUnknown(claim) => claimed(cf_state::CF_STATE_OUTCOME_UNKNOWN, claim),
            Status::Recorded(evidence) => {
                let reply = cf_reply::of_receipt(&evidence.receipt, backing);
                let resolved_by =
                    evidence.resolved_by.map_or(ptr::null(), |key| backing.text(&key));
                Self { reply: backing.one(reply), resolved_by, ..only(cf_state::CF_STATE_RECORDED) }
            }
            Status::NotSeen { since, .. } => Self {
                not_seen_since_ms: since.map_or(i64::MIN, |since| since.unix_millis()),
                ..only(cf_state::CF_STATE_NOT_SEEN)
            },
            _ => only(cf_state::CF_STATE_EXPIRED),
        }
    }
}
