//! Batches and dependencies.

use counterfoil::{Answers, Error, Operation, OperationId, Retry};

use crate::support::{DAY, Shop, adjustment, numbered};

fn summary(answers: Answers<i64>) -> Vec<String> {
    let summarise = |answer: counterfoil::Result<counterfoil::Reply<i64>>| match answer {
        Ok(reply) if reply.is_replay() => "replay".to_owned(),
        Ok(reply) => reply.outcome().verdict().to_string(),
        Err(Error::NotAttempted { blocked_by, reason, .. }) => format!("{blocked_by} is {reason}"),
        Err(Error::Invalid { what, .. }) => format!("invalid {what}"),
        Err(error) => format!("{error:?}"),
    };
    answers.into_iter().map(summarise).collect()
}

/// Each operation is a key, a change of stock and the keys that it depends on.
fn send(shop: &Shop, batch: &[(&str, i64, &[&str])]) -> Vec<String> {
    let operations = batch.iter().map(|&(key, delta, after)| {
        after.iter().copied().fold(adjustment(key, delta), Operation::after)
    });
    summary(shop.store.execute_batch(operations, |at, tx| shop.handle(tx, batch[at].1)).unwrap())
}

#[test]
fn each_operation_is_answered_on_its_own_in_one_commit() {
    let shop = Shop::new();
    let answers = send(
        &shop,
        &[
            ("a", 5, &[]),
            ("a", 5, &[]),
            ("a", 6, &[]),
            ("b", -9, &[]),
            ("c", 1, &[" "]),
            ("d", -5, &[]),
        ],
    );
    assert_eq!(
        answers,
        ["accepted", "replay", "Mismatch", "rejected", "invalid key of a dependency", "accepted"]
    );
    assert_eq!(
        (shop.runs(), shop.receipts(), shop.bolts(), shop.store.counters().commits),
        (3, 3, 0, 1)
    );
}

#[test]
fn a_dependency_that_is_not_accepted_holds_back_only_its_dependants() {
    let shop = Shop::new();
    shop.adjust("old", 1).unwrap();
    shop.age(30 * DAY);
    shop.review("unsure").unwrap();
    let answers = send(
        &shop,
        &[
            ("a", 1, &[]),
            ("b", -9, &["a"]),
            ("c", 1, &["a", "b"]),
            ("d", 1, &["c"]),
            ("e", 1, &["unsure"]),
            ("f", 1, &["old"]),
            ("g", 1, &["g"]),
            ("h", 1, &["i"]),
            ("i", 1, &["a"]),
        ],
    );
    let expected = [
        "accepted",
        "rejected",
        "b is rejected",
        "c is not-seen",
        "unsure is needs-review",
        "old is expired",
        "g is not-seen",
        "i is not-seen",
        "accepted",
    ];
    assert_eq!(answers, expected);
    assert_eq!((shop.receipts(), shop.bolts()), (4, 3));
    assert_eq!(send(&shop, &[("h", 1, &["i"])]), ["accepted"]);
}

#[test]
fn a_mismatch_holds_back_its_dependants_in_that_batch_only() {
    let shop = Shop::new();
    shop.adjust("a", 1).unwrap();
    let mut batch = shop.store.batch();
    let mut part =
        |operation| summary(batch.execute([operation], |_, tx| shop.handle(tx, 1)).unwrap());
    assert_eq!(part(adjustment("a", 2)), ["Mismatch"]);
    assert_eq!(part(adjustment("a", 1)), ["replay"]);
    assert_eq!(part(adjustment("b", 1).after("a")), ["a is mismatch"]);
    assert_eq!(send(&shop, &[("b", 1, &["a"])]), ["accepted"]);
}

#[test]
fn only_an_operation_that_would_run_is_held_back() {
    let shop = Shop::new();
    shop.adjust("old", 1).unwrap();
    shop.age(30 * DAY);
    shop.adjust("a", 1).unwrap();
    let answers = send(&shop, &[("a", 1, &["x"]), ("a", 2, &["x"]), ("old", 1, &["x"])]);
    assert_eq!(answers, ["replay", "Mismatch", "Expired"]);
}

#[test]
fn a_dependency_is_looked_up_in_the_operations_own_scope() {
    let shop = Shop::new();
    shop.adjust("a", 1).unwrap();
    let theirs = Operation::new(OperationId::new("other", "b").unwrap(), "adjust", 1).after("a");
    assert_eq!(shop.execute(theirs, 1).unwrap_err().retry(), Retry::Later);
    assert_eq!(shop.runs(), 1);
}

#[test]
fn a_large_batch_is_split_into_commits_of_bounded_size() {
    let shop = Shop::with(|options| counterfoil::unstable::with_directory_entries(options, 4096));
    shop.add_each(numbered("k", 10_000));
    let counters = shop.store.counters();
    assert_eq!((counters.commits, counters.largest_group, shop.bolts()), (3, 4096, 10_000));
}
