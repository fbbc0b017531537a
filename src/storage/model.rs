//! Random edits, checkpoints and crashes against a plain map.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use fastrand::Rng;

use super::area::Area;
use super::database::Database;
use super::edits::Edits;
use super::frame::encode_onto;

use super::memory::MemoryVolume;
use super::packed::{Numbered, PackedRows, Packer};
use super::records::Records;
use super::scan::End;
use super::settings::Settings;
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
fn key(area: Area, random: &mut Rng) -> Vec<u8> {
    if area == Area::Log {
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

fn edit(area: Area, model: &mut Model, edits: &mut Edits, random: &mut Rng) {
    let (a, b, value) = (
        key(area, random),
        key(area, random),
        Vec::from_iter((0..random.usize(..90)).map(|_| random.u8(..))),
    );
    match random.u8(..20) {
        0 if a < b => {
            model.retain(|key, _| !(&a..&b).contains(&key));
            edits.clear(area, a..b);
        }
        1..4 => {
            let run: Model =
                (0..random.u8(1..99)).map(|_| (key(area, random), value.clone())).collect();
            edits.fill(area, Records::from_iter(&run));
            model.extend(run);
        }
        4..10 => {
            model.remove(&a);
            edits.remove(area, a);
        }
        _ => {
            model.insert(a.clone(), value.clone());
            edits.put(area, (a, value));
        }
    }
}

fn compare(area: Area, tables: &Tables, model: &Model, random: &mut Rng) {
    let reader = tables.read(area);
    assert_eq!(reader.count().unwrap(), model.len() as u64);
    let tally = |wanted: &dyn Fn(&[u8]) -> bool| {
        let sizes =
            model.iter().filter(|it| wanted(it.1)).map(|it| (it.0.len() + it.1.len()) as u64);
        Tally { count: sizes.clone().count() as u64, bytes: sizes.sum() }
    };
    let (all, compact) = (tally(&|_| true), tally(&|value| value.len() % 3 == 0));
    match area {
        Area::Log => assert_eq!(tables.log_tally(PLAIN_PACKER).unwrap(), LogTally { all, compact }),
        _ => assert_eq!(tables.row_tally().unwrap(), all),
    }
    for _ in 0..8 {
        let mut bound = || match (key(area, random), random.u8(..5)) {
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
        let key = key(area, random);
        assert_eq!(reader.get(&key, |it| Ok(it.to_vec())).unwrap().as_ref(), model.get(&key));
    }
}

#[test]
fn every_snapshot_reads_as_the_map_did_when_it_was_taken() {
    let settings = Settings { runner: Runner::Deferred, ..Settings::new(PLAIN_PACKER) };
    for (seed, area) in (0..6).zip([Area::Rows, Area::Log].repeat(3)) {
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
                (0..random.u8(1..20)).for_each(|_| edit(area, &mut model, &mut edits, random));
                database.commit(&edits).unwrap();
                held.push((database.tables().unwrap(), model.clone()));
            }
            held.iter().for_each(|(tables, model)| compare(area, tables, model, random));
            volume = MemoryVolume::holding(volume.bytes());
        }
    }
}
