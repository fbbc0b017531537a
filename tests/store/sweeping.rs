//! Sweeps that the store starts by itself, and the archive.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use counterfoil::{Ages, Clock, DatedKeys, Error, Keep, Sweeping, unstable};

use crate::support::{DAY, HOUR, Shop, adjustment, assert_matches, dated_key, numbered};

#[test]
fn a_process_that_lives_for_a_moment_sweeps_as_it_opens() {
    let mut shop = Shop::with(|options| options.sweeping(Sweeping::BetweenCommits));
    shop.add_each(numbered("k", 20));
    shop.clock.advance(30 * DAY);
    shop.reopen();
    assert_eq!(shop.stages(), [0, 0, 20]);
}

#[test]
fn a_policy_given_at_open_comes_before_any_sweep() {
    let mut shop = Shop::with(|options| options.sweeping(Sweeping::BetweenCommits));
    shop.add_each(numbered("k", 20));
    shop.clock.advance(30 * DAY);
    shop.options = shop.options.clone().update_policy(|policy| policy.with_keep(Keep::FOREVER));
    shop.reopen();
    assert_eq!(shop.stages(), [20, 0, 0]);
}

#[test]
fn an_idle_store_sweeps_on_its_own_thread() {
    let (archived, was_archived) = channel();
    let shop = Shop::with(|options| {
        options.sweeping(Sweeping::Always).archive(move |it| Ok(archived.send(it.len())?))
    });
    shop.execute(adjustment("a", 1).detail("note"), 1).unwrap();
    shop.clock.advance(8 * DAY);
    assert_eq!(was_archived.recv_timeout(Duration::from_secs(300)), Ok(1));
    // Taking a turn waits for the step to end.
    shop.store.update_policy(|policy| policy).unwrap();
    assert_eq!(shop.stages(), [0, 1, 0]);
}

#[test]
fn under_full_load_with_dated_keys_and_restarts_the_file_levels_off() {
    let mut shop = Shop::with(|options| {
        let options =
            unstable::with_directory_entries(options, 2048).sweeping(Sweeping::BetweenCommits);
        options.update_policy(|it| {
            it.with_dated_keys(DatedKeys::Required).with_keep(Keep::new(HOUR, 10 * HOUR))
        })
    });
    let mut sizes = Vec::new();
    for hour in 0..100 {
        for _ in 0..10 {
            shop.add_each((0..64).map(|serial| dated_key(shop.clock.wall(), serial)));
            shop.clock.advance(HOUR / 10);
        }
        if hour % 7 == 0 {
            shop.reopen();
        }
        if hour % 10 == 9 {
            let stats = shop.store.stats().unwrap();
            assert!(
                stats.full.count + stats.compact.count < 6400 + 1024 && stats.tombstones.count == 0,
                "{stats:?}"
            );
            sizes.push((stats.live_bytes, stats.file_bytes));
        }
    }
    let (live, file) =
        sizes[1..4].iter().fold((0, 0), |most, size| (most.0.max(size.0), most.1.max(size.1)));
    assert!(sizes.iter().all(|size| size.0 < live * 6 / 5 && size.1 <= file * 2), "{sizes:?}");
    assert_eq!(shop.bolts(), 64_000);
}

#[test]
fn a_backlog_is_swept_in_short_steps_between_commits() {
    let shop = Shop::with(|options| {
        unstable::with_directory_entries(options, 4096).sweeping(Sweeping::BetweenCommits)
    });
    shop.add_each(numbered("old", 10_000));
    shop.clock.advance(31 * DAY);
    let mut swept = 0;
    for round in 0..100 {
        shop.add_each(numbered(&round.to_string(), 64));
        let now = shop.store.counters().swept.tombstoned;
        // Two cursors, and one commit for two steps.
        assert!(now - swept <= 4 * 1024);
        swept = now;
    }
    assert_eq!(swept, 10_000);
}

#[test]
fn directories_left_sparse_by_pins_are_merged() {
    let shop = Shop::with(|options| {
        unstable::with_directory_entries(options, 256)
            .update_policy(|it| it.with_dated_keys(DatedKeys::On))
    });
    for round in 0..40 {
        shop.review(&format!("review-{round}")).unwrap();
        shop.add_each((0..255).map(|serial| dated_key(shop.clock.wall(), round * 255 + serial)));
    }
    shop.age(30 * DAY);
    let stats = shop.store.stats().unwrap();
    // Forty segments would take a page of parity each.
    assert_eq!((stats.full.count, stats.forgotten), (40, 10_200));
    assert!(stats.live_bytes <= 40 << 10, "{stats:?}");
    assert!(shop.review("review-17").unwrap().is_replay());
}

#[test]
fn detail_is_dropped_only_once_the_archive_has_it() {
    let archive = Arc::new(Mutex::new(None));
    let taken = archive.clone();
    let shop = Shop::with(|options| {
        options.archive(move |receipts| {
            let details =
                receipts.iter().map(|it| it.detail().unwrap().decode::<String>().unwrap());
            taken
                .lock()
                .unwrap()
                .as_mut()
                .map(|taken: &mut Vec<_>| taken.extend(details))
                .ok_or("offline".into())
        })
    });
    shop.execute(adjustment("retired", 1).detail("first"), 1).unwrap();
    shop.clock.advance(23 * DAY);
    shop.execute(adjustment("compacted", 1).detail("second"), 1).unwrap();
    shop.adjust("plain", 1).unwrap();
    shop.clock.advance(7 * DAY);

    assert_matches!(shop.store.sweep(Ages::ByStoreTime), Err(Error::Application(_)));
    assert_eq!(shop.stages(), [3, 0, 0]);
    *archive.lock().unwrap() = Some(Vec::new());
    shop.age(Duration::ZERO);
    shop.age(30 * DAY);
    assert_eq!(archive.lock().unwrap().as_deref().unwrap(), ["first", "second"]);
}

#[test]
fn a_store_that_requires_an_archive_drops_no_detail_without_one() {
    let mut shop = Shop::with(|options| options.sweeping(Sweeping::BetweenCommits));
    shop.store.update_policy(|policy| policy.with_archive_required(true)).unwrap();
    shop.execute(adjustment("a", 1).detail("note"), 1).unwrap();
    shop.clock.advance(30 * DAY);
    shop.reopen();
    assert_matches!(shop.store.counters().upkeep_error, Some(Error::Invalid { what: "sweep", .. }));
    assert_eq!(shop.stages(), [1, 0, 0]);
}

#[test]
fn a_snapshot_held_during_churn_shows_in_the_statistics() {
    let shop = Shop::new();
    let held = shop.store.snapshot().unwrap();
    numbered("k", 300).for_each(|key| drop(shop.adjust(&key, 1).unwrap()));
    let stats = shop.store.stats().unwrap();
    assert!(stats.open_snapshots == 1 && stats.file_bytes > 10 * stats.live_bytes, "{stats:?}");
    drop(held);
    assert_eq!(shop.store.stats().unwrap().open_snapshots, 0);
}

#[test]
fn sweeps_keep_up_with_large_receipts() {
    let shop = Shop::with(|options| {
        unstable::with_directory_entries(options, 4096).sweeping(Sweeping::BetweenCommits)
    });
    for day in 0..60 {
        let operations = numbered(&day.to_string(), 20)
            .map(|key| adjustment(&key, 1).detail("d".repeat(20_000)))
            .collect::<Vec<_>>();
        shop.store.execute_batch(operations, |_, tx| shop.handle(tx, 1)).unwrap();
        shop.clock.advance(DAY);
    }
    assert!(shop.stages()[0] <= 9 * 20, "{:?}", shop.stages());
}

#[test]
fn resolving_old_reviews_does_not_starve_the_rest() {
    let shop = Shop::with(|options| {
        unstable::with_directory_entries(options, 32_768).sweeping(Sweeping::BetweenCommits)
    });
    numbered("review", 12).for_each(|key| drop(shop.review(&key).unwrap()));
    shop.age(30 * DAY);
    shop.add_each(numbered("old", 5000));
    shop.clock.advance(31 * DAY);
    for review in numbered("review", 12) {
        shop.execute(adjustment(&format!("fix-{review}"), 1).resolves(&review), 1).unwrap();
        shop.add_each(numbered(&review, 511));
    }
    assert_eq!(shop.stages()[2], 5012);
}

#[test]
fn a_sweep_ends_although_new_receipts_fall_due_between_its_steps() {
    let handle = Arc::new(Mutex::new(None::<counterfoil::Store>));
    let (shared, serial) = (handle.clone(), Mutex::new(0..50));
    let shop = Shop::with(|options| {
        options.update_policy(|it| it.with_keep(Keep::new(Duration::ZERO, DAY))).progress(
            move |_| {
                if let (Some(store), Some(serial)) =
                    (&*shared.lock().unwrap(), serial.lock().unwrap().next())
                {
                    store
                        .execute(adjustment(&serial.to_string(), 1), |tx| {
                            crate::support::adjust(tx, 1)
                        })
                        .unwrap();
                }
            },
        )
    });
    shop.adjust("first", 1).unwrap();
    *handle.lock().unwrap() = Some(shop.store.clone());
    let report = shop.store.sweep(Ages::ByStoreTime).unwrap();
    *handle.lock().unwrap() = None;
    assert_eq!((report.compacted, shop.stages()), (1, [1, 1, 0]));
}
