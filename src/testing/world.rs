//! All that a simulated filesystem holds, and the faults that are to come.
#![expect(missing_docs, missing_debug_implementations, reason = "only this project's tests use it")]

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind;
use std::ops::Range;

use fastrand::Rng;

use super::fault::{Damage, Fault, Lie};
use super::file::File;
use crate::storage::BLOCK_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Read,
    Write,
    Sync,
}

#[derive(Clone)]
pub struct World {
    pub(super) random: Rng,
    pub(super) files: Vec<File>,
    pub(super) name: Option<usize>,
    pub(super) durable_name: Option<usize>,
    /// The files that are being built, each with the process that made it.
    pub(super) drafts: BTreeMap<usize, u64>,
    /// Handles from an earlier process are dead.
    pub(super) process: u64,
    is_down: bool,
    is_full: bool,
    /// The fault to come, and the number of the first call that it may strike.
    pub armed: Option<(u64, Fault)>,
    pub lie: Option<Lie>,
    /// The blocks that the filesystem has. Once all are taken they can be overwritten but not added to.
    pub(super) capacity: Option<usize>,
    pub(super) ballast: usize,
    pub fails_syncs: bool,
    pub fails_reads: bool,
    /// The calls during which the device is gone. Reads of a file's first blocks come from the cache.
    pub outage: Range<u64>,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub syncs: u64,
    pub calls: u64,
    pub faults: u64,
    pub power_cuts: u64,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            files: Vec::new(),
            name: None,
            durable_name: None,
            drafts: BTreeMap::new(),
            process: 0,
            is_down: false,
            is_full: false,
            armed: None,
            lie: None,
            capacity: None,
            ballast: 0,
            fails_syncs: false,
            fails_reads: false,
            outage: 0..0,
            read_bytes: 0,
            written_bytes: 0,
            syncs: 0,
            calls: 0,
            faults: 0,
            power_cuts: 0,
        }
    }

    /// `None` makes the room endless.
    pub fn set_free_bytes(&mut self, bytes: Option<u64>) {
        self.capacity =
            bytes.map(|bytes| self.taken_blocks().saturating_add(bytes as usize / BLOCK_BYTES));
    }

    pub(super) fn free_blocks(&self) -> Option<usize> {
        self.capacity.map(|capacity| capacity.saturating_sub(self.taken_blocks()))
    }

    fn taken_blocks(&self) -> usize {
        self.ballast + self.files.iter().map(|file| file.allocated.len()).sum::<usize>()
    }

    pub fn cut_power(&mut self) {
        self.power_cuts += 1;
        self.is_down = true;
        if self.random.bool() {
            self.name = self.durable_name;
        }
        self.durable_name = self.name;
        self.drafts.clear();
        for (number, file) in self.files.iter_mut().enumerate() {
            if Some(number) == self.name {
                file.scatter(&mut self.random, true, self.lie);
                file.drop_cache();
            } else {
                *file = File::default();
            }
        }
    }

    /// Starts a new process, with room on the disk.
    pub fn restart(&mut self) {
        (self.process, self.is_down, self.is_full) = (self.process + 1, false, false);
    }

    /// The file as a reader would see it now.
    pub fn bytes(&self) -> Vec<u8> {
        self.name.map(|name| self.files[name].cached.clone()).unwrap_or_default()
    }

    /// The numbers of the file's blocks that have been written to.
    pub fn used_blocks(&self) -> Vec<u64> {
        let blocks = self.name.iter().flat_map(|&name| &self.files[name].allocated);
        blocks.map(|&block| block as u64).collect()
    }

    pub fn damage(&mut self, block: u64, damage: Damage) {
        let file = self.name.map(|name| &mut self.files[name]);
        file.into_iter().for_each(|file| file.damage(block as usize, damage, &mut self.random));
    }

    /// How many drafts have been neither published nor removed.
    pub fn draft_count(&self) -> usize {
        self.drafts.len()
    }

    /// Removes the drafts that `pick` likes, given the file and its process, and frees their room.
    pub(super) fn remove_drafts(&mut self, pick: impl Fn(usize, u64) -> bool) {
        self.drafts.retain(|&file, &mut process| {
            let is_removed = pick(file, process);
            if is_removed {
                self.files[file].allocated.clear();
            }
            !is_removed
        });
    }

    pub(super) fn is_running(&self, process: u64) -> bool {
        process == self.process && !self.is_down
    }

    /// Counts a call, and fails it if it is to fail. `Ok(false)` asks for a partial failure.
    pub(super) fn call(&mut self, process: u64, call: Call) -> io::Result<bool> {
        if !self.is_running(process) {
            return Err(io::Error::other("the process is gone"));
        }
        self.calls += 1;
        let is_due = |&mut (at, fault): &mut _| {
            self.calls > at && (fault != Fault::SyncError || call == Call::Sync)
        };
        if let Some((_, fault)) = self.armed.take_if(is_due) {
            self.faults += 1;
            match fault {
                Fault::Error | Fault::SyncError => return Ok(false),
                Fault::DiskFull => self.is_full = true,
                Fault::Kill => self.is_down = true,
                Fault::PowerCut => self.cut_power(),
            }
        }
        match self.is_down {
            true => Err(io::Error::other("the process is gone")),
            false if self.is_full && call == Call::Write => Err(ErrorKind::StorageFull.into()),
            false if call != Call::Read && self.outage.contains(&self.calls) => Ok(false),
            false => Ok(!(self.fails_syncs && call == Call::Sync)),
        }
    }
}
