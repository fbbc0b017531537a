//! A store whose wall clock is off by a known error.

use std::time::Duration;

use anyhow::Result;
use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{
    Begun, Error, Lease, ManualClock, Operation, Options, Outcome, Overwrite, Store, Timestamp,
};

use crate::auditor::id;
use crate::daemon::START;

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const YEAR: i64 = 365 * DAY;

pub fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap())
}

/// The date in a UUIDv7.
pub fn date_of(key: &str) -> Option<i64> {
    i64::from_str_radix(&key.replace('-', "")[..12], 16).ok().filter(|_| &key[14..15] == "7")
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Ran,
    Replayed,
    Expired,
    Unknown,
}

pub struct Device {
    /// True time.
    pub now: i64,
    /// How far the wall clock is ahead of that.
    pub lead: i64,
    pub store: Store,
    clock: ManualClock,
    options: Options,
    volume: MemoryVolume,
}

impl Device {
    pub fn new(options: Options, lead: i64) -> Result<Self> {
        let (now, volume) = (START.unix_millis(), MemoryVolume::default());
        let clock = ManualClock::new(Timestamp::from_unix_millis(now + lead));
        let options = options.clock(clock.clone());
        Ok(Self {
            now,
            lead,
            store: unstable::open_on(&options, volume.clone())?,
            clock,
            options,
            volume,
        })
    }

    pub fn set_lead(&mut self, lead: i64) {
        self.lead = lead;
        self.clock.set_wall(Timestamp::from_unix_millis(self.now + lead));
    }

    pub fn run_for(&mut self, millis: i64) {
        self.now += millis;
        self.clock.advance(duration(millis));
    }

    /// Returns the file.
    pub fn switch_off(&mut self, is_power_cut: bool, millis: i64) -> Result<Vec<u8>> {
        let as_cut = self.volume.bytes();
        self.store.close()?;
        self.now += millis;
        Ok(if is_power_cut { as_cut } else { self.volume.bytes() })
    }

    pub fn switch_on(&mut self, file: Vec<u8>, lead: i64) -> Result<()> {
        self.set_lead(lead);
        self.volume = MemoryVolume::holding(file);
        self.store = unstable::open_on(&self.options, self.volume.clone())?;
        Ok(())
    }

    pub fn back_up(&self, is_raw_copy: bool) -> Result<Vec<u8>> {
        if is_raw_copy {
            return Ok(self.volume.bytes());
        }
        let directory = tempfile::tempdir()?;
        self.store.backup(directory.path().join("backup"), Overwrite::Never)?;
        Ok(std::fs::read(directory.path().join("backup"))?)
    }

    /// Sends work as an operation, or under a claim that it then completes.
    pub fn send(&self, key: &str, is_claim: bool) -> Result<Answer> {
        let operation = Operation::new(id(key), "work", ());
        let reply =
            match is_claim {
                false => self.store.execute(operation, |_| Ok(Outcome::Accepted(()))),
                true => self.store.begin(operation, Lease::new(duration(HOUR))).and_then(|begun| {
                    match begun {
                        Begun::Claimed(claim) => {
                            self.store.complete(&claim, |_| Ok(Outcome::Accepted(())))
                        }
                        Begun::Answered(reply) => Ok(reply),
                    }
                }),
            };
        Ok(match reply {
            Ok(reply) if reply.is_replay() => Answer::Replayed,
            Ok(_) => Answer::Ran,
            Err(Error::Expired) => Answer::Expired,
            Err(Error::Unsettled) => Answer::Unknown,
            Err(error) => return Err(error.into()),
        })
    }
}
