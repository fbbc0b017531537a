//! Puts one record of any kind, with a right checksum, into a sound store, and then uses that.
//! Such a record can make an answer wrong. It may not make the store panic, hang or run away.

use counterfoil::unstable::{self, MemoryVolume, RawRecord};

use crate::sample::SAMPLE;
use crate::usage;

/// The first byte picks the record, and the rest is its new value.
pub fn check(input: &[u8]) {
    let Some((&pick, value)) = input.split_first() else { return };
    let RawRecord { table, key, .. } =
        SAMPLE.records[usize::from(pick) % SAMPLE.records.len()].clone();
    let value = unstable::with_checksum(table, &key, value).unwrap();
    let volume = MemoryVolume::holding(SAMPLE.file.clone());
    unstable::put_record(&volume, RawRecord { table, key, value }).unwrap();

    usage::use_fully(volume);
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
    assert_eq!(tables.len(), 12, "{tables:?}");
}
