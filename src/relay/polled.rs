//! A relay whose effects the program takes in its own event loop.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use super::handle::{Relay, RunningRelay};
use super::sink::Failure;
use super::worker::Job;
use crate::error::{Error, Result};
use crate::raw;
use crate::records::outbox::effect::Effect;
use crate::sync::{Owner, lock};

impl Relay {
    /// Starts a relay that calls no sink. The program waits for its descriptor, takes each effect that is
    /// due, sends it in its own way, and says what became of it. The order, the waits between attempts
    /// and the parking are those of [`spawn`](Self::spawn).
    ///
    /// ```
    /// # let store = counterfoil::Store::open_in_memory()?;
    /// let relay = counterfoil::Relay::new(&store).spawn_polled()?;
    /// // Whenever `relay.as_fd()` is readable:
    /// while let Some(delivery) = relay.take()? {
    ///     println!("sending {}", delivery.effect().id());
    ///     delivery.finish(Ok(()));
    /// }
    /// # Ok::<(), counterfoil::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`spawn`](Self::spawn).
    pub fn spawn_polled(self) -> Result<PolledRelay> {
        let (readable, writable) = UnixStream::pair()?;
        [&readable, &writable].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        let owner = Owner::this_process();
        let queue = Arc::new(Queue { jobs: Mutex::default(), readable, writable, owner });
        let (store, filled) = (self.store.clone(), queue.clone());
        // Each job is one effect, so a delivery is confirmed however long the program takes over the next.
        let running = self.start(move |dispatcher| {
            let ended = dispatcher.run(|job| filled.change(|jobs| jobs.add(job)));
            filled.close(ended.clone().err().unwrap_or(Error::Closed));
            ended
        })?;
        Ok(PolledRelay { queue, store, running: Mutex::new(Some(running)) })
    }
}

/// A relay that the program polls. Its [descriptor](AsFd) is readable while an effect is due, and once the
/// relay has ended. Dropping it stops it.
#[must_use = "dropping it stops the relay"]
pub struct PolledRelay {
    queue: Arc<Queue>,
    store: raw::Store,
    running: Mutex<Option<RunningRelay>>,
}

impl PolledRelay {
    /// Takes an effect that is due, without waiting. Until it is finished, its lane gives no other, and at most
    /// [`concurrency`](Relay::concurrency) are out at once.
    ///
    /// # Errors
    ///
    /// [`Error::Closed`] once it has been stopped, or the store's error if that has ended it;
    /// [`Error::Forked`].
    pub fn take(&self) -> Result<Option<Delivery>> {
        self.queue.owner.check()?;
        self.queue.change(|jobs| {
            jobs.ending.clone().map_or(Ok(()), Err)?;
            // The program may have left these waiting for long. If one may have been dropped or parked
            // meanwhile, it goes back to the dispatcher, which reads its lane again.
            let withdrawals = self.store.shared().withdrawals.load(SeqCst);
            let mut due = std::iter::from_fn(|| jobs.due.pop_front());
            let Some(job) = due.find(|job| job.batch.withdrawals == withdrawals) else {
                return Ok(None);
            };
            let (effect, worker) = (job.batch.effects[0].clone(), job.batch.worker);
            jobs.taken.insert(worker, job);
            let queue = self.queue.clone();
            Ok(Some(Delivery { queue, worker, effect, outcome: None }))
        })
    }

    /// Confirms what has been delivered, and ends the relay's thread. An effect that is still out is
    /// delivered again by the next relay.
    ///
    /// # Errors
    ///
    /// As [`RunningRelay::stop`]; and [`Error::Reentrant`] in a handler, where it goes on running.
    pub fn stop(&self) -> Result<()> {
        self.store.check_caller()?;
        // A second caller waits here until the first has seen the thread end.
        let mut running = lock(&self.running);
        running.iter().for_each(RunningRelay::ask_to_stop);
        self.queue.close(Error::Closed);
        running.take().map_or(Ok(()), RunningRelay::stop)
    }
}

impl Drop for PolledRelay {
    fn drop(&mut self) {
        // The thread's last commit needs the lock that a handler holds, so it is not waited for there.
        if let Err(Error::Reentrant) = self.stop() {
            lock(&self.running).take().into_iter().for_each(RunningRelay::stop_without_waiting);
            self.queue.close(Error::Closed);
        }
    }
}

impl AsFd for PolledRelay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.readable.as_fd()
    }
}

impl fmt::Debug for PolledRelay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PolledRelay").field(&self.as_fd()).finish()
    }
}

/// One attempt to deliver an effect. Dropping it unfinished counts as [`Failure::later`].
#[must_use]
pub struct Delivery {
    queue: Arc<Queue>,
    worker: usize,
    effect: Effect,
    outcome: Option<Result<(), Failure>>,
}

impl Delivery {
    /// The effect to send.
    #[must_use]
    pub fn effect(&self) -> &Effect {
        &self.effect
    }

    /// Says what became of it, as a [`Sink`](crate::Sink) would. This never waits for the disk.
    pub fn finish(mut self, outcome: Result<(), Failure>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if !self.queue.owner.is_this_process() {
            return;
        }
        let unfinished = || Err(Failure::later("the program did not say what became of it"));
        let failure = self.outcome.take().unwrap_or_else(unfinished).err();
        // The job is gone if the relay has ended meanwhile. Dropping it reports it to the dispatcher.
        let job = self.queue.change(|jobs| jobs.taken.remove(&self.worker));
        if let Some(mut job) = job {
            let share = &mut job.batch.shares[0];
            (share.delivered, share.failure) = (usize::from(failure.is_none()), failure);
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.effect).finish()
    }
}

/// The jobs between the dispatcher and the program. The socket holds one byte exactly while there is
/// news for the program.
struct Queue {
    jobs: Mutex<Jobs>,
    readable: UnixStream,
    writable: UnixStream,
    owner: Owner,
}

#[derive(Default)]
struct Jobs {
    due: VecDeque<Job>,
    /// By their workers. They stay here, so that stopping need not wait for the program.
    taken: HashMap<usize, Job>,
    /// Why the relay has ended, if it has.
    ending: Option<Error>,
}

impl Jobs {
    fn add(&mut self, job: Job) {
        debug_assert_eq!(job.batch.effects.len(), 1, "effects go one by one");
        if self.ending.is_none() {
            self.due.push_back(job);
        }
    }

    fn has_news(&self) -> bool {
        !self.due.is_empty() || self.ending.is_some()
    }
}

impl Queue {
    fn change<T>(&self, change: impl FnOnce(&mut Jobs) -> T) -> T {
        let mut jobs = lock(&self.jobs);
        let had_news = jobs.has_news();
        let changed = change(&mut jobs);
        let _fails_only_if_the_program_has_read_it = match (had_news, jobs.has_news()) {
            (false, true) => (&self.writable).write_all(&[0]),
            (true, false) => (&self.readable).read_exact(&mut [0]),
            _ => Ok(()),
        };
        changed
    }

    /// Hands all jobs back to the dispatcher, and takes no more.
    fn close(&self, why: Error) {
        self.change(|jobs| {
            let ending = jobs.ending.take().or(Some(why));
            *jobs = Jobs { ending, ..Jobs::default() };
        });
    }
}
