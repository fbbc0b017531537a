//! One page of a run: the routes of a range of prefixes, in Elias-Fano coding.
//!
//! A prefix's low bits are stored beside its address. Its high bits are a **bucket**, and the
//! buckets' sizes are written in unary, which takes about two bits a route.

use crate::error::Result;
use crate::records::receipts::index::page::number_of;
use crate::storage::{End, Reader, Records, Scan, TableId, frame};

/// With its key, its frame and redb's own bytes, this much fills one page of 4 KiB.
const PAGE_BYTES: usize = 4068;
/// The last prefix, the number of routes, and the widths of the low bits and of an address.
const HEAD_BYTES: usize = 10;
/// The number of prefixes, which is where the last page ends.
pub(super) const PREFIXES: u64 = 1 << 32;

/// A prefix above an address, so that routes sort as numbers.
pub(super) type Route = u64;

pub(super) fn route(prefix: u32, address: u32) -> Route {
    u64::from(prefix) << 32 | u64::from(address)
}

pub(super) fn prefix_of(route: Route) -> u32 {
    (route >> 32) as u32
}

pub(super) fn address_of(route: Route) -> u32 {
    route as u32
}

/// How many of these sorted routes have a prefix below `end`.
pub(super) fn count_below(routes: &[Route], end: u64) -> usize {
    routes.partition_point(|&route| route >> 32 < end)
}

/// Makes the keys of one run's pages: its number, and the first prefix of each.
#[derive(Clone, Copy)]
pub(super) struct PageKeys {
    pub run: u64,
    /// redb's branches keep a key only up to the first byte in which it differs from the one before,
    /// and a lookup that falls into the part cut off reads two pages. This shift of the prefixes makes
    /// that rarest, by having neighbours differ by about twelve in some byte.
    pub shift: u8,
}

impl PageKeys {
    pub fn new(run: u64, routes: u64) -> Self {
        let prefixes_on_a_page = 1000 * PREFIXES / routes.max(1);
        Self { run, shift: (3_u32.wrapping_sub(prefixes_on_a_page.max(1).ilog2()) % 8) as u8 }
    }

    /// For [`PREFIXES`], it follows the keys of all pages.
    pub fn key(self, first: u64) -> [u8; 11] {
        let number = u128::from(self.run) << 40 | u128::from(first) << (self.shift % 8);
        std::array::from_fn(|at| number.to_be_bytes()[5 + at])
    }

    fn first_in(self, key: &[u8]) -> Option<u32> {
        let first = (number_of(key.get(6..)?) >> (self.shift % 8)).try_into().ok()?;
        (self.key(u64::from(first)) == key).then_some(first)
    }
}

/// A page, which covers the prefixes from `first` up to `end`.
pub(super) struct Page<'a> {
    pub first: u32,
    pub end: u64,
    count: usize,
    low_bits: u32,
    address_bits: u32,
    /// A one for each route, and a zero after each bucket.
    buckets: &'a [u8],
    /// The low bits and the address of each route.
    fields: &'a [u8],
}

impl<'a> Page<'a> {
    /// Passes the page of `run` that covers `prefix` to `read`. Each page says where it ends, so one
    /// that is missing is damage and never a miss. Its checksum is spared if the result `is_proven` by
    /// other means.
    pub fn read<T>(
        routes: Reader<'_>,
        (keys, prefix): (PageKeys, u32),
        read: impl FnOnce(&Page<'_>) -> Result<T>,
        is_proven: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let (wanted, mut read, mut found) = (keys.key(prefix.into()), Some(read), None);
        routes.scan_from(..=wanted, End::Last, |key, value| {
            let body = frame::unchecked_body(value);
            let page = keys.first_in(key).and_then(|first| Page::parse(first, body));
            if let Some(page) = page.filter(|page| u64::from(prefix) < page.end) {
                found = read.take().map(|read| read(&page)).transpose()?;
            }
            if !found.as_ref().is_some_and(&is_proven) {
                frame::open(TableId::Routes, key, value)?;
            }
            Ok(Scan::Stop)
        })?;
        found.ok_or_else(|| frame::damage(TableId::Routes, &wanted, "is missing"))
    }

    fn parse(first: u32, body: &'a [u8]) -> Option<Self> {
        let (&[a, b, c, d, e, f, g, h, low_bits, address_bits], rest) = body.split_first_chunk()?;
        let count = u32::from_le_bytes([e, f, g, h]) as usize;
        let bits = count.checked_mul(usize::from(low_bits) + usize::from(address_bits))?;
        let (buckets, fields) = rest.split_at(rest.len().checked_sub(bits.div_ceil(8))?);
        let is_sound = low_bits < 32 && address_bits <= 32 && count / 8 <= buckets.len();
        is_sound.then_some(Self {
            first,
            end: u64::from(u32::from_le_bytes([a, b, c, d])) + 1,
            count,
            low_bits: low_bits.into(),
            address_bits: address_bits.into(),
            fields,
            buckets,
        })
    }

    /// The addresses that `prefix` is routed to.
    pub fn find(&self, prefix: u32) -> impl Iterator<Item = u32> {
        let offset = u64::from(prefix - self.first);
        let (bucket, low) = ((offset >> self.low_bits) as usize, offset & mask(self.low_bits));
        let start = self.start_of(bucket).unwrap_or(8 * self.buckets.len());
        let ones = (start..).take_while(|&bit| bits_at(self.buckets, bit, 1) == 1);
        ones.map(move |bit| self.field(bit - bucket))
            .filter(move |&(found, _)| found == low)
            .map(|(_, address)| address)
    }

    /// The bit after so many zeros.
    fn start_of(&self, bucket: usize) -> Option<usize> {
        let Some(mut zeros_before) = bucket.checked_sub(1) else { return Some(0) };
        for (at, mut zeros) in self.words().map(|word| !word).enumerate() {
            match zeros_before.checked_sub(zeros.count_ones() as usize) {
                Some(left) => zeros_before = left,
                None => {
                    (0..zeros_before).for_each(|_| zeros &= zeros - 1);
                    return Some(64 * at + zeros.trailing_zeros() as usize + 1);
                }
            }
        }
        None
    }

    /// Appends all of its routes in order, or fails if they are not what its head says.
    pub fn decode_onto(&self, routes: &mut Vec<Route>) -> Result<()> {
        let (before, mut highest) = (routes.len(), 0);
        routes.reserve(self.count);
        for (at, mut ones) in self.words().enumerate() {
            while ones != 0 {
                let number = routes.len() - before;
                let bucket = (64 * at + ones.trailing_zeros() as usize - number) as u64;
                let (low, address) = self.field(number);
                let prefix = u64::from(self.first) + (bucket << self.low_bits | low);
                routes.push(route(prefix as u32, address));
                (ones, highest) = (ones & (ones - 1), highest.max(prefix));
            }
        }
        let decoded = &routes[before..];
        if decoded.len() == self.count && highest < self.end && decoded.is_sorted() {
            Ok(())
        } else {
            Err(frame::malformed(TableId::Routes, &self.end.to_be_bytes()))
        }
    }

    fn words(&self) -> impl Iterator<Item = u64> {
        let (words, rest) = self.buckets.as_chunks();
        words.iter().map(|word| u64::from_le_bytes(*word)).chain([bits_at(rest, 0, 63)])
    }

    /// The low bits and the address of a route.
    #[inline]
    fn field(&self, number: usize) -> (u64, u32) {
        let width = self.low_bits + self.address_bits;
        let field = bits_at(self.fields, number.wrapping_mul(width as usize), width);
        (field >> self.address_bits, (field & mask(self.address_bits)) as u32)
    }
}

fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

/// Reads fewer than 64 bits, lowest first. Those past the end are zeros.
#[inline]
fn bits_at(bytes: &[u8], at: usize, width: u32) -> u64 {
    let rest = bytes.get(at / 8..).unwrap_or_default();
    let word = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    });
    (u128::from_le_bytes(word) >> (at % 8)) as u64 & mask(width)
}

/// Cuts sorted routes into full pages.
pub(super) struct PageWriter {
    keys: PageKeys,
    address_bits: u32,
    /// Stores with small segments get small pages, so that their tests meet runs of many.
    most_routes: usize,
    /// Where the next page starts, and the routes from there on.
    first: u32,
    pending: Vec<Route>,
    pages: Records,
}

impl PageWriter {
    pub fn new(keys: PageKeys, addresses: u32, first: u32, most_routes: usize) -> Self {
        let address_bits = u32::BITS - addresses.saturating_sub(1).leading_zeros();
        let (pending, pages) = Default::default();
        Self { keys, address_bits, most_routes, first, pending, pages }
    }

    /// Makes room for the pages of about so many routes, since growing would take twice the memory.
    pub fn reserve(mut self, routes: usize) -> Self {
        self.pages = Records::with_capacity(routes / 800 + 4, routes / 2 * 9 + 4 * PAGE_BYTES);
        self
    }

    /// Adds routes that follow all earlier ones. They must be all the routes of their prefixes.
    pub fn add(&mut self, routes: &[Route]) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(routes);
        let mut rest = &pending[..];
        while let Some(end) = self.end_of_full_page(rest) {
            let (page, later) = rest.split_at(count_below(rest, end));
            self.write(page, end);
            rest = later;
        }
        pending.drain(..pending.len() - rest.len());
        self.pending = pending;
    }

    /// Writes the last page, which reaches up to `end`, and returns all of them.
    pub fn finish(mut self, end: u64) -> Records {
        let pending = std::mem::take(&mut self.pending);
        self.write(&pending, end);
        self.pages
    }

    /// The first prefix that does not fit on the next page, or `None` if all do.
    fn end_of_full_page(&self, routes: &[Route]) -> Option<u64> {
        let fits =
            |count| count <= self.most_routes && self.layout(&routes[..count]).1 <= PAGE_BYTES;
        if fits(routes.len()) {
            return None;
        }
        let (mut fitting, mut excess) = (0, routes.len());
        while fitting + 1 < excess {
            let middle = fitting.midpoint(excess);
            if fits(middle) { fitting = middle } else { excess = middle }
        }
        // The routes of one prefix stay together, even if they overfill a page.
        let (lowest, cut) = (prefix_of(routes[0]), prefix_of(routes[fitting]));
        let later = routes[fitting..].iter().map(|&route| prefix_of(route));
        later.into_iter().find(|&prefix| prefix > lowest && prefix >= cut).map(u64::from)
    }

    /// The number of low bits that makes a page of these routes shortest, and its length.
    fn layout(&self, routes: &[Route]) -> (u32, usize) {
        let span = routes.last().map_or(0, |&last| prefix_of(last) - self.first) as usize;
        let low_bits = (span / routes.len().max(1)).max(1).ilog2();
        let fields = routes.len() * (low_bits + self.address_bits) as usize;
        let buckets = routes.len() + (span >> low_bits);
        (low_bits, HEAD_BYTES + fields.div_ceil(8) + buckets.div_ceil(8))
    }

    fn write(&mut self, routes: &[Route], end: u64) {
        debug_assert!(routes.is_sorted() && count_below(routes, end) == routes.len());
        let (low_bits, length) = self.layout(routes);
        let mut body = Vec::with_capacity(length + 8);
        body.extend([(end - 1) as u32, routes.len() as u32].map(u32::to_le_bytes).as_flattened());
        body.extend([low_bits as u8, self.address_bits as u8]);
        let offset = |route| u64::from(prefix_of(route) - self.first);

        let fields = routes.len() * (low_bits + self.address_bits) as usize;
        body.resize(length - fields.div_ceil(8), 0);
        for (number, &route) in routes.iter().enumerate() {
            let bit = number + (offset(route) >> low_bits) as usize;
            body[HEAD_BYTES + bit / 8] |= 1 << (bit % 8);
        }

        let (mut held, mut held_bits) = (0_u128, 0);
        for &route in routes {
            let low = offset(route) & mask(low_bits);
            held |=
                u128::from(low << self.address_bits | u64::from(address_of(route))) << held_bits;
            held_bits += low_bits + self.address_bits;
            if held_bits >= 64 {
                body.extend((held as u64).to_le_bytes());
                (held, held_bits) = (held >> 64, held_bits - 64);
            }
        }
        body.extend(&held.to_le_bytes()[..held_bits.div_ceil(8) as usize]);

        let key = self.keys.key(self.first.into());
        self.pages.push_with(&key, |out| frame::append(out, TableId::Routes, &key, &body));
        self.first = end as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_full_and_give_back_exactly_their_routes() {
        let mut random = fastrand::Rng::with_seed(1);
        // The narrow ranges have many routes for one prefix, and the last is at the very end.
        let cases = [(0, 1, 0..=0), (1, u32::MAX, 0..=u32::MAX), (20_000, 1, 0..=u32::MAX)];
        let crowded = [(9_000, 1 << 27, 7..=9), (30_000, 1000, u32::MAX - 20_000..=u32::MAX)];
        for (count, addresses, prefixes) in cases.into_iter().chain(crowded) {
            let mut make = |_| route(random.u32(prefixes.clone()), random.u32(..addresses));
            let mut routes = Vec::from_iter((0..count).map(&mut make));
            routes.sort_unstable();
            let keys = PageKeys::new(5, count);
            let mut writer = PageWriter::new(keys, addresses, 0, usize::MAX);
            routes.chunk_by(|a, b| a >> 40 == b >> 40).for_each(|routes| writer.add(routes));
            let (pages, mut decoded, mut first) = (writer.finish(PREFIXES), Vec::new(), 0);
            for (key, value) in pages.iter() {
                let body = frame::open(TableId::Routes, key, value).unwrap();
                let page = Page::parse(keys.first_in(key).unwrap(), body).unwrap();
                assert_eq!(u64::from(page.first), std::mem::replace(&mut first, page.end));
                if count >= 20_000 && page.end < PREFIXES {
                    assert!((PAGE_BYTES - 30..=PAGE_BYTES).contains(&body.len()));
                }
                let before = decoded.len();
                page.decode_onto(&mut decoded).unwrap();
                let own = &decoded[before..];
                let near = own.iter().step_by(37).map(|&route| prefix_of(route));
                let asked = near.flat_map(|prefix| [prefix, prefix.saturating_add(1)]);
                for prefix in asked.chain([page.first, (page.end - 1) as u32]) {
                    let expected = own.iter().filter(|&&route| prefix_of(route) == prefix);
                    let is_covered = u64::from(prefix) < page.end;
                    assert!(
                        !is_covered || page.find(prefix).eq(expected.map(|&it| address_of(it)))
                    );
                }
            }
            assert_eq!((decoded, first), (routes, PREFIXES));
        }
    }
}
