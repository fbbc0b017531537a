//! Puts one record of any kind, with a right checksum, into a sound store, and then uses that.
//! Such a record can make an answer wrong. It may not make the store panic, hang or run away.

use counterfoil::unstable::{self, MemoryVolume, RawRecord};
use counterfoil::{Ages, Compaction, Cursor, Error, Outcome, ResultType};

use crate::sample::{self, HOUR, NUMBERS, OPERATIONS, SAMPLE};

/// The first byte picks the record, and the rest is its new value.
pub fn check(input: &[u8]) {
    let Some((&pick, value)) = input.split_first() else { return };
    let RawRecord { table, key, .. } =
        SAMPLE.records[usize::from(pick) % SAMPLE.records.len()].clone();
    let value = unstable::with_checksum(table, &key, value).unwrap();
    let volume = MemoryVolume::holding(SAMPLE.file.clone());
    unstable::put_record(&volume, RawRecord { table, key, value }).unwrap();

    let (options, clock) = sample::options();
    let Ok(store) = unstable::open_on(&options, volume) else { return };
    let mut errors = vec![store.verify().err(), store.stats().err()];
    if let Ok(snapshot) = store.snapshot() {
        errors.push(snapshot.history("scope", Cursor::default(), 100).err());
        errors.extend(snapshot.range(NUMBERS, ..).map(Result::err));
    }
    for number in 0..OPERATIONS + 2 {
        errors.extend([
            store.status(&sample::id(number)).err(),
            sample::execute(&store, number).err(),
        ]);
    }
    for claim in store.claims().into_iter().flatten().flatten() {
        errors
            .push(store.settle(&claim, ResultType::default(), |_| Ok(Outcome::Accepted(0))).err());
    }
    for effect in store.effects("lane").into_iter().flatten() {
        errors.push(effect.and_then(|effect| store.confirm_effects(&[effect])).err());
    }
    clock.advance(40 * 24 * HOUR);
    errors.extend([store.sweep(Ages::ByStoreTime).err(), store.compact(Compaction::Rewrite).err()]);
    errors.extend([store.counters().upkeep_error, store.close().err()]);
    // The store contains panics, and would otherwise hide its own.
    assert!(!errors.iter().any(|error| matches!(error, Some(Error::Panicked(_)))), "{errors:?}");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(record, pick): (&RawRecord, u8)| {
        [&[pick], &record.value[..record.value.len() - 4]].concat()
    };
    SAMPLE.records.iter().zip(0..).map(seed).collect()
}

#[test]
fn the_sample_has_a_record_in_every_table() {
    let tables: std::collections::BTreeSet<_> =
        SAMPLE.records.iter().map(|record| record.table).collect();
    assert_eq!(tables.len(), 9, "{tables:?}");
}
