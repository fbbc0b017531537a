//! Takes two bolts from stock, and then sends the same operation again.

use counterfoil::{Operation, OperationId, Outcome, Store, Table};

const STOCK: Table<String, u64> = Table::new("stock");

#[derive(serde::Serialize)]
struct Take<'a> {
    item: &'a str,
    count: u64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let store = Store::open(directory.path().join("shop.db"))?;
    let take = Take { item: "bolt", count: 2 };

    for attempt in 1..=2 {
        let id = OperationId::new("shop-1", "op_71d")?;
        let reply = store.execute(Operation::new(id, "stock.take", &take), |tx| {
            let have = tx.get(STOCK, take.item)?.unwrap_or(12);
            let Some(left) = have.checked_sub(take.count) else {
                return Ok(Outcome::rejected("insufficient-stock", have)?);
            };
            tx.put(STOCK, take.item, &left)?;
            Ok(Outcome::Accepted(left))
        })?;
        println!("attempt {attempt}: {:?}, replayed: {}", reply.outcome(), reply.is_replay());
    }
    println!("in stock: {:?}", store.snapshot()?.get(STOCK, "bolt")?);
    Ok(())
}
