//! The public API with the default options.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use counterfoil::{
    Decision, Keep, ManualClock, Operation, OperationId, Options, Outcome, Status, Store, Table,
    Timestamp, Transaction,
};

use super::Engine;
use crate::job::{ITEMS, KIND, Op, SCOPE, START_MILLIS, Scenario};

const STOCK: Table<u32, u64> = Table::new("stock");

type Answer = (u64, String);

pub struct Counterfoil {
    store: Store,
    /// Only where receipts have to expire; elsewhere the store reads the system's clock.
    clock: Option<ManualClock>,
    scenario: Scenario,
}

impl Counterfoil {
    pub fn open(directory: &Path, scenario: Scenario, applied: u64) -> Result<Self> {
        let (mut options, mut clock) = (Options::new(), None);
        if let Some(window) = scenario.window().map(Duration::from_millis) {
            let now = Timestamp::from_unix_millis((START_MILLIS + applied) as i64);
            options = options.clock(clock.insert(ManualClock::new(now)).clone());
            options =
                options.update_policy(move |policy| policy.with_keep(Keep::new(window, window)));
        }
        Ok(Self { store: options.open(directory.join("store"))?, clock, scenario })
    }

    fn handle(&self, op: &Op, tx: &mut Transaction<'_>) -> Decision<Answer> {
        self.clock.iter().for_each(|clock| clock.advance(Duration::from_millis(1)));
        let quantity = tx.get(STOCK, op.payload.item)?.unwrap_or(0) + op.payload.delta;
        tx.put(STOCK, op.payload.item, &quantity)?;
        Ok(Outcome::Accepted((quantity, self.scenario.padding(op.number).to_owned())))
    }
}

fn operation(op: &Op) -> Result<Operation<'_, Answer>> {
    Ok(Operation::new(OperationId::new(SCOPE, &op.key)?, KIND, op.payload))
}

impl Engine for Counterfoil {
    fn execute_batch(&self, ops: &[Op]) -> Result<u64> {
        let operations = ops.iter().map(operation).collect::<Result<Vec<_>>>()?;
        let answers = self.store.execute_batch(operations, |at, tx| self.handle(&ops[at], tx))?;
        answers.into_iter().map(|answer| Ok(u64::from(answer?.is_replay()))).sum()
    }

    fn execute(&self, op: &Op) -> Result<()> {
        ensure!(!self.replay(op)?, "a new operation was replayed");
        Ok(())
    }

    fn replay(&self, op: &Op) -> Result<bool> {
        Ok(self.store.execute(operation(op)?, |tx| self.handle(op, tx))?.is_replay())
    }

    fn has_expired(&self, op: &Op) -> Result<bool> {
        Ok(self.store.status(&OperationId::new(SCOPE, &op.key)?)? == Status::Expired)
    }

    fn execute_with_effect(&self, op: &Op) -> Result<()> {
        self.store.execute(operation(op)?, |tx| {
            tx.emit(SCOPE, format!(r#"{{"id":"{}","item":{}}}"#, op.key, op.payload.item))?;
            self.handle(op, tx)
        })?;
        let effects = self.store.effects(SCOPE)?.collect::<Result<Vec<_>, _>>()?;
        ensure!(effects.len() == 1, "the outbox has {} effects", effects.len());
        Ok(self.store.confirm_effects(&effects)?)
    }

    fn quantities(&self) -> Result<Option<Vec<u64>>> {
        let snapshot = self.store.snapshot()?;
        (0..ITEMS).map(|item| Ok(Some(snapshot.get(STOCK, item)?.unwrap_or(0)))).collect()
    }
}
