//! Creating a file, and the files that cannot be opened.

use std::fs;
use std::path::Path;

use counterfoil::{
    Access, Error, FileProblem, LostIds, Options, Overwrite, Store, Sweeping, unstable,
};

use super::{BLOCK_BYTES, add, edit_superblock, options, place, problem_with, twenty};
use crate::support::{assert_matches, files_in, tamper_with_plain};

#[test]
#[cfg(unix)]
fn a_new_store_is_private_and_leaves_nothing_beside_it() {
    use std::os::unix::fs::PermissionsExt;
    let (directory, path) = place();
    fs::write(directory.path().join(".shop.db.12345678.draft"), "left by a killed process")
        .unwrap();
    let _store = Store::open(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(files_in(directory.path()), 1);
}

#[test]
fn racing_creators_end_up_with_one_store() {
    let (directory, path) = place();
    let opened: Vec<_> = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| add(&Store::open(&path)?, "a")))
            .map(|it| it.join().unwrap())
            .into()
    });
    assert!(
        opened.iter().all(|it| matches!(
            it,
            Ok(_) | Err(Error::UnusableFile { reason: FileProblem::Locked, .. })
        )),
        "{opened:?}"
    );
    let store = Store::open(&path).unwrap();
    let firsts = opened.into_iter().chain([add(&store, "a")]).filter(|it| matches!(it, Ok(false)));
    assert_eq!((firsts.count(), files_in(directory.path())), (1, 1));
}

#[test]
fn a_foreign_file_is_refused() {
    let (_directory, path) = place();
    for contents in ["", "red", "a shopping list\n"] {
        fs::write(&path, contents).unwrap();
        assert_matches!(problem_with(&path), FileProblem::NotAStore);
    }
    fs::remove_file(&path).unwrap();
    tamper_with_plain(&path, "theirs", |table| drop(table.insert(&b"k"[..], &b"v"[..])));
    assert_matches!(problem_with(&path), FileProblem::NotAStore);
}

/// Requires every way into the file to name its version, and to leave every byte.
fn assert_is_refused_as_format_4(path: &Path) {
    let (before, to) = (fs::read(path).unwrap(), path.with_extension("new"));
    let answers = [
        ("open", Store::open(path).map(drop)),
        ("read-only", Options::new().access(Access::ReadOnly).open(path).map(drop)),
        ("upgrade", Options::new().upgrade(path).map(drop)),
        ("verify", Options::new().verify(path).map(drop)),
        ("restore", Options::new().restore(path, &to, Overwrite::Never).map(drop)),
        ("salvage", Options::new().salvage(path, &to, Overwrite::Never, LostIds::Accept).map(drop)),
    ];
    for answer in answers {
        assert_matches!(
            answer,
            (_, Err(Error::UnusableFile { reason: FileProblem::NewerFormat(4), .. }))
        );
    }
    assert!(fs::read(path).unwrap() == before);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_superblock_of_a_newer_format_is_refused_by_its_version() {
    // A power cut may leave the newer version in either copy alone.
    for copies in [&[0, 1][..], &[0], &[1]] {
        let (_directory, path) = place();
        add(&options().open(&path).unwrap(), "a").unwrap();
        let mut file = fs::read(&path).unwrap();
        for &copy in copies {
            edit_superblock(&mut file, copy, |sector| {
                sector[16..20].copy_from_slice(&[0, 0, 0, 4])
            });
        }
        fs::write(&path, file).unwrap();
        assert_is_refused_as_format_4(&path);
    }
}

#[test]
fn a_plain_redb_file_of_a_newer_format_is_refused_by_its_version() {
    let (_directory, path) = place();
    fs::write(&path, include_bytes!("../../fixtures/format-1/closed.redb")).unwrap();
    let header =
        unstable::with_checksum("counterfoil", b"header", b"\x01\0\0\0\x04 and who knows what")
            .unwrap();
    tamper_with_plain(&path, "counterfoil", |table| {
        assert!(table.insert(&b"header"[..], &header[..]).unwrap().is_some())
    });
    assert_is_refused_as_format_4(&path);
}

#[test]
fn a_store_without_a_journal_cannot_be_asked_for() {
    let ((directory, path), options) = (place(), Options::new().journal_bytes(0));
    assert_matches!(options.open(&path), Err(Error::Invalid { what: "journal size", .. }));
    assert_matches!(options.open_in_memory(), Err(Error::Invalid { what: "journal size", .. }));
    assert_eq!(files_in(directory.path()), 0);

    let old = include_bytes!("../../fixtures/format-1/closed.redb");
    fs::write(&path, old).unwrap();
    let to = path.with_extension("new");
    let answers = [
        options.open(&path).map(drop),
        options.upgrade(&path).map(drop),
        options.restore(&path, &to, Overwrite::Never).map(drop),
        options.salvage(&path, &to, Overwrite::Never, LostIds::Refuse).map(drop),
    ];
    for answer in answers {
        assert_matches!(answer, Err(Error::Invalid { what: "journal size", .. }));
    }
    assert!(fs::read(&path).unwrap() == old);
    assert_eq!(files_in(directory.path()), 1);
}

#[test]
fn a_locked_store_is_refused_until_it_is_closed() {
    let (_directory, path) = place();
    // A store with a thread of its own could write while the file is being compared.
    let store = Options::new().sweeping(Sweeping::BetweenCommits).open(&path).unwrap();
    add(&store, "a").unwrap();
    assert_matches!(problem_with(&path), FileProblem::Locked);
    store.close().unwrap();
    assert_matches!(add(&store, "a"), Err(Error::Closed));
    assert!(add(&Store::open(&path).unwrap(), "a").unwrap());
}

#[test]
fn a_missing_store_is_created_only_if_that_is_allowed() {
    let (directory, path) = place();
    for access in [Access::Existing, Access::ReadOnly] {
        assert_matches!(
            Options::new().access(access).open(&path),
            Err(Error::UnusableFile { reason: FileProblem::Missing, .. })
        );
    }
    for unusable in [directory.path(), &path.join("nested.db")] {
        assert_matches!(
            Store::open(unusable),
            Err(Error::UnusableFile { reason: FileProblem::Io(_), .. })
        );
    }
    assert_eq!(files_in(directory.path()), 0);
}

#[test]
fn a_file_that_a_newer_redb_has_written_is_refused_and_keeps_every_byte() {
    let (_directory, path) = place();
    twenty(&path);
    let mut file = fs::read(&path).unwrap();
    let header = file.windows(5).position(|bytes| bytes == b"redb\x1a").unwrap();
    (0..2).for_each(|copy| edit_superblock(&mut file, copy, |sector| sector[header + 64] = 4));
    fs::write(&path, file).unwrap();
    assert_matches!(problem_with(&path), FileProblem::NewerFormat(4));
}

#[test]
fn an_archive_that_holds_a_store_is_not_taken_for_a_damaged_one() {
    let (_directory, path) = place();
    twenty(&path);
    fs::write(&path, [vec![b'x'; BLOCK_BYTES * 3], fs::read(&path).unwrap()].concat()).unwrap();
    assert_matches!(problem_with(&path), FileProblem::NotAStore);
}

#[test]
#[cfg(unix)]
fn a_store_is_created_where_a_dangling_link_leads() {
    let (directory, path) = place();
    fs::create_dir(directory.path().join("data")).unwrap();
    std::os::unix::fs::symlink("data/real.db", &path).unwrap();
    assert_eq!([(); 2].map(|()| add(&Store::open(&path).unwrap(), "a").unwrap()), [false, true]);
    assert!(path.is_symlink() && directory.path().join("data/real.db").is_file());
}

#[test]
fn each_open_updates_the_policy_once_and_an_update_that_fails_creates_nothing() {
    let (directory, path) = place();
    let failing = options().update_policy(|_| std::panic::resume_unwind(Box::new(())));
    assert_matches!(failing.open(&path), Err(Error::Panicked(_)));
    assert_eq!(files_in(directory.path()), 0);

    let growing = options().update_policy(|policy| {
        let budget = policy.disk_budget().unwrap_or(0) + (1 << 30);
        policy.with_disk_budget(Some(budget))
    });
    for opens in 1..=2 {
        assert_eq!(growing.open(&path).unwrap().policy().unwrap().disk_budget(), Some(opens << 30));
    }
}
