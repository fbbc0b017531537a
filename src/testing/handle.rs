//! A simulated filesystem as one process sees it.
#![expect(missing_docs, reason = "only this project's tests use it")]

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use super::fault::{Damage, Fault, Lie};
use super::file::{File, Unsynced, blocks};
use super::world::{Call, World};
use crate::storage::{BLOCK_BYTES, Disk, Draft, Volume};
use crate::sync::lock;

const BALLAST_BLOCKS: usize = 64;
/// Where the ring starts, and where the smallest one ends.
const RING: Range<usize> = 2 * BLOCK_BYTES..10 * BLOCK_BYTES;

fn succeeds(whole: bool) -> io::Result<()> {
    if whole { Ok(()) } else { Err(io::Error::other("a simulated fault")) }
}

/// One process's way to the world: the volume, or a file on it.
#[derive(Clone)]
pub struct Handle {
    world: Arc<Mutex<World>>,
    process: u64,
    file: usize,
}

impl Handle {
    pub fn new(seed: u64) -> Self {
        Self::to(World::new(seed))
    }

    pub fn to(world: World) -> Self {
        Self { process: world.process, world: Arc::new(Mutex::new(world)), file: 0 }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    /// Kills the process that had this handle, and gives the next one its own.
    pub fn restart(&mut self) {
        self.world().restart();
        self.process += 1;
    }

    /// The handle of the process that is running now.
    pub(super) fn current(&self) -> Self {
        Self { process: self.world().process, ..self.clone() }
    }

    /// Makes `fault` strike once `calls` more calls have gone by.
    pub fn arm(&self, calls: u64, fault: Fault) {
        let mut world = self.world();
        world.armed = Some((world.calls + calls, fault));
    }

    fn enter(&self, call: Call) -> io::Result<MutexGuard<'_, World>> {
        let mut world = self.world();
        succeeds(world.call(self.process, call)?)?;
        Ok(world)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "simulated file {}", self.file)
    }
}

impl Disk for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.enter(Call::Read)?.files[self.file].cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let mut world = self.enter(Call::Read)?;
        world.read_bytes += out.len() as u64;
        let is_cached = offset as usize + out.len() <= RING.start;
        succeeds(!world.fails_reads && (is_cached || !world.outage.contains(&world.calls)))?;
        let bytes = world.files[self.file]
            .cached
            .get(offset as usize..)
            .and_then(|rest| rest.get(..out.len()));
        out.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        succeeds(
            world.files[self.file].bad.range(blocks(offset as usize, out.len())).next().is_none(),
        )
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut world = self.world();
        let whole = world.call(self.process, Call::Write)?;
        let (free, needed) = (world.free_blocks(), blocks(offset as usize, bytes.len()));
        let File { allocated, bad, unwritable, .. } = &mut world.files[self.file];
        succeeds(unwritable.range(needed.clone()).all(|(_, &fails_later)| fails_later))?;
        if free
            .is_some_and(|free| needed.clone().filter(|it| !allocated.contains(it)).count() > free)
        {
            return Err(ErrorKind::StorageFull.into());
        }
        bad.retain(|block, &mut damage| damage != Damage::Unreadable || !needed.contains(block));
        allocated.extend(needed);
        world.written_bytes += bytes.len() as u64;
        let length = if whole { bytes.len() } else { world.random.usize(..=bytes.len()) };
        world.files[self.file].change(Unsynced::Write(offset as usize, bytes[..length].to_vec()));
        succeeds(whole)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let file = &mut self.enter(Call::Write)?.files[self.file];
        file.change(Unsynced::Resize(size as usize));
        file.allocated.retain(|&block| block * BLOCK_BYTES < size as usize);
        Ok(())
    }

    fn allocated_bytes(&self) -> io::Result<u64> {
        let world = self.world();
        Ok(((world.files[self.file].allocated.len() + world.ballast) * BLOCK_BYTES) as u64)
    }

    fn release(&self, bytes: Range<u64>) -> io::Result<bool> {
        let file = &mut self.enter(Call::Read)?.files[self.file];
        for block in blocks(bytes.start as usize, (bytes.end - bytes.start) as usize) {
            if file.allocated.remove(&block) && !file.unwritable.contains_key(&block) {
                file.change(Unsynced::Write(block * BLOCK_BYTES, vec![0; BLOCK_BYTES]));
            }
        }
        Ok(true)
    }

    fn free_bytes(&self) -> Option<u64> {
        self.world().free_blocks().map(|blocks| (blocks * BLOCK_BYTES) as u64)
    }

    fn hold_ballast(&self) {
        let mut world = self.world();
        if world.free_blocks().is_none_or(|free| free >= 2 * BALLAST_BLOCKS) {
            world.ballast = BALLAST_BLOCKS;
        }
    }

    fn drop_ballast(&self) {
        self.world().ballast = 0;
    }

    fn sync(&self) -> io::Result<()> {
        let world = &mut *self.world();
        let whole = world.call(self.process, Call::Sync)?;
        let lie = world.lie.filter(|_| world.name == Some(self.file));
        let file = &mut world.files[self.file];
        let whole = !file.drop_unwritable() && whole;
        let starts_in = |change: &Unsynced, span: Range<usize>| matches!(change, Unsynced::Write(offset, _) if span.contains(offset));
        let in_ring = |it: &Unsynced| starts_in(it, 0..RING.end);
        world.syncs += 1;
        match lie {
            _ if !whole => file.scatter(&mut world.random, false, lie),
            Some(Lie::IgnoresSyncs) => {}
            Some(Lie::IgnoresSyncsOfTheRing)
                if file.unsynced.iter().all(in_ring)
                    && file.unsynced.last().is_some_and(|it| !starts_in(it, 0..RING.start)) => {}
            _ => {
                let is_held_back = |it: &Unsynced| {
                    lie == Some(Lie::LosesCheckpoints) && starts_in(it, 0..RING.start)
                };
                let synced =
                    Vec::from_iter(file.unsynced.extract_if(.., |change| !is_held_back(change)));
                synced.iter().for_each(|change| file.make_durable(change));
            }
        }
        succeeds(whole)
    }

    fn drop_cache(&self) {
        let mut world = self.world();
        if world.lie != Some(Lie::KeepsCacheAfterFailedSync) && world.process == self.process {
            world.files[self.file].drop_cache();
        }
    }
}

impl Volume for Handle {
    fn open(&self, _writable: bool) -> io::Result<Option<Arc<dyn Disk>>> {
        let name = self.enter(Call::Read)?.name;
        Ok(name.map(|file| Arc::new(Self { file, ..self.clone() }) as Arc<dyn Disk>))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        let mut world = self.enter(Call::Write)?;
        world.remove_drafts(|_, process| process != self.process);
        let file = world.files.len();
        world.files.push(File::default());
        world.drafts.insert(file, self.process);
        Ok(Box::new(SimulatedDraft(Self { file, ..self.clone() })))
    }

    fn sync_name(&self) -> io::Result<()> {
        let mut world = self.enter(Call::Sync)?;
        if world.lie != Some(Lie::IgnoresSyncsOfNames) {
            world.durable_name = world.name;
        }
        Ok(())
    }
}

/// As on a real filesystem, a process that dies leaves its draft for the next one to remove.
struct SimulatedDraft(Handle);

impl Draft for SimulatedDraft {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.0.clone())
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        let mut world = self.0.enter(Call::Write)?;
        if world.name.is_some() && !replace {
            return Err(ErrorKind::AlreadyExists.into());
        }
        world.drafts.remove(&self.0.file);
        // The file that loses its name keeps its bytes until that is durable, and stops counting.
        if let Some(old) = world.name.replace(self.0.file) {
            world.files[old].allocated.clear();
        }
        Ok(())
    }
}

impl Drop for SimulatedDraft {
    fn drop(&mut self) {
        let mut world = self.0.world();
        if world.is_running(self.0.process) {
            world.remove_drafts(|file, _| file == self.0.file);
        }
    }
}
