//! What the store has dropped leaves its file.

use std::fs;

use counterfoil::{
    Ages, Keys, Lease, ManualClock, Operation, Options, Outcome, RawBytes, Store, Table, unstable,
};

use crate::support::{DAY, HOUR, PRESENT, Shop, adjustment, id, numbered};

const NOTES: Table<u32, String> = Table::new("notes");

/// Text that no compression changes.
fn secret(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(32).collect()
}

/// The seeds of the secrets that are in a file.
fn found(file: &[u8], seeds: std::ops::Range<u64>) -> Vec<u64> {
    let wanted = std::collections::HashMap::<_, _>::from_iter(
        seeds.map(|seed| (secret(seed).into_bytes(), seed)),
    );
    let text = file.split(|byte| !byte.is_ascii_alphanumeric()).flat_map(|run| run.windows(32));
    Vec::from_iter(std::collections::BTreeSet::from_iter(
        text.filter_map(|bytes| wanted.get(bytes).copied()),
    ))
}

/// The secrets from 0 up to this are dropped by `drop_all`, and this one is kept.
const KEPT: u64 = 8;

fn store_all(store: &Store) {
    let operation = Operation::new(id("a"), "kind", ()).detail(secret(0));
    store
        .execute(operation, |tx| {
            Ok(tx.emit("lane", secret(1)).map(|_| Outcome::Accepted(secret(2)))?)
        })
        .unwrap();
    drop(store.begin(adjustment("claimed", 1).detail(secret(3)), Lease::new(HOUR)).unwrap());
    let large = secret(7).repeat(1000);
    let notes = [(4, secret(4)), (5, secret(5)), (6, secret(6)), (7, large), (8, secret(KEPT))];
    store
        .write(|tx| Ok(notes.iter().try_for_each(|(key, note)| tx.put(NOTES, key, note))?))
        .unwrap();
}

fn drop_all(store: &Store, clock: &ManualClock) {
    store.confirm_effects(&Vec::from_iter(store.lanes().unwrap().flatten())).unwrap();
    clock.advance(31 * DAY);
    store.sweep(Ages::ByStoreTime).unwrap();
    store.settle_nothing_happened(&store.claims().unwrap().next().unwrap().unwrap()).unwrap();
    let forget = |tx: &mut counterfoil::Transaction<'_>| {
        tx.remove(NOTES, 4)?;
        tx.put(NOTES, 5, &"anonymous".to_owned())?;
        Ok(tx.remove_range(NOTES, Keys::all().at_least(6).at_most(7))?)
    };
    store.write(forget).unwrap();
}

#[test]
fn it_is_gone_from_a_real_file_at_a_clean_close() {
    let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(PRESENT));
    let (path, options) = (directory.path().join("store"), Options::new().clock(clock.clone()));
    let secrets = || found(&fs::read(&path).unwrap(), 0..KEPT + 1);
    store_all(&options.open(&path).unwrap());
    assert_eq!(secrets(), Vec::from_iter(0..=KEPT));

    drop_all(&options.open(&path).unwrap(), &clock);
    assert_eq!(secrets(), [KEPT]);
    let store = options.verify_on_open(true).open(&path).unwrap();
    assert_eq!(store.snapshot().unwrap().get(NOTES, 8).unwrap(), Some(secret(KEPT)));
}

#[test]
fn it_is_gone_within_a_day_of_running_whether_the_store_is_idle_busy_or_keeps_crashing() {
    for life in ["idle", "busy", "crashing", "read"] {
        let mut shop = Shop::with_defaults();
        store_all(&shop.store);
        shop.reopen();
        drop_all(&shop.store, &shop.clock);
        let mut snapshot = (life == "read").then(|| shop.store.snapshot().unwrap());
        for hour in 0..24 {
            shop.clock.advance(HOUR);
            match life {
                "busy" => shop
                    .adjust(&hour.to_string(), 1)
                    .and_then(|_| unstable::finish_upkeep(&shop.store))
                    .unwrap(),
                "crashing" => shop = shop.restored_from(shop.volume.bytes()),
                _ => unstable::tick(&shop.store).unwrap(),
            }
            snapshot.take_if(|_| hour == 1);
        }
        assert_eq!(found(&shop.volume.bytes(), 0..KEPT + 1), [KEPT], "{life}");
    }
}

#[test]
fn no_page_that_stays_has_a_row_that_was_removed_from_it() {
    let (mut shop, mut random) = (Shop::with_defaults(), fastrand::Rng::with_seed(1));
    let mut kept = Vec::from_iter(0..2000);
    shop.store
        .write(|tx| Ok(kept.iter().try_for_each(|&key| tx.put(NOTES, key as u32, &secret(key)))?))
        .unwrap();
    for _ in 0..3 {
        shop.reopen();
        let removed = Vec::from_iter(kept.extract_if(.., |_| random.u8(..5) == 0));
        shop.store
            .write(|tx| Ok(removed.iter().try_for_each(|&key| tx.remove(NOTES, key as u32))?))
            .unwrap();
        shop.store.close().unwrap();
        assert_eq!(found(&shop.volume.bytes(), 0..2000), kept);
    }
}

#[test]
fn no_key_that_is_left_in_the_file_opens_an_erased_record_of_the_journal() {
    use chacha20::cipher::{KeyIvInit, StreamCipher};

    // As `docs/format.md` has it: a key follows three small numbers under `journal`, and is followed by a checksum.
    let opens_a_secret = |file: &[u8]| {
        let ring = file[2 * 4096..][..32 * 4096].chunks(4096).map(|block| &block[48..]);
        let pages = file[2 * 4096 + (4 << 20)..]
            .chunks(4096)
            .filter(|page| page.windows(7).any(|key| key == b"journal"));
        let candidates = pages.flat_map(|page| {
            page.windows(32).filter(|key| key.iter().filter(|&&byte| byte == 0).count() < 4)
        });
        candidates.into_iter().any(|key| {
            let key: [u8; 32] = key.try_into().unwrap();
            let mut stream = vec![0; 400];
            chacha20::ChaCha20::new(&key.into(), &[0; 12].into()).apply_keystream(&mut stream);
            let opened = |record: &[u8]| {
                Vec::from_iter(record.iter().zip(&stream).map(|(byte, key)| byte ^ key))
            };
            ring.clone().take(3).any(|record| !found(&opened(record), 0..1).is_empty())
        })
    };
    let shop = Shop::with_defaults();
    shop.store.write(|tx| Ok(tx.put(NOTES, 0, &secret(0))?)).unwrap();
    assert!(opens_a_secret(&shop.volume.bytes()));
    shop.store.write(|tx| Ok(tx.remove(NOTES, 0)?)).unwrap();
    shop.store.close().unwrap();
    assert!(!opens_a_secret(&shop.volume.bytes()));
}

#[test]
fn erasing_adds_less_than_a_tenth_to_what_a_lone_caller_writes() {
    const CALLS_A_DAY: u64 = 512;
    let (directory, clock) = (tempfile::tempdir().unwrap(), ManualClock::new(PRESENT));
    let options =
        Options::new().clock(clock.clone()).sweeping(counterfoil::Sweeping::BetweenCommits);
    let (store, mut erasing) = (options.open(directory.path().join("store")).unwrap(), 0);
    let (start, mut random) = (store.health().bytes_written, fastrand::Rng::with_seed(1));
    for day in 0..10 {
        for key in numbered(&day.to_string(), CALLS_A_DAY) {
            let operation = adjustment(&key, 1).detail(RawBytes(random.u128(..).to_le_bytes()));
            store.execute(operation, |tx| crate::support::adjust(tx, 1)).unwrap();
        }
        // This makes the checkpoint that so many calls are due anyway.
        assert!(store.verify().unwrap().is_sound());
        let before = store.health().bytes_written;
        clock.advance(DAY);
        unstable::tick(&store).unwrap();
        erasing += store.health().bytes_written - before;
    }
    let others = store.health().bytes_written - start - erasing;
    println!("erasing wrote {erasing} bytes, beside {others}");
    assert!(erasing > 0 && erasing * 10 < others, "{erasing} beside {others}");
}
