//! The stages of a receipt, and what a retry gets at each.

use std::time::Duration;

use counterfoil::{Clock, DatedKeys, Error, Keep, Operation, Policy, Status, Timestamp, Verdict};

use crate::support::{
    DAY, MILLISECOND, MINUTE, PRESENT, Shop, adjustment, after, assert_matches, before, dated_key,
    id, numbered,
};

fn dated(policy: Policy) -> Policy {
    policy.with_dated_keys(DatedKeys::On)
}

fn stated(key: &str, time: Option<Timestamp>) -> Operation<'static, i64> {
    Operation::new(time.into_iter().fold(id(key), |id, time| id.issued_at(time)), "adjust", 1)
        .detail("note")
}

#[test]
fn a_retry_at_each_boundary_has_no_second_effect() {
    // With no others the id is in the tail; with 20 it is in a directory.
    for (key, others) in [
        ("opaque".to_owned(), 0),
        ("opaque".to_owned(), 20),
        (dated_key(PRESENT, 0), 0),
        (dated_key(PRESENT, 0), 20),
    ] {
        let mut shop = Shop::with_policy(dated);
        shop.execute(stated(&key, Some(PRESENT)), 1).unwrap();
        shop.add_each(numbered("other", others));

        let stages = [
            (7 * DAY - MILLISECOND, "full"),
            (MILLISECOND, "compact"),
            (23 * DAY - MILLISECOND, "compact"),
            (MILLISECOND, "expired"),
            (3650 * DAY, "expired"),
        ];
        for (wait, expected) in stages {
            shop.age(wait);
            for _reopened in [false, true] {
                for time in [Some(PRESENT), Some(shop.clock.wall()), None] {
                    let got = match shop.execute(stated(&key, time), 1) {
                        Ok(reply) => match (
                            reply.is_replay(),
                            reply.receipt().is_compact(),
                            reply.receipt().detail(),
                        ) {
                            (true, false, Some(_)) => "full",
                            (true, true, None) => "compact",
                            other => panic!("{other:?}"),
                        },
                        Err(Error::Expired) => "expired",
                        Err(error) => panic!("{error}"),
                    };
                    assert_eq!(got, expected, "{key} with {time:?}");
                }
                shop.reopen();
            }
        }
        assert_eq!((shop.status(&key), shop.runs()), (Status::Expired, others + 1));
        assert_eq!(shop.stages(), [0, 0, others + u64::from(key == "opaque")]);
    }
}

#[test]
fn no_change_of_policy_brings_an_expired_id_back() {
    let mut shop = Shop::with_policy(dated);
    let keys = ["opaque".to_owned(), dated_key(PRESENT, 0)];
    shop.add_each(keys.clone());
    shop.age(30 * DAY);
    let horizon = shop.store.stats().unwrap().horizon;
    assert_eq!(horizon, [PRESENT..=PRESENT]);

    let lenient = Policy::default().with_keep(Keep::FOREVER).with_late_retries_running_again(true);
    assert_eq!(shop.store.update_policy(|_| lenient).unwrap().dated_keys(), DatedKeys::On);
    shop.reopen();
    shop.age(DAY);
    for key in keys {
        assert_matches!(shop.adjust(&key, 1), Err(Error::Expired));
    }
    assert_eq!((shop.runs(), shop.store.stats().unwrap().horizon), (2, horizon));
}

#[test]
fn a_new_policy_applies_to_receipts_that_the_old_one_has_passed() {
    let shop = Shop::with_policy(|policy| policy.with_rule(Some("adjust"), None, Keep::FOREVER));
    shop.add_each(numbered("k", 20));
    shop.age(3650 * DAY);
    assert_eq!(shop.stages(), [20, 0, 0]);
    shop.store.update_policy(|policy| policy.without_rule(Some("adjust"), None)).unwrap();
    assert_eq!((shop.age(Duration::ZERO).tombstoned, shop.stages()), (20, [0, 0, 20]));
}

#[test]
fn stale_work_is_kept_out_and_nothing_is_stored() {
    let shop = Shop::with_policy(dated);
    let edge = before(PRESENT, 30 * DAY);
    assert_matches!(shop.execute(stated("a", Some(edge)), 1), Err(Error::Expired));
    assert_matches!(
        shop.execute(stated(&dated_key(edge, 0), Some(PRESENT)), 1),
        Err(Error::Expired)
    );
    assert_eq!(shop.store.status(&id("a").issued_at(edge)).unwrap(), Status::Expired);
    assert_eq!((shop.runs(), shop.stages(), shop.store.counters().commits), (0, [0, 0, 0], 0));

    shop.execute(stated("a", Some(after(edge, MILLISECOND))), 1).unwrap();
    assert!(shop.execute(stated("a", Some(edge)), 1).unwrap().is_replay());
}

#[test]
fn a_key_is_dated_only_if_the_store_said_so_when_it_came() {
    let shop = Shop::new();
    let ancient = dated_key(Timestamp::from_unix_millis(5), 0);
    assert_eq!(shop.adjust(&ancient, 1).unwrap().receipt().issued_at(), None);
    shop.store.update_policy(dated).unwrap();
    assert!(shop.adjust(&ancient, 1).unwrap().is_replay());
    shop.age(30 * DAY);
    assert_eq!((shop.stages(), shop.store.stats().unwrap().horizon), ([0, 0, 1], vec![]));
}

#[test]
fn a_store_can_insist_on_dated_keys() {
    let shop = Shop::new();
    shop.adjust("earlier", 1).unwrap();
    shop.store.update_policy(|policy| policy.with_dated_keys(DatedKeys::Required)).unwrap();
    for opaque in
        ["new", &dated_key(PRESENT, 0).replace("-7", "-4"), &dated_key(PRESENT, 0).replace('-', "")]
    {
        assert_matches!(shop.adjust(opaque, 1), Err(Error::Invalid { what: "key", .. }));
    }
    assert!(shop.adjust("earlier", 1).unwrap().is_replay());
    assert_eq!(
        shop.adjust(&shop.store.generate_key().unwrap(), 1).unwrap().receipt().issued_at(),
        Some(PRESENT)
    );
}

#[test]
fn a_short_lived_kind_does_not_expire_the_keys_of_a_long_lived_one() {
    for pings in [3, 30] {
        let shop = Shop::with_policy(|policy| {
            dated(policy).with_rule(Some("ping"), None, Keep::new(MINUTE, MINUTE))
        });
        let ping =
            |serial| shop.execute(Operation::new(id(&dated_key(PRESENT, serial)), "ping", ()), 1);
        (0..pings).for_each(|serial| drop(ping(serial).unwrap()));
        assert_eq!(shop.age(DAY).tombstoned, pings);
        assert_matches!(ping(0), Err(Error::Expired));
        assert!(!shop.adjust(&dated_key(PRESENT, 99), 1).unwrap().is_replay());

        assert_eq!(shop.age(29 * DAY).tombstones_forgotten, pings);
        assert_matches!(ping(0), Err(Error::Expired));
        assert_eq!((shop.stages(), shop.runs()), ([0, 1, 0], pings + 1));
    }
}

#[test]
fn a_key_from_the_future_keeps_a_tombstone_until_the_horizon_can_cover_it() {
    let shop = Shop::with_policy(dated);
    let key = dated_key(after(PRESENT, 100 * DAY), 0);
    shop.adjust(&key, 1).unwrap();
    for (wait, tombstones) in [(30 * DAY, 1), (100 * DAY - MILLISECOND, 1), (MILLISECOND, 0)] {
        shop.age(wait);
        assert_matches!(shop.adjust(&key, 1), Err(Error::Expired));
        assert_eq!(shop.stages(), [0, 0, tombstones]);
    }
}

#[test]
fn rules_apply_from_the_most_specific() {
    let keep = |days| Keep::new(days * DAY, days * DAY);
    let policy = Policy::default()
        .with_rule(Some("a"), Some(Verdict::Accepted), keep(1))
        .with_rule(Some("a"), None, keep(2))
        .with_rule(None, Some(Verdict::Rejected), keep(3));
    let cases = [
        ("a", Verdict::Accepted),
        ("a", Verdict::Rejected),
        ("b", Verdict::Rejected),
        ("b", Verdict::Accepted),
    ];
    assert_eq!(
        cases.map(|(kind, verdict)| policy.keep_for(kind, verdict)),
        [keep(1), keep(2), keep(3), Keep::default()]
    );

    let mut shop = Shop::with_policy(|_| policy.clone());
    shop.adjust("refused", -1).unwrap();
    shop.adjust("accepted", 1).unwrap();
    shop.reopen();
    assert_eq!(shop.store.policy().unwrap(), policy);
    shop.age(3 * DAY);
    assert_matches!(
        (shop.status("refused"), shop.status("accepted")),
        (Status::Expired, Status::Recorded(_))
    );
}

#[test]
fn a_window_can_be_built_from_the_fleet_and_must_make_sense() {
    assert_eq!(Keep::covering(14 * DAY, 30 * DAY, 90 * DAY), Keep::new(7 * DAY, 105 * DAY));
    assert_eq!(Keep::default().with(None, Some(DAY)), Keep::new(DAY, DAY));
    assert_eq!(Keep::default().with(Some(60 * DAY), None), Keep::new(60 * DAY, 60 * DAY));
    let shop = Shop::new();
    for senseless in [Keep::new(2 * DAY, DAY), Keep::new(Duration::ZERO, Duration::ZERO)] {
        assert_matches!(
            shop.store.update_policy(|it| it.with_keep(senseless)),
            Err(Error::Invalid { what: "policy", .. })
        );
    }
    assert_eq!(shop.store.policy().unwrap(), Policy::default());
}

#[test]
fn the_timer_runs_a_late_retry_again_and_says_what_it_cannot_vouch_for() {
    let mut shop = Shop::with_policy(|policy| policy.with_late_retries_running_again(true));
    shop.adjust("a", 1).unwrap();
    shop.age(30 * DAY);
    assert_matches!(shop.status("a"), Status::NotSeen { since: Some(PRESENT), .. });
    assert!(!shop.adjust("a", 1).unwrap().is_replay());
    shop.reopen();
    assert!(shop.adjust("a", 1).unwrap().is_replay());
    assert_eq!(shop.runs(), 2);
}

#[test]
fn an_open_review_is_pinned_and_holds_back_nothing_around_it() {
    let shop = Shop::new();
    shop.add_each(numbered("before", 20));
    let review = shop.review("count").unwrap();
    shop.add_each(numbered("after", 20));
    shop.age(365 * DAY);
    let stats = shop.store.stats().unwrap();
    assert_eq!(
        (shop.stages(), stats.pinned.count, stats.pinned_since),
        ([1, 0, 40], 1, Some(PRESENT))
    );
    assert_eq!(shop.review("count").unwrap().receipt(), review.receipt());

    shop.execute(adjustment("fix", 1).resolves("count"), 1).unwrap();
    assert_eq!((shop.age(Duration::ZERO).tombstoned, shop.stages()), (1, [1, 0, 41]));
    assert_matches!(shop.review("count"), Err(Error::Expired));
}

#[test]
fn revisions_go_on_after_every_receipt_is_gone() {
    let mut shop = Shop::with_policy(dated);
    shop.add_each((0..20).map(|serial| dated_key(PRESENT, serial)));
    shop.age(30 * DAY);
    shop.reopen();
    assert_eq!((shop.stages(), shop.store.stats().unwrap().forgotten), ([0, 0, 0], 20));
    assert_eq!(shop.adjust("next", 1).unwrap().receipt().revision().unwrap().get(), 21);
}

#[test]
fn counters_show_how_near_replays_come_to_the_window() {
    let shop = Shop::new();
    shop.adjust("a", 1).unwrap();
    for wait in [DAY, 28 * DAY] {
        shop.age(wait);
        shop.adjust("a", 1).unwrap();
    }
    let counters = shop.store.counters();
    let oldest = counters.oldest_replay.unwrap();
    assert_eq!((counters.replays, counters.replays_near_window), (2, 1));
    assert_eq!((oldest.age, oldest.window), (29 * DAY, 30 * DAY));
}
