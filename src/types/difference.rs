//! How two intents under one id differ.

use std::fmt;

/// One way in which an operation differs from the one that its id was first used for. It never holds a value.
///
/// It displays as `kind`, `payload_version`, `resolves`, `corrects`, `payload` or the field's path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Difference {
    /// The kind.
    Kind,
    /// The version of the payload.
    PayloadVersion,
    /// The review that it [resolves](crate::Operation::resolves).
    Resolves,
    /// The operation that it [corrects](crate::Operation::corrects).
    Corrects,
    /// The payload as a whole: it has no fields, or the store has kept no outline of them.
    Payload,
    /// A field that has another value, or that only one of the two has. Its path is written as
    /// `delta`, `lines[2].price` or `tags["a b"]`, with controls escaped.
    Field(String),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kind => "kind",
            Self::PayloadVersion => "payload_version",
            Self::Resolves => "resolves",
            Self::Corrects => "corrects",
            Self::Payload => "payload",
            Self::Field(path) => path,
        })
    }
}
