//! Brings the application's tables up to its latest migration.

use super::commit::execution::Writing;
use super::commit::transaction::Transaction;
use super::core::{Engine, Work};
use super::migration::Migration;
use crate::error::{BoxError, Error, Result};
use crate::model::{OnProgress, Progress};
use crate::records::rows::span::{self, Span};
use crate::state::{MigrationCursor, Schema};
use crate::storage::TableId;

/// A commit of a migration ends at this many rows or bytes, which bounds its memory.
const ROWS_IN_A_COMMIT: u64 = 4096;
const BYTES_IN_A_COMMIT: usize = 512 << 10;

impl Engine {
    /// Runs the migrations that the store has not had, one commit at a time.
    pub(super) fn migrate(
        &mut self,
        migrations: &[Migration],
        progress: Option<&OnProgress>,
    ) -> Result<()> {
        let (mut rows_done, mut rows_in_all) = (0, None);
        loop {
            // Each round starts from the stored cursor, so going on after a crash is no special
            // case.
            let state = self.writer.shared.state()?;
            let schema = &state.manifest.schema;
            let Some(migration) =
                migrations.iter().find(|migration| migration.version > schema.version)
            else {
                return Ok(());
            };

            let start =
                || MigrationCursor { version: migration.version, ..MigrationCursor::default() };
            let cursor = schema.under_way.clone().unwrap_or_else(start);
            if cursor.version != migration.version {
                let why = format!(
                    "the one to version {} is half done, and is not the next among them",
                    cursor.version
                );
                return Err(Error::invalid("migrations", why));
            }
            // Count a step's rows once, as it starts or resumes, and only if progress is reported.
            if progress.is_some() && (rows_in_all.is_none() || cursor.next_key.is_empty()) {
                let mut rows = 0;
                state.read(TableId::Rows).each(keys_left(migration, &cursor, schema), |_, _| {
                    rows += 1;
                    Ok(())
                })?;
                (rows_done, rows_in_all) = (0, Some(rows));
            }
            // An open snapshot would keep the pages that the commit replaces from being reused.
            drop(state);

            let advanced = self.provisionally(|engine, now| {
                engine.stage(Work::Finishing, now, |mut execution| {
                    let mut rows = 0;
                    execution.write(Writing::Migration, &mut |tx| {
                        advance(migration, &cursor, tx).map(|done| rows = done)
                    })?;
                    Ok(rows)
                })
            });
            // There is no writer lock yet whose release would commit the group.
            self.writer.flush();
            rows_done += advanced.wait()?;
            if let Some((report, total)) = progress.zip(rows_in_all.filter(|&rows| rows > 0)) {
                report(Progress { done: rows_done.min(total), total });
            }
        }
    }
}

/// The keys that the bookmarked step has yet to visit.
fn keys_left(migration: &Migration, cursor: &MigrationCursor, schema: &Schema) -> Span {
    let table = migration.steps.get(cursor.step as usize).and_then(|step| step.table);
    let Span { start, end } =
        table.map(|name| span::of_table(name, schema.tables.place(name).side)).unwrap_or_default();
    start.max(cursor.next_key[..].into()).min(end.clone())..end
}

/// Does one commit's share of a step, and says how many rows that was.
fn advance(
    migration: &Migration,
    cursor: &MigrationCursor,
    tx: &mut Transaction<'_>,
) -> Result<u64, BoxError> {
    let Migration { version, name, steps, .. } = migration;
    let (mut keys, mut rows, mut has_more) = (keys_left(migration, cursor, tx.schema()), 0, false);
    while let Some(step) = steps
        .get(cursor.step as usize)
        .filter(|_| rows < ROWS_IN_A_COMMIT && tx.written.bytes < BYTES_IN_A_COMMIT)
    {
        has_more = (step.advance)(tx, &mut keys)
            .map_err(|error| format!("migration {version} ({name:?}): {error}"))?;
        if !has_more {
            break;
        }
        rows += 1;
    }
    let next = match has_more {
        true => MigrationCursor { next_key: keys.start.into_vec(), ..*cursor },
        false => {
            MigrationCursor { step: cursor.step.saturating_add(1), next_key: Vec::new(), ..*cursor }
        }
    };
    // The cursor commits together with the rows, so no crash makes a row be visited twice.
    let schema = tx.schema_mut();
    schema.under_way = Some(next).filter(|next| (next.step as usize) < steps.len());
    if schema.under_way.is_none() {
        schema.version = *version;
    }
    // This is set from the first commit on, since an older release cannot use half-migrated tables.
    if !migration.is_compatible {
        schema.requires = Some((*version, name.clone()));
    }
    Ok(rows)
}
