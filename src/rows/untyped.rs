//! Reads a table without knowing its types.

use super::layers::Layers;
use super::table::UntypedRow;
use super::{parts, record, span};
use crate::state::durable::State;
use crate::storage::key::StoredKey;
use crate::storage::scan::End;
use crate::types::encoded::Encoded;
use crate::types::error::{Error, Result, until_error};

pub(crate) fn rows<'a>(
    state: &'a State,
    table: &str,
    prefix: &[&str],
) -> Result<impl Iterator<Item = Result<UntypedRow>> + use<'a>> {
    let form = state.manifest.schema.tables.get(table).map(|shape| &*shape.key_form);
    let name_bytes = span::prefix_of(table).len();
    let mut keys = span::starting_with(stored_prefix(table, form, prefix)?);
    Ok(until_error(move || {
        let Some((key, stored)) = Layers::durable(state).take(&mut keys, End::First)? else {
            return Ok(None);
        };
        let record::Stored { revision, version, value } = record::decode(&key, &stored)?;
        let key = key.get(name_bytes..).unwrap_or_default();
        let key = form.and_then(|form| parts::read(form, key)).unwrap_or_else(|| parts::guess(key));
        Ok(Some(UntypedRow { key, value: Encoded(value.into()), revision, version }))
    }))
}

fn stored_prefix(table: &str, form: Option<&str>, prefix: &[&str]) -> Result<StoredKey> {
    let (mut stored, mut forms) = (span::prefix_of(table), form.map(|form| form.split(',')));
    for (at, text) in prefix.iter().enumerate() {
        let part = forms.as_mut().map_or(Some("string"), Iterator::next);
        let is_last = at + 1 == prefix.len();
        part.and_then(|part| parts::write_part(part, text, is_last, &mut stored)).ok_or_else(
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
