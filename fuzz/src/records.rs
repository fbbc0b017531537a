//! Puts one record of any kind, with a right checksum, into a sound store, and then uses that.
//! Such a record can make an answer wrong. It may not make the store panic, hang or run away.

use counterfoil::unstable::{self, MemoryVolume, RawRecord};

use crate::sample::SAMPLE;
use crate::usage;

/// A record's table, its key, and its value without the checksum.
type Unsealed<'a> = (&'static str, &'a [u8], &'a [u8]);

// Only damage and operators leave these kinds of record, so the sample has none. They are written
// out as `docs/format.md` describes them.
const LOST_ROWS: Unsealed = ("counterfoil.losses", &[0; 5], &[1, 0, 0]);
const LOST_IDS: Unsealed = ("counterfoil.losses", &[1, 0, 0, 0, 0], &[1, 1, 0, 0, 0, 0, 0]);
const GAP_IN_ROWS: Unsealed = ("counterfoil.gaps", &[0; 8], &[1, 6, 0, 0, 0, 3]);
const CHANGE: Unsealed = ("counterfoil.changes", &1_u64.to_be_bytes(), &{
    let mut begun = [0; 26];
    (begun[0], begun[1]) = (1, 1);
    begun
});

fn records() -> Vec<Unsealed<'static>> {
    let sampled = SAMPLE.records.iter();
    let sampled = sampled.map(|it| (it.table, &it.key[..], &it.value[..it.value.len() - 4]));
    sampled.chain([LOST_ROWS, LOST_IDS, GAP_IN_ROWS, CHANGE]).collect()
}

fn sample_with((table, key, value): Unsealed<'_>) -> MemoryVolume {
    let value = unstable::with_checksum(table, key, value).unwrap();
    let volume = MemoryVolume::holding(SAMPLE.file.clone());
    unstable::put_record(&volume, RawRecord { table, key: key.to_vec(), value }).unwrap();
    volume
}

/// The first byte picks the record, and the rest is its new value.
pub fn check(input: &[u8]) {
    let Some((&pick, value)) = input.split_first() else { return };
    let records = records();
    let (table, key, _) = records[usize::from(pick) % records.len()];
    usage::use_fully(sample_with((table, key, value)));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(pick, (_, _, value))| [&[u8::try_from(pick).unwrap()][..], value].concat();
    records().into_iter().enumerate().map(seed).collect()
}

#[test]
fn there_is_a_record_for_each_of_the_formats_tables() {
    let tables: std::collections::BTreeSet<_> = records().iter().map(|record| record.0).collect();
    assert_eq!(tables.len(), 17, "{tables:?}");
}

#[test]
fn the_store_reads_the_records_that_are_written_out() {
    let open = |record| unstable::open_on(&crate::sample::options().0, sample_with(record));
    let loss = |record| open(record).unwrap().accept_loss().unwrap().unwrap();
    // A record that is not understood would count as a loss of both rows and ids.
    for loss in [loss(LOST_ROWS), loss(GAP_IN_ROWS)] {
        assert_eq!((loss.row_ranges, loss.untraced_ids), (1, None));
    }
    assert_eq!(loss(LOST_IDS).untraced_ids.unwrap().count, 1);
    assert_eq!(open(CHANGE).unwrap().changes().unwrap()[0].number, 1);
}
