//! Asks a server that was restored what it still knows.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::records::Record;
use super::run::{Run, Setback};
use super::transport::{Answer, Transport, TransportError};
use crate::model::OperationId;

const RECHECKS_PER_COMMIT: usize = 64;

impl<P, S, T> Run<'_, P, S, T>
where
    P: Serialize + DeserializeOwned + Sync,
    S: Serialize + DeserializeOwned,
    T: Transport<P> + ?Sized,
{
    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, Setback> {
        match self.transport.status(id)? {
            Some(Answer::Unavailable) => {
                Err(TransportError::not_taken("the server cannot say at present").into())
            }
            answer => Ok(answer),
        }
    }

    /// Asks a server in a new epoch for each receipt that an earlier one gave.
    pub fn recheck(&mut self, scope: &str) -> Result<(), Setback> {
        let ledger = self.ledger;
        while let Some((epoch, entries)) = ledger.books(scope, |books| {
            let next = books.account.rechecked_to.as_ref();
            let entries =
                next.map(|key| books.entries_after(key, RECHECKS_PER_COMMIT)).transpose()?;
            Ok(entries.map(|entries| (books.account.epoch.clone(), entries)))
        })? {
            let (mut answers, mut failure) = (Vec::new(), Ok(()));
            let mut reached = entries.last().map(|(key, _)| key.clone());
            let is_stale = |it: &Record| it.receipt.is_some() && it.vouched_by != epoch;
            for (key, _) in entries.iter().filter(|(_, record)| is_stale(record)) {
                let id = OperationId::new(scope, key)?;
                match self.check_deadline().and_then(|()| self.status(&id)) {
                    Ok(answer) => answers.push((key, answer)),
                    Err(setback) => {
                        (reached, failure) =
                            (answers.last().map(|(key, _)| (*key).clone()), Err(setback));
                        break;
                    }
                }
            }
            self.rechecked += answers.len() as u64;
            ledger.books(scope, |books| {
                // Another sync has found a later epoch meanwhile, and its recheck starts afresh.
                if books.account.epoch != epoch || (failure.is_err() && reached.is_none()) {
                    return Ok(());
                }
                books.account.rechecked_to = reached;
                answers.into_iter().try_for_each(|(key, answer)| match answer {
                    Some(Answer::Receipt(it)) => {
                        books.take_receipt(key, it, &*ledger.confirm).map(drop)
                    }
                    // The server cannot tell any more, so the ledger's own receipt stands.
                    Some(Answer::Expired) => Ok(()),
                    answer => books.take_loss(key, answer.is_some()),
                })
            })?;
            failure?;
        }
        Ok(())
    }
}
