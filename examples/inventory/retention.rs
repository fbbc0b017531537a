//! The flags that change the store's retention policy.

use std::time::Duration;

use bytesize::ByteSize;
use counterfoil::{DatedKeys, Options, Policy};

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Retention (stored in the file when given)")]
pub struct Flags {
    /// Keep a receipt's note until it is this old [a new store: 7d]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    keep_full: Option<Duration>,
    /// Replay a receipt until it is this old [a new store: 30d]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    keep_compact: Option<Duration>,
    /// Read the time in ids that are UUIDv7, so that they can be forgotten; this is for good
    #[arg(long)]
    dated_keys: bool,
    /// Refuse new work once the store holds this much, such as 1GiB
    #[arg(long, value_name = "SIZE")]
    disk_budget: Option<ByteSize>,
}

impl Flags {
    /// Checks the flags first, so that a wrong call creates no store.
    pub fn options(self) -> anyhow::Result<Options> {
        let options = Options::new().update_policy(move |policy| self.update(policy));
        self.update(Policy::default()).validate()?;
        Ok(options)
    }

    fn update(self, policy: Policy) -> Policy {
        let keep = policy.keep().with(self.keep_full, self.keep_compact);
        let dated_keys =
            policy.dated_keys().max(if self.dated_keys { DatedKeys::On } else { DatedKeys::Off });
        let budget = self.disk_budget.map(|size| size.as_u64()).or(policy.disk_budget());
        policy.with_keep(keep).with_dated_keys(dated_keys).with_disk_budget(budget)
    }
}
