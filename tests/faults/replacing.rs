//! Faults at every call of a table's replacement, and damage to a table that has been replaced.

use anyhow::{Result, ensure};
use counterfoil::testing::{Damage, Fault};
use counterfoil::unstable::{self, Handle};
use counterfoil::{Error, ManualClock, Operation, Options, Outcome, Store, Sweeping, Table};

use crate::auditor::id;
use crate::daemon::{HOUR, START};
use crate::machine::disk_after_power_cut;
use crate::ring::BLOCK;
use crate::{scale, without_panics};

const CARDS: Table<u32, String> = Table::new("cards");

struct Gate {
    disk: Handle,
    clock: ManualClock,
    store: Store,
}

fn reason(night: u32, card: u32) -> String {
    format!("night {night}, card {card:07}")
}

impl Gate {
    fn open(disk: Handle, clock: ManualClock) -> Result<Self> {
        // With so little memory, a few thousand rows are sorted in a file.
        let options = Options::new().journal_bytes(64 * BLOCK as u64).memory_bytes(1 << 20);
        let options = options.clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
        Ok(Self {
            store: unstable::open_on(&unstable::with_seed(options, 1), disk.clone())?,
            disk,
            clock,
        })
    }

    fn after_nights(nights: u32, cards: u32) -> Self {
        let gate = Self::open(Handle::new(1), ManualClock::new(START)).unwrap();
        (1..=nights).for_each(|night| _ = gate.replace(night, cards).unwrap());
        gate
    }

    fn rebooted(&self, harm: impl FnOnce(&Handle)) -> Result<Self> {
        Self::open(disk_after_power_cut(&self.disk, harm), self.clock.clone())
    }

    fn replace(&self, night: u32, cards: u32) -> counterfoil::Result<u64> {
        self.store.replace_table(CARDS, |rows| {
            let mut scattered =
                (0..cards).map(|at| (u64::from(at) * 7919 % u64::from(cards)) as u32);
            Ok(scattered.try_for_each(|card| rows.put(card * night, &reason(night, card)))?)
        })
    }

    /// The night whose table it has, whole and with no other row beside it.
    fn night(&self, cards: u32) -> Result<u32> {
        let snapshot = self.store.snapshot()?;
        let night = snapshot.range(CARDS, 1..).next().transpose()?.map_or(0, |row| row.0);
        let mut count = 0;
        for (row, card) in snapshot.range(CARDS, ..).zip(0..) {
            let (key, row) = row?;
            ensure!(
                (key, row.value) == (card * night, reason(night, card)),
                "card {card} is mixed up"
            );
            count += 1;
        }
        let stored = self.store.stats()?.rows.count;
        ensure!((count, stored) == (cards, cards.into()), "{count} rows are seen, of {stored}");
        Ok(night)
    }

    fn live_on(&self, cards: u32) -> Result<()> {
        let tap = Operation::new(id("tap"), "tap", ());
        ensure!(!self.store.execute(tap, |_| Ok(Outcome::Accepted(())))?.is_replay());
        self.replace(9, cards)?;
        ensure!(self.night(cards)? == 9 && self.store.verify()?.is_sound());
        Ok(())
    }
}

/// Strikes at every `step`th call until a replacement ends unharmed, and counts the endings.
fn strike(nights: u32, cards: u32, fault: Fault, step: usize) -> [u32; 2] {
    let (before, mut endings) = (Gate::after_nights(nights, cards), [0; 2]);
    for calls in (0..).step_by(step) {
        let try_once = || {
            let mut gate = before.rebooted(|_| {})?;
            gate.disk.arm(calls, fault);
            let replaced = gate.replace(nights + 1, cards);
            if gate.disk.world().armed.take().is_some() {
                return replaced.map(|_| None).map_err(Into::into);
            }
            if matches!(fault, Fault::Error | Fault::SyncError) {
                // The same handle goes on, and clears up while it is idle.
                gate.clock.advance(HOUR);
                (0..cards / 1000 + 3).try_for_each(|_| unstable::tick(&gate.store))?;
            } else {
                gate = gate.rebooted(|_| {})?;
            }
            let is_new = gate.night(cards)? == nights + 1;
            match replaced {
                Ok(_) => ensure!(is_new, "a replacement that was answered is gone"),
                Err(Error::CommitUncertain(_)) => {}
                Err(error) => ensure!(!is_new, "it was made in spite of {error}"),
            }
            gate.live_on(cards).map(|()| Some(is_new))
        };
        match without_panics(try_once) {
            Ok(Some(is_new)) => endings[usize::from(is_new)] += 1,
            Ok(None) => break,
            Err(error) => panic!("{fault:?} at call {calls}: {error:#}"),
        }
    }
    println!(
        "{cards} rows, {fault:?}: the old table {} times and the new {}",
        endings[0], endings[1]
    );
    endings
}

#[test]
fn a_fault_at_any_call_leaves_one_whole_table_and_no_debris() {
    for (&fault, nights) in Fault::ALL.iter().zip([1, 2].into_iter().cycle()) {
        let step = if fault == Fault::PowerCut { scale(3, 1) } else { scale(13, 1) };
        let endings = strike(nights, 5000, fault, step);
        assert!(endings.iter().all(|&count| count > 0), "{fault:?}: {endings:?}");
    }
}

#[test]
fn rows_come_through_several_rounds_of_sorting() {
    assert_eq!(Gate::after_nights(1, 40_000).night(40_000).unwrap(), 1);
}

#[test]
#[ignore = "it takes some minutes"]
fn the_power_goes_throughout_the_replacement_of_a_large_table() {
    for (cards, step) in [(200_000, 503), (2_000_000, 30_011)] {
        assert!(strike(1, cards, Fault::PowerCut, step).iter().all(|&count| count > 0));
    }
}

fn leaves_with(disk: &Handle, text: &[u8]) -> Vec<u64> {
    let bytes = disk.world().bytes();
    let has_text = |page: &[u8]| page[0] == 1 && page.windows(text.len()).any(|it| it == text);
    let pages = bytes.chunks(BLOCK).zip(0..).filter(|(page, _)| has_text(page));
    Vec::from_iter(pages.map(|(_, block)| block))
}

#[test]
fn lost_rows_of_a_replaced_table_are_named_and_the_next_replacement_ends_the_loss() {
    let gate = Gate::after_nights(1, 5000);
    gate.store.close().unwrap();
    let damaged = leaves_with(&gate.disk, reason(1, 0).as_bytes());
    let harm =
        |disk: &Handle| damaged.iter().for_each(|&it| disk.world().damage(it, Damage::Noise));
    let gate = gate.rebooted(harm).unwrap();
    assert!(!gate.store.verify().unwrap().is_sound() && unstable::tick(&gate.store).is_ok());

    let [lost] = &gate.store.lost_rows().unwrap()[..] else { panic!() };
    assert!(lost.touches(CARDS) && lost.contains(CARDS, 0) && !lost.contains(CARDS, 4000));
    assert!(matches!(gate.store.snapshot().unwrap().get(CARDS, 0), Err(Error::Damaged(_))));
    gate.replace(2, 5000).unwrap();
    assert_eq!(gate.night(5000).unwrap(), 2);
    assert!(gate.store.lost_rows().unwrap().iter().all(|lost| !lost.touches(CARDS)));
}

#[test]
fn a_table_whose_side_is_forgotten_keeps_its_rows_and_reads_no_row_as_absent() {
    let gate = Gate::after_nights(1, 500);
    gate.store.close().unwrap();
    let damaged = leaves_with(&gate.disk, b"table:cards");
    let harm =
        |disk: &Handle| damaged.iter().for_each(|&it| disk.world().damage(it, Damage::Noise));
    let gate = gate.rebooted(harm).unwrap();
    let snapshot = gate.store.snapshot().unwrap();
    assert_eq!(snapshot.get(CARDS, 7).unwrap(), Some(reason(1, 7)));
    assert!(
        matches!(snapshot.get(CARDS, 500), Err(Error::Damaged(why)) if why.ends_with("are lost"))
    );
    gate.store.accept_loss().unwrap();
    gate.live_on(500).unwrap();
}
