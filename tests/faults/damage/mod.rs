//! Files that are damaged at rest, and what becomes of them.

mod campaign;
mod cases;
mod harm;
mod large;
mod old_files;
mod original;

use counterfoil::unstable::{self, MemoryVolume};
use counterfoil::{Error, FileProblem, LostIds, Options, Repair, Result, Store};

/// What a campaign finds to have become of one damaged file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    /// It opened and took new work, and every answer was right.
    Whole,
    /// The same, but some answers were errors.
    Local,
    /// It opened, and refused new ids that might be lost ones.
    InDoubt,
    Salvaged,
    SalvagedWithConsent,
    /// The file was cut short before any copy of its header, and any receipt.
    NothingLeft,
}

fn open(options: &Options, bytes: &[u8]) -> Result<(Store, MemoryVolume)> {
    let volume = MemoryVolume::holding(bytes.to_vec());
    unstable::open_on(options, volume.clone()).map(|store| (store, volume))
}

/// Salvages with consent only if that is asked for, and checks that the source stays as it is.
fn salvage(options: &Options, bytes: &[u8]) -> Result<(Repair, MemoryVolume)> {
    let (from, to) = (MemoryVolume::holding(bytes.to_vec()), MemoryVolume::default());
    let report = match unstable::salvage_on(options, &from, &to, LostIds::Refuse) {
        Err(Error::UnusableFile { reason: FileProblem::LostIds(_), .. }) => {
            assert!(to.bytes().is_empty());
            unstable::salvage_on(options, &from, &to, LostIds::Accept)
                .inspect(|it| assert!(it.untraced_ids.is_some()))
        }
        salvaged => salvaged.inspect(|it| assert!(it.untraced_ids.is_none())),
    };
    assert!(from.bytes() == bytes, "a salvage has changed its source");
    Ok((report?, to))
}
