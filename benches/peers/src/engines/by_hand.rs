//! The job as a careful engineer would write it over any transactional store: receipts by id, an
//! index by age to expire them, and a thread that commits for concurrent callers in groups.

use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, channel, sync_channel};

use anyhow::{Result, ensure};

use super::{Callers, Calls, Engine};
use crate::job::{ITEMS, Op, Scenario};

pub trait Peer: Send + 'static {
    /// Runs `work` in one write transaction, and syncs it.
    fn write(&mut self, work: &mut dyn FnMut(&mut dyn Writes) -> Result<()>) -> Result<()>;

    /// Reads without taking the write lock.
    fn receipt(&self, id: &[u8]) -> Result<Option<Vec<u8>>>;
}

pub trait Writes {
    fn receipt(&mut self, id: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Revisions ascend, so the index by age is only ever appended to.
    fn put_receipt(&mut self, id: &[u8], revision: u64, receipt: &[u8]) -> Result<()>;
    fn expire(&mut self, revision: u64) -> Result<()>;
    fn quantity(&mut self, item: u32) -> Result<u64>;
    fn put_quantity(&mut self, item: u32, quantity: u64) -> Result<()>;
}

pub struct ByHand<P> {
    /// The peer and its next revision, which is kept in memory to spare it a write.
    state: Mutex<(P, u64)>,
    scenario: Scenario,
}

impl<P: Peer> ByHand<P> {
    pub fn boxed(peer: P, scenario: Scenario, applied: u64) -> Box<dyn Engine> {
        Box::new(Self { state: Mutex::new((peer, applied)), scenario })
    }
}

impl<P: Peer> Engine for ByHand<P> {
    fn execute_batch(&self, ops: &[Op]) -> Result<u64> {
        let (peer, revision) = &mut *self.state.lock().unwrap();
        let mut replays = 0;
        peer.write(&mut |writes| {
            for op in ops {
                let (id, fingerprint) = (op.id(), op.fingerprint());
                if let Some(receipt) = writes.receipt(&id)? {
                    ensure!(receipt.starts_with(&fingerprint), "a mismatch");
                    replays += 1;
                    continue;
                }
                let quantity = writes.quantity(op.payload.item)? + op.payload.delta;
                writes.put_quantity(op.payload.item, quantity)?;
                let numbers = [op.time(), *revision, quantity].map(u64::to_be_bytes);
                let receipt = [
                    &fingerprint,
                    numbers.as_flattened(),
                    self.scenario.padding(op.number).as_bytes(),
                ]
                .concat();
                writes.put_receipt(&id, *revision, &receipt)?;
                if let Some(old) =
                    self.scenario.window().and_then(|window| revision.checked_sub(window))
                {
                    writes.expire(old)?;
                }
                *revision += 1;
            }
            Ok(())
        })?;
        Ok(replays)
    }

    fn replay(&self, op: &Op) -> Result<bool> {
        let receipt = self.state.lock().unwrap().0.receipt(&op.id())?;
        Ok(receipt.is_some_and(|receipt| receipt.starts_with(&op.fingerprint())))
    }

    fn quantities(&self) -> Result<Option<Vec<u64>>> {
        let mut quantities = Vec::new();
        let mut read = |writes: &mut dyn Writes| {
            (0..ITEMS).try_for_each(|item| writes.quantity(item).map(|it| quantities.push(it)))
        };
        self.state.lock().unwrap().0.write(&mut read)?;
        Ok(Some(quantities))
    }

    /// In the order of the keys, which saves minutes on ten million. Where receipts will expire
    /// that would make expiry sequential too, so there they come as they would in life.
    fn fill(&self, mut ops: Vec<Op>) -> Result<()> {
        if self.scenario.window().is_none() {
            ops.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        }
        ops.chunks(50_000).try_for_each(|ops| self.execute_batch(ops).map(drop))
    }

    fn with_callers(&self, callers: Callers<'_>) -> Vec<Result<Calls>> {
        let (queue, queued) = channel::<(Op, SyncSender<()>)>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while let Ok(first) = queued.recv() {
                    let (ops, waiting): (Vec<_>, Vec<_>) =
                        [first].into_iter().chain(queued.try_iter()).unzip();
                    assert_eq!(self.execute_batch(&ops).unwrap(), 0);
                    waiting.iter().for_each(|caller| caller.send(()).unwrap());
                }
            });
            callers(&move |op| {
                let (done, is_done) = sync_channel(1);
                queue.send((op.clone(), done))?;
                Ok(is_done.recv()?)
            })
        })
    }
}
