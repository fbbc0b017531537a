//! Files of older formats as their owner meets them: the tool reads them as they are, and converts them to write.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Place, additions, fixture};
use crate::tool::json_of;

/// The sound old files, each with its format.
const OLD: [(&str, u64); 5] = [
    ("format-1/closed.redb", 1),
    ("format-1/crashed.redb", 1),
    ("format-1/later-release.redb", 1),
    ("format-2/closed-without-journal.redb", 2),
    ("format-2/crashed-without-journal.redb", 2),
];

/// The reading commands that need neither the rows nor every page.
const LOOKUPS: [&str; 8] = [
    "get shop.db shop stated",
    "history shop.db shop",
    "scopes shop.db",
    "refusals shop.db",
    "outbox shop.db",
    "claims shop.db",
    "policy shop.db",
    "clock shop.db",
];

/// The format of a store, and whether it has a journal.
fn format_of(place: &Place, store: &str) -> (u64, bool) {
    let stats = json_of(place, &format!("stats {store}"));
    (stats["format"].as_u64().unwrap(), stats["journal_bytes"] != 0)
}

fn tool(place: &Place, arguments: &str) -> crate::support::Ran {
    place.run(&format!("counterfoil {arguments}"))
}

/// What a conversion must leave as it was, whatever the time is.
fn contents(place: &Place) -> (Value, [String; 3]) {
    let listings = ["history shop.db shop", "rows shop.db stock", "tables shop.db"];
    (
        json_of(place, "stats shop.db")["epoch"].clone(),
        listings.map(|listing| tool(place, &format!("{listing} --json")).succeeded().stdout),
    )
}

#[track_caller]
fn assert_is_still(place: &Place, name: &str) {
    assert!(fs::read(place.path("shop.db")).unwrap() == fixture(name), "{name} has changed");
}

#[test]
fn reading_commands_change_no_byte_and_their_copies_have_the_current_format() {
    for (name, format) in OLD {
        let place = Place::with_fixture(name);
        let others = [
            "tables shop.db",
            "rows shop.db stock",
            "verify shop.db",
            "sweep shop.db --dry-run",
            "backup shop.db backup.db",
            "restore shop.db restored.db",
            "salvage shop.db salvaged.db",
            "export shop.db | counterfoil import imported.db -",
        ];
        for command in LOOKUPS.into_iter().chain(others) {
            tool(&place, command).succeeded();
        }
        assert_eq!(format_of(&place, "shop.db"), (format, false));
        let stats = tool(&place, "stats shop.db").succeeded().stdout;
        let format = format.to_string();
        assert!(
            stats.lines().any(|line| line.split_whitespace().eq(["format", &format])),
            "{stats}"
        );
        assert_is_still(&place, name);

        let receipts = json_of(&place, "verify shop.db")["receipts"].clone();
        for copy in ["backup.db", "restored.db", "salvaged.db", "imported.db"] {
            assert_eq!(format_of(&place, copy), (3, true));
            assert_eq!(json_of(&place, &format!("verify {copy}"))["receipts"], receipts);
        }
        assert_eq!(place.files().len(), 5);
    }
}

#[test]
fn reading_commands_change_no_byte_of_a_damaged_old_file() {
    for (name, finding, remark) in [
        ("format-1/damaged.redb", "about 1 ids are lost without trace", "going on past damage"),
        ("format-1/damaged-rows.redb", "page 3 of the rows table is damaged", ""),
        ("format-2/damaged-without-journal.redb", "page 16 of the rows table is damaged", ""),
    ] {
        let place = Place::with_fixture(name);
        for command in LOOKUPS {
            tool(&place, command).ended(0, remark);
        }
        let named = tool(&place, "verify shop.db").ended(1, "").stdout;
        assert!(named.contains(finding), "{named}");
        assert_is_still(&place, name);
        assert_eq!(place.files(), ["shop.db"]);
    }
}

#[test]
fn upgrade_converts_and_says_so_once() {
    for (name, _) in OLD {
        let place = Place::with_fixture(name);
        let before = contents(&place);
        tool(&place, "upgrade shop.db").ended(0, "now has format 3");
        let converted = fs::read(place.path("shop.db")).unwrap();
        tool(&place, "upgrade shop.db").ended(0, "already has format 3");
        assert!(fs::read(place.path("shop.db")).unwrap() == converted);
        assert_eq!((format_of(&place, "shop.db"), contents(&place)), ((3, true), before));
        assert_eq!(place.files(), ["shop.db"]);
    }
    let place = Place::with_fixture(OLD[0].0);
    for upgraded in [true, false] {
        assert_eq!(
            json_of(&place, "upgrade shop.db"),
            json!({ "format": 3, "upgraded": upgraded })
        );
    }
    tool(&place, "upgrade missing.db").ended(2, "no such store");
    place.write("list", "bolts\n");
    tool(&place, "upgrade list").ended(2, "not a Counterfoil store");
}

#[test]
fn a_writing_command_converts() {
    let commands =
        ["compact shop.db", "compact shop.db --in-place", "policy shop.db --disk-budget 2GiB"];
    for ((name, _), command) in OLD.into_iter().zip(commands.into_iter().cycle()) {
        let place = Place::with_fixture(name);
        let before = contents(&place);
        tool(&place, command).succeeded();
        assert_eq!((format_of(&place, "shop.db"), contents(&place)), ((3, true), before));
        assert_eq!(place.files(), ["shop.db"]);
    }
}

#[test]
fn a_program_converts_its_store_and_goes_on() {
    let place = Place::with_fixture("format-1-clocks/idle-nights.redb");
    for replayed in ["false", "true"] {
        assert_eq!(place.apply(additions(0..10)).succeeded().column("replayed"), [replayed; 10]);
    }
    assert_eq!((format_of(&place, "shop.db"), place.total("shop.db")), ((3, true), 10));
}

#[test]
fn a_table_of_the_users_own_stops_a_conversion_by_name() {
    let name = "format-1/foreign-table.redb";
    let place = Place::with_fixture(name);
    for command in ["upgrade shop.db", "compact shop.db", "backup shop.db backup.db"] {
        tool(&place, command).ended(2, "a table \"mine\"");
    }
    assert_eq!(format_of(&place, "shop.db"), (1, false));
    assert_is_still(&place, name);
    assert_eq!(place.files(), ["shop.db"]);
}

#[test]
fn a_salvage_of_format_1_needs_consent_for_ids_that_are_lost_without_trace() {
    let name = "format-1/damaged.redb";
    let place = Place::with_fixture(name);
    tool(&place, "salvage shop.db new.db").ended(2, "--accept-lost-ids");
    let report = json_of(&place, "salvage shop.db new.db --accept-lost-ids");
    assert_eq!(
        (&report["untraced_ids"]["count"], &report["lost_receipts"]),
        (&json!(1), &json!(1))
    );
    assert_eq!(format_of(&place, "new.db"), (3, true));
    assert_is_still(&place, name);
}

#[test]
fn an_import_offers_no_choice_of_format() {
    tool(&Place::new(), "import new.db - --format 1").ended(2, "unexpected argument '--format'");
}

#[test]
fn a_stored_response_is_printed_only_with_detail() {
    let place = Place::with_fixture("format-2-intents/closed.redb");
    for command in [
        "get shop.db shop charge",
        "history shop.db shop",
        "--json get shop.db shop charge",
        "--json history shop.db shop",
    ] {
        let printed = |flag| place.run(&format!("counterfoil {command} {flag}")).succeeded().stdout;
        for private in ["charged", "text/plain"] {
            assert_eq!(
                [printed(""), printed("--detail")].map(|text| text.contains(private)),
                [false, true],
                "{command}"
            );
        }
        assert!(printed("").contains(r#""status":200"#), "{command}");
    }
}
