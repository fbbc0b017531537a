//! The record of the changes that operators have asked for. No answer to an operation depends on it.

pub(crate) mod record;

use super::kind::Expendable;
use crate::storage::TableId;

pub(super) const CHANGES: Expendable = Expendable {
    table: TableId::Changes,
    check: |key, value| record::decode(key, value).map(drop),
};
