//! `counterfoil salvage`.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Place, additions};

/// Zeroes the pages that have the receipt of this line, in a store of format 1.
fn lose(place: &Place, line: u64) -> Vec<u8> {
    let (mut bytes, key) = (fs::read(place.path("shop.db")).unwrap(), format!("op-{line}\0"));
    let pages = bytes
        .chunks_mut(4096)
        .filter(|page| page.windows(key.len()).any(|it| it == key.as_bytes()));
    assert!(pages.map(|page| page.fill(0)).count() > 0);
    place.write("shop.db", &bytes);
    bytes
}

#[test]
fn ids_that_are_lost_without_trace_need_consent() {
    let place = Place::with_format_1();
    place.apply(additions(0..2000)).succeeded();
    let damaged = lose(&place, 1000);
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
    assert!((1..64).contains(&count) && refused["untraced_ids"]["since"].is_string());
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
fn a_salvage_that_is_killed_leaves_nothing_and_is_run_again() {
    let (place, mut random) = (Place::with_format_1(), fastrand::Rng::with_seed(1));
    place.apply(additions(0..40_000)).succeeded();
    let (damaged, mut kills) = (lose(&place, 5000), 0);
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
        let kill_at = random.u64(..7 << 20);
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
