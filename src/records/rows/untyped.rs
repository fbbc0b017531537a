//! Lists tables and reads their rows without knowing their types.

use super::layers::Layers;
use super::table::UntypedRow;
use super::{record, sides, span};
use crate::codec::{Encoded, StoredKey, key_parts};
use crate::error::{Error, Result, until_error};
use crate::model::Usage;
use crate::state::{Side, State};
use crate::storage::{ALL, End, TableId};

/// A table's rows whose keys start with `prefix`, which gives their first parts as text.
pub(crate) fn rows<'a>(
    state: &'a State,
    table: &str,
    prefix: &[&str],
) -> Result<impl Iterator<Item = Result<UntypedRow>> + use<'a>> {
    let form = state.manifest.schema.tables.get(table).map(|shape| &*shape.key_form);
    let place = state.manifest.schema.tables.place(table);
    let mut keys = span::starting_with(stored_prefix((table, place.side), form, prefix)?);
    Ok(until_error(move || {
        let Some((key, stored)) = Layers::durable(state).take(&mut keys, End::First)? else {
            return Ok(None);
        };
        let record::Stored { revision, version, value } =
            record::decode(&key, &stored)?.in_place(place);
        let key = span::past_table(&key);
        let key = form
            .and_then(|form| key_parts::read(form, key))
            .unwrap_or_else(|| key_parts::guess(key));
        Ok(Some(UntypedRow { key, value: Encoded(value.into()), revision, version }))
    }))
}

/// Encodes the table's name and parts that are given as text.
fn stored_prefix(
    (table, side): (&str, Side),
    form: Option<&str>,
    prefix: &[&str],
) -> Result<StoredKey> {
    let (mut stored, mut forms) = (span::prefix_of(table, side), form.map(|form| form.split(',')));
    for (at, text) in prefix.iter().enumerate() {
        // With no noted form, every part is taken for a string.
        let part = forms.as_mut().map_or(Some("string"), Iterator::next);
        let is_last = at + 1 == prefix.len();
        part.and_then(|part| key_parts::write_part(part, text, is_last, &mut stored)).ok_or_else(
            || {
                let form = form.unwrap_or_default();
                let reason = format!(
                    "the keys of {table:?} are ({form}), so part {} cannot be {text:?}",
                    at + 1
                );
                Error::invalid("prefix", reason)
            },
        )?;
    }
    Ok(stored)
}

/// One table, and what it takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its name.
    pub name: String,
    /// The parts of its key, such as `string,u64`, if that has been noted. It is not for the library's own tables,
    /// nor for one that nothing has written to since it was converted from format 1.
    pub key_form: Option<String>,
    /// Its rows.
    pub rows: Usage,
}

/// Lists the tables that have rows. It reads every row.
pub(crate) fn tables(state: &State) -> Result<Vec<TableInfo>> {
    let mut tables = Vec::<TableInfo>::new();
    let mut live = sides::LiveRows::new(state);
    state.read(TableId::Rows).each(ALL, |key, stored| {
        let Some((name, _)) = live.table_of(key)? else { return Ok(()) };
        // Keys start with the table's name, so each table's rows come together.
        if tables.last().is_none_or(|last| last.name != name) {
            let key_form =
                state.manifest.schema.tables.get(name).map(|shape| shape.key_form.clone());
            tables.push(TableInfo { name: name.to_owned(), key_form, rows: Usage::default() });
        }
        tables
            .last_mut()
            .into_iter()
            .for_each(|last| last.rows.add(1, (key.len() + stored.len()) as u64));
        Ok(())
    })?;
    Ok(tables)
}
