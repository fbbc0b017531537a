//! A change to some parts of a policy, which leaves the others as the store has them.

use std::fmt;
use std::time::Duration;

use bincode::{Decode, Encode};

use crate::model::{DatedKeys, Keep, Policy, Verdict};

/// Each field that is set changes that part of the [`Policy`]. An age of [`Duration::MAX`] is for ever.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub struct PolicyChange {
    /// The age up to which detail is kept. It raises the window to match.
    pub keep_full: Option<Duration>,
    /// The window. It lowers the age for detail to match.
    pub keep_compact: Option<Duration>,
    /// Sets those ages for this kind alone.
    pub kind: Option<String>,
    /// Sets those ages for this verdict alone.
    pub verdict: Option<Verdict>,
    /// Removes the rule for `kind` and `verdict`, which must exist.
    pub remove_rule: bool,
    /// Turns [dated keys](Policy::with_dated_keys) on, for good.
    pub dated_keys: bool,
    /// Whether keys [must be dated](DatedKeys::Required).
    pub require_dated_keys: Option<bool>,
    /// See [`Policy::with_disk_budget`].
    pub disk_budget: Option<Option<u64>>,
    /// See [`Policy::with_archive_required`].
    pub require_archive: Option<bool>,
    /// See [`Policy::with_vouched_date_required`].
    pub require_vouched_date: Option<bool>,
    /// See [`Policy::with_unknown_outcomes_expiring_after`].
    pub keep_unknown: Option<Duration>,
    /// See [`Policy::with_late_retries_running_again`].
    pub late_retries_run_again: Option<bool>,
}

impl PolicyChange {
    /// The ages in the policy's rule for exactly this kind and verdict, if it has one.
    pub(super) fn rule(&self, policy: &Policy) -> Option<Keep> {
        let wanted = (self.kind.as_deref(), self.verdict);
        policy.rules().find(|rule| (rule.0, rule.1) == wanted).map(|rule| rule.2)
    }

    /// The policy with this change.
    #[must_use]
    pub fn apply(&self, policy: Policy) -> Policy {
        let keep =
            self.rule(&policy).unwrap_or(policy.keep()).with(self.keep_full, self.keep_compact);
        // Dated keys cannot be turned off, so not requiring them only lowers `Required` to `On`.
        let dated_keys = match self.require_dated_keys {
            Some(true) => DatedKeys::Required,
            Some(false) => policy.dated_keys().min(DatedKeys::On),
            None => policy.dated_keys(),
        };
        let changed = (policy.clone())
            .with_dated_keys(if self.dated_keys {
                dated_keys.max(DatedKeys::On)
            } else {
                dated_keys
            })
            .with_disk_budget(self.disk_budget.unwrap_or(policy.disk_budget()))
            .with_archive_required(self.require_archive.unwrap_or(policy.archive_required()))
            .with_vouched_date_required(
                self.require_vouched_date.unwrap_or(policy.vouched_date_required()),
            )
            .with_unknown_outcomes_expiring_after(
                self.keep_unknown.or(policy.unknown_outcomes_expire_after()),
            )
            .with_late_retries_running_again(
                self.late_retries_run_again.unwrap_or(policy.late_retries_run_again()),
            );
        let kind = self.kind.as_deref();
        if self.remove_rule {
            changed.without_rule(kind, self.verdict)
        } else {
            // With neither a kind nor a verdict, this sets the default ages.
            changed.with_rule(kind, self.verdict, keep)
        }
    }
}

/// Writes the tool's flags for it, each after a space.
impl fmt::Display for PolicyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = |age: Duration| match age {
            Duration::MAX => " forever".to_owned(),
            _ => format!(" {age:?}"),
        };
        let switch = |is_on: bool| format!(" {is_on}");
        let budget = |bytes: Option<u64>| bytes.map_or(" none".to_owned(), |it| format!(" {it}"));
        let flags = [
            ("kind", self.kind.as_ref().map(|kind| format!(" {kind:?}"))),
            ("outcome", self.verdict.map(|verdict| format!(" {verdict}"))),
            ("keep-full", self.keep_full.map(age)),
            ("keep-compact", self.keep_compact.map(age)),
            ("remove-rule", self.remove_rule.then(String::new)),
            ("dated-keys", self.dated_keys.then(String::new)),
            ("require-dated-keys", self.require_dated_keys.map(switch)),
            ("disk-budget", self.disk_budget.map(budget)),
            ("require-archive", self.require_archive.map(switch)),
            ("require-vouched-date", self.require_vouched_date.map(switch)),
            ("keep-unknown", self.keep_unknown.map(age)),
            ("late-retries-run-again", self.late_retries_run_again.map(switch)),
        ];
        let given = flags.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        given.into_iter().try_for_each(|(flag, value)| write!(f, " --{flag}{value}"))
    }
}
