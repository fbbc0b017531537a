//! How the time to sync a chain of intents that were recorded child first grows with its length.

use std::time::Instant;

use anyhow::{Result, ensure};
use counterfoil::ledger::{
    Answer, Answered, Intent, Ledger, Outgoing, Server, SyncOptions, Transport, TransportError,
};
use counterfoil::{Operation, OperationId, Outcome, Store};

struct Direct(Store);

impl Transport<u64> for Direct {
    fn server(&mut self) -> Result<Server, TransportError> {
        Ok(Server::new("shop", "only"))
    }

    fn send(&mut self, batch: &[Outgoing<u64>]) -> Result<Answered, TransportError> {
        let operations = batch.iter().map(|it| {
            it.after
                .iter()
                .fold(Operation::new(it.id.clone(), "link", it.payload), Operation::after)
        });
        let replies = self
            .0
            .execute_batch(operations, |_, _| Ok(Outcome::Accepted(())))
            .map_err(TransportError::refused)?;
        let answers =
            replies.into_iter().map(|reply| reply?.receipt().try_into().map(Answer::Receipt));
        Ok(Answered::new(
            "only",
            answers.collect::<counterfoil::Result<_>>().map_err(TransportError::refused)?,
        ))
    }

    fn status(&mut self, _: &OperationId) -> Result<Option<Answer>, TransportError> {
        Err(TransportError::refused("the epoch never changes"))
    }
}

fn main() -> Result<()> {
    for length in [1000, 3000, 30_000] {
        let ledger: Ledger<u64, ()> = Ledger::new(&Store::open_in_memory()?, |_, _| Ok(()));
        for n in (0..length).rev() {
            let intent = Intent::new("shop", "chain", n).key(n.to_string());
            ledger.record(if n > 0 { intent.after((n - 1).to_string()) } else { intent })?;
        }
        let (mut server, started) = (Direct(Store::open_in_memory()?), Instant::now());
        ensure!(ledger.sync(&mut server, &SyncOptions::default())?.settled == length);
        println!("{length} intents: {:.3} s", started.elapsed().as_secs_f64());
    }
    Ok(())
}
