//! The tables that a store has.

use crate::kind::stats::Usage;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::storage::key::read_escaped;
use crate::storage::scan::ALL;
use crate::types::error::Result;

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

pub(crate) fn tables(state: &State) -> Result<Vec<TableInfo>> {
    let mut tables = Vec::<TableInfo>::new();
    state.read(Area::Rows).each(ALL, |key, stored| {
        let name = read_escaped(&mut &key[..]).unwrap_or_default();
        let name = String::from_utf8_lossy(&name);
        if tables.last().is_none_or(|last| last.name != name) {
            let key_form = state.manifest.schema.tables.get(&*name).map(|it| it.key_form.clone());
            tables.push(TableInfo { name: name.into_owned(), key_form, rows: Usage::default() });
        }
        tables
            .last_mut()
            .into_iter()
            .for_each(|last| last.rows.add(1, (key.len() + stored.len()) as u64));
        Ok(())
    })?;
    Ok(tables)
}
