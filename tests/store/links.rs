//! Reviews and corrections.

use counterfoil::{
    Error, Evidence, Operation, OperationId, Outcome, Rejection, Reply, Result, Status,
};

use crate::support::{DAY, Shop, adjustment, assert_matches};

fn evidence(shop: &Shop, key: &str) -> Evidence {
    let Status::Recorded(evidence) = shop.status(key) else { panic!("{key} has no receipt") };
    *evidence
}

fn rule(answer: Result<Reply<i64>>) -> String {
    let Outcome::Rejected(rejection) = answer.unwrap().into_outcome() else {
        panic!("not rejected")
    };
    rejection.rule().to_owned()
}

#[test]
fn a_review_is_resolved_once_and_its_receipt_never_changes() {
    let mut shop = Shop::new();
    let first = shop.review("count").unwrap();
    let Outcome::NeedsReview(review) = first.outcome() else { panic!("{first:?}") };
    assert_eq!(review.resolutions(), ["recount", "keep"]);
    assert_eq!(
        (review.base().decode::<u8>().unwrap(), review.between().decode::<String>().unwrap()),
        (0, "two sales".into())
    );
    assert_eq!((shop.bolts(), first.receipt().revision()), (0, None));

    assert_eq!(
        rule(shop.execute(adjustment("refused", -1).resolves("count"), -1)),
        "insufficient-stock"
    );
    assert_eq!(evidence(&shop, "count").resolved_by, None);

    shop.execute(adjustment("fix", 7).resolves("count"), 7).unwrap();
    shop.reopen();
    assert_eq!(
        rule(shop.execute(adjustment("again", 7).resolves("count"), 7)),
        Rejection::NO_OPEN_REVIEW
    );
    assert!(shop.execute(adjustment("fix", 7).resolves("count"), 7).unwrap().is_replay());

    assert_eq!(evidence(&shop, "count").resolved_by.as_deref(), Some("fix"));
    assert_eq!(evidence(&shop, "fix").receipt.resolves(), Some("count"));
    assert_eq!(shop.review("count").unwrap().receipt(), first.receipt());
    assert_eq!((shop.runs(), shop.receipts(), shop.bolts()), (3, 4, 7));
}

#[test]
fn a_review_is_resolved_once_within_one_commit_too() {
    let shop = Shop::new();
    let operations = [
        adjustment("count", 0),
        adjustment("fix", 1).resolves("count"),
        adjustment("again", 1).resolves("count"),
    ];
    let answers = shop.store.execute_batch(operations, |position, tx| match position {
        0 => Ok(Outcome::needs_review((), (), &[])?),
        _ => shop.handle(tx, 1),
    });
    assert_eq!(rule(answers.unwrap().remove(2)), Rejection::NO_OPEN_REVIEW);
    assert_eq!((shop.runs(), shop.bolts(), shop.store.counters().commits), (1, 1, 1));
}

#[test]
fn only_a_review_of_the_same_scope_can_be_resolved() {
    let shop = Shop::new();
    shop.adjust("sale", 1).unwrap();
    shop.review("count").unwrap();
    let elsewhere =
        Operation::new(OperationId::new("other", "c").unwrap(), "adjust", 1).resolves("count");
    for operation in
        [adjustment("a", 1).resolves("sale"), adjustment("b", 1).resolves("nothing"), elsewhere]
    {
        assert_eq!(rule(shop.execute(operation, 1)), Rejection::NO_OPEN_REVIEW);
    }
    assert_eq!((shop.runs(), shop.bolts()), (2, 1));
}

#[test]
fn corrections_can_be_followed_both_ways() {
    let shop = Shop::new();
    let sale = shop.adjust("sale", 5).unwrap();
    for (key, delta) in [("z", -1), ("refused", -9), ("y", -2)] {
        shop.execute(adjustment(key, delta).corrects("sale"), delta).unwrap();
    }
    let found = evidence(&shop, "sale");
    assert_eq!(
        (&found.receipt, found.corrected_by),
        (sale.receipt(), vec!["z".to_owned(), "y".to_owned()])
    );
    assert_eq!(evidence(&shop, "y").receipt.corrects(), Some("sale"));
    assert_eq!(
        rule(shop.execute(adjustment("x", 1).corrects("nothing"), 1)),
        Rejection::NOTHING_TO_CORRECT
    );
}

#[test]
fn an_operation_that_has_aged_out_can_still_be_corrected() {
    let shop = Shop::new();
    shop.adjust("sale", 5).unwrap();
    shop.age(30 * DAY);
    let reply = shop.execute(adjustment("fix", -1).corrects("sale"), -1).unwrap();
    assert_eq!(
        (reply.outcome(), reply.receipt().corrects()),
        (&Outcome::Accepted(4), Some("sale"))
    );
}

#[test]
fn links_are_part_of_the_intent() {
    let shop = Shop::new();
    shop.review("count").unwrap();
    shop.execute(adjustment("fix", 1).resolves("count"), 1).unwrap();
    for other in [
        adjustment("fix", 1),
        adjustment("fix", 1).corrects("count"),
        adjustment("fix", 1).resolves("x"),
    ] {
        assert_matches!(shop.execute(other, 1), Err(Error::Mismatch));
    }
}
