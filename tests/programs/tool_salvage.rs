//! `counterfoil salvage` and `counterfoil accept-loss`.

use std::fs;
use std::ops::Range;
use std::process::Stdio;

use counterfoil::unstable;
use serde_json::json;

use crate::support::{Place, additions, blocks_with, places_of};

/// Zeroes the pages of `shop.db` in which `find` names a place, and returns the file.
fn lose(place: &Place, find: impl FnOnce(&[u8]) -> Vec<Range<usize>>) -> Vec<u8> {
    let mut bytes = fs::read(place.path("shop.db")).unwrap();
    for record in find(&bytes) {
        bytes[record.start / 4096 * 4096..record.end.next_multiple_of(4096)].fill(0);
    }
    place.write("shop.db", &bytes);
    bytes
}

/// Where the file has the second trace of the newest ids, or has had it.
fn second_traces(file: &[u8]) -> Vec<Range<usize>> {
    places_of(file, |key, value| {
        let body = &value[..value.len().saturating_sub(4)];
        unstable::with_checksum("counterfoil.tail", key, body).unwrap() == value
    })
}

#[test]
fn ids_that_are_lost_without_trace_need_consent() {
    let place = Place::new();
    place.apply(additions(0..2000)).succeeded();
    let damaged = lose(&place, |file| [blocks_with(file, 1000), second_traces(file)].concat());
    assert!(
        place
            .run("counterfoil verify shop.db")
            .ended(1, "")
            .stdout
            .contains("of the log table is damaged")
    );

    let refused = place
        .run("counterfoil salvage shop.db new.db --json")
        .ended(2, "--accept-lost-ids")
        .lines()
        .remove(0);
    let count = refused["untraced_ids"]["count"].as_u64().unwrap();
    assert!((1..=256).contains(&count) && refused["untraced_ids"]["since"].is_string());
    assert_eq!(place.files(), ["input", "shop.db"]);

    let report = place
        .run("counterfoil salvage shop.db new.db --json --accept-lost-ids")
        .succeeded()
        .lines()
        .remove(0);
    assert_eq!(
        (&report["untraced_ids"], &report["lost_rows"]),
        (&refused["untraced_ids"], &json!([]))
    );
    assert!(report["new_epoch"].is_string() && fs::read(place.path("shop.db")).unwrap() == damaged);
    place.run("counterfoil verify new.db").succeeded();
    place.run("inventory apply new.db input").succeeded();
    assert_eq!(place.total("new.db"), 2000 + count);

    place.run("counterfoil salvage shop.db new.db").ended(2, "already exists");
    place.run("counterfoil salvage input other.db").ended(2, "not a Counterfoil store");
    place.run("counterfoil salvage missing other.db").ended(2, "no such store");
}

#[test]
fn one_command_accepts_a_loss_in_place() {
    let place = Place::new();
    place.apply(additions(0..2000)).succeeded();
    lose(&place, |file| [blocks_with(file, 1000), second_traces(file)].concat());
    place.apply(additions(2000..2001));
    assert_eq!(place.total("shop.db"), 2000);

    let accepted =
        place.run("counterfoil accept-loss shop.db --json").succeeded().lines().remove(0);
    assert!((1..=256).contains(&accepted["untraced_ids"]["count"].as_u64().unwrap()));
    place.apply(additions(2000..2001)).succeeded();
    assert_eq!(place.total("shop.db"), 2001);
    let again = place.run("counterfoil accept-loss shop.db").succeeded();
    assert!(again.stderr.contains("there is no loss to accept"), "{}", again.stderr);
}

#[test]
fn a_salvage_that_is_killed_leaves_nothing_and_is_run_again() {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(1));
    place.apply(additions(0..40_000)).succeeded();
    let (damaged, mut kills) = (lose(&place, |file| blocks_with(file, 5000)), 0);
    let draft_bytes = || {
        let draft = place.files().into_iter().find(|name| name.ends_with(".draft"))?;
        fs::metadata(place.path(&draft))
            .ok()
            .map(|it| std::os::unix::fs::MetadataExt::blocks(&it) * 512)
    };
    for _ in 0..6 {
        let mut salvage = place
            .command("exec counterfoil salvage shop.db new.db --force")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let kill_at = random.u64(..6 << 20);
        while salvage.try_wait().unwrap().is_none() && draft_bytes() < Some(kill_at) {}
        salvage.kill().unwrap();
        kills += u64::from(!salvage.wait().unwrap().success());
        assert!(
            !place.path("new.db").exists()
                || place.run("counterfoil verify new.db").status == Some(0)
        );
    }
    let report = place.run("counterfoil salvage shop.db new.db --force").succeeded().stdout;
    assert!(kills > 0 && report.contains("receipts, whose ids are expired"), "{report}");
    assert!(fs::read(place.path("shop.db")).unwrap() == damaged);
    assert_eq!(
        place.run("counterfoil get new.db s op-5000 --json").ended(1, "").column("status"),
        ["expired"]
    );
    place.run("inventory apply new.db input");
    assert_eq!(place.total("new.db"), 40_000);
}
