//! Sorts any number of records in bounded memory, by way of a file that has no name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::frame;
use super::table::{Record, Records};
use super::volume::{BLOCK_BYTES, Disk, Draft, Volume};
use crate::error::Result;

/// The unit in which a run is written, checked and read.
const CHUNK_BYTES: usize = 8 << 10;
const GROWTH_BYTES: u64 = 256 << 10;
/// A chunk starts with its length and its CRC-32.
const HEAD_BYTES: usize = 8;
/// The most runs that are merged at once. Fewer are if their records are large.
const MOST_RUNS: usize = 64;

/// Of the records that have one key, the last is kept.
pub(crate) struct Sorter<'a> {
    volume: &'a dyn Volume,
    most_bytes: usize,
    unsorted: Records,
    file: Option<Box<dyn Draft>>,
    file_bytes: u64,
    largest_record: usize,
    /// The sorted runs in the file, the oldest first, each with the number of merges behind it.
    runs: Vec<(u8, Range<u64>)>,
}

impl<'a> Sorter<'a> {
    /// It makes its file on `volume`, once it holds more than `most_bytes`.
    pub fn new(volume: &'a dyn Volume, most_bytes: usize) -> Self {
        let (unsorted, file, file_bytes, largest_record, runs) = Default::default();
        Self { volume, most_bytes, unsorted, file, file_bytes, largest_record, runs }
    }

    pub fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.unsorted.push(key, value);
        give_way(self.unsorted.len(), 4096);
        self.largest_record = self.largest_record.max(key.len() + value.len());
        if self.unsorted.memory() < self.most_bytes {
            return Ok(());
        }
        let sorted = sorted(std::mem::take(&mut self.unsorted));
        self.write_run(0, sorted)?;
        while let Some(start) = self.runs.len().checked_sub(self.most_runs())
            && self.runs[start..].iter().all(|run| run.0 == self.runs[start].0)
        {
            self.merge_from(start)?;
        }
        Ok(())
    }

    /// A merge holds a chunk of each run, and its first record once more.
    fn most_runs(&self) -> usize {
        (self.most_bytes / (CHUNK_BYTES + 2 * self.largest_record)).clamp(2, MOST_RUNS)
    }

    /// Makes one run of those from `start` on.
    fn merge_from(&mut self, start: usize) -> Result<()> {
        let sources = start..self.runs.len();
        self.write_run(self.runs[start].0.saturating_add(1), merge(self.read_runs(start))?)?;
        let disk = self.disk()?;
        Ok(self
            .runs
            .drain(sources)
            .try_for_each(|(_, bytes)| disk.release(blocks_of(&bytes)).map(drop))?)
    }

    /// All records, in the order of their keys.
    pub fn finish(&mut self) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
        while self.runs.len() > self.most_runs() {
            self.merge_from(self.runs.len() - self.most_runs())?;
        }
        let mut sources = self.read_runs(0);
        sources.push(Box::new(sorted(std::mem::take(&mut self.unsorted))));
        merge(sources)
    }

    fn disk(&mut self) -> Result<Arc<dyn Disk>> {
        if let Some(file) = &self.file {
            return Ok(file.disk());
        }
        let file = self.file.insert(self.volume.draft()?);
        file.remove_name();
        Ok(file.disk())
    }

    fn write_run(
        &mut self,
        level: u8,
        records: impl Iterator<Item = Result<Record>>,
    ) -> Result<()> {
        let (disk, start) = (self.disk()?, self.runs.last().map_or(0, |run| blocks_of(&run.1).end));
        let (mut records, mut end, mut chunk) = (records.peekable(), start, vec![0; HEAD_BYTES]);
        let mut chunks = 0;
        while let Some((key, value)) = records.next().transpose()? {
            frame::encode_bytes(&mut chunk, &key);
            frame::encode_bytes(&mut chunk, &value);
            if chunk.len() >= CHUNK_BYTES || records.peek().is_none() {
                let (head, body) = chunk.split_at_mut(HEAD_BYTES);
                let numbers = [body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes);
                head.copy_from_slice(numbers.as_flattened());
                // Not every disk grows by a write past its end.
                if end + chunk.len() as u64 > self.file_bytes {
                    self.file_bytes = (end + chunk.len() as u64).next_multiple_of(GROWTH_BYTES);
                    disk.resize(self.file_bytes)?;
                }
                disk.write(end, &chunk)?;
                end += chunk.len() as u64;
                chunk.truncate(HEAD_BYTES);
                chunks += 1;
                give_way(chunks, 16);
            }
        }
        self.runs.push((level, start..end));
        Ok(())
    }

    fn read_runs(&self, start: usize) -> Vec<Source> {
        let Some(file) = &self.file else { return Vec::new() };
        let read = |(_, bytes): &(u8, Range<u64>)| {
            let mut run =
                RunReader { disk: file.disk(), left: bytes.clone(), chunk: Vec::new(), at: 0 };
            Box::new(std::iter::from_fn(move || run.next().transpose())) as Source
        };
        self.runs[start..].iter().map(read).collect()
    }
}

/// A disk releases only whole blocks, so no two runs share one.
fn blocks_of(run: &Range<u64>) -> Range<u64> {
    run.start..run.end.next_multiple_of(BLOCK_BYTES as u64)
}

/// Ascending records. Equal keys come in the order in which they were added.
type Source = Box<dyn Iterator<Item = Result<Record>>>;

fn sorted(records: Records) -> impl Iterator<Item = Result<Record>> {
    let mut order = Vec::from_iter(0..records.len());
    let mut steps = 0;
    order.sort_unstable_by(|&a, &b| {
        steps += 1;
        give_way(steps, 32_768);
        (records.get(a).0, a).cmp(&(records.get(b).0, b))
    });
    order.into_iter().map(move |at| Ok((records.get(at).0.to_vec(), records.get(at).1.to_vec())))
}

/// Pauses for about half of the time. A caller whose sync has ended is often woken on the processor that
/// is busy here, and a container that spends its share of the processor is stopped as a whole.
fn give_way(steps: usize, between_pauses: usize) {
    if steps.is_multiple_of(between_pauses) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Merges sources, which are the oldest first, and keeps the newest record of each key.
fn merge(mut sources: Vec<Source>) -> Result<impl Iterator<Item = Result<Record>>> {
    type Heads = BinaryHeap<Reverse<(Vec<u8>, usize, Vec<u8>)>>;
    let (mut heads, count) = (Heads::new(), sources.len());
    let mut advance = move |heads: &mut Heads, at: usize| -> Result<()> {
        let next = sources[at].next().transpose()?;
        heads.extend(next.map(|(key, value)| Reverse((key, at, value))));
        Ok(())
    };
    (0..count).try_for_each(|at| advance(&mut heads, at))?;
    Ok(crate::error::until_error(move || {
        while let Some(Reverse((key, at, value))) = heads.pop() {
            advance(&mut heads, at)?;
            if heads.peek().is_none_or(|Reverse(next)| next.0 != key) {
                return Ok(Some((key, value)));
            }
        }
        Ok(None)
    }))
}

struct RunReader {
    disk: Arc<dyn Disk>,
    left: Range<u64>,
    chunk: Vec<u8>,
    at: usize,
}

impl RunReader {
    fn next(&mut self) -> Result<Option<Record>> {
        if self.at == self.chunk.len() {
            if self.left.is_empty() {
                return Ok(None);
            }
            self.read_chunk()?;
        }
        let config = bincode::config::standard();
        let (record, read) =
            bincode::decode_from_slice(&self.chunk[self.at..], config).map_err(|_| spoiled())?;
        self.at += read;
        Ok(Some(record))
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let mut head = [[0; 4]; 2];
        self.disk.read(self.left.start, head.as_flattened_mut())?;
        let ([length, checksum], start) =
            (head.map(u32::from_le_bytes), self.left.start + HEAD_BYTES as u64);
        self.left.start = start + u64::from(length);
        if length == 0 || length as usize > frame::LARGE || self.left.start > self.left.end {
            return Err(spoiled());
        }
        self.chunk.resize(length as usize, 0);
        self.disk.read(start, &mut self.chunk)?;
        self.at = 0;
        if crc32fast::hash(&self.chunk) == checksum { Ok(()) } else { Err(spoiled()) }
    }
}

fn spoiled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the disk has spoiled a temporary file")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::storage::MemoryVolume;

    #[test]
    fn it_sorts_as_a_map_does_through_every_level_of_merges() {
        for (most_bytes, count, levels) in
            [(usize::MAX, 500, None), (64 << 10, 5000, Some(0)), (0, 5000, Some(12))]
        {
            let (volume, mut random) = (MemoryVolume::default(), fastrand::Rng::with_seed(1));
            let (mut sorter, mut model) = (Sorter::new(&volume, most_bytes), BTreeMap::new());
            for number in 0..count {
                let key = random.u16(..count).to_string().into_bytes();
                sorter.add(&key, &number.to_le_bytes()).unwrap();
                model.insert(key, number.to_le_bytes().to_vec());
            }
            assert_eq!(sorter.runs.first().map(|run| run.0), levels);
            let sorted = sorter.finish().unwrap().map(Result::unwrap);
            assert_eq!(Vec::from_iter(sorted), Vec::from_iter(model));
        }
    }

    #[test]
    fn a_changed_byte_of_its_file_is_an_error() {
        let volume = MemoryVolume::default();
        let mut sorter = Sorter::new(&volume, 0);
        sorter.add(b"key", b"value").unwrap();
        sorter.disk().unwrap().write(HEAD_BYTES as u64 + 1, b"K").unwrap();
        let error = sorter.finish().err().unwrap();
        assert_eq!(error.to_string(), "I/O error: the disk has spoiled a temporary file");
    }
}
