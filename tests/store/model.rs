//! The store's rules over plain maps, and a run of both side by side. Any bytes are a history,
//! so the property test and the fuzzer share it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Ages, Compaction, DatedKeys, Error, Keep, ManualClock, Operation, OperationId, Options,
    Outcome, Policy, Receipt, Reply, Status, Store, Sweeping, Table, Timestamp, Verdict,
};

const TOTAL: Table<u8, i64> = Table::new("total");
const HOUR: Duration = Duration::from_secs(3600);
const START: i64 = 1_800_000_000_000;

/// What a handler is told to do.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Act {
    Decide(Verdict),
    Fail,
}

#[derive(Debug, Clone, PartialEq)]
struct Intent {
    kind: &'static str,
    amount: i64,
    resolves: Option<String>,
    corrects: Option<String>,
}

#[derive(Debug)]
struct Request {
    id: Name,
    stated: Option<Timestamp>,
    intent: Intent,
    after: Option<String>,
    act: Act,
}

type Name = (&'static str, String);

struct Record {
    intent: Intent,
    /// `None` once it has been retired.
    receipt: Option<Receipt>,
    store_time: Timestamp,
    is_dated: bool,
    resolved_by: Option<String>,
    corrected_by: Vec<String>,
}

struct Run {
    store: Store,
    options: Options,
    volume: MemoryVolume,
    clock: ManualClock,
    sweeps_by_itself: bool,
    policy: Policy,
    records: BTreeMap<Name, Record>,
    total: i64,
    revision: u64,
}

/// Panics if the store and the model disagree on the history that `bytes` spell.
pub fn check(bytes: &[u8]) {
    let (steps, _) = bytes.as_chunks::<4>();
    let Some((&[entries, sweeps, seed, _], mut steps)) = steps.split_first() else { return };
    let (clock, volume) =
        (ManualClock::new(Timestamp::from_unix_millis(START)), MemoryVolume::default());
    let sweeps_by_itself = sweeps % 2 == 1;
    let sweeping = if sweeps_by_itself { Sweeping::BetweenCommits } else { Sweeping::Never };
    let options =
        unstable::with_seed(Options::new().clock(clock.clone()).sweeping(sweeping), seed.into());
    // The smallest journal laps every few commits, and the larger one keeps many for a crash to replay.
    let options = options.journal_bytes(if seed / 4 % 4 == 0 { 256 << 10 } else { 32 << 10 });
    let options = unstable::with_directory_entries(options, u32::from(entries % 12) + 1);
    let store = unstable::open_on(&options, volume.clone()).unwrap();
    let (policy, records) = Default::default();
    let mut run = Run {
        store,
        options,
        volume,
        clock,
        sweeps_by_itself,
        policy,
        records,
        total: 0,
        revision: 0,
    };

    while let Some(&[action, a, b, c]) = steps.split_off_first() {
        let mut swept = None;
        match action % 16 {
            0..=6 => {
                let batch = steps.split_off(..usize::from(a % 6 + 1).min(steps.len())).unwrap();
                run.execute(&batch.iter().map(|&step| request(step)).collect::<Vec<_>>());
            }
            7..=9 => run.clock.advance(HOUR * u32::from(a % 16)),
            10 => run.clock.set_wall(Timestamp::from_unix_millis(
                [0, START, START + 90_000_000, 4_080_000_000_000][usize::from(a % 4)],
            )),
            11 | 12 => swept = Some(if a % 8 == 0 { Ages::ByWallClock } else { Ages::ByStoreTime }),
            13 => run.change_policy(a, b, c),
            14 => run.reopen(),
            _ => run
                .store
                .compact(if a % 2 == 0 { Compaction::Rewrite } else { Compaction::InPlace })
                .unwrap(),
        }
        if let Some(ages) = swept {
            run.store.sweep(ages).unwrap();
        }
        run.compare(swept);
    }
    run.options = run.options.clone().verify_on_open(true);
    run.reopen();
    run.compare(None);
}

fn hours(count: u8) -> Timestamp {
    Timestamp::from_unix_millis(START + (i64::from(count) - 8) * 3_600_000)
}

/// Half of the keys are dated, at various hours around the start.
fn key(number: u8) -> String {
    let millis = hours(number % 32 * 2).unix_millis();
    match number % 2 {
        0 => format!("opaque-{}", number % 32),
        _ => format!("{:08x}-{:04x}-7000-8000-000000000000", millis >> 16, millis & 0xffff),
    }
}

fn request([a, b, c, d]: [u8; 4]) -> Request {
    let linked = |choice| (c % 8 == choice).then(|| key(d));
    Request {
        id: (["north", "south"][usize::from(a > 200)], key(a)),
        stated: (d > 230).then(|| hours(c % 64)),
        intent: Intent {
            kind: ["sale", "ping"][usize::from(a % 3 == 0)],
            amount: i64::from(a % 32) + i64::from(b > 230),
            resolves: linked(0).or(linked(1)),
            corrects: linked(1).or(linked(2)),
        },
        after: linked(3),
        act: match b % 8 {
            0 => Act::Fail,
            1 => Act::Decide(Verdict::Rejected),
            2 | 3 => Act::Decide(Verdict::NeedsReview),
            _ => Act::Decide(Verdict::Accepted),
        },
    }
}

fn id((scope, key): &Name) -> OperationId {
    OperationId::new(scope, key).unwrap()
}

impl Run {
    fn reopen(&mut self) {
        self.store.close().unwrap();
        self.store = unstable::open_on(&self.options, self.volume.clone()).unwrap();
    }

    fn change_policy(&mut self, a: u8, b: u8, c: u8) {
        let keep = |n: u8| Keep::new(HOUR * u32::from(n % 4), HOUR * u32::from(n % 32 + 4));
        let mut policy = Policy::default()
            .with_keep(keep(a))
            .with_late_retries_running_again(c.is_multiple_of(8));
        if c & 16 != 0 {
            policy = policy.with_rule(Some("ping"), None, keep(b)).with_rule(
                None,
                Some(Verdict::Rejected),
                keep(b / 8),
            );
        }
        if c > 63 || self.policy.dated_keys() == DatedKeys::On {
            policy = policy.with_dated_keys(DatedKeys::On);
        }
        self.policy = policy.clone();
        self.store.update_policy(|_| policy).unwrap();
    }

    fn execute(&mut self, requests: &[Request]) {
        let operations =
            requests.iter().map(|Request { id: name, stated, intent, after, .. }| {
                let id = stated.iter().copied().fold(id(name), OperationId::issued_at);
                let mut operation = Operation::new(id, intent.kind, intent.amount).detail("detail");
                operation = intent.resolves.iter().fold(operation, Operation::resolves);
                operation = intent.corrects.iter().fold(operation, Operation::corrects);
                after.iter().fold(operation, Operation::after)
            });
        let horizon = self.store.stats().unwrap().horizon;
        let mut ran = vec![0; requests.len()];
        let answers = self.store.execute_batch(operations, |at, tx| {
            ran[at] += 1;
            let total = tx.get(TOTAL, 0)?.unwrap_or(0) + requests[at].intent.amount;
            tx.put(TOTAL, 0, &total)?;
            Ok(match requests[at].act {
                Act::Decide(Verdict::Accepted) => Outcome::Accepted(total),
                Act::Decide(Verdict::Rejected) => Outcome::rejected("no", total)?,
                Act::Decide(Verdict::NeedsReview) => Outcome::needs_review(total, (), &["yes"])?,
                Act::Fail => return Err("failed".into()),
            })
        });
        let mut mismatches = BTreeSet::new();
        for ((request, answer), ran) in requests.iter().zip(answers.unwrap()).zip(ran) {
            let should_run = self.expect(request, answer, &horizon, &mut mismatches);
            assert_eq!(ran, u8::from(should_run), "{request:?}");
        }
    }

    fn issue_time(&self, key: &str) -> Option<Timestamp> {
        let millis = i64::from_str_radix(key.replace('-', "").get(..12)?, 16).ok()?;
        (self.policy.dated_keys() == DatedKeys::On).then_some(Timestamp::from_unix_millis(millis))
    }

    fn is_too_old(
        &self,
        key: &str,
        stated: Option<Timestamp>,
        window: Duration,
        horizon: &[std::ops::RangeInclusive<Timestamp>],
    ) -> bool {
        let dated = self.issue_time(key);
        dated.is_some_and(|time| horizon.iter().any(|range| range.contains(&time)))
            || dated.or(stated).is_some_and(|time| unstable::is_stale(&self.store, time, window))
    }

    /// Checks one answer and takes it into the model. Says whether the handler should have run.
    fn expect(
        &mut self,
        request: &Request,
        answer: counterfoil::Result<Reply<i64>>,
        horizon: &[std::ops::RangeInclusive<Timestamp>],
        mismatches: &mut BTreeSet<Name>,
    ) -> bool {
        let Request { id: name, intent, .. } = request;
        let beside = |key: &String| (name.0, key.clone());
        let verdict_of =
            |key| Some(self.records.get(&beside(key))?.receipt.as_ref()?.outcome().verdict());
        let windows = [Verdict::Accepted, Verdict::Rejected]
            .map(|it| self.policy.keep_for(intent.kind, it).window());

        let refused = match self.records.get(name) {
            Some(Record { receipt: None, .. }) => matches!(answer, Err(Error::Expired)),
            Some(record) if record.intent != *intent => {
                mismatches.insert(name.clone());
                matches!(answer, Err(Error::Mismatch))
            }
            Some(record) => answer
                .as_ref()
                .is_ok_and(|it| it.is_replay() && Some(it.receipt()) == record.receipt.as_ref()),
            None if self.is_too_old(
                &name.1,
                request.stated,
                windows[0].max(windows[1]),
                horizon,
            ) =>
            {
                matches!(answer, Err(Error::Expired))
            }
            None if request.after.iter().any(|key| {
                verdict_of(key) != Some(Verdict::Accepted) || mismatches.contains(&beside(key))
            }) =>
            {
                matches!(answer, Err(Error::NotAttempted { .. }))
            }
            None => {
                let is_open = |key| {
                    verdict_of(key) == Some(Verdict::NeedsReview)
                        && self.records[&beside(key)].resolved_by.is_none()
                };
                let may_exist = |key: &String| {
                    self.records.contains_key(&beside(key))
                        || self.is_too_old(key, None, self.policy.longest_window(), horizon)
                };
                let runs =
                    intent.resolves.iter().all(is_open) && intent.corrects.iter().all(may_exist);
                match if runs { request.act } else { Act::Decide(Verdict::Rejected) } {
                    Act::Fail => assert!(
                        matches!(answer, Err(Error::Application(_))),
                        "{request:?} got {answer:?}"
                    ),
                    Act::Decide(verdict) => self.record(request, verdict, &answer.unwrap()),
                }
                return runs;
            }
        };
        assert!(refused, "{request:?} got {answer:?}");
        false
    }

    fn record(
        &mut self,
        Request { id: name, intent, .. }: &Request,
        verdict: Verdict,
        reply: &Reply<i64>,
    ) {
        assert_eq!((reply.is_replay(), reply.outcome().verdict()), (false, verdict));
        if verdict == Verdict::Accepted {
            (self.total, self.revision) = (self.total + intent.amount, self.revision + 1);
            assert_eq!(reply.outcome().accepted(), Some(&self.total));
            assert_eq!(reply.receipt().revision().map(|it| it.get()), Some(self.revision));
            for ((_, key), record) in self.records.iter_mut().filter(|(other, _)| other.0 == name.0)
            {
                if intent.resolves.as_ref() == Some(key) {
                    record.resolved_by = Some(name.1.clone());
                }
                if intent.corrects.as_ref() == Some(key) {
                    record.corrected_by.push(name.1.clone());
                }
            }
        }
        let record = Record {
            intent: intent.clone(),
            receipt: Some(reply.receipt().clone()),
            store_time: self.store.clock().unwrap().store_time,
            is_dated: self.issue_time(&name.1).is_some(),
            resolved_by: None,
            corrected_by: Vec::new(),
        };
        self.records.insert(name.clone(), record);
    }

    /// Nothing may age before its time, and after a sweep everything must have.
    fn compare(&mut self, swept: Option<Ages>) {
        let clocks = self.store.clock().unwrap();
        self.records.retain(|name, record| {
            let status = self.store.status(&id(name)).unwrap();
            let Some(receipt) = &record.receipt else {
                assert_eq!(status, Status::Expired, "{name:?}");
                return true;
            };
            let keep = self.policy.keep_for(receipt.kind(), receipt.outcome().verdict());
            let pinned =
                receipt.outcome().verdict() == Verdict::NeedsReview && record.resolved_by.is_none();
            let stage_at = |age| {
                if pinned {
                    0
                } else {
                    u8::from(age >= keep.full()) + u8::from(age >= keep.window())
                }
            };
            let by_store_time = stage_at(clocks.store_time.since(record.store_time));
            let least = u8::from(receipt.is_compact()).max(match swept {
                Some(Ages::ByWallClock) => stage_at(clocks.wall.since(receipt.recorded_at())),
                Some(_) => by_store_time,
                None => 0,
            });
            let most = if self.sweeps_by_itself { least.max(by_store_time) } else { least };

            let Status::Recorded(found) = status else {
                assert_eq!(most, 2, "{name:?} is gone too soon");
                record.receipt = None;
                let stays = record.is_dated || !self.policy.late_retries_run_again();
                assert!(!stays || status == Status::Expired, "{name:?} would run again");
                return stays;
            };
            assert!(
                (least..=most).contains(&found.receipt.is_compact().into()),
                "{name:?} is at the wrong stage"
            );
            assert_eq!(found.receipt.detail().is_none(), found.receipt.is_compact());
            let kept = |it: &Receipt| {
                (it.fingerprint(), it.outcome().clone(), it.revision(), it.recorded_at())
            };
            assert_eq!(kept(&found.receipt), kept(receipt));
            assert_eq!(
                (&found.resolved_by, &found.corrected_by),
                (&record.resolved_by, &record.corrected_by)
            );
            record.receipt = Some(found.receipt);
            true
        });

        let snapshot = self.store.snapshot().unwrap();
        assert_eq!(
            (snapshot.get(TOTAL, 0).unwrap().unwrap_or(0), snapshot.revision().get()),
            (self.total, self.revision)
        );
        let listed = ["north", "south"]
            .map(|scope| snapshot.history(scope, 0.into(), 1000).unwrap().receipts.len());
        assert_eq!(
            listed[0] + listed[1],
            self.records.values().filter(|it| it.receipt.is_some()).count()
        );
    }
}
