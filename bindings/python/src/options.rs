//! How a store is opened.

use std::time::Duration;

use counterfoil::raw::control::PolicyChange;
use counterfoil::{Access, Limits, Policy, Verdict};
use pyo3::prelude::*;

use crate::error::invalid;

/// The keyword arguments of `Store`. Ages are in seconds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Options {
    create: bool,
    read_only: bool,
    memory_bytes: Option<usize>,
    journal_bytes: Option<u64>,
    policy: Option<Vec<Change>>,
    initial_policy: Option<Vec<Change>>,
    max_payload_bytes: Option<usize>,
    max_result_bytes: Option<usize>,
    max_write_bytes: Option<usize>,
    explain_refusals: bool,
    any_schema: bool,
    control_socket: bool,
}

/// A policy's own settings, or one of its rules.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Change {
    window: Option<f64>,
    detail: Option<f64>,
    #[pyo3(default)]
    kind: Option<String>,
    #[pyo3(default)]
    outcome: Option<String>,
    #[pyo3(default)]
    disk_budget: Option<f64>,
    #[pyo3(default)]
    unknown_outcomes: Option<f64>,
    #[pyo3(default)]
    dated_keys: bool,
    #[pyo3(default)]
    require_dated_keys: Option<bool>,
    #[pyo3(default)]
    require_vouched_date: Option<bool>,
}

impl Options {
    pub fn read(self) -> PyResult<counterfoil::Options> {
        let access = match (self.read_only, self.create) {
            (true, _) => Access::ReadOnly,
            (false, true) => Access::Create,
            (false, false) => Access::Existing,
        };
        let mut limits = Limits::default();
        limits.payload_bytes = self.max_payload_bytes.unwrap_or(limits.payload_bytes);
        limits.result_bytes = self.max_result_bytes.unwrap_or(limits.result_bytes);
        limits.write_bytes = self.max_write_bytes.unwrap_or(limits.write_bytes);
        let mut options = (counterfoil::Options::new().access(access).limits(limits))
            .explain_refusals(self.explain_refusals)
            .control_socket(self.control_socket);
        if let Some(bytes) = self.memory_bytes {
            options = options.memory_bytes(bytes);
        }
        if let Some(bytes) = self.journal_bytes {
            options = options.journal_bytes(bytes);
        }
        if self.any_schema {
            options = options.any_schema();
        }
        if let Some(changes) = self.initial_policy {
            options = options.initial_policy(update(changes)?(Policy::default()));
        }
        if let Some(changes) = self.policy {
            options = options.update_policy(update(changes)?);
        }
        Ok(options)
    }
}

fn update(changes: Vec<Change>) -> PyResult<impl Fn(Policy) -> Policy> {
    let changes = changes.into_iter().map(Change::read).collect::<PyResult<Vec<_>>>()?;
    Ok(move |policy| changes.iter().fold(policy, |policy, change| change.apply(policy)))
}

impl Change {
    fn read(self) -> PyResult<PolicyChange> {
        let age = |seconds: Option<f64>| seconds.map(duration).transpose();
        let mut change = PolicyChange::default();
        (change.keep_compact, change.keep_full) = (age(self.window)?, age(self.detail)?);
        change.kind = self.kind;
        change.verdict = match self.outcome.as_deref() {
            None => None,
            Some("accepted") => Some(Verdict::Accepted),
            Some("rejected") => Some(Verdict::Rejected),
            Some("needs-review") => Some(Verdict::NeedsReview),
            Some(other) => return Err(invalid("rule", format_args!("{other:?} is no outcome"))),
        };
        change.disk_budget = match self.disk_budget {
            None => None,
            Some(f64::INFINITY) => Some(None),
            Some(bytes @ 1.0..) => Some(Some(bytes as u64)),
            Some(other) => return Err(invalid("disk budget", format_args!("it is {other} bytes"))),
        };
        change.keep_unknown = age(self.unknown_outcomes)?;
        change.dated_keys = self.dated_keys;
        change.require_dated_keys = self.require_dated_keys;
        change.require_vouched_date = self.require_vouched_date;
        Ok(change)
    }
}

/// A length of time, which may have no end.
pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds {
        0.0.. => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        _ => Err(invalid("duration", format_args!("it is {seconds} seconds"))),
    }
}
