//! Undoes one flipped bit, which a strong checksum can find.

/// The search takes the square of the length: some milliseconds for 4 KiB.
const MOST_BYTES: usize = 16 << 10;

/// Flips back the bit that makes `bytes` sound, if there is one. The checksum behind `is_sound` must
/// have 60 bits or more, so that no other damage passes for this kind.
pub(super) fn undo(bytes: &mut [u8], is_sound: impl Fn(&[u8]) -> bool) -> bool {
    if bytes.len() > MOST_BYTES || bytes.iter().all(|&byte| byte == 0) {
        return false;
    }
    (0..bytes.len() * 8).any(|bit| {
        bytes[bit / 8] ^= 1 << (bit % 8);
        let is_found = is_sound(bytes);
        bytes[bit / 8] ^= u8::from(!is_found) << (bit % 8);
        is_found
    })
}
