//! Writes to the library's own tables. They are no operation, so they leave no receipt and take
//! no revision.

use super::group::Targets;
use super::run::Run;
use super::transaction::Transaction;
use super::writer::{Provisional, Writer};
use crate::types::error::{Error, Result};
use crate::types::id::OperationId;
use crate::types::limits::Limits;

impl Writer {
    /// Adds all that `write` does to the group, or nothing. A full store refuses only new work.
    pub fn keep_books<A>(
        &mut self,
        is_new_work: bool,
        write: impl FnOnce(&mut Transaction<'_>) -> Result<A>,
    ) -> Provisional<A> {
        let act = |run: Run<'_>| {
            if !run.has_room {
                return Err(Error::Full);
            }
            // The callers bound what they write, and must not be stuck on the application's limit.
            let limits = Limits { write_bytes: usize::MAX, ..*run.limits };
            let nobody = OperationId::new("counterfoil", "bookkeeping")?;
            let mut transaction =
                Transaction::new(&run.view.state, run.group, &limits, &nobody, run.now.wall)
                    .taking_no_revision();
            let done = write(&mut transaction)?;
            let written = transaction.finish()?;
            run.group.accept(&run.view.state, nobody.key(), written, &Targets::default());
            Ok(done)
        };
        self.provisionally(|writer| {
            let now = writer.shared.now();
            if is_new_work { writer.run_new(now, act) } else { writer.run_open(now, act) }
        })
    }
}
