//! An operation whose payload and result have types.

use std::fmt;

use serde::Serialize;

use crate::error::Result;
use crate::limits::Limits;
use crate::model::{Fingerprint, OperationId, ResultType};
use crate::raw;

/// An id and an intent, whose result is a `T`.
///
/// The **intent** is the kind, the payload with its version, and the links made by
/// [`resolves`](Self::resolves) and [`corrects`](Self::corrects). A retry must repeat it.
/// Everything else may differ between attempts.
///
/// The payload is any `Serialize` value, [`JsonText`](crate::JsonText) or
/// [`RawBytes`](crate::RawBytes). Only its fingerprint is stored. The order of map entries and
/// struct fields and the width of integers do not matter, and a field that is `None` counts as
/// absent, unless a helper or a wrapper writes it as null. The order of a list matters, and that of a
/// `HashSet` or a `BinaryHeap` does not. Where serde hides which of the two a sequence is, the payload
/// is refused with the name of the field.
/// Keep transport details, such as the time of the attempt, out of it with
/// `#[serde(skip_serializing)]`.
///
/// Nothing is checked until the operation is executed.
///
/// ```
/// use counterfoil::{JsonText, Operation, OperationId};
///
/// let id = OperationId::new("shop-1", "op_72a")?;
/// let operation: Operation<u64> = Operation::new(id, "stock.take", JsonText(r#"{"count": 2}"#))
///     .after("op_71d")
///     .detail("taken by the night shift");
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[must_use]
pub struct Operation<'a, T> {
    pub(super) raw: raw::Operation<'a>,
    pub(super) result_type: ResultType<T>,
}

impl<'a, T> Operation<'a, T> {
    /// An operation whose payload and result have version 1. The `kind` is 1 to 255 bytes and
    /// is stored, so spell it out instead of deriving it from a type's name.
    pub fn new(
        id: OperationId,
        kind: impl Into<String>,
        payload: impl Serialize + Send + 'a,
    ) -> Self {
        Self {
            raw: raw::Operation::new(id, kind.into(), raw::Payload::of(payload)),
            result_type: ResultType::default(),
        }
    }

    /// Sets the payload's version. Raise it when the same intent gets another shape; a new
    /// optional field needs no new version.
    pub fn payload_version(self, payload_version: u32) -> Self {
        Self { raw: self.raw.payload_version(payload_version), ..self }
    }

    /// Gives the same intent as it was spelled under an older `version`, so that a retry matches
    /// a receipt from before the upgrade. Without it, such a retry is a mismatch.
    pub fn older_payload(self, version: u32, payload: impl Serialize + Send + 'a) -> Self {
        Self { raw: self.raw.older_payload(version, raw::Payload::of(payload)), ..self }
    }

    /// Sets the version of the result, and how older ones are read.
    pub fn result_type(self, result_type: ResultType<T>) -> Self {
        Self { raw: self.raw.result_version(result_type.version), result_type }
    }

    /// Settles the review with this key in the same scope, if the operation is accepted.
    /// If no such review is open, the handler does not run and the operation is rejected under
    /// [`Rejection::NO_OPEN_REVIEW`](crate::Rejection::NO_OPEN_REVIEW). While a claim is resolving it,
    /// the operation is [not attempted](crate::Error::NotAttempted).
    pub fn resolves(self, key: impl Into<String>) -> Self {
        Self { raw: self.raw.resolves(key.into()), ..self }
    }

    /// Corrects the operation with this key in the same scope, if this one is accepted.
    /// If that was never seen, the handler does not run and the operation is rejected under
    /// [`Rejection::NOTHING_TO_CORRECT`](crate::Rejection::NOTHING_TO_CORRECT).
    pub fn corrects(self, key: impl Into<String>) -> Self {
        Self { raw: self.raw.corrects(key.into()), ..self }
    }

    /// Adds a dependency: unless the operation with this key in the same scope was accepted,
    /// this one is [not attempted](crate::Error::NotAttempted). A replay ignores dependencies.
    pub fn after(self, key: impl Into<String>) -> Self {
        Self { raw: self.raw.after(key.into()), ..self }
    }

    /// Keeps `detail` (an author, a display text, the payload itself) on the receipt until
    /// retention makes it compact.
    pub fn detail(self, detail: impl Serialize + Send + 'a) -> Self {
        Self { raw: self.raw.detail_of(detail), ..self }
    }

    /// The fingerprint of the intent, as a store with these limits would record it.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error::TooLarge), or [`Error::Invalid`](crate::Error::Invalid)
    /// for a blank or overlong name, broken JSON, a duplicated member, a NaN, an infinity, or a
    /// sequence whose order may be an accident.
    pub fn fingerprint(&self, limits: &Limits) -> Result<Fingerprint> {
        self.raw.fingerprint(limits)
    }
}

impl<T> fmt::Debug for Operation<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}
