//! A minimal daemon: it makes one sale, delivers its effect, and then has nothing to do. `run.sh`
//! builds it with no feature and watches it.

use counterfoil::{Effect, Operation, OperationId, Outcome, Relay, Store, Table};

const SOLD: Table<String, u64> = Table::new("sold");

fn main() -> counterfoil::Result<()> {
    let store = Store::open(std::env::args().nth(1).unwrap_or("footprint.db".to_owned()))?;
    let _relay = Relay::new(&store).spawn(|_: &Effect| Ok(()))?;
    let id = OperationId::new("gate-1", store.generate_key()?)?;
    store.execute(Operation::new(id, "sale", "ticket"), |tx| {
        let sold = tx.get(SOLD, "ticket")?.unwrap_or(0) + 1;
        tx.put(SOLD, "ticket", &sold)?;
        tx.emit("sales", "ticket")?;
        Ok(Outcome::Accepted(sold))
    })?;
    loop {
        std::thread::park();
    }
}
