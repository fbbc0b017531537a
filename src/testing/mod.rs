//! A disk in memory that fills up, fails a sync, loses a block or loses power, for the tests of your own daemon.
//!
//! ```
//! use counterfoil::testing::{Fault, SimulatedDisk};
//! use counterfoil::{Operation, OperationId, Options, Outcome, Store, Sweeping};
//!
//! let sell = |store: &Store| {
//!     let operation = Operation::new(OperationId::new("till-4", "a")?, "sale", 250);
//!     store.execute(operation, |_| Ok(Outcome::Accepted(())))
//! };
//! let options = Options::new().sweeping(Sweeping::BetweenCommits).journal_bytes(64 << 10);
//! for seed in 0..8 {
//!     let disk = SimulatedDisk::new(seed);
//!     let store = disk.open(&options)?;
//!     disk.fail_after(1, Fault::PowerCut);
//!     assert!(sell(&store).is_err());
//!
//!     disk.restart();
//!     let store = disk.open(&options)?;
//!     sell(&store)?;
//!     assert_eq!(store.snapshot()?.revision().get(), 1);
//! }
//! # Ok::<(), counterfoil::Error>(())
//! ```

pub(crate) mod fault;
mod file;
pub(crate) mod handle;
pub(crate) mod world;

use std::fmt::Debug;
use std::sync::Arc;

pub use self::fault::{Damage, Fault};
use self::handle::Handle;
use crate::api::Store;
use crate::error::Result;
use crate::raw::options::Options;

/// The place of one store. Clones share it.
///
/// Its seed decides what a failure leaves behind. A run repeats exactly if it has one thread, a
/// [`ManualClock`](crate::ManualClock) and [`Sweeping::BetweenCommits`](crate::Sweeping::BetweenCommits),
/// and generates no keys. It has no locks, so open one store on it at a time.
#[derive(Debug, Clone)]
pub struct SimulatedDisk {
    handle: Handle,
    seed: u64,
}

impl SimulatedDisk {
    /// An empty disk with endless room.
    #[must_use]
    pub fn new(seed: u64) -> Self {
        Self { handle: Handle::new(seed), seed }
    }

    /// Opens the store on it. A new one takes its id and its epoch from the seed.
    ///
    /// # Errors
    ///
    /// As [`Options::open`].
    pub fn open(&self, options: &Options) -> Result<Store> {
        let mut options = options.clone();
        options.0.settings.seed = Some(self.seed);
        options.open_on(Arc::new(self.handle.current()))
    }

    /// Has `fault` strike once, after this many more reads, writes and syncs.
    pub fn fail_after(&self, calls: u64, fault: Fault) {
        self.handle.arm(calls, fault);
    }

    /// Has every sync fail, until this is called again.
    pub fn fail_syncs(&self, fail: bool) {
        self.handle.world().fails_syncs = fail;
    }

    /// Leaves this much room, as another program might. `None` makes it endless.
    pub fn set_free_bytes(&self, bytes: Option<u64>) {
        self.handle.world().set_free_bytes(bytes);
    }

    /// The numbers of the blocks of 4 KiB that the store's file takes.
    #[must_use]
    pub fn used_blocks(&self) -> Vec<u64> {
        self.handle.world().used_blocks()
    }

    /// Damages one block of the store's file, whether or not the store is open.
    pub fn damage(&self, block: u64, damage: Damage) {
        self.handle.world().damage(block, damage);
    }

    /// Loses or tears what has not been synced, and [restarts](Self::restart).
    pub fn cut_power(&self) {
        self.handle.world().cut_power();
        self.restart();
    }

    /// Starts a new process, as after a kill. Stores from before can no longer reach the disk, and a
    /// fault that has not struck is called off.
    pub fn restart(&self) {
        let mut world = self.handle.world();
        world.armed = None;
        world.restart();
    }
}
