//! How work on tables grows with its size. Give `pop`, `migrate`, `ranges` or `tables`, and a number
//! of rows, ranges or tables.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use counterfoil::{
    Keys, Migration, Operation, OperationId, Options, Outcome, Store, Table, Transaction,
};

const OLD: Table<u32, String> = Table::new("rows");
const NEW: Table<(u8, u64), String> = Table::new("rows");

fn pop(tx: &mut Transaction<'_>) -> Result<bool, counterfoil::Error> {
    let first = tx.range(OLD, ..).next().transpose()?;
    first.map_or(Ok(false), |(key, _)| tx.remove(OLD, key).map(|()| true))
}

fn fill(store: &Store, rows: u32) -> Result<()> {
    for first in (0..rows).step_by(2000) {
        store.write(|tx| {
            Ok((first..rows.min(first + 2000))
                .try_for_each(|key| tx.put(OLD, key, &"r".repeat(160)))?)
        })?;
    }
    Ok(())
}

fn timed(what: &str, rows: u32, run: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    run()?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!("{what}, {rows}: {:.3} s; peak memory {peak}", start.elapsed().as_secs_f64());
    Ok(())
}

/// Trims the readings of each meter twice, the second time in the middle of the first.
fn remove_ranges(store: &Store, meters: u32) -> Result<()> {
    const READINGS: Table<(u32, u8), u8> = Table::new("readings");
    for time in [1, 3, 9] {
        store.write(|tx| {
            Ok((0..meters).try_for_each(|meter| tx.put(READINGS, (meter, time), &0))?)
        })?;
    }
    timed("removing ranges twice", meters, || {
        for (start, end) in [(0, 8), (2, 4)] {
            let keys = |meter| Keys::all().at_least((meter, start)).below((meter, end));
            store.write(|tx| {
                Ok((0..meters).try_for_each(|meter| tx.remove_range(READINGS, keys(meter)))?)
            })?;
        }
        ensure!(store.snapshot()?.range(READINGS, ..).count() == meters as usize);
        Ok(store.close()?)
    })
}

fn make_tables(store: &Store, tables: u32) -> Result<()> {
    timed("making a table in each operation", tables, || {
        for name in (0..tables).map(|number| &*format!("table {number}").leak()) {
            let operation = Operation::new(OperationId::new("tables", name)?, "make", ());
            store.execute(operation, |tx| {
                Ok(Outcome::Accepted(tx.put(Table::<u8, u8>::new(name), 0, &0)?))
            })?;
        }
        Ok(store.close()?)
    })
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|it| it != "--bench");
    let (job, rows) = (
        arguments.next().unwrap_or("pop".into()),
        arguments.next().map_or(Ok(10_000), |it| it.parse())?,
    );
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = directory.path().join("store");
    let store = Store::open(&path)?;
    match &*job {
        "ranges" => return remove_ranges(&store, rows),
        "tables" => return make_tables(&store, rows),
        _ => {}
    }
    fill(&store, rows)?;

    if job == "migrate" {
        store.close()?;
        let migration = Migration::new(1, "re-key")
            .rewrite(OLD, NEW, |key, row| Ok(Some(((key as u8 % 4, key.into()), row))));
        return timed("a migration", rows, || {
            Ok(Options::new().migrations([migration]).open(&path)?.close()?)
        });
    }
    timed("popping in one handler", rows, || {
        let popped = store.write(|tx| {
            Ok(std::iter::repeat_with(|| pop(tx)).take_while(|it| matches!(it, Ok(true))).count())
        })?;
        ensure!(popped == rows as usize);
        Ok(())
    })?;
    fill(&store, rows)?;
    timed("popping in one operation each", rows, || {
        for batch in 0..rows / 10_000 {
            let ids = (0..10_000)
                .map(|n| OperationId::new(batch.to_string(), n.to_string()))
                .collect::<Result<Vec<_>, _>>()?;
            for answer in store.execute_batch(
                ids.into_iter().map(|id| Operation::new(id, "pop", ())),
                |_, tx| Ok(Outcome::Accepted(pop(tx)?)),
            )? {
                answer?
                    .outcome()
                    .accepted()
                    .filter(|&&was_there| was_there)
                    .context("a row is missing")?;
            }
        }
        Ok(())
    })
}
