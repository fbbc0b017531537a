//! Measures long reads.

use std::sync::Arc;

use crate::receipts::log::Log;
use crate::state::durable::State;
use crate::storage::area::Area;
use crate::types::error::Result;
use crate::types::progress::{Meter, OnProgress};

/// Reports the progress of a read that passes over the log `passes` times, and the rows once.
pub(crate) fn with_progress(
    state: State,
    progress: Option<&OnProgress>,
    passes: u64,
) -> Result<State> {
    let Some(progress) = progress else { return Ok(state) };
    let receipts = Log(&state).count()?.saturating_mul(passes);
    let total = receipts.saturating_add(state.read(Area::Rows).count()?);
    Ok(State { meter: Some(Arc::new(Meter::new(progress.clone(), total))), ..state })
}
