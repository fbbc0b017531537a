//! Claims: work that runs outside any transaction.

use std::time::Duration;

use counterfoil::{
    Begun, Clock, DatedKeys, Error, HeldClaim, Lease, Operation, Outcome, Result, ResultType,
    Status,
};
use futures_executor::block_on;

use crate::support::{
    DAY, HOUR, MILLISECOND, MINUTE, PRESENT, Shop, YEAR_1970, YEAR_2099, adjustment, after,
    assert_matches, dated_key, id,
};

const LEASE: Lease = Lease::new(MINUTE);

fn begin(shop: &Shop, key: &str) -> Result<Begun<i64>> {
    shop.store.begin(adjustment(key, 1), LEASE)
}

#[track_caller]
fn claimed(begun: Result<Begun<i64>>) -> HeldClaim<i64> {
    match begun {
        Ok(Begun::Claimed(claim)) => claim,
        other => panic!("{other:?} is no claim"),
    }
}

fn complete(shop: &Shop, claim: &HeldClaim<i64>) -> Result<Outcome<i64>> {
    Ok(shop.store.complete(claim, |tx| shop.handle(tx, 1))?.into_outcome())
}

#[track_caller]
fn assert_changes_nothing(shop: &Shop, claim: &HeldClaim<i64>) {
    let seen = || (shop.status(claim.claim().id().key()), shop.runs(), shop.receipts());
    let before = seen();
    assert_matches!(complete(shop, claim), Err(Error::Superseded));
    assert_matches!(shop.store.renew(claim, DAY), Err(Error::Superseded));
    assert_matches!(shop.store.release(claim), Err(Error::Superseded));
    assert_matches!(shop.store.settle_nothing_happened(claim.claim()), Err(Error::Superseded));
    assert_eq!(seen(), before);
}

#[test]
fn a_duplicate_and_a_mismatch_leave_a_claim_and_its_receipt_untouched() {
    let shop = Shop::new();
    let claim = claimed(begin(&shop, "k"));
    assert_matches!(begin(&shop, "k"), Err(Error::Processing));
    assert_matches!(shop.adjust("k", 1), Err(Error::Processing));
    assert_matches!(
        shop.store.begin(adjustment("k", 2), LEASE.running_unknown_work_again()),
        Err(Error::Mismatch)
    );
    assert_matches!(shop.store.settle_nothing_happened(claim.claim()), Err(Error::Processing));
    assert_eq!(
        (shop.status("k"), shop.receipts()),
        (Status::Processing(Box::new(claim.claim().clone())), 0)
    );

    assert_eq!(complete(&shop, &claim).unwrap(), Outcome::Accepted(1));
    assert_matches!(shop.store.begin(adjustment("k", 2), LEASE), Err(Error::Mismatch));
    assert_matches!(begin(&shop, "k"), Ok(Begun::Answered(reply)) if reply.is_replay());
    assert_changes_nothing(&shop, &claim);
    assert_eq!((shop.runs(), shop.receipts(), shop.store.claims().unwrap().count()), (1, 1, 0));
}

#[test]
fn a_lapsed_lease_is_an_unknown_outcome_until_its_holder_completes_after_all() {
    let shop = Shop::new();
    let claim = claimed(begin(&shop, "k"));
    shop.clock.advance(MINUTE - MILLISECOND);
    shop.store.renew(&claim, MINUTE).unwrap();
    shop.clock.advance(MINUTE - MILLISECOND);
    assert_matches!(shop.status("k"), Status::Processing(_));
    shop.clock.advance(MILLISECOND);
    assert_matches!(shop.status("k"), Status::OutcomeUnknown(_));
    shop.age(400 * DAY);
    assert_matches!(begin(&shop, "k"), Err(Error::Unsettled));
    assert_matches!(shop.adjust("k", 1), Err(Error::Unsettled));
    assert_eq!((shop.runs(), shop.store.stats().unwrap().unsettled_claims), (0, 1));

    complete(&shop, &claim).unwrap();
    assert!(shop.adjust("k", 1).unwrap().is_replay());
    assert_eq!((shop.runs(), shop.bolts()), (1, 1));
}

#[test]
fn a_reopen_ends_every_lease_and_an_operator_settles_either_way() {
    let mut shop = Shop::new();
    let [done, undone] = ["done", "undone"].map(|key| claimed(begin(&shop, key)));
    shop.reopen();
    assert_eq!(
        shop.store.claims().unwrap().filter(|it| !it.as_ref().unwrap().is_processing()).count(),
        2
    );

    let upgraded = ResultType::new(2).upgrade(|_, old| Ok(old.decode::<i64>()? * 100));
    shop.store.settle(done.claim(), upgraded, |tx| shop.handle(tx, 7)).unwrap();
    let retry = shop.execute(adjustment("done", 1).result_type(upgraded), 1).unwrap();
    assert_eq!((retry.outcome(), shop.bolts()), (&Outcome::Accepted(7), 7));
    shop.store.settle_nothing_happened(undone.claim()).unwrap();
    shop.reopen();
    let again = claimed(begin(&shop, "undone"));
    assert!(again.claim().token().number() > undone.claim().token().number());
    assert_changes_nothing(&shop, &done);
    assert_changes_nothing(&shop, &undone);
}

#[test]
fn running_unknown_work_again_supersedes_its_holder_and_a_release_leaves_it_unknown() {
    let shop = Shop::new();
    let take_over = || shop.store.begin(adjustment("k", 1), LEASE.running_unknown_work_again());
    let first = claimed(begin(&shop, "k"));
    assert_matches!(take_over(), Err(Error::Processing));
    shop.store.renew(&first, Duration::ZERO).unwrap();
    let second = claimed(take_over());
    assert_changes_nothing(&shop, &first);
    shop.store.release(&second).unwrap();
    assert_matches!(begin(&shop, "k"), Err(Error::Unsettled));
}

#[test]
fn a_release_frees_the_id_and_a_failed_completion_keeps_the_claim() {
    let shop = Shop::new();
    shop.store.release(&claimed(begin(&shop, "k"))).unwrap();
    assert_matches!(shop.status("k"), Status::NotSeen { .. });
    let claim = claimed(begin(&shop, "k"));
    let failed = shop.store.complete::<i64>(&claim, |tx| shop.handle(tx, 1).and(Err("no".into())));
    assert_matches!(failed, Err(Error::Application(_)));
    assert_eq!(
        (shop.status("k"), shop.bolts()),
        (Status::Processing(Box::new(claim.claim().clone())), 0)
    );
}

#[test]
fn a_claim_holds_back_what_depends_on_it() {
    let shop = Shop::new();
    let claim = claimed(begin(&shop, "a"));
    assert_matches!(
        shop.execute(adjustment("b", 1).after("a"), 1),
        Err(Error::NotAttempted { .. })
    );
    assert_matches!(
        shop.store.begin(adjustment("b", 1).after("a"), LEASE),
        Err(Error::NotAttempted { .. })
    );
    complete(&shop, &claim).unwrap();
    claimed(shop.store.begin(adjustment("b", 1).after("a"), LEASE));
}

#[test]
fn of_many_threads_one_gets_the_claim() {
    let shop = Shop::new();
    let answers = std::thread::scope(|scope| {
        [(); 32].map(|()| scope.spawn(|| begin(&shop, "k"))).map(|it| it.join().unwrap())
    });
    assert_eq!(answers.iter().filter(|it| matches!(it, Ok(Begun::Claimed(_)))).count(), 1);
    assert_eq!(answers.iter().filter(|it| matches!(it, Err(Error::Processing))).count(), 31);
}

#[test]
fn a_future_that_is_dropped_before_it_yields_its_claim_leaves_no_stuck_key() {
    let shop = Shop::new();
    // Calls run in order, so each of these waits for those before it.
    let flush = |key| claimed(block_on(shop.store.begin_async(adjustment(key, 1), LEASE)));
    drop(shop.store.begin_async(adjustment("early", 1), LEASE));
    let late = shop.store.begin_async(adjustment("late", 1), LEASE);
    flush("first");
    drop(late);
    flush("second");
    claimed(begin(&shop, "early"));
    claimed(begin(&shop, "late"));
}

#[test]
fn a_full_store_begins_nothing_and_ends_what_is_open() {
    let shop = Shop::new();
    let [done, undone] = ["done", "undone"].map(|key| claimed(begin(&shop, key)));
    shop.emit("sent", &[("lane", "body")]);
    shop.store.update_policy(|policy| policy.with_disk_budget(Some(1))).unwrap();
    assert_matches!(begin(&shop, "new"), Err(Error::Full));
    complete(&shop, &done).unwrap();
    shop.store.release(&undone).unwrap();
    let effects = shop.store.lanes().unwrap().collect::<Result<Vec<_>>>().unwrap();
    shop.store.confirm_effects(&effects).unwrap();
    assert_eq!(
        (shop.store.claims().unwrap().count(), shop.outbox().len(), shop.receipts()),
        (0, 0, 2)
    );
}

#[test]
fn after_a_restore_work_issued_before_it_is_unknown_unless_it_has_no_issue_time() {
    let shop = Shop::with_policy(|policy| policy.with_dated_keys(DatedKeys::On));
    shop.clock.advance(DAY);
    let mut restored = shop.restored();
    let (old, new) = (dated_key(PRESENT, 0), dated_key(after(PRESENT, DAY + MILLISECOND), 0));
    let lost = claimed(begin(&shop, &old));
    let stated = Operation::<i64>::new(id("stated").issued_at(PRESENT), "adjust", 1);

    assert_matches!(begin(&restored, &old), Err(Error::Unsettled));
    assert_matches!(restored.store.begin(stated, LEASE), Err(Error::Unsettled));
    assert_changes_nothing(&restored, &lost);
    restored.clock.advance(MILLISECOND);
    assert_ne!(
        claimed(begin(&restored, &new)).claim().token().epoch(),
        lost.claim().token().epoch()
    );
    claimed(begin(&restored, "opaque"));

    let Status::OutcomeUnknown(doubted) = restored.status(&old) else { panic!("it is not listed") };
    restored.store.settle_nothing_happened(&doubted).unwrap();
    assert_matches!(begin(&restored.restored(), &old), Err(Error::Unsettled));
    restored.reopen();
    claimed(begin(&restored, &old));
}

#[test]
fn a_wrong_clock_at_or_after_a_restore_lets_no_lost_claim_run_again() {
    let build_date = crate::support::before(PRESENT, 900 * DAY);
    for (at_restore, later) in [
        (YEAR_1970, PRESENT),
        (build_date, PRESENT),
        (YEAR_2099, PRESENT),
        (after(PRESENT, 3 * DAY), YEAR_1970),
    ] {
        let shop = Shop::with_policy(|policy| policy.with_dated_keys(DatedKeys::On));
        shop.clock.set_wall(at_restore);
        let mut restored = shop.restored();
        let lost = |serial| dated_key(after(PRESENT, 5 * HOUR), serial);
        assert_matches!(begin(&restored, &lost(0)), Err(Error::Unsettled));
        restored.reopen_at(after(later, 6 * HOUR));
        assert_matches!(begin(&restored, &lost(1)), Err(Error::Unsettled));

        restored.clock.set_wall(after(PRESENT, 4 * DAY));
        assert_matches!(begin(&restored, &lost(2)), Err(Error::Unsettled));
        claimed(begin(&restored, &dated_key(restored.clock.wall(), 0)));
    }
}

#[test]
fn dates_that_a_fast_clock_may_have_used_stay_unknown_however_many_restores_follow() {
    let shop = Shop::with_policy(|policy| policy.with_dated_keys(DatedKeys::On));
    shop.clock.set_wall(YEAR_2099);
    shop.adjust("a", 1).unwrap();
    let mut restored = shop.restored();
    restored.reopen_at(after(PRESENT, DAY));
    for _ in 0..12 {
        restored.clock.advance(DAY);
        restored = restored.restored();
    }
    restored.reopen_at(YEAR_2099);
    restored.store.vouch_for_date().unwrap();
    assert_matches!(begin(&restored, &dated_key(YEAR_2099, 0)), Err(Error::Unsettled));
    claimed(begin(&restored, &restored.store.generate_key().unwrap()));
}
