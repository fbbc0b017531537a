//! The record of recent mismatches and expired retries. It is only for people, so no answer depends on it.

pub(crate) mod recent;
pub(crate) mod record;

use super::kind::Expendable;
use crate::storage::TableId;

pub(super) const REFUSALS: Expendable = Expendable {
    table: TableId::Refusals,
    check: |key, value| record::decode(key, value).map(drop),
};
