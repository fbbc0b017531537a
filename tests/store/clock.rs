//! Devices whose clocks are wrong.

use std::time::Duration;

use counterfoil::{Ages, Clock, DatedKeys, Error, Keep, Operation, Options, Sweeping, Timestamp};

use crate::support::{
    DAY, HOUR, MINUTE, PRESENT, Shop, YEAR_1970, YEAR_2099, after, assert_matches, before,
    dated_key, id,
};

fn dated(options: Options) -> Options {
    options.update_policy(|policy| policy.with_dated_keys(DatedKeys::On))
}

fn store_time(shop: &Shop) -> Timestamp {
    shop.store.clock().unwrap().store_time
}

#[test]
fn forty_boots_in_1970_age_nothing_by_more_than_the_day_they_take() {
    let mut shop = Shop::new();
    for boot in 1..=40 {
        shop.reopen_at(YEAR_1970);
        shop.clock.advance(MINUTE);
        shop.adjust(&format!("boot-{boot}"), 1).unwrap();
        shop.clock.set_wall(after(PRESENT, boot * 36 * MINUTE));
    }
    assert_eq!(store_time(&shop), after(PRESENT, DAY));
    assert_eq!(shop.store.clock().unwrap().jumps, 80);
}

#[test]
fn a_jump_to_2099_counts_for_one_day_however_often_it_is_made() {
    let mut shop = Shop::with(dated);
    shop.adjust("a", 1).unwrap();
    for serial in 0..20 {
        shop.reopen_at(YEAR_2099);
        shop.age(Duration::ZERO);
        let report = shop.store.clock().unwrap();
        assert_eq!(
            (report.store_time, report.last_jump),
            (after(PRESENT, DAY), Some((PRESENT, YEAR_2099)))
        );
        assert_eq!(report.lag, YEAR_2099.since(after(PRESENT, DAY)));
        shop.adjust(&dated_key(before(PRESENT, 28 * DAY), serial), 1).unwrap();
        shop.reopen_at(PRESENT);
    }
    assert_eq!(shop.stages(), [21, 0, 0]);
}

#[test]
fn a_month_in_2099_does_not_expire_the_present() {
    let mut shop = Shop::with(dated);
    shop.adjust(&dated_key(PRESENT, 0), 1).unwrap();
    shop.reopen_at(YEAR_2099);
    let from_2099 = shop.store.generate_key().unwrap();
    shop.adjust(&from_2099, 1).unwrap();
    assert_eq!((shop.age(31 * DAY).forgotten, shop.stages()), (1, [0, 0, 1]));

    shop.reopen_at(after(PRESENT, 31 * DAY));
    assert_eq!(shop.store.stats().unwrap().horizon, [PRESENT..=PRESENT]);
    assert_matches!(shop.adjust(&from_2099, 1), Err(Error::Expired));
    shop.adjust(&dated_key(shop.clock.wall(), 1), 1).unwrap();
    assert_eq!((shop.age(30 * DAY).forgotten, shop.runs()), (1, 3));
}

#[test]
fn a_clock_in_2099_does_not_let_young_tombstones_grow_the_horizon() {
    let mut shop = Shop::with(dated);
    shop.store
        .update_policy(|it| it.with_rule(Some("ping"), None, Keep::new(MINUTE, MINUTE)))
        .unwrap();
    for serial in 0..20 {
        shop.execute(Operation::new(id(&dated_key(PRESENT, serial)), "ping", ()), 1).unwrap();
    }
    shop.reopen_at(YEAR_2099);
    assert_eq!(shop.age(HOUR).tombstoned, 20);
    assert!(!shop.adjust(&dated_key(PRESENT, 99), 1).unwrap().is_replay());
}

#[test]
fn a_device_that_runs_five_minutes_a_week_still_forgets() {
    let mut shop = Shop::with(|options| dated(options).sweeping(Sweeping::Always));
    for week in 1..=100 {
        shop.reopen_at(after(PRESENT, week * 7 * DAY));
        shop.adjust(&shop.store.generate_key().unwrap(), 1).unwrap();
        shop.clock.advance(5 * MINUTE);
    }
    // Each week counts for a day.
    assert_eq!((shop.stages(), shop.store.stats().unwrap().horizon.len()), ([7, 23, 0], 1));
}

#[test]
fn a_key_generated_in_1970_is_admitted_by_its_own_store_and_its_server() {
    let server = Shop::with(dated);
    let mut experienced = Shop::with(dated);
    experienced.reopen_at(YEAR_1970);
    for (device, issued_at) in
        [(experienced, Some(PRESENT)), (Shop::starting_at(YEAR_1970, dated), None)]
    {
        let key = device.store.generate_key().unwrap();
        for shop in [&device, &server] {
            assert_eq!(shop.adjust(&key, 1).unwrap().receipt().issued_at(), issued_at);
        }
    }
}

#[test]
fn a_store_created_in_2099_takes_dated_work_once_its_clock_is_corrected() {
    let shop = Shop::starting_at(YEAR_2099, dated);
    assert_matches!(shop.adjust(&dated_key(PRESENT, 0), 1), Err(Error::Expired));
    shop.clock.set_wall(PRESENT);
    shop.adjust(&dated_key(PRESENT, 0), 1).unwrap();
    assert_eq!(shop.age(30 * DAY).forgotten, 1);
}

#[test]
fn an_operator_can_make_up_the_lag_by_trusting_the_wall_clock() {
    let mut shop = Shop::new();
    shop.add_each(crate::support::numbered("old", 1500));
    shop.reopen_at(after(PRESENT, 90 * DAY));
    shop.adjust("new", 1).unwrap();
    assert_eq!(
        (shop.age(Duration::ZERO).tombstoned, shop.store.clock().unwrap().lag),
        (0, 89 * DAY)
    );

    let forecast = shop.store.sweep_dry_run(Ages::ByWallClock).unwrap();
    assert_eq!(shop.store.sweep(Ages::ByWallClock).unwrap(), forecast);
    assert_eq!(shop.stages(), [1, 0, 1500]);
}

#[test]
fn the_gap_limit_can_be_set() {
    let mut shop = Shop::with(|options| options.gap_limit(10 * DAY));
    shop.reopen_at(after(PRESENT, 90 * DAY));
    assert_eq!(store_time(&shop), after(PRESENT, 10 * DAY));
}

/// A wrong clock runs on from where it was first set, or starts from the same moment each time.
#[test]
fn over_random_histories_the_stores_time_stays_near_true_time_and_keeps_moving() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut shop = Shop::new();
        let (mut true_time, mut previous, mut has_seen_2099) = (PRESENT, PRESENT, false);
        let wrong_clocks_run_on = random.bool();
        for _ in 0..12 {
            let spans = [MINUTE, HOUR, 2 * DAY, 40 * DAY];
            let mut span = || {
                let longest = random.choice(spans).unwrap();
                Duration::from_millis(random.u64(..longest.as_millis() as u64))
            };
            let (closed, open) = (span(), span());
            let restarts = random.bool();
            true_time = after(true_time, if restarts { closed } else { Duration::ZERO });
            let run = if wrong_clocks_run_on { true_time.since(PRESENT) } else { Duration::ZERO };
            let wall = [after(YEAR_1970, run), true_time, after(YEAR_2099, run)][random.usize(..3)];
            has_seen_2099 |= wall >= YEAR_2099;
            if restarts {
                shop.reopen_at(wall)
            } else {
                shop.clock.set_wall(wall)
            }

            let start = store_time(&shop);
            shop.clock.advance(open);
            true_time = after(true_time, open);
            let end = store_time(&shop);
            // Closing does not save a move of less than a second.
            assert!(previous.since(start) < Duration::from_secs(1), "seed {seed} went back");
            assert!(end.since(start) >= open, "seed {seed} stopped ageing");
            assert!(
                end.since(true_time) <= DAY * u32::from(has_seen_2099),
                "seed {seed} leads by {:?}",
                end.since(true_time)
            );
            previous = end;
        }
    }
}

#[test]
fn reaching_the_date_of_an_old_glitch_does_not_stop_ageing() {
    let mut shop = Shop::new();
    shop.reopen_at(after(PRESENT, 10 * DAY));
    for day in 0..=30 {
        shop.reopen_at(after(PRESENT, day * DAY));
    }
    assert_eq!(
        (store_time(&shop), shop.store.clock().unwrap().jumps),
        (after(PRESENT, 30 * DAY), 2)
    );
}
