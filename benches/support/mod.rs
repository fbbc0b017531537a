//! The work that the benchmarks give a store: each operation adds to one of a thousand rows.
#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::path::Path;
use std::process::Command;

use counterfoil::{
    Decision, Operation, OperationId, Outcome, Store, Table, Timestamp, Transaction,
};
use fastrand::Rng;
use uuid::Builder;

pub const STOCK: Table<u32, u64> = Table::new("stock");
pub const START: Timestamp = Timestamp::from_unix_millis(1_800_000_000_000);

#[derive(serde::Serialize, Clone, Copy)]
pub struct Adjust {
    pub item: u32,
    pub delta: u64,
}

impl Adjust {
    pub fn numbered(number: u64) -> Self {
        Self { item: Rng::with_seed(!number).u32(..1000), delta: 1 }
    }

    pub fn add(self, tx: &mut Transaction<'_>) -> counterfoil::Result<u64> {
        let quantity = tx.get(STOCK, self.item)?.unwrap_or(0) + self.delta;
        tx.put(STOCK, self.item, &quantity).map(|()| quantity)
    }

    pub fn handle(self, tx: &mut Transaction<'_>) -> Decision<u64> {
        Ok(Outcome::Accepted(self.add(tx)?))
    }
}

/// A key of 36 bytes: random, or dated if it has an issue time.
pub fn key(number: u64, issued: Option<Timestamp>) -> String {
    let random = Rng::with_seed(number).u128(..).to_le_bytes();
    let builder = match issued {
        Some(time) => Builder::from_unix_timestamp_millis(
            time.unix_millis() as u64,
            random.first_chunk().unwrap(),
        ),
        None => Builder::from_random_bytes(random),
    };
    builder.into_uuid().to_string()
}

pub fn operation<'a, T>(number: u64, issued: Option<Timestamp>) -> Operation<'a, T> {
    Operation::new(
        OperationId::new("shop-1", key(number, issued)).unwrap(),
        "adjust",
        Adjust::numbered(number),
    )
}

/// Executes new operations in one call.
pub fn apply(store: &Store, first: u64, count: u64, issued: Option<Timestamp>) {
    let operations = (first..first + count).map(|number| operation(number, issued));
    let answers =
        store.execute_batch(operations, |at, tx| Adjust::numbered(first + at as u64).handle(tx));
    assert!(answers.unwrap().into_iter().all(|answer| !answer.unwrap().is_replay()));
}

/// On the build's own disk, because the system's temporary directory may be in memory.
pub fn scratch_directory() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A figure from one of Linux's files about this process.
pub fn process_figure(file: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// All that has been written to the block device under a directory, if Linux says.
pub fn device_bytes(directory: impl AsRef<Path>) -> Option<u64> {
    // The mount names its device, which a file on btrfs does not.
    let mut find = Command::new("findmnt");
    let found = find.args(["-nvo", "SOURCE", "--target"]).arg(directory.as_ref()).output().ok()?;
    let device = std::fs::canonicalize(String::from_utf8(found.stdout).ok()?.trim()).ok()?;
    let counts = Path::new("/sys/class/block").join(device.file_name()?).join("stat");
    let sectors: u64 =
        std::fs::read_to_string(counts).ok()?.split_whitespace().nth(6)?.parse().ok()?;
    Some(sectors * 512)
}
