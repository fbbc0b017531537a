//! Faults while an open converts a file of an older format.

use anyhow::{Context, Result, bail, ensure};
use counterfoil::testing::Fault;
use counterfoil::unstable::{self, Handle};
use counterfoil::{Access, Clock, Error, FileProblem, ManualClock, Options, Store};

use crate::daemon::{HOUR, dated_key, is_from_the_disk};
use crate::machine::disk_holding;
use crate::old_file::{Contents, OldFile, STOCK, adjust, id};
use crate::ring::BLOCK;
use crate::scale;

/// An old file, and what it must come to however its conversion goes.
struct Conversion {
    old: OldFile,
    bytes: Vec<u8>,
    contents: Contents,
    /// What verification says of the losses in a file that was damaged.
    problems: Vec<String>,
    /// How many calls the converting open makes.
    calls: u64,
}

/// The seed gives every repair of one file the same new epoch.
fn options() -> (Options, ManualClock) {
    let (options, clock) = crate::old_file::options();
    (unstable::with_seed(options, 1), clock)
}

fn open(disk: &Handle) -> counterfoil::Result<Store> {
    unstable::open_on(&options().0, disk.clone())
}

fn read_only() -> Options {
    options().0.access(Access::ReadOnly)
}

impl Conversion {
    fn of(old: OldFile) -> Self {
        let bytes = old.bytes();
        let disk = disk_holding(0, &bytes);
        let before = disk.world().calls;
        let store = open(&disk).unwrap();
        let calls = disk.world().calls - before;
        assert!(calls >= 100, "{old:?}: only {calls} calls");
        let contents = Contents::of(&store).unwrap();
        Self { old, bytes, contents, problems: store.verify().unwrap().problems, calls }
    }

    fn is_untouched(&self, disk: &Handle) -> bool {
        disk.world().bytes() == self.bytes
    }

    /// Opens the store with a fault at one call, and then ends the process. Says whether it struck.
    fn fail(&self, disk: &mut Handle, call: u64, fault: Fault) -> Result<bool> {
        disk.arm(call, fault);
        let opened = open(disk);
        let has_struck = disk.world().armed.take().is_none();
        match &opened {
            Ok(_) => {}
            Err(error) if has_struck && is_from_the_disk(error) => {}
            Err(Error::UnusableFile { reason: FileProblem::NoRoom { .. }, .. })
                if fault == Fault::DiskFull =>
            {
                ensure!(
                    !self.old.is_copied() || self.is_untouched(disk),
                    "a file that was refused has changed"
                );
            }
            Err(error) => bail!("the open gave {error:?}"),
        }
        let has_died = matches!(fault, Fault::Kill | Fault::PowerCut);
        ensure!(has_died || disk.world().draft_count() == 0, "a draft is left");
        disk.restart();
        Ok(has_struck)
    }

    /// Requires the name to lead to the old file or to a whole new one, and says whether it was the
    /// old one. Then the store must go on, and keep its new work through a power cut.
    fn recover(&self, mut disk: Handle) -> Result<bool> {
        let was_old = self.is_untouched(&disk);
        let (options, clock) = options();
        let store = unstable::open_on(&options, disk.clone()).context("the next open")?;
        let recovery = store.recovery();
        let was_old =
            if self.old.is_copied() { was_old } else { recovery.converted_from.is_some() };
        ensure!(recovery.converted_from == was_old.then_some(self.old.format), "{recovery:?}");
        ensure!(was_old || recovery.repair.is_none(), "the new file was not whole: {recovery:?}");
        ensure!(disk.world().draft_count() == 0, "a draft is left");
        self.contents.ensure_held_by(&store)?;

        let retry = adjust(&store, id("compact"), 1)?;
        ensure!(retry.is_replay() && self.contents.receipts.contains(retry.receipt()));
        // Where ids are lost without trace, only a key that is dated after the loss is surely new.
        clock.advance(2 * HOUR);
        let key = dated_key(clock.wall(), 0);
        let new = adjust(&store, id(&key), 1).context("new work")?;
        let revision = new.receipt().revision().map(|revision| revision.get());
        ensure!(!new.is_replay() && revision == Some(self.contents.revision.get() + 1));

        disk.world().cut_power();
        disk.restart();
        let store = unstable::open_on(&options, disk).context("the open after new work")?;
        let retry = adjust(&store, id(&key), 1)?;
        ensure!(retry.is_replay() && retry.receipt() == new.receipt(), "new work was lost");
        let problems = store.verify()?.problems;
        ensure!(problems == self.problems, "verification finds {problems:?}");
        Ok(was_old)
    }

    /// Lets `fault` strike at every `step`th call, and requires it to leave both files in turn.
    fn fail_calls(&self, fault: Fault, step: usize) {
        let mut left = [0; 2];
        for seed in (0..scale(1, 8) * self.calls).step_by(step) {
            let (call, mut disk) = (seed % self.calls, disk_holding(seed, &self.bytes));
            let checked = self.fail(&mut disk, call, fault).and_then(|has_struck| {
                // Only a fault that waits for a sync can outlast the open.
                ensure!(has_struck || fault == Fault::SyncError, "the fault never struck");
                self.recover(disk)
            });
            let context = || format!("{:?}: {fault:?} at call {call}, with seed {seed}", self.old);
            left[usize::from(checked.with_context(context).unwrap())] += 1;
        }
        let [new, old] = left;
        println!("{:?}: {fault:?} left the old file {old} times, and a new one {new}", self.old);
        // The open gets past a single error by itself.
        let is_passing = matches!(fault, Fault::Error | Fault::SyncError);
        assert!(new > 0 && (old == 0) == is_passing);
    }
}

#[test]
fn every_fault_at_every_call_of_an_upgrade_in_place() {
    for conversion in OldFile::WITH_JOURNAL.map(Conversion::of) {
        for &fault in Fault::ALL {
            conversion.fail_calls(fault, if fault == Fault::PowerCut { 1 } else { scale(3, 1) });
        }
    }
}

/// The other tests compare with a conversion that meets no fault, so that is compared with the
/// release's own account of the file.
#[test]
fn a_conversion_and_a_reader_show_what_the_release_wrote() {
    for old in OldFile::sound() {
        let Conversion { bytes, contents, problems, .. } = Conversion::of(old);
        let reader = unstable::open_on(&read_only(), disk_holding(0, &bytes)).unwrap();
        contents.ensure_held_by(&reader).unwrap();
        let written = std::fs::read_to_string(old.folder().join("contents.txt")).unwrap();
        let lines = |start| Vec::from_iter(written.lines().filter(|line| line.starts_with(start)));
        assert!(written.starts_with(&format!("revision {};", contents.revision)));
        assert_eq!((contents.receipts.len(), problems), (lines("receipt ").len(), vec![]));
        assert!(contents.rows.len() > lines("row ").len());
        assert!(contents.rows.iter().all(|row| row.starts_with("Ok(")));
        assert!(contents.expired.iter().all(|status| status.ends_with("Ok(Expired)")));
        for (kind, shown) in [("claim ", contents.claims), ("effect ", contents.effects)] {
            assert_eq!(shown.len(), lines(kind).len());
            for (shown, line) in shown.iter().zip(lines(kind)) {
                assert!(line.starts_with(shown.split_once(';').unwrap().0), "{shown}\n{line}");
            }
        }
        assert!(lines("claim ")[0].contains(&contents.epoch.to_string()));
    }
}

#[test]
fn a_damaged_file_gets_a_new_epoch_and_keeps_its_id_and_what_the_damage_has_spared() {
    for old in OldFile::DAMAGED {
        let sound = Conversion::of(OldFile::CLOSED[old.format as usize - 1]).contents;
        let left = Conversion::of(old).contents;
        assert!(left.epoch != sound.epoch && left.revision == sound.revision);
        assert_eq!((&left.effects[0], &left.expired), (&sound.effects[0], &sound.expired));
        assert!(left.receipts.iter().all(|receipt| sound.receipts.contains(receipt)));
        assert!(left.receipts.len() + 1 >= sound.receipts.len() && !left.lost_rows.is_empty());
    }
}

#[test]
fn a_reader_changes_no_byte() {
    for old in OldFile::all() {
        let disk = disk_holding(0, &old.bytes());
        let written = disk.world().written_bytes;
        let reader = unstable::open_on(&read_only(), disk.clone()).unwrap();
        assert_eq!(reader.recovery().converted_from, None);
        assert!(adjust(&reader, id("compact"), 1).unwrap().is_replay());
        assert!(matches!(reader.write(|tx| Ok(tx.put(STOCK, "new", &1)?)), Err(Error::ReadOnly)));
        reader.verify().and_then(|_| reader.close()).unwrap();
        let world = disk.world();
        assert!(world.bytes() == old.bytes() && world.written_bytes == written, "{old:?}");
    }
}

#[test]
fn a_power_cut_at_every_call() {
    OldFile::all().for_each(|old| Conversion::of(old).fail_calls(Fault::PowerCut, 1));
}

#[test]
fn every_other_fault_at_every_call() {
    for conversion in OldFile::all().map(Conversion::of) {
        let step = if conversion.old.name.starts_with("closed") { 1 } else { scale(7, 1) };
        for &fault in Fault::ALL.iter().filter(|&&fault| fault != Fault::PowerCut) {
            conversion.fail_calls(fault, step);
        }
    }
}

#[test]
fn a_second_power_cut_during_the_retry() {
    let mut pairs = 0;
    for conversion in OldFile::all().map(Conversion::of) {
        for first in (0..conversion.calls).step_by(scale(29, 1)) {
            // A kill leaves a draft, or a new name that the cut may still take back.
            let fault = [Fault::PowerCut, Fault::Kill][first as usize % 2];
            let mut crashed = disk_holding(first, &conversion.bytes);
            assert!(conversion.fail(&mut crashed, first, fault).unwrap());
            let step = scale(19, 5);
            for second in (first % step..).step_by(step as usize) {
                let mut disk = Handle::to(crashed.world().clone());
                let context = || {
                    format!(
                        "{:?}: {fault:?} at call {first}, and a cut at {second}",
                        conversion.old
                    )
                };
                if !conversion
                    .fail(&mut disk, second, Fault::PowerCut)
                    .with_context(context)
                    .unwrap()
                {
                    break;
                }
                conversion.recover(disk).with_context(context).unwrap();
                pairs += 1;
            }
        }
    }
    println!("{pairs} power cuts during the retry of a conversion");
    assert!(pairs >= scale(500, 50_000));
}

#[test]
fn without_room_nothing_changes_and_the_room_that_is_asked_for_is_enough() {
    for conversion in OldFile::all().map(Conversion::of) {
        let (old, disk) = (conversion.old, disk_holding(0, &conversion.bytes));
        let written = disk.world().written_bytes;
        let needed_with = |free| {
            disk.world().set_free_bytes(Some(free));
            let error = open(&disk).unwrap_err();
            let Error::UnusableFile {
                reason: FileProblem::NoRoom { needed_bytes, free_bytes, .. },
                ..
            } = error
            else {
                panic!("{old:?}: {error:?}")
            };
            assert!(conversion.is_untouched(&disk), "{old:?}");
            let world = disk.world();
            assert_eq!((free_bytes, world.written_bytes, world.draft_count()), (free, written, 0));
            needed_bytes
        };
        let needed = needed_with(0);
        assert_eq!(needed_with(needed - BLOCK as u64), needed);

        disk.world().set_free_bytes(Some(needed));
        assert!(conversion.recover(disk).with_context(|| format!("{old:?}")).unwrap());
    }
}

/// Its draft would otherwise take the room that the next try needs, at every boot.
#[test]
fn a_conversion_that_was_killed_leaves_its_room_to_the_next() {
    let conversion = Conversion::of(OldFile::CLOSED[0]);
    let mut disk = disk_holding(0, &conversion.bytes);
    disk.world().set_free_bytes(Some(0));
    let Err(Error::UnusableFile { reason: FileProblem::NoRoom { needed_bytes, .. }, .. }) =
        open(&disk)
    else {
        panic!("it found room")
    };
    disk.world().set_free_bytes(Some(needed_bytes));
    let written = disk.world().written_bytes;
    for call in 0.. {
        assert!(conversion.fail(&mut disk, call, Fault::Kill).unwrap());
        if disk.world().written_bytes > written + 8 * BLOCK as u64 {
            break;
        }
    }
    assert_eq!(disk.world().draft_count(), 1);
    assert!(conversion.recover(disk).unwrap());
}

/// Only a rebuild gets past a lost start. It begins a new epoch, and keeps all else.
#[test]
fn a_rebuild_of_an_old_file_that_is_cut_short_is_done_again() {
    for Conversion { old, mut bytes, mut contents, .. } in OldFile::CLOSED.map(Conversion::of) {
        bytes[..512].fill(0);
        let (options, epoch) = (options().0, contents.epoch);
        let mut cuts = 0;
        for call in (0..).step_by(scale(17, 1)) {
            let mut disk = disk_holding(call, &bytes);
            disk.arm(call, Fault::PowerCut);
            drop(unstable::open_on(&options, disk.clone()));
            if disk.world().armed.take().is_some() {
                break;
            }
            disk.restart();
            let was_old = disk.world().bytes() == bytes;
            let context = || format!("{old:?}: a cut at call {call}");
            let store = unstable::open_on(&options, disk).with_context(context).unwrap();
            assert_eq!(store.recovery().repair.is_some(), was_old, "{}", context());
            contents.epoch = store.snapshot().unwrap().epoch();
            assert_ne!(contents.epoch, epoch);
            contents.ensure_held_by(&store).with_context(context).unwrap();
            cuts += 1;
        }
        assert!(cuts >= 20, "{cuts}");
    }
}
