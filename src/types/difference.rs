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
    /// The payload as a whole: it has no fields, or the store has kept no outline of them. After some
    /// fields, it says that more differ: at most 16 are named.
    Payload,
    /// A field that has another value, or that only one of the two has. Its path is written as
    /// `delta`, `lines[2].price` or `tags["a b"]`, with controls escaped. A field of the payload itself that has
    /// one of the names above is written as `["kind"]`.
    Field(String),
}

impl Difference {
    /// Whether a path of this text would read as another sort of difference.
    pub(crate) fn is_own_name(text: &str) -> bool {
        let own = [Self::Kind, Self::PayloadVersion, Self::Resolves, Self::Corrects, Self::Payload];
        own.iter().any(|it| it.as_str() == text)
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Kind => "kind",
            Self::PayloadVersion => "payload_version",
            Self::Resolves => "resolves",
            Self::Corrects => "corrects",
            Self::Payload => "payload",
            Self::Field(path) => path,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
