//! What commits, commits together, and only into the file at the store's path.

use std::net::IpAddr;
use std::time::Duration;

use counterfoil::{
    Ages, Begun, Blocked, Decision, Error, HeldClaim, Lease, Operation, Outcome, Rejection, Result,
    ResultType, Retry, Settlement, Status, Transaction,
};
use serde::{Deserialize, Serialize};

use crate::support::{DAY, HOUR, STOCK, Shop, adjustment, assert_matches, id};

fn claimed(begun: Result<Begun<i64>>) -> HeldClaim<i64> {
    let Ok(Begun::Claimed(held)) = begun else { panic!("{begun:?}") };
    held
}

#[test]
fn the_effects_of_a_reserving_claim_commit_whenever_its_writes_do() {
    for ending in ["rejected", "review", "no refund", "settled", "expired"] {
        let mut shop = Shop::with_defaults();
        let reserve = |tx: &mut Transaction<'_>| Ok(tx.put(STOCK, "bolt", &-1).map(|()| None)?);
        let held =
            claimed(shop.store.begin_with(adjustment("a", 1), Lease::new(Duration::ZERO), reserve));
        let refund = |tx: &mut Transaction<'_>| -> Decision<i64> {
            if ending != "no refund" {
                tx.put(STOCK, "bolt", &0)?;
            }
            tx.emit("refunds", "refunded")?;
            Ok(if ending == "review" {
                Outcome::needs_review((), (), &["keep"])?
            } else {
                Outcome::rejected("jammed", ())?
            })
        };
        match ending {
            "settled" => {
                drop(shop.store.settle(held.claim(), ResultType::default(), refund).unwrap())
            }
            "expired" => {
                let expire = |_: &_, tx: &mut Transaction<'_>| {
                    refund(tx).map(|_| Some(Settlement::<i64>::Expired))
                };
                assert_eq!(shop.store.settle_all(ResultType::default(), expire).unwrap(), 1);
            }
            _ => drop(shop.store.complete(&held, refund).unwrap()),
        }
        // The effect holds its receipt back from retention, as an accepted operation's does.
        shop.reopen();
        shop.clock.advance(40 * DAY);
        shop.store.sweep(Ages::ByStoreTime).unwrap();
        assert_eq!((shop.outbox(), shop.receipts()), (vec!["refunded".to_owned()], 1), "{ending}");
        assert_eq!(shop.bolts(), -i64::from(ending == "no refund"));

        shop.store.confirm_effects(&Vec::from_iter(shop.store.lanes().unwrap().flatten())).unwrap();
        shop.store.sweep(Ages::ByStoreTime).unwrap();
        assert_eq!(shop.receipts(), u64::from(ending == "review"));
    }
}

#[test]
fn a_rejection_that_keeps_no_writes_keeps_no_effects() {
    let shop = Shop::with_defaults();
    let held = claimed(shop.store.begin(adjustment("a", -1), Lease::new(HOUR)));
    shop.store.complete(&held, |tx| tx.emit("lane", "sold").map(|_| shop.handle(tx, -1))?).unwrap();
    assert_eq!((shop.outbox().len(), shop.bolts()), (0, 0));
}

#[test]
fn a_review_has_one_resolution_however_claims_and_operations_compete() {
    for first_ends in ["accepted", "rejected", "released"] {
        let mut shop = Shop::with_defaults();
        shop.review("review").unwrap();
        let resolution = |key| adjustment(key, 1).resolves("review");
        let first = claimed(shop.store.begin(resolution("first"), Lease::new(HOUR)));
        for _ in ["while it is processed", "while its outcome is unknown"] {
            let claim = shop.store.begin(resolution("second"), Lease::new(HOUR)).map(drop);
            for answer in [claim, shop.execute(resolution("third"), 1).map(drop)] {
                let error = answer.unwrap_err();
                assert_eq!(error.retry(), Retry::Later);
                assert_matches!(error, Error::NotAttempted { blocked_by, reason: Blocked::NotSeen, .. } if blocked_by == "first");
            }
            shop.reopen();
        }
        match first_ends {
            "released" => shop.store.release(&first).unwrap(),
            _ => drop(
                shop.store
                    .complete(&first, |tx| {
                        shop.handle(tx, if first_ends == "accepted" { 1 } else { -1 })
                    })
                    .unwrap(),
            ),
        }
        match shop.store.begin(resolution("second"), Lease::new(HOUR)).unwrap() {
            Begun::Claimed(second) => {
                drop(shop.store.complete(&second, |tx| shop.handle(tx, 1)).unwrap())
            }
            Begun::Answered(reply) => {
                assert_matches!(reply.outcome(), Outcome::Rejected(why) if why.rule() == Rejection::NO_OPEN_REVIEW)
            }
        }
        let by = if first_ends == "accepted" { "first" } else { "second" };
        assert_matches!(shop.status("review"), Status::Recorded(review) if review.resolved_by.as_deref() == Some(by));
        assert_eq!(shop.bolts(), 1);
    }
}

#[test]
fn two_claims_of_one_commit_do_not_both_resolve_a_review() {
    let shop = Shop::with_defaults();
    shop.review("review").unwrap();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let blocking = shop.store.write_async(move |_| Ok(released.recv().is_err()));
    let begun = ["first", "second"]
        .map(|key| shop.store.begin_async(adjustment(key, 1).resolves("review"), Lease::new(HOUR)));
    drop((release, blocking));
    assert_matches!(
        begun.map(futures_executor::block_on),
        [Ok(Begun::Claimed(_)), Err(Error::NotAttempted { .. })]
    );
}

#[derive(Debug, PartialEq, Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Peer {
    Address { ip: IpAddr },
}

#[test]
fn a_value_with_two_forms_reads_back_wherever_it_is_kept() {
    let (shop, ip) = (Shop::with_defaults(), IpAddr::from([192, 0, 2, 1]));
    let peer = Peer::Address { ip };
    let decide = |key, outcome: Outcome<IpAddr>| {
        shop.store
            .execute(Operation::new(id(key), "kind", ()).detail(peer), |_| Ok(outcome))
            .unwrap()
    };
    assert_matches!(
        decide("a", Outcome::rejected("taken", peer).unwrap()).outcome(),
        Outcome::Rejected(why) if why.help().decode::<Peer>().unwrap() == peer
    );
    assert_matches!(
        decide("b", Outcome::needs_review(peer, ip, &["keep"]).unwrap()).outcome(),
        Outcome::NeedsReview(review) if (review.base().decode().unwrap(), review.between().decode().unwrap()) == (peer, ip)
    );
    let accepted = decide("c", Outcome::Accepted(ip));
    assert_eq!(accepted.receipt().detail().unwrap().decode::<Peer>().unwrap(), peer);
    #[cfg(feature = "ledger")]
    {
        use counterfoil::ledger::ServerReceipt;
        assert_eq!(
            ServerReceipt::try_from(accepted.receipt()).unwrap().result::<IpAddr>().unwrap(),
            ip
        );
        let sent = ServerReceipt::new(counterfoil::Verdict::Rejected, "epoch", None, peer).unwrap();
        assert_eq!(sent.result::<Peer>().unwrap(), peer);
    }
}

#[cfg(unix)]
mod real_files {
    use std::fs;
    use std::io::ErrorKind;
    use std::path::Path;

    use counterfoil::{Compaction, Condition, Store};

    use super::*;
    use crate::support::adjust;

    fn add(store: &Store, key: &str) -> Result<bool> {
        Ok(store.execute(adjustment(key, 1), |tx| adjust(tx, 1))?.is_replay())
    }

    fn says_that_it_is_gone(error: &Error) -> bool {
        let mut causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        causes.any(|cause| {
            cause
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::NotFound)
        }) && error.to_string().contains("removed, moved or replaced")
    }

    #[test]
    fn nothing_is_answered_for_a_file_that_has_left_the_path() {
        let mishaps: [fn(&Path); 4] = [
            |root| fs::remove_file(root.join("data/store")).unwrap(),
            |root| fs::rename(root.join("other/store"), root.join("data/store")).unwrap(),
            |root| {
                fs::rename(root.join("data"), root.join("old"))
                    .and_then(|()| fs::create_dir(root.join("data")))
                    .unwrap()
            },
            |root| {
                fs::remove_file(root.join("link"))
                    .and_then(|()| std::os::unix::fs::symlink("other", root.join("link")))
                    .unwrap()
            },
        ];
        for mishap in mishaps {
            let directory = tempfile::tempdir().unwrap();
            let (root, path) = (directory.path(), directory.path().join("link/store"));
            ["data", "other"].iter().for_each(|name| fs::create_dir(root.join(name)).unwrap());
            std::os::unix::fs::symlink("data", root.join("link")).unwrap();
            drop(Store::open(root.join("other/store")).unwrap());

            let store = Store::open(&path).unwrap();
            add(&store, "before").unwrap();
            mishap(root);
            assert!(says_that_it_is_gone(&store.compact(Compaction::Rewrite).unwrap_err()));
            for key in 0..20 {
                assert!(says_that_it_is_gone(&add(&store, &key.to_string()).unwrap_err()));
            }
            assert_eq!(store.health().condition, Condition::Halted);

            // The daemon opens what is there now, and keeps what it answers from then on.
            assert_eq!(
                [(); 2].map(|()| add(&Store::open(&path).unwrap(), "0").unwrap()),
                [false, true]
            );
        }
    }
}
