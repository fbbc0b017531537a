//! A filesystem that fails on cue, and loses what was not synced when the power goes.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use counterfoil::unstable::{Disk, Draft, Volume};
use fastrand::Rng;

use crate::setup::{BLOCK, RING_BLOCKS, RING_START};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// One call fails. A write may be done in part; a sync leaves its pages readable but unwritten.
    Error,
    /// As `Error`, but it waits for a sync.
    SyncError,
    /// Nothing more can be written until the next restart.
    DiskFull,
    /// The process dies, and the page cache lives on.
    Kill,
    PowerCut,
}

impl Fault {
    pub const ALL: [Self; 5] =
        [Self::Error, Self::SyncError, Self::DiskFull, Self::Kill, Self::PowerCut];
}

/// A broken promise of the disk's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    IgnoresSyncs,
    IgnoresSyncsOfNames,
    /// A sync of the ring alone does nothing, as if a commit had skipped it.
    IgnoresSyncsOfTheRing,
    /// A checkpoint's header is never made durable, so the ring is reused too early.
    LosesCheckpoints,
    /// A journal survives this one, and the next.
    KeepsCacheAfterFailedSync,
    /// A torn write leaves noise in each whole block that it touches.
    TearsWholeBlocks,
}

#[derive(Clone)]
enum Unsynced {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Unsynced {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(size) => bytes.resize(*size, 0),
            Self::Write(offset, new) => {
                let target = bytes.get_mut(*offset..).unwrap_or_default();
                let length = target.len().min(new.len());
                target[..length].copy_from_slice(&new[..length]);
            }
        }
    }
}

#[derive(Clone, Default)]
struct File {
    durable: Vec<u8>,
    cached: Vec<u8>,
    unsynced: Vec<Unsynced>,
    /// The blocks that have been written to. The rest of the file is holes.
    allocated: BTreeSet<usize>,
}

impl File {
    fn change(&mut self, change: Unsynced) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    fn drop_cache(&mut self) {
        self.cached.clone_from(&self.durable);
        self.unsynced.iter().for_each(|change| change.apply(&mut self.cached));
    }

    /// Lets a random part of what is unsynced reach the disk: changes of size in their order, and
    /// writes in any order, each whole, torn or not at all.
    fn scatter(&mut self, random: &mut Rng, resizes_may_be_lost: bool, lie: Option<Lie>) {
        let is_resize = |change: &Unsynced| matches!(change, Unsynced::Resize(_));
        let (resizes, mut writes): (Vec<_>, Vec<_>) = self.unsynced.drain(..).partition(is_resize);
        let kept = if resizes_may_be_lost { random.usize(..=resizes.len()) } else { resizes.len() };
        resizes[..kept].iter().for_each(|resize| resize.apply(&mut self.durable));

        random.shuffle(&mut writes);
        let percent_whole = random.choice([0, 50, 90, 100]).unwrap();
        for write in writes {
            let Unsynced::Write(offset, bytes) = &write else { continue };
            if random.u8(..100) < percent_whole {
                write.apply(&mut self.durable);
            } else if lie == Some(Lie::TearsWholeBlocks) && random.bool() {
                for block in
                    blocks(*offset, bytes.len()).filter(|_| random.bool()).collect::<Vec<_>>()
                {
                    let mut noise = vec![0; BLOCK];
                    random.fill(&mut noise);
                    Unsynced::Write(block * BLOCK, noise).apply(&mut self.durable);
                }
            } else if random.bool() {
                // By sectors, except that a short write such as the header's tears anywhere.
                let piece =
                    if bytes.len() > 512 { 512 } else { random.usize(1..=bytes.len().max(1)) };
                for (at, piece) in
                    (*offset..).step_by(piece).zip(bytes.chunks(piece)).filter(|_| random.bool())
                {
                    Unsynced::Write(at, piece.to_vec()).apply(&mut self.durable);
                }
            }
        }
    }
}

fn blocks(offset: usize, length: usize) -> std::ops::Range<usize> {
    offset / BLOCK..(offset + length).div_ceil(BLOCK)
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Read,
    Write,
    Sync,
}

#[derive(Clone)]
pub struct World {
    random: Rng,
    files: Vec<File>,
    name: Option<usize>,
    durable_name: Option<usize>,
    /// Handles from an earlier process are dead.
    process: u64,
    is_down: bool,
    is_full: bool,
    /// The fault to come, and the number of the first call that it may strike.
    pub armed: Option<(u64, Fault)>,
    pub lie: Option<Lie>,
    /// As on a full filesystem, blocks can be overwritten but not added.
    pub has_no_free_blocks: bool,
    pub written_bytes: usize,
    pub syncs: u64,
    pub calls: u64,
    pub faults: u64,
    pub power_cuts: u64,
}

impl World {
    pub fn cut_power(&mut self) {
        self.power_cuts += 1;
        self.is_down = true;
        if self.random.bool() {
            self.name = self.durable_name;
        }
        self.durable_name = self.name;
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

    /// Counts a call, and fails it if it is to fail. `Ok(false)` asks for a partial failure.
    fn call(&mut self, process: u64, call: Call) -> io::Result<bool> {
        if process != self.process || self.is_down {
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
            false => Ok(true),
        }
    }
}

fn succeeds(whole: bool) -> io::Result<()> {
    if whole { Ok(()) } else { Err(io::Error::other("a simulated fault")) }
}

/// One process's way to the world: the volume, a file on it, or a draft.
#[derive(Clone)]
pub struct Handle {
    world: Arc<Mutex<World>>,
    process: u64,
    file: usize,
}

impl Handle {
    pub fn new(seed: u64) -> Self {
        Self::to(World {
            random: Rng::with_seed(seed),
            files: Vec::new(),
            name: None,
            durable_name: None,
            process: 0,
            is_down: false,
            is_full: false,
            armed: None,
            lie: None,
            has_no_free_blocks: false,
            written_bytes: 0,
            syncs: 0,
            calls: 0,
            faults: 0,
            power_cuts: 0,
        })
    }

    pub fn to(world: World) -> Self {
        Self { process: world.process, world: Arc::new(Mutex::new(world)), file: 0 }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Kills the process that had this handle, and gives the next one its own.
    pub fn restart(&mut self) {
        self.world().restart();
        self.process += 1;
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
        let world = self.enter(Call::Read)?;
        let bytes = world.files[self.file]
            .cached
            .get(offset as usize..)
            .and_then(|rest| rest.get(..out.len()));
        out.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut world = self.world();
        let whole = world.call(self.process, Call::Write)?;
        let (is_full, needed) = (world.has_no_free_blocks, blocks(offset as usize, bytes.len()));
        let allocated = &mut world.files[self.file].allocated;
        if is_full && !needed.clone().all(|block| allocated.contains(&block)) {
            return Err(ErrorKind::StorageFull.into());
        }
        allocated.extend(needed);
        world.written_bytes += bytes.len();
        let length = if whole { bytes.len() } else { world.random.usize(..=bytes.len()) };
        world.files[self.file].change(Unsynced::Write(offset as usize, bytes[..length].to_vec()));
        succeeds(whole)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let file = &mut self.enter(Call::Write)?.files[self.file];
        file.change(Unsynced::Resize(size as usize));
        file.allocated.retain(|&block| block * BLOCK < size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let world = &mut *self.world();
        let whole = world.call(self.process, Call::Sync)?;
        let lie = world.lie.filter(|_| world.name == Some(self.file));
        let file = &mut world.files[self.file];
        let starts_in = |change: &Unsynced, span: std::ops::Range<usize>| matches!(change, Unsynced::Write(offset, _) if span.contains(offset));
        let in_ring = |it: &Unsynced| starts_in(it, 0..RING_START + RING_BLOCKS * BLOCK);
        world.syncs += 1;
        match lie {
            _ if !whole => file.scatter(&mut world.random, false, lie),
            Some(Lie::IgnoresSyncs) => {}
            Some(Lie::IgnoresSyncsOfTheRing)
                if file.unsynced.iter().all(in_ring)
                    && file.unsynced.last().is_some_and(|it| !starts_in(it, 0..RING_START)) => {}
            _ => {
                let is_held_back = |it: &Unsynced| {
                    lie == Some(Lie::LosesCheckpoints) && starts_in(it, 0..RING_START)
                };
                let synced = file.unsynced.extract_if(.., |change| !is_held_back(change));
                synced.for_each(|change| change.apply(&mut file.durable));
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
        Ok(name.map(|file| Self { file, ..self.clone() }.disk()))
    }

    fn draft(&self) -> io::Result<Box<dyn Draft>> {
        let mut world = self.enter(Call::Write)?;
        world.files.push(File::default());
        Ok(Box::new(Self { file: world.files.len() - 1, ..self.clone() }))
    }

    fn sync_name(&self) -> io::Result<()> {
        let mut world = self.enter(Call::Sync)?;
        if world.lie != Some(Lie::IgnoresSyncsOfNames) {
            world.durable_name = world.name;
        }
        Ok(())
    }
}

impl Draft for Handle {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    fn publish(self: Box<Self>, replace: bool) -> io::Result<()> {
        let mut world = self.enter(Call::Write)?;
        if world.name.is_some() && !replace {
            return Err(ErrorKind::AlreadyExists.into());
        }
        world.name = Some(self.file);
        Ok(())
    }
}
