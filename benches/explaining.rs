//! What it costs to explain refusals: two stores take turns at the same work, one of them with the option.

mod support;

use std::time::{Duration, Instant};

use counterfoil::{Error, JsonText, Operation, OperationId, Options, Store};
use support::Adjust;

const ROUNDS: u64 = 100;

/// A payload with this many fields, each a number.
fn operation(number: u64, fields: usize, salt: u64) -> Operation<'static, u64> {
    let members =
        Vec::from_iter((0..fields).map(|at| format!(r#""field_{at}":{}"#, number ^ salt)));
    let id = OperationId::new("shop-1", support::key(number, None)).unwrap();
    Operation::new(id, "adjust", JsonText(format!("{{{}}}", members.join(","))))
}

/// Times the calls alone.
fn execute(
    store: &Store,
    operations: Vec<Operation<'_, u64>>,
    per_commit: usize,
    is_new: bool,
) -> Duration {
    let (mut operations, started) = (operations.into_iter(), Instant::now());
    while operations.len() > 0 {
        let batch = operations.by_ref().take(per_commit);
        for answer in
            store.execute_batch(batch, |at, tx| Adjust::numbered(at as u64).handle(tx)).unwrap()
        {
            assert!(if is_new {
                !answer.unwrap().is_replay()
            } else {
                matches!(answer, Err(Error::Mismatch))
            });
        }
    }
    started.elapsed()
}

fn main() {
    println!(
        "| Fields | One a commit | 64 a commit | Mismatches | Bytes a receipt, off and on |\n|---|---|---|---|---|"
    );
    for fields in [2, 20] {
        let directory = support::scratch_directory();
        let stores = [false, true].map(|explains| {
            Options::new()
                .explain_refusals(explains)
                .open(directory.path().join(explains.to_string()))
                .unwrap()
        });
        let ratio = |first: u64, each_round: u64, per_commit, salt| {
            let mut took = [Duration::ZERO; 2];
            for (round, side) in (0..ROUNDS).flat_map(|round| [(round, 0), (round, 1)]) {
                let numbers = (first + round * each_round..).take(each_round as usize);
                let operations = numbers.map(|number| operation(number, fields, salt)).collect();
                took[side] += execute(&stores[side], operations, per_commit, salt == 0);
            }
            took[0].as_secs_f64() / took[1].as_secs_f64()
        };
        let (batched, lone) = (ratio(0, 4096, 64, 0), ratio(1 << 32, 64, 1, 0));
        let mismatches = ratio(0, 512, 1, 1);
        let [off, on] = stores.map(|store| {
            let space = store.space().unwrap();
            (space.disk_bytes - space.journal_bytes) / (ROUNDS * (4096 + 64))
        });
        println!("| {fields} | {lone:.2} | {batched:.2} | {mismatches:.2} | {off}, {on} |");
    }
}
