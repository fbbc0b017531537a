//! Blocking callers on real threads, whose operations share one commit.

use std::sync::mpsc::channel;
use std::thread;

use counterfoil::testing::Fault;
use counterfoil::{Error, Reply, Store, Verdict, unstable};

use crate::daemon::{Action, Daemon, Request};

const CALLERS: usize = 8;

fn requests() -> Vec<Request> {
    (0..CALLERS).map(|caller| Request::new(format!("caller-{caller}"), Verdict::Accepted)).collect()
}

/// Sends each request from a thread of its own, which calls `prepare` first. The first handler
/// ends only when all the other callers are waiting.
fn send_together(store: &Store, prepare: fn()) -> Vec<Result<Reply<u64>, Error>> {
    let (running, is_running) = channel();
    thread::scope(|scope| {
        let start = |(at, request): (usize, Request)| {
            let running = running.clone();
            let caller = scope.spawn(move || {
                prepare();
                store.execute(request.operation(), |tx| {
                    running.send(())?;
                    while at == 0 && unstable::waiting_callers(store) < CALLERS - 1 {
                        thread::yield_now();
                    }
                    request.handle(tx)
                })
            });
            if at == 0 {
                is_running.recv().unwrap();
            }
            caller
        };
        let callers: Vec<_> = requests().into_iter().enumerate().map(start).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    })
}

/// Requires every caller to get `CommitUncertain`, and returns the causes. After a power cut the
/// group must be there whole or not at all, and retries must give each caller one effect.
fn failed_together(mut daemon: Daemon, prepare: fn()) -> Vec<Error> {
    let store = daemon.open().unwrap();
    let now = store.clock().unwrap().store_time;
    requests().iter().for_each(|request| daemon.auditor.sending(&request.key, now));
    let causes = send_together(&store, prepare).into_iter().map(|answer| match answer {
        Err(Error::CommitUncertain(cause)) => match &*cause {
            Error::Recovering(cause) => Error::clone(cause),
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    });
    let causes = causes.collect();
    assert_eq!(store.health().condition, counterfoil::Condition::Recovering);
    assert_eq!(store.counters().first_seen, 0);

    let revision =
        |daemon: &mut Daemon| daemon.open().unwrap().snapshot().unwrap().revision().get();
    daemon.finish().unwrap();
    assert!([0, CALLERS as u64].contains(&revision(&mut daemon)));
    assert!(daemon.act(&Action::Send(requests())).unwrap());
    daemon.finish().unwrap();
    assert_eq!(revision(&mut daemon), CALLERS as u64);
    causes
}

#[test]
fn callers_that_wait_for_the_writer_share_one_commit() {
    let store = Daemon::new(0, 64).open().unwrap();
    let answers = send_together(&store, || ());
    let mut revisions: Vec<_> =
        answers.into_iter().map(|it| it.unwrap().into_outcome().into_accepted().unwrap()).collect();
    revisions.sort_unstable();
    assert_eq!(revisions, Vec::from_iter(1..=CALLERS as u64));
    let counters = store.counters();
    assert_eq!((counters.commits, counters.largest_group), (1, CALLERS as u64));
}

#[test]
fn every_caller_is_told_when_the_shared_commit_fails() {
    for seed in 0..20 {
        let mut daemon = Daemon::new(seed, 64);
        daemon.open().unwrap();
        daemon.disk.arm(0, Fault::SyncError);
        let causes = failed_together(daemon, || ());
        assert!(causes.iter().all(|cause| matches!(cause, Error::Io(_))), "{causes:?}");
    }
}

#[cfg(feature = "tracing")]
mod panicking_subscriber {
    use std::cell::Cell;

    use tracing::subscriber::Interest;
    use tracing::{Event, Id, Level, Metadata, Subscriber, span};

    use super::*;

    thread_local! {
        static IS_ARMED: Cell<bool> = const { Cell::new(false) };
    }

    /// On an armed thread, it panics at the events of a commit and of a recovery.
    struct Panicking;

    impl Subscriber for Panicking {
        fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
            Interest::sometimes()
        }

        fn enabled(&self, event: &Metadata<'_>) -> bool {
            IS_ARMED.get() && *event.level() != Level::DEBUG
        }

        fn event(&self, _: &Event<'_>) {
            std::panic::resume_unwind(Box::new("the subscriber panicked"));
        }

        fn new_span(&self, _: &span::Attributes<'_>) -> Id {
            Id::from_u64(1)
        }

        fn record(&self, _: &Id, _: &span::Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    #[test]
    fn a_panic_in_a_commit_starts_a_recovery_and_answers_every_caller() {
        tracing::subscriber::set_global_default(Panicking).unwrap();
        let causes = failed_together(Daemon::new(0, 64), || IS_ARMED.set(true));
        assert!(causes.iter().all(|cause| matches!(cause, Error::Panicked(_))), "{causes:?}");
    }
}
