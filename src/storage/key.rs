//! Strings inside keys, written so that keys sort as their strings do.

/// A key in the file. Most are short, and those stay off the heap.
pub type StoredKey = smallvec::SmallVec<[u8; 40]>;

pub(crate) const END: u8 = 0;
const ESCAPE: u8 = 1;

/// Ends with a byte that sorts first and occurs nowhere else, so that shorter strings sort first.
pub(crate) fn write_escaped(bytes: &[u8], stored: &mut StoredKey) {
    for run in bytes.split_inclusive(|&byte| byte <= ESCAPE) {
        stored.extend_from_slice(run);
        if let Some(last @ (END | ESCAPE)) = run.last().copied() {
            stored.pop();
            stored.extend([ESCAPE, last + 1]);
        }
    }
    stored.push(END);
}

pub(crate) fn read_escaped(stored: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        match *stored.split_off_first()? {
            END => return Some(bytes),
            ESCAPE => bytes.push(stored.split_off_first()?.checked_sub(1)?),
            byte => bytes.push(byte),
        }
    }
}
