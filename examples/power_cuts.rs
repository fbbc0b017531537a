//! Tests a daemon's own code on a simulated disk: the power goes at each call in turn, and every
//! top-up must still count once.
//!
//! ```sh
//! cargo run --features testing --example power_cuts
//! ```

use counterfoil::testing::{Fault, SimulatedDisk};
use counterfoil::{Operation, OperationId, Options, Outcome, Result, Store, Sweeping, Table};

const BALANCE: Table<String, u64> = Table::new("balance");
const TOP_UPS: u64 = 20;

/// The code under test. A client sends all of its top-ups again until each has been answered.
fn top_up_all(store: &Store) -> Result<()> {
    for number in 0..TOP_UPS {
        let id = OperationId::new("meter-7", number.to_string())?;
        store.execute(Operation::new(id, "top-up", 100), |tx| {
            let balance = tx.get(BALANCE, "meter-7")?.unwrap_or(0) + 100;
            tx.put(BALANCE, "meter-7", &balance)?;
            Ok(Outcome::Accepted(balance))
        })?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::new().sweeping(Sweeping::BetweenCommits).journal_bytes(32 << 10);
    for call in 0.. {
        let disk = SimulatedDisk::new(call);
        disk.fail_after(call, Fault::PowerCut);
        if disk.open(&options).and_then(|store| top_up_all(&store)).is_ok() {
            println!("{call} power cuts, and each top-up counted once");
            break;
        }
        disk.restart();
        let store = disk.open(&options)?;
        top_up_all(&store)?;
        assert_eq!(store.snapshot()?.get(BALANCE, "meter-7")?, Some(TOP_UPS * 100));
    }
    Ok(())
}
