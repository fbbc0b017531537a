//! Asks everything of a store that a fuzzer has tampered with.

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{Ages, Clock, Compaction, Cursor, Error, HistoryQuery, Outcome, ResultType};

use crate::sample::{self, HOUR, NUMBERS, OPERATIONS};

pub fn use_fully(volume: MemoryVolume) {
    let (options, clock) = sample::options();
    let Ok(store) = unstable::open_on(&options, volume) else { return };
    let mut errors = vec![store.verify().err(), store.stats().err(), store.health().error];
    errors.extend([store.changes().err(), store.lost_rows().err(), store.clock().err()]);
    errors.extend(store.parked_effects().into_iter().flatten().map(Result::err));
    if let Ok(snapshot) = store.snapshot() {
        errors.push(snapshot.history("scope", Cursor::default(), 100).err());
        let since = HistoryQuery::new().since(clock.wall()).newest_first();
        errors.extend([snapshot.search(&since, None, 100).err(), snapshot.scopes().err()]);
        errors.extend(
            snapshot.untyped_rows("numbers", &["r"]).into_iter().flatten().map(Result::err),
        );
        errors.extend(snapshot.range(NUMBERS, ..).map(Result::err));
    }
    for number in 0..OPERATIONS + 2 {
        errors.extend([
            store.status(&sample::id(number)).err(),
            sample::execute(&store, number).err(),
            store.execute(sample::operation(number, 99), |_| Ok(Outcome::Accepted(0))).err(),
        ]);
    }
    for claim in store.claims().into_iter().flatten().flatten() {
        errors
            .push(store.settle(&claim, ResultType::default(), |_| Ok(Outcome::Accepted(0))).err());
    }
    for effect in store.effects("lane").into_iter().flatten() {
        errors.push(effect.and_then(|effect| store.confirm_effects(&[effect])).err());
    }
    errors.push(store.accept_loss().err());
    clock.advance(40 * 24 * HOUR);
    errors.extend([store.sweep(Ages::ByStoreTime).err(), store.compact(Compaction::Rewrite).err()]);
    errors.extend([store.counters().upkeep_error, store.close().err()]);
    // The store contains panics, and would otherwise hide its own.
    assert!(!errors.iter().any(|error| matches!(error, Some(Error::Panicked(_)))), "{errors:?}");
}
