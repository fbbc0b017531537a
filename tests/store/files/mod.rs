//! Real files, and the helpers that make them and tamper with them.

mod compaction;
mod damage;
mod opening;

use std::fs;
use std::path::{Path, PathBuf};

use counterfoil::{Error, FileProblem, Options, RawBytes, Result, Store, unstable};
use tempfile::TempDir;

use crate::support::{adjust, adjustment, numbered, tamper_with_plain};

const BLOCK_BYTES: usize = 4096;
const JOURNAL_BYTES: usize = 256 << 10;
const REDB_HEADER_BYTES: usize = 320;

fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.db");
    (directory, path)
}

fn add(store: &Store, key: &str) -> Result<bool> {
    Ok(store.execute(adjustment(key, 1), |tx| adjust(tx, 1))?.is_replay())
}

fn options() -> Options {
    Options::new().journal_bytes(JOURNAL_BYTES as u64)
}

/// Changes one copy of the superblock, and gives it the checksum that `docs/format.md` describes.
fn edit_superblock(file: &mut [u8], copy: usize, edit: impl FnOnce(&mut [u8])) {
    let (sector, checksum) = file[copy * BLOCK_BYTES..][..512].split_at_mut(504);
    edit(sector);
    checksum.copy_from_slice(&twox_hash::XxHash3_64::oneshot(sector).to_le_bytes());
}

/// Changes a closed store behind its back. redb is given its header and its pages as a plain file, and what it
/// makes of them is put back.
fn tamper(path: &Path, table: &str, edit: impl FnOnce(&mut redb::Table<'_, &[u8], &[u8]>)) {
    let (mut file, pages) = (fs::read(path).unwrap(), 2 * BLOCK_BYTES + JOURNAL_BYTES);
    let start = file.windows(5).position(|bytes| bytes == b"redb\x1a").unwrap();
    let header = start..start + REDB_HEADER_BYTES;
    let mut plain = file[header.clone()].to_vec();
    plain.resize(BLOCK_BYTES, 0);
    plain.extend(file.drain(pages..));
    fs::write(path, plain).unwrap();

    tamper_with_plain(path, table, edit);
    let plain = fs::read(path).unwrap();
    for copy in 0..2 {
        edit_superblock(&mut file, copy, |sector| {
            sector[header.clone()].copy_from_slice(&plain[..REDB_HEADER_BYTES])
        });
    }
    fs::write(path, [&file, &plain[BLOCK_BYTES..]].concat()).unwrap();
}

/// Requires the open to fail, to name the file and to leave every byte.
fn problem_with(path: &Path) -> FileProblem {
    let before = fs::read(path).unwrap();
    let error = Store::open(path).unwrap_err();
    assert!(error.to_string().contains("shop.db"), "{error}");
    assert!(fs::read(path).unwrap() == before);
    let Error::UnusableFile { reason, .. } = error else { panic!("{error:?}") };
    reason
}

/// Twenty receipts: sixteen in two directories, and four in the tail.
fn twenty(path: &Path) {
    // A detail of this size gives each receipt a block to itself.
    twenty_with_details(path, 70_000);
}

fn twenty_with_details(path: &Path, detail_bytes: usize) {
    let store = unstable::with_directory_entries(options(), 8).open(path).unwrap();
    let (mut random, mut noise) = (fastrand::Rng::with_seed(1), vec![0; detail_bytes]);
    for key in numbered("k", 20) {
        random.fill(&mut noise);
        let operation = adjustment(&key, 1).detail(RawBytes(noise.clone()));
        assert!(!store.execute(operation, |tx| adjust(tx, 1)).unwrap().is_replay());
    }
}
