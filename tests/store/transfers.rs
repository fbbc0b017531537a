//! Backup, restore, export and import.

use std::path::Path;

use counterfoil::{
    Access, Ages, Clock, DatedKeys, Error, Keep, Operation, Options, Overwrite, Status, Store,
    Sweeping, Verdict,
};

use crate::support::{
    DAY, MINUTE, PRESENT, STOCK, Shop, adjust, adjustment, assert_matches, dated_key, id, numbered,
};

/// A shop with every stage, both kinds of tombstone, a horizon, links and a pin; and its keys.
fn varied() -> (Shop, Vec<String>) {
    let shop = Shop::with_policy(|policy| {
        let policy =
            policy.with_rule(Some("ping"), Some(Verdict::Accepted), Keep::new(MINUTE, MINUTE));
        policy
            .with_rule(Some("gold"), None, Keep::new(DAY, 30 * DAY))
            .with_dated_keys(DatedKeys::On)
            .with_disk_budget(Some(1 << 30))
    });
    let mut keys: Vec<_> =
        numbered("gone", 20).chain((0..20).map(|serial| dated_key(PRESENT, serial))).collect();
    shop.add_each(keys.clone());
    shop.review("open").unwrap();
    shop.age(23 * DAY);
    shop.execute(adjustment("compact", 1).detail("dropped"), 1).unwrap();
    shop.review("settled").unwrap();
    shop.execute(adjustment("fix \u{1f527}", 1).resolves("settled").corrects("compact"), 1)
        .unwrap();
    let ping = dated_key(shop.clock.wall(), 0);
    shop.execute(Operation::new(id(&ping), "ping", ()), 1).unwrap();
    shop.age(7 * DAY);
    shop.execute(
        Operation::new(id("full").issued_at(shop.clock.wall()), "adjust", -99).detail("kept"),
        -99,
    )
    .unwrap();
    keys.extend(
        ["open", "compact", "settled", "fix \u{1f527}", &ping, "full", "never sent"]
            .map(String::from),
    );
    assert_eq!(shop.stages(), [2, 3, 21]);
    (shop, keys)
}

fn options(shop: &Shop) -> Options {
    Options::new().clock(shop.clock.clone()).sweeping(Sweeping::Never).verify_on_open(true)
}

/// Requires the copy to answer as the shop does, now and after both have aged.
fn assert_same(shop: &Shop, keys: &[String], copy: &Path) {
    let copy = options(shop).open(copy).unwrap();
    let seen = |store: &Store| {
        let (stats, snapshot) = (store.stats().unwrap(), store.snapshot().unwrap());
        let statuses: Vec<_> = keys.iter().map(|key| store.status(&id(key)).unwrap()).collect();
        let counts = (
            stats.full,
            stats.compact,
            stats.tombstones.count,
            stats.forgotten,
            stats.pinned,
            stats.revision,
        );
        (
            statuses,
            counts,
            stats.horizon,
            stats.clock,
            store.policy().unwrap(),
            snapshot.row(STOCK, "bolt").unwrap(),
        )
    };
    assert_eq!(seen(&copy), seen(&shop.store));

    let replay = copy.execute(adjustment("compact", 1), |_| panic!("ran twice")).unwrap();
    assert_eq!(replay.receipt().epoch(), shop.store.snapshot().unwrap().epoch());
    assert_ne!(replay.epoch(), replay.receipt().epoch());

    for store in [&copy, &shop.store] {
        store.execute(adjustment("later", 1).resolves("open"), |tx| adjust(tx, 1)).unwrap();
    }
    assert_eq!(shop.age(30 * DAY), copy.sweep(Ages::ByStoreTime).unwrap());
    assert_eq!(seen(&copy), seen(&shop.store));
    assert!(copy.verify().unwrap().is_sound());
}

#[test]
fn a_restore_keeps_everything_under_a_new_epoch() {
    let ((shop, keys), directory) = (varied(), tempfile::tempdir().unwrap());
    let [backup, first, second] =
        ["backup", "first", "second"].map(|name| directory.path().join(name));
    assert_eq!(
        shop.store.backup(&backup, Overwrite::Never).unwrap(),
        shop.store.snapshot().unwrap().revision()
    );
    let restore = |to| options(&shop).restore(&backup, to, Overwrite::Never).unwrap();
    assert_ne!(restore(&first), restore(&second));
    assert_same(&shop, &keys, &first);
}

#[test]
fn a_backup_that_is_put_to_use_as_it_is_starts_an_epoch_too() {
    let ((shop, keys), directory) = (varied(), tempfile::tempdir().unwrap());
    let backup = directory.path().join("backup");
    shop.store.backup(&backup, Overwrite::Never).unwrap();
    let reader = options(&shop).access(Access::ReadOnly).open(&backup).unwrap();
    assert_eq!(reader.snapshot().unwrap().epoch(), shop.store.snapshot().unwrap().epoch());
    assert_matches!(
        reader.execute(adjustment("new", 1), |_| panic!("ran on a reader")),
        Err(Error::ReadOnly)
    );
    drop(reader);
    assert_same(&shop, &keys, &backup);
}

#[test]
fn work_after_a_backup_is_lost_with_its_receipt_and_runs_again() {
    let (shop, directory) = (Shop::new(), tempfile::tempdir().unwrap());
    let [backup, restored] = ["backup", "restored"].map(|name| directory.path().join(name));
    shop.store.backup(&backup, Overwrite::Never).unwrap();
    let lost = shop.adjust("k", 1).unwrap();
    let epoch = options(&shop).restore(&backup, &restored, Overwrite::Never).unwrap();

    let store = options(&shop).open(&restored).unwrap();
    assert_matches!(store.status(&id("k")), Ok(Status::NotSeen { .. }));
    let again = store.execute(adjustment("k", 1), |tx| adjust(tx, 1)).unwrap();
    assert_eq!(
        (again.is_replay(), again.receipt().epoch(), again.outcome()),
        (false, epoch, lost.outcome())
    );
}

#[cfg(feature = "export")]
mod export {
    use super::*;

    fn exported(store: &Store) -> String {
        let mut export = Vec::new();
        store.export(&mut export).unwrap();
        String::from_utf8(export).unwrap()
    }

    #[test]
    fn an_import_keeps_everything_under_a_new_epoch() {
        let ((shop, keys), directory) = (varied(), tempfile::tempdir().unwrap());
        let imported = directory.path().join("imported");
        Options::new()
            .import(exported(&shop.store).as_bytes(), &imported, Overwrite::Never)
            .unwrap();
        assert_same(&shop, &keys, &imported);
    }

    #[test]
    fn imported_tombstones_fill_directories_of_their_own_which_sweeps_merge() {
        let shop =
            Shop::with(|options| counterfoil::unstable::with_directory_entries(options, 32_768));
        let future = crate::support::after(PRESENT, 10 * DAY);
        shop.store.update_policy(|policy| policy.with_dated_keys(DatedKeys::On)).unwrap();
        for part in 0..7 {
            let dated = (0..7000).map(|serial| dated_key(future, part * 7000 + serial));
            shop.add_each(numbered(&part.to_string(), 3000).chain(dated));
        }
        shop.age(30 * DAY);
        shop.adjust("kept", 1).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let imported = directory.path().join("imported");
        Options::new()
            .import(exported(&shop.store).as_bytes(), &imported, Overwrite::Never)
            .unwrap();

        shop.clock.advance(DAY / 2);
        let copy = options(&shop).open(&imported).unwrap();
        shop.clock.advance(10 * DAY);
        assert_eq!(copy.sweep(Ages::ByStoreTime).unwrap().tombstones_forgotten, 49_000);
        drop(copy);
        let copy = options(&shop).open(&imported).unwrap();
        assert!(numbered("3", 3000).all(|key| copy.status(&id(&key)).unwrap() == Status::Expired));
        assert_matches!(copy.status(&id("kept")), Ok(Status::Recorded(_)));
        assert_eq!(copy.stats().unwrap().tombstones.count, 21_000);
    }

    #[test]
    fn an_export_that_is_cut_short_or_edited_is_refused_with_its_line() {
        let (export, directory) = (exported(&varied().0.store), tempfile::tempdir().unwrap());
        let lines: Vec<_> = export.lines().collect();
        let message_for = |text: String| {
            let error = Options::new()
                .import(text.as_bytes(), directory.path().join("new"), Overwrite::Never)
                .unwrap_err();
            assert_eq!(directory.path().read_dir().unwrap().count(), 0);
            error.to_string()
        };
        for at in 0..lines.len() {
            let with = |line: &[&str]| [&lines[..at], line, &lines[at + 1..]].concat().join("\n");
            let cases = [
                (lines[..at].iter().map(|line| format!("{line}\n")).collect(), at + 1, "cut short"),
                (with(&[&lines[at][..lines[at].len() - 3]]), at + 1, "cut short"),
                (with(&[&lines[at].replacen(':', ": ", 1)]), at + 1, "edited"),
                (with(&[lines[at], lines[at]]), at + 2, "added"),
            ];
            let removed = (at + 1 < lines.len()).then(|| (with(&[]), at + 1, "removed"));
            for (text, line, cause) in cases.into_iter().chain(removed) {
                let message = message_for(text);
                assert!(
                    message.starts_with(&format!("invalid export: line {line}: "))
                        && message.contains(cause),
                    "{message}"
                );
            }
        }

        let newer = r#"{"counterfoil_export":{"version":2}"#;
        let newer = format!(r#"{newer},"crc":"{:08x}"}}"#, crc32fast::hash(newer.as_bytes()));
        assert!(message_for(newer).contains("version 2 needs a newer release"));
        let endless = Options::new().import(
            std::io::repeat(b'x'),
            directory.path().join("new"),
            Overwrite::Never,
        );
        assert_matches!(endless, Err(Error::Invalid { reason, .. }) if reason.contains("longer than the limit"));
    }
}

#[test]
fn a_store_that_appears_during_a_backup_is_not_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let target = directory.path().join("target");
    let appearing = target.clone();
    let shop = Shop::with(|options| {
        counterfoil::unstable::with_directory_entries(options, 4096)
            .progress(move |_| drop(Store::open(&appearing).unwrap()))
    });
    shop.add_each(numbered("k", 5000));
    assert_matches!(
        shop.store.backup(&target, Overwrite::Allowed),
        Err(Error::UnusableFile { reason: counterfoil::FileProblem::Exists, .. })
    );
    assert_eq!(Store::open(&target).unwrap().snapshot().unwrap().revision().get(), 0);
}
