//! The job of `run.py`, through the typed API.

use std::time::Instant;

use counterfoil::{BoxError, Decision, Operation, OperationId, Outcome, Store, Table, Transaction};
use serde::{Deserialize, Serialize};

const SOLD: Table<String, u64> = Table::new("sold");

#[derive(Serialize)]
struct Sale<'a> {
    item: &'a str,
    count: u64,
}

#[derive(Serialize, Deserialize)]
struct Sold {
    sold: u64,
}

fn sell(tx: &mut Transaction<'_>, sale: &Sale<'_>) -> Decision<Sold> {
    let sold = tx.get(SOLD, sale.item)?.unwrap_or(0) + sale.count;
    tx.put(SOLD, sale.item, &sold)?;
    Ok(Outcome::Accepted(Sold { sold }))
}

fn main() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args());
    let (store, text) = (Store::open(&arguments[1])?, std::fs::read_to_string(&arguments[2])?);
    let sales = text.lines().filter_map(|line| line.split_once(' '));
    let sales = Vec::from_iter(sales.map(|(key, item)| (key, Sale { item, count: 1 })));
    let size: usize = arguments[3].parse()?;

    let (started, mut sum) = (Instant::now(), 0);
    for batch in sales.chunks(size) {
        let operation =
            |(key, sale)| Ok(Operation::new(OperationId::new("shop", key)?, "sale", sale));
        let mut operations = batch.iter().map(|(key, sale)| operation((key, sale)));
        let mut add = |reply: counterfoil::Reply<Sold>| {
            sum += reply.into_outcome().into_accepted().map_or(0, |result| result.sold);
        };
        if size == 1 {
            add(store.execute(operations.next().ok_or("no sale")??, |tx| sell(tx, &batch[0].1))?);
        } else {
            let operations = operations.collect::<counterfoil::Result<Vec<_>>>()?;
            for answer in store.execute_batch(operations, |at, tx| sell(tx, &batch[at].1))? {
                add(answer?);
            }
        }
    }
    println!("{} {sum}", started.elapsed().as_secs_f64());
    Ok(store.close()?)
}
