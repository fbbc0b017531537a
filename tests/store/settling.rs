//! Unknown outcomes that are settled together, or age into "expired".

use std::time::Duration;

use counterfoil::{
    Ages, Begun, Blocked, Error, Lease, Outcome, Policy, ResultType, Settlement, Status, Sweeping,
    unstable,
};

use crate::support::{DAY, HOUR, MINUTE, Shop, adjust, adjustment, assert_matches, numbered};

fn leave_unknown(shop: &Shop, keys: impl IntoIterator<Item = String>) {
    let begun = Vec::from_iter(
        keys.into_iter()
            .map(|key| shop.store.begin_async(adjustment(&key, 1), Lease::new(Duration::ZERO))),
    );
    for pending in begun {
        assert_matches!(futures_executor::block_on(pending), Ok(Begun::Claimed(_)));
    }
}

fn claims(shop: &Shop) -> usize {
    shop.store.claims().unwrap().count()
}

fn expiring(policy: Policy) -> Policy {
    policy.with_unknown_outcomes_expiring_after(Some(DAY))
}

#[test]
fn many_are_settled_in_a_few_commits_and_each_as_the_handler_says() {
    let shop = Shop::with(|it| unstable::with_directory_entries(it.journal_bytes(4 << 20), 4096));
    leave_unknown(
        &shop,
        ["done", "void", "lost", "left"].into_iter().flat_map(|prefix| numbered(prefix, 600)),
    );
    drop(shop.store.begin(adjustment("done-running", 1), Lease::new(HOUR)).unwrap());
    let commits = shop.store.counters().commits;
    let settled = shop.store.settle_all(ResultType::default(), |claim, tx| {
        let outcome = adjust(tx, 1)?;
        Ok(match &claim.id().key()[..4] {
            "done" => Some(Settlement::Decided(outcome)),
            "void" => Some(Settlement::NothingHappened),
            "lost" => Some(Settlement::Expired),
            _ => None,
        })
    });
    assert_eq!((settled.unwrap(), claims(&shop), shop.bolts()), (1800, 601, 600));
    assert!(shop.store.counters().commits - commits <= 10);

    let retry =
        |prefix| shop.adjust(&numbered(prefix, 1).next().unwrap(), 1).map(|it| it.is_replay());
    assert_matches!(
        ["done", "void", "lost", "left"].map(retry),
        [Ok(true), Ok(false), Err(Error::Expired), Err(Error::Unsettled)]
    );
    assert_eq!(shop.runs(), 1);
}

#[test]
fn a_claim_that_cannot_be_settled_is_named_and_holds_up_no_other() {
    let shop = Shop::new();
    leave_unknown(&shop, numbered("k", 1500));
    let settled = shop.store.settle_all(ResultType::default(), |claim, _| match claim.id().key() {
        "k-7" => Err("the bank is closed".into()),
        "k-8" => std::panic::resume_unwind(Box::new("no such account")),
        _ => Ok(Some(Settlement::Decided(Outcome::Accepted(0)))),
    });
    let Err(error @ Error::NotSettled { settled: 1498, failed: 2, claims: named, .. }) = &settled
    else {
        panic!("{settled:?}")
    };
    let why = |key| &named.iter().find(|claim| claim.key == key).unwrap().error;
    assert_matches!((why("k-7"), why("k-8")), (Error::Application(_), Error::Panicked(_)));
    assert!(
        error.to_string().contains(r#""k-7" in "shop": the application's code failed: the bank"#)
    );
    assert_eq!((claims(&shop), shop.receipts()), (2, 1498));
}

#[test]
fn a_reservation_is_returned_by_a_handler_and_never_expires_by_policy() {
    let shop = Shop::with_policy(expiring);
    drop(
        shop.store
            .begin_with(adjustment("k", 1), Lease::new(MINUTE), |tx| adjust(tx, 5).map(|_| None))
            .unwrap(),
    );
    shop.age(400 * DAY);
    assert_eq!((claims(&shop), shop.bolts()), (1, 5));
    let settled = shop.store.settle_all(ResultType::<i64>::default(), |_, tx| {
        adjust(tx, -5).map(|_| Some(Settlement::NothingHappened))
    });
    assert_eq!((settled.unwrap(), claims(&shop), shop.bolts()), (1, 0, 0));
}

#[test]
fn by_policy_it_expires_an_age_after_its_lease_and_never_runs() {
    let mut shop = Shop::with_policy(expiring);
    let Ok(Begun::Claimed(held)) = shop.store.begin(adjustment("k", 1), Lease::new(3 * DAY)) else {
        panic!()
    };
    shop.age(2 * DAY);
    assert_matches!(shop.status("k"), Status::Processing(_));
    for _ in 0..3 {
        shop.reopen();
        assert_matches!(shop.status("k"), Status::OutcomeUnknown(_));
        shop.age(9 * HOUR);
    }
    for _ in 0..3 {
        assert_matches!(shop.status("k"), Status::Expired);
        assert_matches!(shop.adjust("k", 1), Err(Error::Expired));
        assert_matches!(
            shop.store.begin(adjustment("k", 1), Lease::new(HOUR).running_unknown_work_again()),
            Err(Error::Expired)
        );
        assert_matches!(
            shop.store.complete(&held, |tx| shop.handle(tx, 1)),
            Err(Error::Superseded)
        );
        assert_matches!(
            shop.execute(adjustment("child", 1).after("k"), 1),
            Err(Error::NotAttempted { reason: Blocked::Expired, .. })
        );
        shop = shop.restored();
        shop.age(200 * DAY);
    }
    assert_eq!((shop.runs(), shop.bolts(), shop.stages()), (0, 0, [0, 0, 1]));
}

#[test]
fn a_store_that_only_ever_gets_unknown_outcomes_levels_off_by_itself() {
    let shop = Shop::with(|it| {
        unstable::with_directory_entries(it, 4096)
            .sweeping(Sweeping::BetweenCommits)
            .update_policy(expiring)
    });
    for day in 0..8 {
        leave_unknown(&shop, numbered(&format!("day-{day}"), 600));
        assert!(claims(&shop) <= 1200, "{day}");
        shop.clock.advance(DAY);
    }
    shop.store.sweep(Ages::ByStoreTime).unwrap();
    assert_eq!(claims(&shop), 0);
}
