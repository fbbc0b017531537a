//! A store on the simulated disk, which is opened again after each crash or restore.

use counterfoil::unstable::Handle;
use counterfoil::unstable::{self, Volume};
use counterfoil::{DatedKeys, ManualClock, Options, Overwrite, Store, Sweeping};

use crate::ring::smallest_ring;

pub struct Machine {
    pub disk: Handle,
    pub store: Store,
    options: Options,
}

impl Machine {
    pub fn new(seed: u64, clock: &ManualClock) -> Self {
        let options = smallest_ring().clock(clock.clone()).sweeping(Sweeping::BetweenCommits);
        let options = unstable::with_seed(unstable::with_directory_entries(options, 16), seed);
        let (disk, options) = (Handle::new(seed), options.verify_on_open(true));
        let store = unstable::open_on(&options, disk.clone()).unwrap();
        store.update_policy(|policy| policy.with_dated_keys(DatedKeys::On)).unwrap();
        Self { disk, store, options }
    }

    /// Cuts the power, and recovers.
    pub fn crash(&mut self) {
        power_off(&mut self.disk);
        self.open();
    }

    pub fn back_up(&self) -> counterfoil::Result<Vec<u8>> {
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("backup");
        self.store.backup(&path, Overwrite::Never)?;
        Ok(std::fs::read(path)?)
    }

    /// The file as it lies on the disk after a power cut. Putting it back starts no new epoch.
    pub fn raw_copy(&mut self) -> Vec<u8> {
        power_off(&mut self.disk);
        let file = Volume::open(&self.disk, false).unwrap().unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read(0, &mut bytes).unwrap();
        self.open();
        bytes
    }

    pub fn restore(&mut self, backup: &[u8]) {
        power_off(&mut self.disk);
        put_file(&self.disk, backup);
        self.open();
    }

    fn open(&mut self) {
        self.store = unstable::open_on(&self.options, self.disk.clone()).unwrap();
    }
}

/// A disk on which a file with these bytes is durable.
pub fn disk_holding(seed: u64, bytes: &[u8]) -> Handle {
    let disk = Handle::new(seed);
    put_file(&disk, bytes);
    disk
}

fn put_file(disk: &Handle, bytes: &[u8]) {
    let draft = disk.draft().unwrap();
    let file = draft.disk();
    file.resize(bytes.len() as u64).and_then(|()| file.write(0, bytes)).unwrap();
    file.sync().and_then(|()| draft.publish(true)).and_then(|()| disk.sync_name()).unwrap();
}

/// A copy of a disk as the next boot finds it if the power goes now, after `harm` to it.
pub fn disk_after_power_cut(disk: &Handle, harm: impl FnOnce(&Handle)) -> Handle {
    let mut disk = Handle::to(disk.world().clone());
    power_off(&mut disk);
    harm(&disk);
    disk
}

fn power_off(disk: &mut Handle) {
    disk.world().armed = None;
    disk.world().cut_power();
    disk.restart();
}
