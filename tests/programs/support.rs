//! Runs the programs in a directory of their own.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

pub const SAMPLE: &str = include_str!("../../examples/inventory/sample.jsonl");

/// Cargo tells a test where its binaries are, but not its examples, nor always builds them.
static EXAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    let features = [
        ("cli", cfg!(feature = "cli")),
        ("http", cfg!(feature = "http")),
        ("nats", cfg!(feature = "nats")),
        ("testing", cfg!(feature = "testing")),
        ("tracing", cfg!(feature = "tracing")),
    ];
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--examples", "--message-format", "json"])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo
        .args(
            features.iter().filter(|(_, is_on)| *is_on).flat_map(|(name, _)| ["--features", name]),
        )
        .args((!cfg!(debug_assertions)).then_some("--release"));
    // What Cargo set for this test would look to build scripts like a changed environment.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    let messages = Ran::of(&mut cargo).succeeded().lines();
    let is_example = |message: &&Value| {
        message["target"]["kind"][0] == "example" && message["executable"].is_string()
    };
    let example = messages.iter().find(is_example).unwrap()["executable"].as_str().unwrap();
    PathBuf::from(example).parent().unwrap().into()
});

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.ended(0, "")
    }

    #[track_caller]
    pub fn ended(self, status: i32, saying: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(saying),
            "{:?}: {}",
            self.status,
            self.stderr
        );
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One member of each line, without the quotes of a string.
    pub fn column(&self, member: &str) -> Vec<String> {
        self.lines()
            .iter()
            .map(|line| {
                line[member].as_str().map_or_else(|| line[member].to_string(), str::to_owned)
            })
            .collect()
    }
}

pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Its `shop.db` is a copy of this file of `tests/fixtures`.
    #[cfg(feature = "cli")]
    pub fn with_fixture(name: &str) -> Self {
        let place = Self::new();
        place.write("shop.db", fixture(name));
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn files(&self) -> Vec<String> {
        let names = fs::read_dir(self.0.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// A shell that finds the tool and the examples on its path.
    pub fn command(&self, script: &str) -> Command {
        let examples = &*EXAMPLES;
        let path = format!(
            "{}:{}:{}",
            examples.display(),
            examples.parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(self.0.path()).env("PATH", path);
        shell
    }

    pub fn run(&self, script: &str) -> Ran {
        Ran::of(&mut self.command(script))
    }

    /// Applies `contents` to `shop.db`.
    pub fn apply(&self, contents: impl AsRef<[u8]>) -> Ran {
        self.write("input", contents);
        self.run("inventory apply shop.db input")
    }

    /// The sum of all quantities in a store.
    pub fn total(&self, store: &str) -> u64 {
        self.run(&format!("inventory show {store}"))
            .succeeded()
            .lines()
            .iter()
            .map(|it| it["quantity"].as_u64().unwrap())
            .sum()
    }
}

#[cfg(feature = "cli")]
pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Where a store's file has the values of the records that `is_wanted` picks by their keys and values. The copies in
/// free pages are among them.
pub fn places_of(file: &[u8], is_wanted: impl Fn(&[u8], &[u8]) -> bool) -> Vec<Range<usize>> {
    // A leaf of redb's has the byte 1, a count, the ends of its keys and values, and then those.
    let in_leaf = |start: usize| {
        let [1, _, low, high, ends @ ..] = &file[start..] else { return None };
        let count = usize::from(u16::from_le_bytes([*low, *high]));
        let ends = ends.as_chunks().0.get(..2 * count)?.iter();
        let ends = ends.map(|&end| start.saturating_add(u32::from_le_bytes(end) as usize));
        let edges = Vec::from_iter([start + 4 + 8 * count].into_iter().chain(ends));
        let record = |at: usize| {
            let value = edges[count + at]..edges[count + at + 1];
            is_wanted(file.get(edges[at]..edges[at + 1])?, file.get(value.clone())?)
                .then_some(value)
        };
        Some(Vec::from_iter((0..count).filter_map(record)))
    };
    let places = Vec::from_iter((0..file.len()).step_by(4096).filter_map(in_leaf).flatten());
    assert!(!places.is_empty(), "the file has no such record");
    places
}

/// Where a store's file has the block with the receipt at this position. A block is compressed, so the receipt's
/// text cannot be looked for.
pub fn blocks_with(file: &[u8], position: u64) -> Vec<Range<usize>> {
    places_of(file, |key, value| {
        let receipts = counterfoil::unstable::unpack_block(key, value).unwrap_or_default();
        receipts.iter().any(|(at, _)| *at == position)
    })
}

/// Lines that each add one to one of fifty items.
pub fn additions(numbers: impl IntoIterator<Item = u64>) -> String {
    let line = |n| json!({ "scope": "s", "id": format!("op-{n}"), "kind": "adjust", "item": format!("item-{}", n % 50), "delta": 1 });
    numbers.into_iter().map(|n| format!("{}\n", line(n))).collect()
}
