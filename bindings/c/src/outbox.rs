//! Taking effects out of the outbox, in the program's own event loop.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::Mutex;
use std::time::Duration;

use counterfoil::{Backoff, Delivery, Effect, Failure as Undelivered, PolledRelay, Relay, raw};

use crate::error::{Failure, Result, call, cf_code, goes_on};
use crate::memory::{Backing, Out, Place, assert_shareable};
use crate::options::{age, given};
use crate::pointers::{Context, Text, required};
use crate::store::{StoreHandle, without_signals};

/// Hands out a store's effects: at least once, and in the order of their commits within each lane. It keeps
/// the store open. A store has one at a time.
pub struct cf_relay(PolledRelay);

/// Settings for a relay.
#[derive(Default)]
#[repr(C)]
pub struct cf_relay_options {
    /// How many effects may be out at once, each of another lane. Default: 8.
    concurrency: usize,
    /// The first wait after a failure. Each further one is twice as long. Default: 100 ms.
    first_wait_ms: u64,
    /// The longest wait. Default: 30 s.
    longest_wait_ms: u64,
    /// Parks an effect once it has failed this often. Default: never.
    park_after_attempts: u32,
}

/// An effect that a handler has emitted.
#[repr(C)]
pub struct cf_effect {
    /// A UUID that is the same at every attempt. Send it along, so that the receiver can drop duplicates.
    id: *const c_char,
    /// Its lane.
    lane: *const c_char,
    /// The bytes to send. A NUL follows them.
    body: *const c_char,
    /// How many they are.
    size: usize,
    /// The scope of the operation that emitted it.
    scope: *const c_char,
    /// The key of that operation.
    key: *const c_char,
    /// How many attempts have failed.
    attempts: u32,
    /// Why the last one failed or why it is parked, or NULL.
    last_error: *const c_char,
    /// The library's own.
    internal: *const c_void,
}

/// What `internal` points to in an effect that was taken from a relay.
type Attempt = Mutex<Option<Delivery>>;

const _: () = assert_shareable::<cf_relay>();

impl cf_effect {
    fn new(effect: &Effect, backing: &mut Backing) -> Self {
        Self {
            id: backing.text(&effect.id().to_string()),
            lane: backing.text(effect.lane()),
            body: backing.bytes(effect.body()),
            size: effect.body().len(),
            scope: backing.text(effect.operation().scope()),
            key: backing.text(effect.operation().key()),
            attempts: effect.attempts(),
            last_error: effect.last_error().map_or(ptr::null(), |error| backing.text(error)),
            internal: ptr::null(),
        }
    }

    fn finish(&self, outcome: std::result::Result<(), Undelivered>) -> Result {
        // SAFETY: The caller passes an effect that the library has made and that is still alive, or a copy of
        // one. This field is NULL, or `cf_relay_take` has set it to an `Attempt` that lives as long.
        let attempt = unsafe { self.internal.cast::<Attempt>().as_ref() };
        let delivery = attempt.and_then(|attempt| attempt.lock().ok()?.take());
        let reason = "it is not from cf_relay_take, or has been answered for already";
        delivery.ok_or_else(|| Failure::invalid("effect", reason))?.finish(outcome);
        Ok(())
    }
}

/// Starts a relay. `options` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn cf_relay_start(
    store: StoreHandle,
    options: Option<&cf_relay_options>,
    relay: Place<cf_relay>,
) -> cf_code {
    call(|| {
        let (out, defaults) = (Out::new("relay", relay)?, cf_relay_options::default());
        let options = options.unwrap_or(&defaults);
        let first = age(options.first_wait_ms).unwrap_or(Duration::from_millis(100));
        let longest = age(options.longest_wait_ms).unwrap_or(Duration::from_secs(30).max(first));
        let mut relay = Relay::new(&store.get()?.store).backoff(Backoff::new(first, longest));
        if let Some(concurrency) = given(options.concurrency) {
            relay = relay.concurrency(concurrency);
        }
        if let Some(attempts) = given(options.park_after_attempts) {
            relay = relay.park_after_attempts(attempts);
        }
        out.give(cf_relay(without_signals(|| Ok(relay.spawn_polled()?))?), ());
        Ok(())
    })
}

/// A descriptor that is readable while cf_relay_take() has an effect or an error to give, or -1 for NULL. Wait
/// for it with poll, epoll or select. Do not read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn cf_relay_fd(relay: Option<&cf_relay>) -> c_int {
    relay.map_or(-1, |relay| relay.0.as_fd().as_raw_fd())
}

/// Gives an effect that is due, or NULL, and never waits. Send it, at once or later, and then call
/// cf_effect_delivered() or cf_effect_failed(). Until then its lane gives no other. Freeing it without either
/// counts as CF_FAILURE_LATER. An error means that the relay has ended.
#[unsafe(no_mangle)]
pub extern "C" fn cf_relay_take(relay: Option<&cf_relay>, effect: Place<cf_effect>) -> cf_code {
    call(|| {
        let out = Out::new("effect", effect)?;
        let Some(delivery) = required("relay", relay)?.0.take()? else { return Ok(()) };
        out.build(|backing| {
            let effect = cf_effect::new(delivery.effect(), backing);
            Ok(cf_effect { internal: backing.internal(Attempt::new(Some(delivery))), ..effect })
        })
    })
}

/// Says that the receiver has taken an effect for good. This never waits for the disk, so after a crash the
/// last effects come again.
#[unsafe(no_mangle)]
pub extern "C" fn cf_effect_delivered(effect: Option<&cf_effect>) -> cf_code {
    call(|| required("effect", effect)?.finish(Ok(())))
}

/// Why an effect was not delivered, which decides what the relay does.
pub type cf_failure = u32;

/// The receiver is down. Every lane waits, and one effect at a time is tried for as long as it takes.
pub const CF_FAILURE_UNREACHABLE: cf_failure = 1;
/// This effect may get through later. Its lane waits, and the others go on.
pub const CF_FAILURE_LATER: cf_failure = 2;
/// The receiver will never take this effect. It is parked, and its lane waits for a person.
pub const CF_FAILURE_REFUSED: cf_failure = 3;
/// It may be the effect or the receiver, as with HTTP's 502. The relay tries other lanes to find out.
pub const CF_FAILURE_AMBIGUOUS: cf_failure = 4;

/// Says that an effect was not delivered, or may not have been. The relay waits at least `retry_after_ms`
/// before the next attempt.
#[unsafe(no_mangle)]
pub extern "C" fn cf_effect_failed(
    effect: Option<&cf_effect>,
    failure: cf_failure,
    reason: Text,
    retry_after_ms: u64,
) -> cf_code {
    call(|| {
        // A reason often quotes the receiver, whose bytes must not keep the failure from being noted.
        let reason = String::from_utf8_lossy(required("reason", reason.bytes())?);
        let mut failure = match failure {
            CF_FAILURE_UNREACHABLE => Undelivered::unreachable(reason),
            CF_FAILURE_LATER => Undelivered::later(reason),
            CF_FAILURE_REFUSED => Undelivered::refused(reason),
            CF_FAILURE_AMBIGUOUS => Undelivered::ambiguous(reason),
            other => return Err(Failure::invalid("failure", format!("{other} is no cf_failure"))),
        };
        if let Some(wait) = age(retry_after_ms) {
            failure = failure.with_retry_after(wait);
        }
        required("effect", effect)?.finish(Err(failure))
    })
}

/// Records what has been delivered, ends the relay, and says whether that went well. An effect that is still
/// out comes again from the next relay. The handle must still be freed.
#[unsafe(no_mangle)]
pub extern "C" fn cf_relay_stop(relay: Option<&cf_relay>) -> cf_code {
    call(|| Ok(required("relay", relay)?.0.stop()?))
}

/// Gives the number of effects in the outbox. A relay records deliveries within about 50 ms.
#[unsafe(no_mangle)]
pub extern "C" fn cf_effect_count(
    store: StoreHandle,
    count: Option<&mut MaybeUninit<u64>>,
) -> cf_code {
    call(|| {
        required("count", count)?.write(store.get()?.raw().effect_count()?);
        Ok(())
    })
}

/// Is given each effect in turn, and may call the store. It returns CF_OK to go on, or CF_STOP.
pub type cf_effect_visitor =
    Option<extern "C-unwind" fn(effect: &cf_effect, context: Context) -> cf_code>;

/// Shows `visit` every effect that is parked.
#[unsafe(no_mangle)]
pub extern "C" fn cf_parked_effects(
    store: StoreHandle,
    visit: cf_effect_visitor,
    context: Context,
) -> cf_code {
    call(|| {
        let (open, visit) = (store.get()?, required("visitor", visit)?);
        for effect in open.raw().parked_effects()? {
            if !goes_on(visit(&cf_effect::new(&effect?, &mut Backing::default()), context))? {
                break;
            }
        }
        Ok(())
    })
}

/// Lets the parked effect with this id be delivered again.
#[unsafe(no_mangle)]
pub extern "C" fn cf_retry_effect(store: StoreHandle, id: Text) -> cf_code {
    call(|| change_effect(store, &id, raw::Store::retry_effect))
}

/// Gives up the effect with this id, which is then not handed out again. The rest of its lane goes on.
#[unsafe(no_mangle)]
pub extern "C" fn cf_drop_effect(store: StoreHandle, id: Text) -> cf_code {
    call(|| change_effect(store, &id, raw::Store::drop_effect))
}

fn change_effect(
    store: StoreHandle,
    id: &Text,
    change: fn(&raw::Store, &Effect) -> counterfoil::Result<()>,
) -> Result {
    let (open, id) = (store.get()?, id.get("effect id")?.parse()?);
    let missing = || Failure::invalid("effect id", format_args!("{id} is not in the outbox"));
    Ok(change(open.raw(), &open.raw().effect(id)?.ok_or_else(missing)?)?)
}
