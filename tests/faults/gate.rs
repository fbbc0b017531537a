//! A volume whose next sync can be held, and then let through or failed.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use counterfoil::unstable::{Disk, Draft, Volume};

/// Once set, tells of each sync and holds it until released.
pub type Gate = Arc<Mutex<Option<(Sender<()>, Receiver<()>)>>>;

#[derive(Debug)]
pub struct Gated<T>(pub T, pub Gate);

/// Holds the next sync. Returns what tells that it has begun, and what ends it: a message makes it
/// fail, and dropping the sender lets it through.
pub fn hold_next_sync(gate: &Gate) -> (Receiver<()>, Sender<()>) {
    let ((syncing, is_syncing), (release, released)) = (channel(), channel());
    *gate.lock().unwrap() = Some((syncing, released));
    (is_syncing, release)
}

impl<V: Volume> Volume for Gated<V> {
    fn open(&self, writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        Ok(self.0.open(writable)?.map(|disk| Arc::new(Gated(disk, self.1.clone())) as _))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        self.0.draft()
    }

    fn sync_name(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk for Gated<Arc<dyn Disk>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, out)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(offset, bytes)
    }

    fn lockable(&self) -> Option<&std::fs::File> {
        self.0.lockable()
    }

    fn keeps_locks(&self) -> Option<&std::sync::atomic::AtomicBool> {
        self.0.keeps_locks()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.0.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        let gate = self.1.lock().unwrap().take();
        if let Some((syncing, released)) = gate {
            syncing.send(()).unwrap();
            if released.recv().is_ok() {
                return Err(io::Error::other("a simulated fault"));
            }
        }
        Ok(())
    }
}
