//! How a store is faring.

use std::ffi::c_char;

use crate::error::{call, cf_code};
use crate::memory::{Out, Place};
use crate::store::StoreHandle;

/// Something that a person should see to.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct cf_concern {
    /// A name that never changes: "unavailable", "full", "loss", "parked-effects", "unknown-outcomes",
    /// "doubted-date", "blocked-dates", "budget-filling" or "disk-filling".
    name: *const c_char,
    /// A sentence for a log.
    message: *const c_char,
}

/// How a store is faring. A number that cannot be known at present is -1.
#[repr(C)]
pub struct cf_health {
    /// "running", "limited", "recovering", "full", "halted" or "closed".
    condition: *const c_char,
    /// What waits for a person, the gravest first.
    concerns: *const cf_concern,
    /// How many those are. A store that has none is well.
    concern_count: usize,
    /// Whether it has met damage since it was opened, repaired or not.
    has_seen_damage: bool,
    /// The bytes that its records take.
    live_bytes: i64,
    /// The bytes that its file takes.
    disk_bytes: i64,
    /// Its disk budget, or -1 if it has none.
    disk_budget_bytes: i64,
    /// The room that is left on its filesystem.
    free_bytes: i64,
    /// How long the oldest effect in the outbox has waited.
    oldest_effect_ms: i64,
    /// The effects that are parked.
    parked_effects: i64,
    /// The claims whose outcome is unknown.
    unknown_outcomes: i64,
    /// The operations that have got a new receipt since it was opened.
    first_seen: u64,
    /// The retries that have got their receipt since then.
    replays: u64,
    /// The bytes that it has written to its file since then.
    bytes_written: u64,
}

/// Gives the store's health. A store that is failing has one too.
#[unsafe(no_mangle)]
pub extern "C" fn cf_get_health(store: StoreHandle, health: Place<cf_health>) -> cf_code {
    call(|| {
        let (out, open) = (Out::new("health", health)?, store.get()?);
        open.raw().check_caller()?;
        let (health, counters) = (open.raw().health(), open.raw().counters());
        out.build(|backing| {
            let concerns = Vec::from_iter(health.concerns().iter().map(|concern| cf_concern {
                name: backing.text(concern.name()),
                message: backing.text(&concern.to_string()),
            }));
            Ok(cf_health {
                condition: backing.text(&health.condition.to_string()),
                concern_count: concerns.len(),
                concerns: backing.array(&concerns),
                has_seen_damage: health.has_seen_damage,
                live_bytes: number(health.space.map(|space| space.live_bytes)),
                disk_bytes: number(health.space.map(|space| space.disk_bytes)),
                disk_budget_bytes: number(health.disk_budget),
                free_bytes: number(health.free_bytes),
                oldest_effect_ms: number(health.oldest_effect_age.map(|age| age.as_millis())),
                parked_effects: number(health.parked_effects),
                unknown_outcomes: number(health.unknown_outcomes),
                first_seen: counters.first_seen,
                replays: counters.replays,
                bytes_written: health.bytes_written,
            })
        })
    })
}

/// Lets the store go on without the rows and ids that damage has taken for good, which the concern "loss"
/// reports. Those rows then read as absent, and a retry of such an id runs again.
#[unsafe(no_mangle)]
pub extern "C" fn cf_accept_loss(store: StoreHandle) -> cf_code {
    call(|| Ok(store.get()?.raw().accept_loss().map(drop)?))
}

fn number(number: Option<impl TryInto<i64>>) -> i64 {
    number.map_or(-1, |number| number.try_into().unwrap_or(i64::MAX))
}
