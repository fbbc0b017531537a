//! The `counterfoil` tool: commands that write a whole file.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Place, SAMPLE, additions};
use crate::tool::json_of;

const WRITERS: [&str; 4] =
    ["backup shop.db new", "restore shop.db new", "import new export", "export shop.db -o new"];

fn with_export(input: &str) -> Place {
    let place = Place::new();
    place.apply(input).succeeded();
    place.run("counterfoil export shop.db > export").succeeded();
    place
}

#[test]
fn output_is_private_and_replaces_nothing_unasked() {
    let place = with_export(SAMPLE);
    for command in WRITERS {
        place.write("new", "precious");
        place.run(&format!("counterfoil {command}")).ended(2, "--force");
        assert_eq!(fs::read(place.path("new")).unwrap(), b"precious");
        for flag in ["--force", ""] {
            place.run(&format!("umask 0; counterfoil {command} {flag}")).succeeded();
            assert_eq!(
                fs::metadata(place.path("new")).unwrap().permissions().mode() & 0o777,
                0o600
            );
            fs::remove_file(place.path("new")).unwrap();
        }
    }
    for onto_itself in [
        "backup shop.db shop.db --force",
        "export shop.db -o shop.db --force",
        "restore shop.db shop.db --force",
    ] {
        place.run(&format!("counterfoil {onto_itself}")).ended(2, "locked");
    }
    assert_eq!(place.total("shop.db"), 38);
}

#[test]
fn a_restored_or_imported_store_replays_every_answer() {
    let place = with_export(SAMPLE);
    let expected = place.run("inventory apply shop.db input").stdout;
    let export = fs::read_to_string(place.path("export")).unwrap();
    let windows = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
    place.write("crlf", &windows);
    place.write("utf-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());

    let mut epochs = vec![json_of(&place, "stats shop.db")["epoch"].clone()];
    place.run("counterfoil backup shop.db backup").succeeded();
    for command in [
        "restore backup new",
        "restore backup new",
        "import new - < export",
        "import new crlf",
        "import new utf-16",
    ] {
        let epoch = json_of(&place, &format!("{command} --force"))["epoch"].clone();
        assert!(!epochs.contains(&epoch) && json_of(&place, "stats new")["epoch"] == epoch);
        epochs.push(epoch);
        assert_eq!(
            (place.run("inventory apply new input").stdout, place.total("new")),
            (expected.clone(), 38)
        );
    }
}

#[test]
fn a_file_that_cannot_grow_leaves_nothing_behind_and_loses_nothing() {
    let place = with_export(&additions(0..10_000));
    for command in WRITERS.into_iter().chain(["compact shop.db"]) {
        place.run(&format!("ulimit -f 1024; counterfoil {command}")).ended(2, "File too large");
        assert_eq!(place.files(), ["export", "input", "shop.db"]);
    }
    assert_eq!(
        (&json_of(&place, "verify shop.db")["receipts"], place.total("shop.db")),
        (&10_000.into(), 10_000)
    );
}

#[test]
fn a_kill_leaves_a_whole_store_or_none() {
    let place = with_export(&additions(0..60_000));
    let draft = || place.files().into_iter().find(|name| name.ends_with(".draft"));
    let mut cut_short = 0;
    for command in WRITERS[..3].iter().chain(&["compact shop.db"]) {
        for draft_bytes in [1, 1 << 20, 5 << 20] {
            let mut child =
                place.command(&format!("exec counterfoil {command} 2> /dev/null")).spawn().unwrap();
            let has_grown = || {
                draft()
                    .and_then(|name| fs::metadata(place.path(&name)).ok())
                    .is_some_and(|it| it.len() >= draft_bytes)
            };
            while !has_grown() && child.try_wait().unwrap().is_none() {}
            child.kill().unwrap();
            child.wait().unwrap();

            cut_short += u32::from(draft().is_some());
            for name in
                draft().into_iter().chain(place.path("new").exists().then(|| "new".to_owned()))
            {
                let verified = place.run(&format!("counterfoil verify {name} --json"));
                assert!(if verified.status == Some(0) {
                    verified.column("receipts") == ["60000"]
                } else {
                    name != "new"
                });
                fs::remove_file(place.path(&name)).unwrap();
            }
        }
    }
    assert!(cut_short > 0);
    assert_eq!(
        (&json_of(&place, "verify shop.db")["receipts"], place.total("shop.db")),
        (&60_000.into(), 60_000)
    );
}
