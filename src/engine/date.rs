//! What somebody who knows the date can tell the store.

use std::ops::RangeInclusive;

use super::Engine;
use crate::time::report::DateDoubt;
use crate::time::timestamp::Timestamp;
use crate::types::error::{Error, Result};

impl Engine {
    pub fn vouch_for_date(&mut self) -> Result<()> {
        let mut writer = self.writer.flush();
        writer.check_writable()?;
        writer.shared.clocks.with_keeper(|keeper, report| match report.doubt {
            Some(DateDoubt::NotSet) => {
                Err(Error::invalid("date", "the wall clock reads before 2020"))
            }
            _ => {
                keeper.vouch();
                Ok(())
            }
        })?;
        writer.update_manifest(|_| {})
    }

    pub fn lift_dates(&mut self, dates: RangeInclusive<Timestamp>) -> Result<()> {
        let mut writer = self.writer.flush();
        writer.check_writable()?;
        let dates = writer.shared.clocks.with_keeper(|keeper, report| {
            // Under a slow clock, the past looks as if it were yet to come.
            if !report.is_vouched {
                return Err(Error::invalid("date", "vouch for it before lifting any"));
            }
            let dates = report.wall.max(*dates.start())..=*dates.end();
            keeper.lift(&dates);
            Ok(dates)
        })?;
        writer.lift_horizon(&dates)
    }
}
