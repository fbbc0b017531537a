//! Holds the public API to `released.txt`. With `--add`, it records additions that break nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

type Listing = BTreeSet<String>;

/// No program can name these, or they come and go with the compiler.
const UNPROMISED: [&str; 5] =
    ["Freeze", "UnsafeUnpin", "UnwindSafe", "StructuralPartialEq", "TrivialClone"];

fn main() -> Result<()> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let file = here.join("released.txt");
    let released: Listing = std::fs::read_to_string(&file)?.lines().map(normalised).collect();
    let current = current(&here.join("../.."))?;

    let added: Vec<_> = current.difference(&released).collect();
    let gone = released.difference(&current).map(|item| format!("\n- {item}"));
    let forced = added.iter().filter(|item| extends_something_closed(item, &released));
    let breaks: String = gone.chain(forced.map(|item| format!("\n+ {item}"))).collect();
    ensure!(breaks.is_empty(), "this would break programs:{breaks}");

    if std::env::args().any(|argument| argument == "--add") {
        return Ok(std::fs::write(
            file,
            current.iter().flat_map(|item| [item, "\n"]).collect::<String>(),
        )?);
    }
    ensure!(added.is_empty(), "run this with --add to support these for good: {added:#?}");
    Ok(())
}

fn current(root: &Path) -> Result<Listing> {
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or(root.join("target"), Into::into);
    let mut rustdoc = Command::new(env!("CARGO"));
    rustdoc.args(["rustdoc", "--quiet", "--lib", "--all-features", "--target-dir"]).arg(&target);
    rustdoc.args(["--", "-Zunstable-options", "--output-format", "json"]);
    // For this crate alone, so that no dependency is built again.
    ensure!(rustdoc.env("RUSTC_BOOTSTRAP", "counterfoil").current_dir(root).status()?.success());
    let api = public_api::Builder::from_rustdoc_json(target.join("doc/counterfoil.json"));
    let items = api
        .omit_blanket_impls(true)
        .build()?
        .into_items()
        .map(|item| normalised(&item.to_string()));
    Ok(items.filter(|item| !UNPROMISED.iter().any(|name| item.contains(name))).collect())
}

/// Whether an `impl` block names its lifetime, or a struct its private field, makes no difference to a caller.
fn normalised(item: &str) -> String {
    item.replace("<'a>::", "<'_>::").trim_end_matches("(_)").to_owned()
}

/// Whether this is a new variant of an enum that programs match in full, or a new method of a trait
/// that they implement.
fn extends_something_closed(item: &str, released: &Listing) -> bool {
    let path =
        |rest: &str| Some(rest.split(['(', '<', ' ']).next()?.rsplit_once("::")?.0.to_owned());
    let (kind, parent) = match (item.strip_prefix("pub fn "), item.strip_prefix("pub ")) {
        (Some(rest), _) => ("trait", path(rest)),
        (None, rest) => ("enum", rest.and_then(path)),
    };
    let declares = |line: &String| {
        let rest =
            parent.as_ref().and_then(|parent| line.strip_prefix(&format!("pub {kind} {parent}")));
        rest.is_some_and(|rest| {
            rest.is_empty() || rest.starts_with(['<', ' ']) || rest.starts_with(": ")
        })
    };
    released.iter().any(declares)
}
