//! Work that the store does on itself. It plans from the durable state, so all of it takes a
//! [`Flushed`](crate::commit::writer::Flushed) writer.

pub(crate) mod budget;
pub(crate) mod compaction;
pub(crate) mod disk_room;
pub(crate) mod full_sweep;
mod lookahead;
pub(crate) mod scheduler;
pub(crate) mod steps;
