//! Writes an export, as `docs/format.md` describes it, and defines the line about the store itself.

use std::io::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{ClockState, Ranges, SavedTime, Timestamp};
use crate::error::{Error, Result};
use crate::model::{DatedKeys, Keep, Policy, Verdict};
use crate::records::KINDS;
use crate::records::lines::{Hex, LineWriter};
use crate::state::{Losses, Schema, State};

/// The version of the export format, which is independent of the file format's.
pub(super) const VERSION: u32 = 1;

/// The name of each setting in an export. It is indexed by the enum's discriminant.
const DATED_KEYS: [(DatedKeys, &str); 3] =
    [(DatedKeys::Off, "off"), (DatedKeys::On, "on"), (DatedKeys::Required, "required")];

/// Writes the whole of `state` to `to`, one JSON line for each record.
pub(crate) fn export(state: &State, to: &mut dyn Write) -> Result<()> {
    // An export has no line for a loss, so after an import the lost rows and ids would look as if
    // they had never existed.
    if *state.losses != Losses::default() {
        return Err(Error::damaged(
            "rows or ids have been lost, which an export cannot tell; take a backup",
        ));
    }
    let (mut out, manifest) = (LineWriter::new(to), &state.manifest);
    out.write("counterfoil_export", &serde_json::json!({ "version": VERSION }))?;
    out.write(
        "store",
        &StoreLine {
            id: Hex(state.header.store_id),
            salt: Hex(state.header.salt),
            revision: state.head.revision.get(),
            next_position: state.head.next.0,
            tokens: manifest.tokens,
            policy: (&manifest.policy).into(),
            horizon: manifest.horizon.clone(),
            forgot_opaque_until: manifest.forgot_opaque_until.map(Timestamp::unix_millis),
            clock: manifest.saved_time.clone(),
            calendar: manifest.clock_state.clone(),
            schema: Schema::clone(&manifest.schema),
        },
    )?;
    KINDS.iter().try_for_each(|kind| kind.export(state, &mut out))?;
    // The import requires this line, which is how it detects a truncated export.
    out.write("end", &serde_json::json!({}))?;
    out.finish()
}

/// The second line of an export: the header, and the parts of the manifest that an import cannot
/// derive from the records.
#[derive(Serialize, Deserialize)]
pub(super) struct StoreLine {
    pub id: Hex<16>,
    pub salt: Hex<16>,
    pub revision: u64,
    pub next_position: u64,
    pub tokens: u64,
    pub policy: PolicyLine,
    pub horizon: Ranges,
    pub forgot_opaque_until: Option<i64>,
    pub clock: SavedTime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calendar: Option<ClockState>,
    #[serde(default)]
    pub schema: Schema,
}

/// The retention policy, as part of a [`StoreLine`].
#[derive(Serialize, Deserialize)]
pub(super) struct PolicyLine {
    /// The first rule is the default, and has neither a kind nor an outcome.
    rules: Vec<Rule>,
    dated_keys: String,
    late_retries_run_again: bool,
    archive_required: bool,
    #[serde(default)]
    vouched_date_required: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unknown_outcomes_expire_after: Option<u64>,
    disk_budget: Option<u64>,
}

/// One retention rule. Ages are in milliseconds, and `None` means forever.
#[derive(Serialize, Deserialize)]
struct Rule {
    kind: Option<String>,
    outcome: Option<String>,
    full: Option<u64>,
    window: Option<u64>,
}

impl From<&Policy> for PolicyLine {
    fn from(policy: &Policy) -> Self {
        let millis = |age: Duration| u64::try_from(age.as_millis()).ok();
        let rules = [(None, None, policy.keep())].into_iter().chain(policy.rules());
        let rules = rules.map(|(kind, verdict, keep)| Rule {
            kind: kind.map(str::to_owned),
            outcome: verdict.map(|verdict| verdict.to_string()),
            full: millis(keep.full()),
            window: millis(keep.window()),
        });
        Self {
            rules: rules.collect(),
            dated_keys: DATED_KEYS[policy.dated_keys() as usize].1.to_owned(),
            late_retries_run_again: policy.late_retries_run_again(),
            archive_required: policy.archive_required(),
            vouched_date_required: policy.vouched_date_required(),
            unknown_outcomes_expire_after: policy.unknown_outcomes_expire_after().and_then(millis),
            disk_budget: policy.disk_budget(),
        }
    }
}

impl PolicyLine {
    pub fn into_policy(self) -> Result<Policy> {
        let unknown = |name: &str| Error::invalid("policy", format!("{name:?} is unknown"));
        let dated_keys = DATED_KEYS.iter().find(|(_, name)| *name == self.dated_keys);
        let mut policy = Policy::default()
            .with_dated_keys(dated_keys.ok_or_else(|| unknown(&self.dated_keys))?.0)
            .with_late_retries_running_again(self.late_retries_run_again)
            .with_archive_required(self.archive_required)
            .with_vouched_date_required(self.vouched_date_required)
            .with_unknown_outcomes_expiring_after(
                self.unknown_outcomes_expire_after.map(Duration::from_millis),
            )
            .with_disk_budget(self.disk_budget);
        for Rule { kind, outcome, full, window } in self.rules {
            let verdict = |name: String| {
                Verdict::ALL
                    .into_iter()
                    .find(|verdict| verdict.to_string() == name)
                    .ok_or_else(|| unknown(&name))
            };
            let age = |millis: Option<u64>| millis.map_or(Duration::MAX, Duration::from_millis);
            policy = policy.with_rule(
                kind.as_deref(),
                outcome.map(verdict).transpose()?,
                Keep::new(age(full), age(window)),
            );
        }
        policy.validate().map(|()| policy)
    }
}
