//! Histories of the wall clock, judged against true time by the four rules of `docs/retention.md`.

mod device;
mod history;

use self::history::Canary;
use crate::{scale, seeds, try_seed, whole_run};

#[test]
fn the_four_rules_hold_whatever_the_clock_does() {
    let (histories, mut met, mut failures) = (scale(300, 20_000), [0; 4], 0);
    for seed in seeds(histories) {
        let seen = try_seed("the_four_rules", seed, || history::run(seed, None))
            .inspect_err(|failure| println!("{failure}"));
        failures += u64::from(seen.is_err());
        met.iter_mut()
            .zip(seen.unwrap_or_default())
            .for_each(|(count, seen)| *count += u64::from(seen));
    }
    println!(
        "histories that met a lost claim, a lift, a doubt and a right clock in each boot: {met:?}"
    );
    assert_eq!(failures, 0);
    assert!(
        whole_run(histories).is_none_or(|all| met.iter().all(|count| count * 40 >= all)),
        "{met:?}"
    );
}

#[test]
fn a_fault_against_each_rule_is_caught() {
    for (canary, rule) in [
        (Canary::RestoreIsARawCopy, "rule 1"),
        (Canary::VouchesForAnyClock, "rule 2"),
        (Canary::CreditsLongGaps, "rule 3"),
        (Canary::NeverSweeps, "rule 4"),
    ] {
        let is_caught = |seed| {
            history::run(seed, Some(canary)).is_err_and(|it| format!("{it:#}").contains(rule))
        };
        assert!((0..200).any(is_caught), "{canary:?}");
    }
}
