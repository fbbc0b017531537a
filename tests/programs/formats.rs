//! Formats as an owner meets them: keeping one, raising it, and rolling firmware back.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use counterfoil::{Options, Store, Table};

use crate::support::{Place, additions};
use crate::tool::json_of;

fn format_of(place: &Place, store: &str) -> u64 {
    json_of(place, &format!("stats {store}"))["format"].as_u64().unwrap()
}

/// Applies some operations to `shop.db`, and kills the program once it has answered them.
fn apply_and_kill(place: &Place, program: &str, numbers: std::ops::Range<u64>) {
    let mut command = place.command(&format!("exec {program} apply shop.db -"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(additions(numbers.clone()).as_bytes()).unwrap();
    let answers = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(answers.zip(numbers.clone().skip(1)).count() + 1, numbers.count());
    child.kill().and_then(|()| child.wait()).unwrap();
}

#[test]
fn a_store_keeps_its_format_until_it_is_upgraded() {
    let place = Place::with_format_1();
    place.apply(additions(0..100)).succeeded();
    let contents = || {
        (
            place.run("counterfoil export shop.db").succeeded().stdout,
            json_of(&place, "stats shop.db")["epoch"].clone(),
        )
    };
    for format in [1, 2] {
        let commands = [
            "backup shop.db backup.db --force",
            "restore backup.db restored.db --force",
            "compact shop.db",
        ];
        commands.iter().for_each(|it| _ = place.run(&format!("counterfoil {it}")).succeeded());
        assert_eq!(
            ["shop.db", "backup.db", "restored.db"].map(|it| format_of(&place, it)),
            [format; 3]
        );
        let before = contents();
        assert_eq!(json_of(&place, "upgrade shop.db")["upgraded"], format == 1);
        assert_eq!((format_of(&place, "shop.db"), contents()), (2, before));
    }
    for (flag, format) in [("", 2), ("--format 1", 1)] {
        let import = format!("counterfoil import new.db - --force {flag}");
        place.run(&format!("counterfoil export shop.db | {import}")).succeeded();
        assert_eq!((format_of(&place, "new.db"), place.total("new.db")), (format, 100));
    }
    place.run("counterfoil import x.db - --format 3").ended(2, "the formats are 1 and 2");
    place.run("counterfoil upgrade missing.db").ended(2, "no such store");
}

/// `.ci/build-first-release` prints the folder.
fn first_release() -> (String, String) {
    let folder = std::env::var("FIRST_RELEASE").expect("FIRST_RELEASE names its programs' folder");
    (format!("{folder}/inventory"), format!("{folder}/counterfoil"))
}

#[test]
#[ignore = "needs the first release's programs"]
fn a_store_of_format_1_goes_back_and_forth_between_releases() {
    let (place, (old_inventory, old_tool)) = (Place::new(), first_release());
    for (round, program) in (0..8).zip([&old_inventory[..], "inventory"].repeat(4)) {
        let (start, end) = (round * 100, round * 100 + 100);
        if round % 4 >= 2 {
            apply_and_kill(&place, program, start..end);
        }
        place.write("input", additions(0..end));
        let answers = place.run(&format!("{program} apply shop.db input")).succeeded();
        let new = answers.column("replayed").iter().filter(|it| *it == "false").count();
        assert_eq!(new, if round % 4 >= 2 { 0 } else { 100 });
        place.write("input", additions(0..1).replace("item-0", "other"));
        assert_eq!(
            place.run("inventory apply shop.db input --explain").column("status"),
            ["mismatch"]
        );
        place.run(&format!("counterfoil compact shop.db && counterfoil clock shop.db --vouch && {old_tool} verify shop.db")).succeeded();
        assert_eq!((format_of(&place, "shop.db"), place.total("shop.db")), (1, end));
    }
}

#[test]
#[ignore = "needs the first release's programs"]
fn the_first_releases_tables_refuse_another_key_and_it_takes_back_writes_without_ids() {
    let (place, (old_inventory, old_tool)) = (Place::new(), first_release());
    place.write("input", additions(0..10));
    place.run(&format!("{old_inventory} apply shop.db input")).succeeded();

    let store = Store::open(place.path("shop.db")).unwrap();
    let name = store.snapshot().unwrap().tables().unwrap().remove(0).name.leak();
    let refusal = store.snapshot().unwrap().get(Table::<u64, i64>::new(name), 1).unwrap_err();
    assert!(refusal.to_string().contains("has keys of another form"), "{refusal}");
    store.write(|tx| Ok(tx.put(Table::<u8, u8>::new("tariffs"), 1, &1)?)).unwrap();
    drop(store);

    place.run(&format!("{old_tool} verify shop.db")).succeeded();
    place.run(&format!("counterfoil export shop.db | {old_tool} import new.db -")).succeeded();
    assert_eq!(place.total("new.db"), 10);
}

#[test]
#[ignore = "needs the first release's programs"]
fn the_first_release_refuses_format_2_and_changes_no_byte() {
    let (old_inventory, old_tool) = first_release();
    for (journal_bytes, is_killed) in [(1 << 20, false), (1 << 20, true), (0, false), (0, true)] {
        let place = Place::new();
        Options::new().journal_bytes(journal_bytes).open(place.path("shop.db")).unwrap();
        place.apply(additions(0..10)).succeeded();
        if is_killed {
            apply_and_kill(&place, "inventory", 10..20);
        }
        let before = std::fs::read(place.path("shop.db")).unwrap();
        let saying = if journal_bytes == 0 && !is_killed { "newer" } else { "not a Counterfoil" };
        place.run(&format!("{old_inventory} apply shop.db input")).ended(2, saying);
        for command in ["stats", "verify", "sweep", "compact"] {
            place.run(&format!("{old_tool} {command} shop.db")).ended(2, saying);
        }
        assert!(std::fs::read(place.path("shop.db")).unwrap() == before);
        assert_eq!(place.total("shop.db"), if is_killed { 20 } else { 10 });
    }
}
