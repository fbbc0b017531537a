//! Holds a store to everything that it has shown. It knows the promises, and nothing of how the
//! store keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use counterfoil::{
    Cursor, Error, OperationId, Receipt, Reply, Revision, Status, Store, Table, Timestamp,
};

pub const SCOPE: &str = "fleet";
/// Each accepted operation writes its key under its revision.
pub const EFFECTS: Table<u64, String> = Table::new("effects");
/// No policy in these tests has a shorter window.
pub const SHORTEST_WINDOW: Duration = Duration::from_secs(4 * 3600);

pub fn id(key: &str) -> OperationId {
    OperationId::new(SCOPE, key).unwrap()
}

#[derive(Clone)]
struct Shown {
    receipt: Receipt,
    /// The store's time was at least this when the key was first sent.
    sent_at: Timestamp,
}

#[derive(Clone, Default)]
pub struct Auditor {
    sent: BTreeMap<String, Timestamp>,
    shown: BTreeMap<String, Shown>,
    highest_revision: Revision,
}

impl Auditor {
    pub fn sending(&mut self, key: &str, store_time: Timestamp) {
        let earliest = self.sent.entry(key.to_owned()).or_insert(store_time);
        *earliest = store_time.min(*earliest);
    }

    pub fn handler_ran(&self, key: &str) -> Result<()> {
        ensure!(
            !self.shown.contains_key(key),
            "the handler ran again for {key}, which had been answered"
        );
        Ok(())
    }

    pub fn answered(
        &mut self,
        key: &str,
        answer: &counterfoil::Result<Reply<u64>>,
        now: Timestamp,
    ) -> Result<()> {
        match answer {
            Ok(reply) => {
                ensure!(
                    reply.is_replay() || !self.shown.contains_key(key),
                    "{key} got a second first answer"
                );
                self.saw(reply.receipt())
            }
            Err(Error::Expired) => self.saw_expired(key, now),
            Err(_) => Ok(()),
        }
    }

    /// Checks the whole store. An error of the store's own comes back as it is.
    pub fn audit(&mut self, store: &Store) -> Result<()> {
        let (snapshot, now) = (store.snapshot()?, store.clock()?.store_time);
        ensure!(
            snapshot.revision() >= self.highest_revision,
            "revision {} was shown and is lost",
            self.highest_revision
        );
        self.highest_revision = snapshot.revision();

        let mut effects = BTreeMap::new();
        for (row, expected) in snapshot.range(EFFECTS, ..).zip(1..) {
            let (revision, row) = row?;
            ensure!(
                (revision, row.revision.get()) == (expected, expected),
                "revision {expected} has no effect"
            );
            ensure!(
                effects.insert(row.value.clone(), row.revision).is_none(),
                "{} has two effects",
                row.value
            );
        }
        ensure!(
            effects.len() as u64 == snapshot.revision().get(),
            "the effects end before the revision"
        );

        let mut listed = BTreeSet::new();
        for receipt in snapshot.history(SCOPE, Cursor::default(), usize::MAX)?.receipts {
            let key = receipt.id().key();
            ensure!(listed.insert(key.to_owned()), "{key} has two receipts");
            ensure!(
                receipt.revision() == effects.get(key).copied(),
                "the receipt and the effect of {key} disagree"
            );
            self.saw(&receipt)?;
        }

        for key in self.sent.keys().cloned().collect::<Vec<_>>() {
            let was_recorded = self.shown.contains_key(&key) || effects.contains_key(&key);
            match store.status(&id(&key))? {
                Status::Recorded(found) if listed.contains(&key) => self.saw(&found.receipt)?,
                Status::Expired if !listed.contains(&key) => self.saw_expired(&key, now)?,
                Status::NotSeen { .. } if !was_recorded => {}
                status => bail!("{key} was recorded, and its status is {status:?}"),
            }
            if let Some(Shown { receipt, .. }) = self.shown.get(&key) {
                ensure!(
                    receipt.revision() == effects.get(&key).copied(),
                    "the effect of {key} is not the one answered"
                );
            }
        }
        Ok(())
    }

    fn saw(&mut self, receipt: &Receipt) -> Result<()> {
        let key = receipt.id().key();
        let Some(&sent_at) = self.sent.get(key) else {
            bail!("{key} has a receipt and was never sent")
        };
        let first = self
            .shown
            .entry(key.to_owned())
            .or_insert_with(|| Shown { receipt: receipt.clone(), sent_at });
        let lasting = |it: &Receipt| {
            (it.fingerprint(), it.outcome().clone(), it.revision(), it.recorded_at(), it.epoch())
        };
        ensure!(lasting(receipt) == lasting(&first.receipt), "the receipt of {key} has changed");
        ensure!(
            receipt.is_compact() || receipt.detail() == first.receipt.detail(),
            "the detail of {key} has changed"
        );
        self.highest_revision = self.highest_revision.max(receipt.revision().unwrap_or_default());
        Ok(())
    }

    fn saw_expired(&self, key: &str, now: Timestamp) -> Result<()> {
        let too_soon =
            self.shown.get(key).is_some_and(|shown| now.since(shown.sent_at) < SHORTEST_WINDOW);
        ensure!(!too_soon, "{key} expired inside its window");
        Ok(())
    }
}
