//! The `locker` example, and the guide that quotes it.

use crate::support::Place;

#[test]
fn a_second_run_of_the_locker_replays_and_has_no_effect() {
    let place = Place::new();
    let counts = || {
        let printed = place.run("locker locker.db").succeeded().stdout;
        let answers = ["drop-off: Accepted(4)", "pick-up: Accepted(\"parcel-81\")"];
        assert!(answers.iter().all(|answer| printed.contains(answer)), "{printed}");
        ["door 4 opens", "has arrived", "was collected", "replayed: true"]
            .map(|line| printed.matches(line).count())
    };
    assert_eq!(counts(), [1, 1, 1, 0]);
    assert_eq!(counts(), [0, 0, 0, 2]);
}

/// rustdoc compiles the guide's other blocks.
#[test]
fn each_block_of_the_guide_that_rustdoc_ignores_is_in_the_example() {
    let unindented = |code: &str| Vec::from_iter(code.lines().map(str::trim_start)).join("\n");
    let example = unindented(include_str!("../../examples/locker.rs"));
    let blocks = include_str!("../../docs/guide.md").split("```rust,ignore\n").skip(1);
    let excerpts = Vec::from_iter(blocks.map(|block| block.split_once("```").unwrap().0));
    assert!(!excerpts.is_empty());
    for excerpt in excerpts {
        assert!(example.contains(&unindented(excerpt)), "the example does not have:\n{excerpt}");
    }
}
