//! Tells a table's rows from those on its other side, which a replacement is loading or has left.

use super::span::Span;
use super::{lost, span};
use crate::error::Result;
use crate::records::repair::RepairContext;
use crate::state::{Place, State};
use crate::storage::{End, KeySpan, TableId, frame};

/// Follows a walk over all stored rows, in the order of their keys.
pub(super) struct LiveRows<'a> {
    state: &'a State,
    /// The side that the last key was in.
    keys: Span,
    table: Option<(String, Place)>,
}

impl<'a> LiveRows<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, keys: Span::default(), table: None }
    }

    /// The table of a stored key, or `None` if the row is a spare one that no reader sees.
    pub fn table_of(&mut self, key: &[u8]) -> Result<Option<(&str, Place)>> {
        if key >= &self.keys.end[..] {
            let damage = |problem| frame::damage(TableId::Rows, key, problem);
            let (name, side) = span::table_of(key).ok_or_else(|| damage("belongs to no table"))?;
            let place = self.state.manifest.schema.tables.place(&name);
            if side != place.side && !place.has_spare_rows {
                return Err(damage("is on the wrong side of its table"));
            }
            self.keys = span::of_table(&name, side);
            self.table = (side == place.side).then_some((name, place));
        }
        Ok(self.table.as_ref().map(|(name, place)| (&**name, *place)))
    }
}

/// Makes the tables' places agree with their rows, where the schema is lost or out of date. Nothing then
/// says whether a replacement had ended, so such a table's absent rows count as lost.
pub(super) fn recover_places(repair: &mut RepairContext<'_>) -> Result<()> {
    let state = repair.state.clone();
    let first_from = |from: &[u8]| state.read(TableId::Rows).end(from.., End::First);
    let mut from = span::after(&[]);
    while let Some((key, _)) = first_from(&from)? {
        let Some((name, side)) = span::table_of(&key) else {
            from = span::after(&key);
            continue;
        };
        from = span::of_table(&name, side).end;
        let noted = repair.manifest.schema.tables.place(&name);
        if side == noted.side || (noted.has_spare_rows && repair.has_own_records) {
            continue;
        }
        let live = span::of_table(&name, noted.side);
        let has_both = first_from(&live.start)?.is_some_and(|(key, _)| key[..] < live.end[..]);
        let side = if has_both { noted.side } else { side };
        let replaced_at = repair.manifest.head.revision.get();
        let place = Place { side, replaced_at, has_spare_rows: has_both };
        std::sync::Arc::make_mut(&mut repair.manifest.schema).tables.set_place(&name, place);
        let Span { start, end } = span::of_table(&name, side);
        lost::add(repair, vec![KeySpan { start: start.into_vec(), end: Some(end.into_vec()) }]);
    }
    Ok(())
}
