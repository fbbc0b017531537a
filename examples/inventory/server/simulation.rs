//! `--simulated-disk`, for trying clients against a disk that fails.

use std::path::PathBuf;
use std::time::Duration;

use counterfoil::testing::SimulatedDisk;
use counterfoil::{Options, Result, Store};

/// The store's syncs fail for as long as there is a file at `switch`.
pub fn open(options: &Options, switch: PathBuf) -> Result<Store> {
    let disk = SimulatedDisk::new(0);
    let store = disk.open(options)?;
    tokio::spawn(async move {
        loop {
            disk.fail_syncs(switch.exists());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    Ok(store)
}
