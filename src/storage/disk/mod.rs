//! The implementations of `Disk` and `Volume`: a real filesystem, memory, a file that is already
//! open, and wrappers that retry, replace bad blocks, count writes or keep them in memory.

pub(crate) mod filesystem;
#[cfg(unix)]
mod inode;
pub(crate) mod memory;
pub(crate) mod metered;
pub(crate) mod opened;
#[cfg(target_os = "linux")]
pub(crate) mod proof;
pub(crate) mod remapped;
pub(crate) mod retrying;
pub(crate) mod scratch;
