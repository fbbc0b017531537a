//! Work that the store does on itself. It plans from the durable state, so all of it takes a
//! [`Flushed`](crate::engine::commit::writer::Flushed) writer.

pub(crate) mod budget;
pub(crate) mod compaction;
pub(crate) mod erasure;
pub(crate) mod scheduler;
pub(crate) mod screening;
pub(crate) mod scrub;
pub(crate) mod sweep;
