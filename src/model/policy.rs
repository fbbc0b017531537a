//! How long receipts are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::id::check_name;
use super::outcome::Verdict;
use crate::clock::timestamp::millis;
use crate::error::{Error, Result};
use crate::limits;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A sweep passes over the log once for each distinct age, so rules are not free.
const MAX_RULES: usize = 256;

/// The ages, since it was recorded, at which a receipt loses its detail and then expires.
/// The default is 7 days and 30 days.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Keep {
    full: Duration,
    window: Duration,
}

impl Keep {
    /// Keeps everything for good. Both ages are [`Duration::MAX`].
    pub const FOREVER: Self = Self { full: Duration::MAX, window: Duration::MAX };

    /// Keeps the whole receipt until the age `full`, and all but its detail until the age
    /// `window`. Ages count whole milliseconds; [`Duration::MAX`] means for good.
    #[must_use]
    pub fn new(full: Duration, window: Duration) -> Self {
        // Round as the file does, so that a policy equals itself after it has been stored and read.
        let stored = |age| match millis(age) {
            i64::MAX => Duration::MAX,
            whole => Duration::from_millis(whole.unsigned_abs()),
        };
        Self { full: stored(full), window: stored(window) }
    }

    /// A window that covers the latest retry that a fleet can send.
    ///
    /// A client can import a backup of the age `oldest_backup`, or come back on a release that
    /// holds work for `oldest_release`, and then stay offline for `longest_offline`. The window
    /// is the sum of that and the longer of the other two, with a day to spare for bad clocks.
    /// Detail is kept for 7 days at most.
    #[must_use]
    pub fn covering(
        longest_offline: Duration,
        oldest_backup: Duration,
        oldest_release: Duration,
    ) -> Self {
        let window =
            longest_offline.saturating_add(oldest_backup.max(oldest_release)).saturating_add(DAY);
        Self::new(window.min(Self::default().full), window)
    }

    /// Changes either age or both. One that is not given stays, unless it has to move so that
    /// detail is not kept past the window.
    #[must_use]
    pub fn with(self, full: Option<Duration>, window: Option<Duration>) -> Self {
        Self::new(
            full.unwrap_or(self.full.min(window.unwrap_or(Duration::MAX))),
            window.unwrap_or(self.window.max(full.unwrap_or_default())),
        )
    }

    /// The age at which the detail is dropped.
    #[must_use]
    pub fn full(self) -> Duration {
        self.full
    }

    /// The age at which a retry stops getting the receipt.
    #[must_use]
    pub fn window(self) -> Duration {
        self.window
    }
}

impl Default for Keep {
    fn default() -> Self {
        Self::new(7 * DAY, 30 * DAY)
    }
}

/// Whether the store reads the time in a UUIDv7 key that no store has generated.
///
/// Only a dated key can be forgotten safely. A [generated](crate::Store::generate_key) one carries a
/// check, and is dated under every setting. Others are opaque by default, because one random 128-bit
/// key in 64 looks like a UUIDv7 and would be judged by a meaningless date.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DatedKeys {
    /// Only generated keys are dated. Every other key is opaque, and leaves a tombstone.
    #[default]
    Off,
    /// Any UUIDv7 with hyphens is dated, and other keys are opaque. This cannot be turned off again.
    On,
    /// As `On`, and new work under an opaque key is refused, so the store's size levels off.
    Required,
}

/// Picks receipts by kind, by outcome, by both or, with neither, all the rest.
pub(crate) type Selector = (Option<String>, Option<Verdict>);

/// What a store keeps, and for how long. It is stored in the file.
///
/// ```
/// use counterfoil::{DatedKeys, Keep, Options};
/// use std::time::Duration;
///
/// let minute = Duration::from_secs(60);
/// let store = Options::new()
///     .update_policy(move |policy| {
///         policy
///             .with_rule(Some("heartbeat"), None, Keep::new(minute, minute))
///             .with_dated_keys(DatedKeys::On)
///     })
///     .open_in_memory()?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    keep: Keep,
    rules: BTreeMap<Selector, Keep>,
    dated_keys: DatedKeys,
    reruns_late_retries: bool,
    requires_archive: bool,
    requires_vouched_date: bool,
    unknown_outcomes_expire_after: Option<Duration>,
    disk_budget: Option<u64>,
}

impl Policy {
    /// Sets how long receipts are kept where no rule says otherwise.
    #[must_use]
    pub fn with_keep(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    /// Sets how long receipts of one kind, one outcome, or both are kept. A rule for both comes
    /// first, then one for the kind, then one for the outcome.
    #[must_use]
    pub fn with_rule(mut self, kind: Option<&str>, verdict: Option<Verdict>, keep: Keep) -> Self {
        if kind.is_none() && verdict.is_none() {
            return self.with_keep(keep);
        }
        self.rules.insert((kind.map(str::to_owned), verdict), keep);
        self
    }

    /// Removes the rule for exactly this kind and outcome, if there is one.
    #[must_use]
    pub fn without_rule(mut self, kind: Option<&str>, verdict: Option<Verdict>) -> Self {
        self.rules.remove(&(kind.map(str::to_owned), verdict));
        self
    }

    /// Sets whether the UUIDv7 keys that clients make are dated. A store that has them on keeps them on.
    #[must_use]
    pub fn with_dated_keys(self, dated_keys: DatedKeys) -> Self {
        Self { dated_keys, ..self }
    }

    /// **Gives up the guarantee.** Opaque keys leave no tombstone, so a retry that arrives after
    /// the window runs again, as it does in stores that delete keys on a timer.
    #[must_use]
    pub fn with_late_retries_running_again(self, reruns_late_retries: bool) -> Self {
        Self { reruns_late_retries, ..self }
    }

    /// Forbids dropping detail unless an [archive](crate::Options::archive) takes it, so that a
    /// tool that opens the store without the application's archive cannot lose any.
    #[must_use]
    pub fn with_archive_required(self, requires_archive: bool) -> Self {
        Self { requires_archive, ..self }
    }

    /// Forgets a dated key only once it is stale by a date that was
    /// [vouched for](crate::Store::vouch_for_date), and the time that the store has been open
    /// since. Then no wrong clock can block a date that is yet to come.
    #[must_use]
    pub fn with_vouched_date_required(self, requires_vouched_date: bool) -> Self {
        Self { requires_vouched_date, ..self }
    }

    /// Lets a claim [expire](crate::Settlement::Expired) once its outcome has been unknown for this
    /// long, so that such claims do not pile up. One that has reserved state stays. Default: they
    /// stay until they are settled.
    #[must_use]
    pub fn with_unknown_outcomes_expiring_after(self, age: Option<Duration>) -> Self {
        // `Keep::new` rounds the age to what can be stored.
        let age = age.map(|age| Keep::new(age, age).window).filter(|&age| age != Duration::MAX);
        Self { unknown_outcomes_expire_after: age, ..self }
    }

    /// Sets the bytes that the file may take beside its journal, a reserve included. Near that, new
    /// work gets [`Error::Full`] or [`Error::HeldBySnapshot`], unless it frees space.
    #[must_use]
    pub fn with_disk_budget(self, disk_budget: Option<u64>) -> Self {
        Self { disk_budget, ..self }
    }

    /// How long receipts are kept where no rule says otherwise.
    #[must_use]
    pub fn keep(&self) -> Keep {
        self.keep
    }

    /// How long a receipt of this kind and outcome is kept.
    #[must_use]
    pub fn keep_for(&self, kind: &str, verdict: Verdict) -> Keep {
        // `None` sorts before `Some`, so the last rule that applies is the most specific one.
        let applies = |(of_kind, of_verdict): &Selector| {
            of_kind.as_deref().is_none_or(|wanted| wanted == kind)
                && of_verdict.is_none_or(|wanted| wanted == verdict)
        };
        self.rules.iter().rfind(|(selector, _)| applies(selector)).map_or(self.keep, |rule| *rule.1)
    }

    /// The rules, each with the kind and the outcome that it is for.
    pub fn rules(&self) -> impl Iterator<Item = (Option<&str>, Option<Verdict>, Keep)> {
        self.rules.iter().map(|((kind, verdict), keep)| (kind.as_deref(), *verdict, *keep))
    }

    /// Whether the UUIDv7 keys that clients make are dated.
    #[must_use]
    pub fn dated_keys(&self) -> DatedKeys {
        self.dated_keys
    }

    /// Whether opaque keys are forgotten, so that late retries run again.
    #[must_use]
    pub fn late_retries_run_again(&self) -> bool {
        self.reruns_late_retries
    }

    /// Whether detail may be dropped only into an archive.
    #[must_use]
    pub fn archive_required(&self) -> bool {
        self.requires_archive
    }

    /// Whether dated keys are forgotten only under a date that was vouched for.
    #[must_use]
    pub fn vouched_date_required(&self) -> bool {
        self.requires_vouched_date
    }

    /// How long an outcome may be unknown before its claim expires.
    #[must_use]
    pub fn unknown_outcomes_expire_after(&self) -> Option<Duration> {
        self.unknown_outcomes_expire_after
    }

    /// The disk budget in bytes.
    #[must_use]
    pub fn disk_budget(&self) -> Option<u64> {
        self.disk_budget
    }

    /// The longest window of any kind and outcome.
    #[must_use]
    pub fn longest_window(&self) -> Duration {
        self.rules.values().map(|keep| keep.window).fold(self.keep.window, Duration::max)
    }

    pub(crate) fn longest_finite_window(&self) -> Duration {
        self.keeps()
            .map(Keep::window)
            .filter(|&window| window != Duration::MAX)
            .max()
            .unwrap_or_default()
    }

    pub(crate) fn reads_dates(&self) -> bool {
        self.dated_keys != DatedKeys::Off
    }

    /// The window of an operation that has not been decided yet: the longest that it may get.
    pub(crate) fn window_of(&self, kind: &str) -> Duration {
        let windows = Verdict::ALL.map(|verdict| self.keep_for(kind, verdict).window);
        windows.into_iter().fold(Duration::ZERO, Duration::max)
    }

    /// Every age at which some receipt changes its stage.
    pub(crate) fn ages(&self) -> BTreeSet<Duration> {
        let ages = self.keeps().flat_map(|keep| [keep.full, keep.window]);
        ages.filter(|&age| age != Duration::MAX).collect()
    }

    /// Whether both policies keep every receipt for the same ages.
    pub(crate) fn keeps_alike(&self, other: &Self) -> bool {
        (self.keep, &self.rules) == (other.keep, &other.rules)
    }

    /// Checks the policy as a store would.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if a window is zero or shorter than the time for which detail is kept,
    /// or a kind is blank or overlong; [`Error::TooLarge`] past 256 rules.
    pub fn validate(&self) -> Result<()> {
        limits::check("the policy", self.rules.len(), MAX_RULES, "rules")?;
        self.rules().filter_map(|rule| rule.0).try_for_each(|kind| check_name("kind", kind))?;
        if self.keeps().any(|keep| keep.window.is_zero()) {
            return Err(Error::invalid("policy", "a window must be longer than zero"));
        }
        if self.keeps().any(|keep| keep.full > keep.window) {
            return Err(Error::invalid("policy", "detail cannot be kept longer than the window"));
        }
        Ok(())
    }

    /// Validates this policy as the replacement for `stored`.
    pub(crate) fn succeeding(mut self, stored: &Self) -> Result<Self> {
        self.validate()?;
        // Dated keys cannot be turned off again. The horizon stands in for forgotten keys only
        // while their dates are read, so without that their retries would run again.
        self.dated_keys = self.dated_keys.max(stored.dated_keys.min(DatedKeys::On));
        Ok(self)
    }

    fn keeps(&self) -> impl Iterator<Item = Keep> {
        self.rules.values().copied().chain([self.keep])
    }
}
