//! Runs a handler, and gives it the calls that decide its operation.
//!
//! A `cf_tx *` is a serial number and no address. It is looked up among the handlers that are running on
//! this thread, so one that is kept too long or used on another thread is an error.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::iter::successors;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use counterfoil::{Decision, Encoded, Limits, Outcome, Rejection, Review, Settlement, raw};

use crate::error::{Failure, Result, call, cf_code, contain};
use crate::options::Tables;
use crate::pointers::{Context, Text, array, required, texts};
use crate::value::cf_value;

/// A handler's access to the tables and the outbox. It sees its own writes, which commit with the receipt.
/// If any call on it fails, so does the operation, whatever the handler returns.
#[expect(dead_code, reason = "only C names it")]
pub struct cf_tx;

/// Decides an operation, with cf_accept(), cf_reject() or cf_needs_review(), and returns CF_OK. If it
/// returns anything else, nothing is stored and a retry runs it afresh. One handler runs at a time, so it
/// should be quick. It may not call its own store.
pub type cf_handler = Option<extern "C-unwind" fn(tx: Tx, context: Context) -> cf_code>;

/// What C has as a `cf_tx *`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Tx(*mut c_void);

/// What a handler needs of its store.
pub(crate) struct Settings {
    pub tables: Tables,
    pub limits: Limits,
}

/// A handler that is running.
pub(crate) struct Running<'a, 't> {
    pub tx: &'a mut raw::Transaction<'t>,
    pub settings: &'a Settings,
    decision: Option<Settlement<Encoded>>,
    failure: Option<Failure>,
}

/// One of this thread's handlers. There are several if a handler has called another store.
struct Frame<'a, 't> {
    id: Tx,
    running: RefCell<Running<'a, 't>>,
    outer: *const c_void,
}

thread_local! {
    /// The innermost frame, or NULL.
    static INNERMOST: Cell<*const c_void> = const { Cell::new(ptr::null()) };
}

impl Drop for Frame<'_, '_> {
    fn drop(&mut self) {
        INNERMOST.set(self.outer);
    }
}

impl Settings {
    /// Runs a handler, and returns what it has decided.
    pub fn run(
        &self,
        tx: &mut raw::Transaction<'_>,
        handler: impl FnOnce(Tx) -> cf_code,
    ) -> Result<Option<Settlement<Encoded>>> {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        // It is odd, so that it is never NULL.
        let id = Tx(ptr::without_provenance_mut(SERIAL.fetch_add(2, Relaxed) | 1));
        let running = RefCell::new(Running { tx, settings: self, decision: None, failure: None });
        let frame = Frame { id, running, outer: INNERMOST.get() };
        INNERMOST.set(ptr::from_ref(&frame).cast());
        let returned = handler(id);
        let running = &mut *frame.running.borrow_mut();
        running.failure.take().map_or_else(|| Failure::check_returned(returned), Err)?;
        if id.misuse().load(Relaxed) == id.0.addr() {
            return Err(Failure::invalid("transaction", "another thread has tried to use it"));
        }
        Ok(running.decision.take())
    }

    /// Runs a handler that may decide its operation.
    pub fn may_decide(
        &self,
        tx: &mut raw::Transaction<'_>,
        handler: impl FnOnce(Tx) -> cf_code,
    ) -> Result<Option<Outcome<Encoded>>> {
        match self.run(tx, handler)? {
            Some(Settlement::Decided(outcome)) => Ok(Some(outcome)),
            Some(_) => Err(Failure::invalid("handler", "only cf_settle_all takes that decision")),
            None => Ok(None),
        }
    }

    /// Runs a handler that must decide its operation.
    pub fn decide(
        &self,
        tx: &mut raw::Transaction<'_>,
        handler: impl FnOnce(Tx) -> cf_code,
    ) -> Result<Outcome<Encoded>> {
        let undecided = "it has called none of cf_accept, cf_reject and cf_needs_review";
        self.may_decide(tx, handler)?.ok_or_else(|| Failure::invalid("handler", undecided))
    }

    /// The caller's handler, which must decide its operation, as the store takes one.
    pub fn deciding(
        &self,
        handler: cf_handler,
        context: Context,
    ) -> Result<impl FnMut(&mut raw::Transaction<'_>) -> Decision<Encoded>> {
        let handler = required("handler", handler)?;
        Ok(move |tx: &mut raw::Transaction<'_>| Ok(self.decide(tx, |tx| handler(tx, context))?))
    }

    /// Runs a handler that only writes.
    pub fn write(
        &self,
        tx: &mut raw::Transaction<'_>,
        handler: impl FnOnce(Tx) -> cf_code,
    ) -> Result {
        let decided = |_| Err(Failure::invalid("handler", "it has no operation to decide"));
        self.run(tx, handler)?.map_or(Ok(()), decided)
    }
}

impl Tx {
    /// Lends the transaction to `step`, which must call no callback. A failure is the operation's too.
    pub(crate) fn with<T>(self, step: impl FnOnce(&mut Running<'_, '_>) -> Result<T>) -> Result<T> {
        // SAFETY: The list holds only frames that are alive further up this thread's stack: each takes itself
        // off when it is dropped, none is moved, and the header forbids a callback to leave in any way but
        // by returning. They are only ever shared. `step` must work for any lifetimes, so it can neither keep
        // a frame's references nor put shorter ones in.
        let frame = |frame: *const c_void| unsafe { frame.cast::<Frame<'_, '_>>().as_ref() };
        let innermost = frame(INNERMOST.get());
        let own = successors(innermost, |inner| frame(inner.outer)).find(|frame| frame.id == self);
        let done = match own {
            Some(own) => contain(|| step(&mut own.running.borrow_mut())),
            None if self.0.is_null() => required("transaction", None),
            None => {
                self.misuse().store(self.0.addr(), Relaxed);
                Err(Failure::invalid("transaction", "its handler is not running on this thread"))
            }
        };
        // A handler that has passed the wrong transaction must not commit without this step either.
        if let (Err(failure), Some(frame)) = (&done, own.or(innermost)) {
            frame.running.borrow_mut().failure.get_or_insert(failure.clone());
        }
        done
    }

    /// Holds this transaction's number once another thread has tried to use it.
    fn misuse(self) -> &'static AtomicUsize {
        static MISUSED: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];
        &MISUSED[self.0.addr() / 2 % MISUSED.len()]
    }

    fn decide(self, decision: impl FnOnce(usize) -> Result<Settlement<Encoded>>) -> cf_code {
        call(|| {
            self.with(|running| {
                let decision = decision(running.settings.limits.result_bytes)?;
                let twice = |_| Err(Failure::invalid("handler", "it has decided twice"));
                running.decision.replace(decision).map_or(Ok(()), twice)
            })
        })
    }
}

/// Accepts the operation with this result.
#[unsafe(no_mangle)]
pub extern "C" fn cf_accept(tx: Tx, result: cf_value) -> cf_code {
    tx.decide(|most| Ok(Settlement::Decided(Outcome::Accepted(result.encode("result", most)?))))
}

/// Rejects the operation for good under a `rule` of yours, with whatever would `help` to correct it.
#[unsafe(no_mangle)]
pub extern "C" fn cf_reject(tx: Tx, rule: Text, help: cf_value) -> cf_code {
    tx.decide(|most| {
        let rejection = Rejection::new(rule.get("rule")?, help.encode("help", most)?)?;
        Ok(Settlement::Decided(Outcome::Rejected(rejection)))
    })
}

/// Leaves the operation to a person, with the `base` that it assumed, what came `between` that and now,
/// and the names of the possible `resolutions`. A later operation `resolves` it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cf_needs_review(
    tx: Tx,
    base: cf_value,
    between: cf_value,
    resolutions: *const Text,
    count: usize,
) -> cf_code {
    tx.decide(|most| {
        // SAFETY: By the header's rules, `count` strings are lent for the call.
        let names = texts("resolution", unsafe { array("resolutions", resolutions, count) }?)?;
        let review =
            Review::new(base.encode("base", most)?, between.encode("value", most)?, &names)?;
        Ok(Settlement::Decided(Outcome::NeedsReview(review)))
    })
}

/// Says, in a handler of cf_settle_all(), that the claim's work was not done, so that a retry may run.
#[unsafe(no_mangle)]
pub extern "C" fn cf_nothing_happened(tx: Tx) -> cf_code {
    tx.decide(|_| Ok(Settlement::NothingHappened))
}

/// Says, in a handler of cf_settle_all(), that nobody will find out. Retries get CF_EXPIRED.
#[unsafe(no_mangle)]
pub extern "C" fn cf_expire(tx: Tx) -> cf_code {
    tx.decide(|_| Ok(Settlement::Expired))
}

/// Adds an effect to the outbox, to commit with the handler's writes. A relay then delivers its bytes at
/// least once, after the earlier effects of its `lane`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cf_emit(tx: Tx, lane: Text, body: *const c_void, size: usize) -> cf_code {
    call(|| {
        tx.with(|running| {
            // SAFETY: By the header's rules, `size` bytes are lent for the call.
            let body: &[u8] = unsafe { array("body", body.cast(), size) }?;
            // The store refuses a body of this length, so a longer one need not be copied whole.
            let body = &body[..size.min(running.settings.limits.write_bytes + 1)];
            Ok(running.tx.emit(lane.get("lane")?, body.to_vec()).map(drop)?)
        })
    })
}

/// Gives the store's best date, in milliseconds since 1970. After a boot with no clock, it goes on from the
/// last good one.
#[unsafe(no_mangle)]
pub extern "C" fn cf_tx_date(tx: Tx, date_ms: Option<&mut MaybeUninit<i64>>) -> cf_code {
    call(|| {
        tx.with(|running| {
            required("date", date_ms)?.write(running.tx.date().unix_millis());
            Ok(())
        })
    })
}
