//! The least that any store must do for this job: two SHA-256 an operation, a hash map and rows in
//! memory, and one synced record with a CRC for each commit. It never reads that record back.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::Engine;
use super::ceiling::Ring;
use crate::job::{self, Op, SCOPE, Scenario};

pub struct Bound(Mutex<State>);

struct State {
    ring: Ring,
    /// Each fingerprint and result, by the hash of its id.
    receipts: HashMap<u128, ([u8; 32], u64), foldhash::fast::RandomState>,
    quantities: Vec<u64>,
    record: Vec<u8>,
}

fn hash_of(op: &Op) -> u128 {
    let hash = Sha256::new().chain_update(SCOPE).chain_update(&op.key).finalize();
    u128::from_le_bytes(*hash.first_chunk().unwrap())
}

impl Bound {
    pub fn open(directory: &Path, scenario: Scenario, applied: u64) -> Result<Self> {
        // It has room for a sample, so that none pays for the map's growth.
        let mut receipts = HashMap::default();
        receipts.reserve(applied as usize + 250_000);
        let earlier = (0..applied).map(|number| scenario.operation(number));
        receipts.extend(earlier.map(|op| (hash_of(&op), (op.fingerprint(), 0))));
        let (ring, quantities) = (Ring::create(directory)?, job::model(applied));
        Ok(Self(Mutex::new(State { ring, receipts, quantities, record: Vec::new() })))
    }
}

impl Engine for Bound {
    fn execute_batch(&self, ops: &[Op]) -> Result<u64> {
        let State { ring, receipts, quantities, record } = &mut *self.0.lock().unwrap();
        let mut replays = 0;
        record.clear();
        for op in ops {
            let (hash, fingerprint) = (hash_of(op), op.fingerprint());
            if let Some(receipt) = receipts.get(&hash) {
                ensure!(receipt.0 == fingerprint, "a mismatch");
                replays += 1;
                continue;
            }
            let quantity = &mut quantities[op.payload.item as usize];
            *quantity += op.payload.delta;
            receipts.insert(hash, (fingerprint, *quantity));
            let numbers = [op.time(), op.number, op.payload.item.into(), *quantity];
            for part in
                [op.key.as_bytes(), &fingerprint, numbers.map(u64::to_le_bytes).as_flattened()]
            {
                record.extend_from_slice(part);
            }
        }
        record.extend(crc32fast::hash(record).to_le_bytes());
        ring.append(record).map(|()| replays)
    }

    fn fill(&self, ops: Vec<Op>) -> Result<()> {
        let quantities = &mut self.0.lock().unwrap().quantities;
        ops.iter().for_each(|op| quantities[op.payload.item as usize] += op.payload.delta);
        Ok(())
    }

    fn replay(&self, op: &Op) -> Result<bool> {
        let receipts = &self.0.lock().unwrap().receipts;
        Ok(receipts.get(&hash_of(op)).is_some_and(|receipt| receipt.0 == op.fingerprint()))
    }

    fn quantities(&self) -> Result<Option<Vec<u64>>> {
        Ok(Some(self.0.lock().unwrap().quantities.clone()))
    }
}
