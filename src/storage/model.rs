//! A model test: random edits, checkpoints and crashes, compared with a plain map.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use fastrand::Rng;

use super::database::Database;
use super::disk::memory::MemoryVolume;
use super::edits::Edits;
use super::frame::encode_onto;
use super::packed::{Numbered, PackedRows, Packer};
use super::settings::Settings;
use super::table::{End, Records, TableId};
use super::tables::Tables;
use super::totals::{LogTally, Tally};
use super::volume::Volume;
use crate::task::Runner;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Writes each record as it is.
const PLAIN_PACKER: Packer = Packer {
    pack: |records, _| {
        let mut rows = PackedRows::default();
        for record in records {
            encode_onto(&mut rows.bytes, record);
            rows.end_row(record.1, (PLAIN_PACKER.is_compact)(*record));
        }
        rows
    },
    unpack: |mut rows, _, wanted, out| {
        while !rows.is_empty() {
            let ((position, value), read): (Numbered<'_>, _) =
                bincode::borrow_decode_from_slice(rows, bincode::config::standard()).ok()?;
            rows = &rows[read..];
            wanted.contains(&position).then(|| out.push(&position.to_be_bytes(), value));
        }
        Some(())
    },
    is_compact: |(_, value)| value.len() % 3 == 0,
};

/// Some keys differ only past the part that the overlay keeps inline, or only in their length.
fn key(table: TableId, random: &mut Rng) -> Vec<u8> {
    if table == TableId::Log {
        return (random.u64(..400) * 3 + random.u64(..3) / 2 * 9000).to_be_bytes().to_vec();
    }
    let number = random.u16(..400);
    [
        &[7; 17][..usize::from(number % 2) * 17],
        &(number / 4).to_be_bytes(),
        &[0][..usize::from(number % 4 / 2)],
    ]
    .concat()
}

/// Makes one random edit, in both `edits` and the model.
fn edit(table: TableId, model: &mut Model, edits: &mut Edits, random: &mut Rng) {
    let (a, b, value) = (
        key(table, random),
        key(table, random),
        Vec::from_iter((0..random.usize(..90)).map(|_| random.u8(..))),
    );
    match random.u8(..20) {
        0 if a < b => {
            model.retain(|key, _| !(&a..&b).contains(&key));
            edits.clear(table, a..b);
        }
        1..4 => {
            let run: Model =
                (0..random.u8(1..99)).map(|_| (key(table, random), value.clone())).collect();
            edits.fill(table, Records::from_iter(&run));
            model.extend(run);
        }
        4..10 => {
            model.remove(&a);
            edits.remove(table, a);
        }
        _ => {
            model.insert(a.clone(), value.clone());
            edits.put(table, (a, value));
        }
    }
}

/// Checks a snapshot's totals, scans and lookups against the model.
fn compare(table: TableId, tables: &Tables, model: &Model, random: &mut Rng) {
    let reader = tables.read(table);
    assert_eq!(reader.count().unwrap(), model.len() as u64);
    let tally = |wanted: &dyn Fn(&[u8]) -> bool| {
        let sizes = model
            .iter()
            .filter(|(_, value)| wanted(value))
            .map(|(key, value)| (key.len() + value.len()) as u64);
        Tally { count: sizes.clone().count() as u64, bytes: sizes.sum() }
    };
    let (all, compact) = (tally(&|_| true), tally(&|value| value.len() % 3 == 0));
    match table {
        TableId::Log => {
            assert_eq!(tables.log_tally(PLAIN_PACKER).unwrap(), LogTally { all, compact })
        }
        _ => assert_eq!(tables.row_tally().unwrap(), all),
    }
    for _ in 0..8 {
        let mut bound = || match (key(table, random), random.u8(..5)) {
            (_, 0) => Unbounded,
            (key, 1 | 2) => Included(key),
            (key, _) => Excluded(key),
        };
        let keys = (bound(), bound());
        let expected =
            model.clone().into_iter().filter(|(key, _)| RangeBounds::contains(&keys, key));
        let (expected, mut found) = (Vec::from_iter(expected), Vec::new());
        let collect = |key: &[u8], value: &[u8]| {
            found.push((key.to_vec(), value.to_vec()));
            Ok(())
        };
        reader.each(keys.clone(), collect).unwrap();
        assert_eq!(found, expected);
        assert_eq!(reader.end(keys.clone(), End::First).unwrap().as_ref(), expected.first());
        assert_eq!(reader.end(keys, End::Last).unwrap().as_ref(), expected.last());
        let key = key(table, random);
        assert_eq!(reader.get(&key, |value| Ok(value.to_vec())).unwrap().as_ref(), model.get(&key));
    }
}

#[test]
fn every_snapshot_reads_as_the_map_did_when_it_was_taken() {
    let settings = Settings { runner: Runner::Deferred, ..Settings::new(PLAIN_PACKER) };
    for (seed, table) in (0..6).zip([TableId::Rows, TableId::Log].repeat(3)) {
        let (random, mut volume) = (&mut Rng::with_seed(seed), MemoryVolume::default());
        let (draft, journal_bytes) = (volume.draft().unwrap(), Some((32 << 10) << (seed % 3)));
        Database::build(draft.disk(), Vec::new(), Settings { journal_bytes, ..settings }, |_| {
            Ok(())
        })
        .unwrap();
        draft.publish(false).unwrap();
        let mut model = Model::new();
        for _ in 0..4 {
            let mut database = Database::open(&volume, settings).unwrap();
            let mut held = vec![(database.tables().unwrap(), model.clone())];
            for _ in 0..30 {
                let mut edits = Edits::default();
                (0..random.u8(1..20)).for_each(|_| edit(table, &mut model, &mut edits, random));
                database.commit(&edits).unwrap();
                held.push((database.tables().unwrap(), model.clone()));
            }
            held.iter().for_each(|(tables, model)| compare(table, tables, model, random));
            // Copying the bytes while the database is open simulates a killed process.
            volume = MemoryVolume::holding(volume.bytes());
        }
    }
}
