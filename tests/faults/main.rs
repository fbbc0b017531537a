//! Power cuts, I/O faults and damaged files, against the real commit path.
//!
//! `FAULTS=full` runs the whole campaign instead of a quick share of it.

mod auditor;
mod backlog;
mod canaries;
mod clocks;
mod comeback;
mod conversion;
mod daemon;
mod damage;
mod exhaustive;
mod failed_commits;
mod full_disk;
mod gate;
mod health;
mod journal;
#[cfg(feature = "ledger")]
mod ledger;
mod machine;
mod merges;
mod old_file;
mod outside_work;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod readers;
mod recovery;
mod replacing;
mod ring;
mod shared_commits;
mod simulation;
mod state;

/// Picks a size for the quick run or for the full one.
fn scale<T>(quick: T, full: T) -> T {
    if std::env::var_os("FAULTS").is_some_and(|it| it == "full") { full } else { quick }
}

/// The seeds to run: the one in `SEED`, or else the first `count`.
fn seeds(count: u64) -> std::ops::Range<u64> {
    match std::env::var("SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).expect("SEED is a number"),
        Err(_) => 0..count,
    }
}

/// Gives `count` back unless one seed is being repeated, which cannot meet a least count.
fn whole_run(count: u64) -> Option<u64> {
    (seeds(count) == (0..count)).then_some(count)
}

/// Runs `check` on every item, on as many threads as there are cores in a full run.
fn in_parallel<T: Sync, R: Send>(items: &[T], check: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = scale(1, std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        let share =
            |first| items.iter().skip(first).step_by(threads).map(&check).collect::<Vec<_>>();
        let shares = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    })
}

/// Runs one seed, and on any failure or panic says how to repeat it.
fn with_seed<T>(test: &str, seed: u64, run: impl FnOnce() -> anyhow::Result<T>) -> T {
    try_seed(test, seed, run).unwrap_or_else(|failure| panic!("{failure}"))
}

fn try_seed<T>(
    test: &str,
    seed: u64,
    run: impl FnOnce() -> anyhow::Result<T>,
) -> Result<T, String> {
    let run = std::panic::AssertUnwindSafe(|| without_panics(run));
    let failure = match std::panic::catch_unwind(run) {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => "a panic".to_owned(),
    };
    Err(format!(
        "{failure}\nrepeat with: SEED={seed} cargo test --all-features --test faults {test}"
    ))
}

/// Fails if anything on this thread has panicked, even if that was caught. It would have ended a
/// program that is built with `panic = "abort"`.
fn without_panics<T>(run: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    thread_local!(static PANICS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });
    static COUNTING: std::sync::Once = std::sync::Once::new();
    COUNTING.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    let (before, done) = (PANICS.get(), run()?);
    anyhow::ensure!(PANICS.get() == before, "a panic was caught");
    Ok(done)
}
