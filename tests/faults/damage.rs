//! Files that are damaged at rest.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Ages, CommitMode, Error, Options, Receipt, Refusal, Status, Store, Sweeping, Verdict,
};
use fastrand::Rng;

use crate::auditor::{EFFECTS, id};
use crate::daemon::{Action, Daemon, HOUR, Request, dated_key};
use crate::setup::{Layout, Setup};
use crate::{scale, seeds, whole_run, with_seed};

const PAGE: usize = 4096;
const LAST_COMMIT: usize = 5;

/// A sound file with every kind of record in it, and what it answers.
struct Original {
    bytes: Vec<u8>,
    options: Options,
    /// One-phase recovery cannot tell a damaged last commit from a torn one.
    may_fall_back: bool,
    answers: Vec<(Request, Option<Receipt>)>,
    effects: Vec<String>,
}

fn original(seed: u64, setup: Setup, crashed: bool) -> Result<Original> {
    let (mut daemon, mut requests) = (Daemon::new(seed, setup, 32), Vec::new());
    daemon.act(&Action::SetPolicy(3 * HOUR))?;
    for round in 0..16 {
        let wall = counterfoil::Clock::wall(&daemon.clock);
        let mut batch: Vec<_> =
            (0..8).map(|n| Request::new(dated_key(wall, n), Verdict::Accepted)).collect();
        batch.extend((0..12).map(|n| Request::new(format!("key-{round}-{n}"), Verdict::Accepted)));
        batch.push(Request::new(format!("review-{round}"), Verdict::NeedsReview));
        batch.push(Request {
            resolves: Some(format!("review-{}", round / 2)),
            ..Request::new(format!("fix-{round}"), Verdict::Accepted)
        });
        requests.extend(batch.clone());
        for action in [Action::Send(batch), Action::Wait(HOUR * 3 / 4), Action::Close] {
            daemon.act(&action)?;
        }
    }
    // Three in a row, so that stale copies of the newest pages lie about in the file.
    for commit in 0..3 {
        let batch: Vec<_> = (0..LAST_COMMIT)
            .map(|n| Request::new(format!("last-{commit}-{n}"), Verdict::Accepted))
            .collect();
        requests.extend(batch.clone());
        daemon.act(&Action::Send(batch))?;
    }

    let store = daemon.open()?;
    let receipt = |request: &Request| match store.status(&id(&request.key)).unwrap() {
        Status::Recorded(found) => Some(found.receipt),
        _ => None,
    };
    let answers =
        requests.into_iter().map(|request| (request.clone(), receipt(&request))).collect();
    let effects = effects(&store)?;
    if !crashed {
        daemon.act(&Action::Close)?;
    }
    let (bytes, options) =
        (daemon.disk.world().bytes(), daemon.options.clone().sweeping(Sweeping::Never));
    Ok(Original {
        bytes,
        options,
        may_fall_back: crashed && setup.1 == CommitMode::OnePhase,
        answers,
        effects,
    })
}

fn effects(store: &Store) -> counterfoil::Result<Vec<String>> {
    store.snapshot()?.range(EFFECTS, ..).map(|row| Ok(row?.1.value)).collect()
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let used: Vec<_> = (0..bytes.len())
        .step_by(PAGE)
        .filter(|&at| bytes[at..at + PAGE].iter().any(|&it| it != 0))
        .collect();
    let mut page = || *random.choice(&used).unwrap();
    let (a, b) = (page(), page());
    match random.u8(..8) {
        // The start of a page says where everything else in it is.
        0 | 1 => bytes[a + random.usize(..320)] ^= 1 << random.u8(..8),
        2 => bytes[a + random.usize(..PAGE)] ^= 1 << random.u8(..8),
        3 => (0..16).for_each(|_| bytes[a + random.usize(..PAGE)] ^= 1 << random.u8(..8)),
        4 => bytes[a..a + PAGE].fill(0),
        5 | 6 => (0..PAGE).for_each(|at| bytes.swap(a + at, b + at)),
        _ => bytes.truncate(if random.bool() { a } else { random.usize(..bytes.len()) }),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Refused,
    SweepFailed,
    SomeErrors,
    AllRight,
    FellBackOneCommit,
}

fn is_damage(error: &Error) -> bool {
    match error {
        Error::OutcomeUnknown(cause) | Error::Halted(cause) => is_damage(cause),
        Error::Damaged(_) | Error::Refused { reason: Refusal::NotAStore, .. } => true,
        // Once damage has led it past the end of the file, redb refuses every later read.
        Error::Io(error) => error.to_string().starts_with("Previous I/O error"),
        _ => false,
    }
}

fn check(original: &Original, bytes: Vec<u8>, verified: bool) -> Result<Ending> {
    let options = original.options.clone().verify_on_open(verified);
    let store = match unstable::open_on(&options, MemoryVolume::holding(bytes)) {
        Err(error) if is_damage(&error) => return Ok(Ending::Refused),
        opened => opened?,
    };
    let revision = store.snapshot()?.revision().get() as usize;
    let lost = original.effects.len() - revision;
    ensure!(
        lost == 0 || (lost == LAST_COMMIT && original.may_fall_back),
        "{lost} revisions are lost"
    );
    if verified || lost > 0 {
        ensure!(effects(&store)? == original.effects[..revision], "damage to rows went unnoticed");
    }

    let mut ending = if lost > 0 { Ending::FellBackOneCommit } else { Ending::AllRight };
    for (request, receipt) in &original.answers[..original.answers.len() - lost] {
        match (store.execute(request.operation(), |tx| request.handle(tx)), receipt) {
            (Ok(reply), Some(receipt)) if reply.is_replay() && reply.receipt() == receipt => {}
            (Err(Error::Expired), None) => {}
            (Err(error), _) if is_damage(&error) && !verified => ending = Ending::SomeErrors,
            (answer, _) => bail!("{} got {answer:?}", request.key),
        }
    }

    // Whatever else is asked of a damaged store must come to an end too.
    let problems = store.verify().map(|found| found.problems);
    let new = Request::new("new", Verdict::Accepted);
    let asked = [store.stats().err(), store.execute(new.operation(), |tx| new.handle(tx)).err()];
    let has_halted = store.snapshot().is_err();
    let swept = store.sweep(Ages::ByWallClock).err();
    if let Some(error) = swept.as_ref().filter(|_| !has_halted) {
        // A sweep passes over damaged records of these kinds, so it must have met something worse.
        let is_passed = |it: &String| {
            it.ends_with("fails its checksum")
                && (it.starts_with("the receipt") || it.starts_with("the row"))
        };
        ensure!(
            !problems.as_ref().is_ok_and(|it| it.iter().all(is_passed)),
            "a sweep failed: {error}"
        );
        ending = Ending::SweepFailed;
    }
    for (request, _) in &original.answers[..original.answers.len() - lost] {
        let answer = store.execute(request.operation(), |tx| request.handle(tx));
        ensure!(
            !answer.is_ok_and(|it| !it.is_replay()),
            "{} ran again after the sweep",
            request.key
        );
    }
    for error in asked.into_iter().chain([problems.err(), swept, store.close().err()]).flatten() {
        ensure!(is_damage(&error) && !verified, "an error that it should not have: {error}");
        ending = ending.min(Ending::SomeErrors);
    }
    Ok(ending)
}

/// The share of files, in percent, that must come to an ending with and without verification.
type Shares<'a> = &'a [(bool, Ending, std::ops::RangeInclusive<u64>)];

#[test]
fn a_damaged_file_of_format_1_gives_an_error_or_the_right_answer() {
    damage_files(
        Layout::Format1,
        &[
            (false, Ending::Refused, 40..=60),
            (false, Ending::SweepFailed, 0..=8),
            (false, Ending::SomeErrors, 4..=16),
            (false, Ending::AllRight, 25..=40),
            (false, Ending::FellBackOneCommit, 1..=5),
            (true, Ending::Refused, 55..=75),
            (true, Ending::AllRight, 25..=40),
            (true, Ending::FellBackOneCommit, 1..=5),
        ],
    );
}

#[test]
fn a_damaged_file_with_a_journal_gives_an_error_or_the_right_answer() {
    damage_files(
        Layout::Journal,
        &[
            (false, Ending::Refused, 20..=50),
            (false, Ending::SweepFailed, 0..=10),
            (false, Ending::SomeErrors, 1..=25),
            (false, Ending::AllRight, 30..=70),
            (false, Ending::FellBackOneCommit, 0..=2),
            (true, Ending::Refused, 40..=70),
            (true, Ending::AllRight, 30..=60),
            (true, Ending::FellBackOneCommit, 0..=2),
        ],
    );
}

fn damage_files(layout: Layout, shares: Shares<'_>) {
    std::panic::set_hook(counterfoil::quiet_about_damage(std::panic::take_hook()));
    let kinds = [
        (CommitMode::OnePhase, false),
        (CommitMode::OnePhase, false),
        (CommitMode::OnePhase, true),
        (CommitMode::TwoPhase, true),
    ];
    let originals: Vec<_> = (0..)
        .zip(kinds)
        .map(|(seed, (mode, crashed))| original(seed, (layout, mode), crashed).unwrap())
        .collect();
    let mut endings = BTreeMap::new();
    for seed in seeds(scale(400, 10_000)) {
        let original = &originals[seed as usize % originals.len()];
        let mut bytes = original.bytes.clone();
        damage(&mut bytes, &mut Rng::with_seed(seed));
        for verified in [false, true] {
            let ending = with_seed("damage", seed, || check(original, bytes.clone(), verified));
            *endings.entry((verified, ending)).or_insert(0) += 1;
        }
    }
    println!("{layout:?}: damaged files by (verified at open, ending): {endings:?}");
    let Some(files) = whole_run(scale(400, 10_000)) else { return };
    // The damage must reach every ending, and the store must not get by on refusing.
    for (verified, ending, percent) in shares.iter().cloned() {
        let count = endings.remove(&(verified, ending)).unwrap_or(0);
        assert!(
            percent.contains(&(count * 100 / files)),
            "{count} of {files}: {verified}, {ending:?}"
        );
    }
    assert_eq!(endings, BTreeMap::new());
}
