//! An operation as the caller describes it.

use std::fmt;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::canonical::{Canonical, NULL, STRING, SetsInMaps};
use super::prepared::{Prepared, Spelling};
use super::{outline, typed};
use crate::types::encoded::Encoded;
use crate::types::error::Result;
use crate::types::id::{OperationId, check_name};
use crate::types::intent::{Fingerprint, Intent};
use crate::types::limits::{self, Limits};
use crate::types::receipt::ResultType;

const CANONICAL_VERSION: u8 = 1;

/// An id and an intent, whose result is a `T`.
///
/// The **intent** is the kind, the payload with its version, and the links made by
/// [`resolves`](Self::resolves) and [`corrects`](Self::corrects). A retry must repeat it.
/// Everything else may differ between attempts.
///
/// The payload is any `Serialize` value, [`JsonText`](crate::JsonText) or
/// [`RawBytes`](crate::RawBytes). Only its fingerprint is stored. The order of map entries and
/// struct fields and the width of integers do not matter, and a field that is `None` counts as
/// absent. The order of a sequence matters: see [`unordered`](crate::unordered) for a `HashSet`.
/// In a patch, an `Option<Option<T>>` tells absent from null, unless it is serialized by serde_with's
/// `double_option`; use that as `deserialize_with` alone.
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
    id: OperationId,
    kind: String,
    payload: Box<dyn Erased + 'a>,
    payload_version: u32,
    older_payloads: Vec<(u32, Box<dyn Erased + 'a>)>,
    resolves: Option<String>,
    corrects: Option<String>,
    after: Vec<String>,
    detail: Option<Box<dyn Erased + 'a>>,
    result_type: ResultType<T>,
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
            id,
            kind: kind.into(),
            payload: Box::new(payload),
            payload_version: 1,
            older_payloads: Vec::new(),
            resolves: None,
            corrects: None,
            after: Vec::new(),
            detail: None,
            result_type: ResultType::default(),
        }
    }

    /// Sets the payload's version. Raise it when the same intent gets another shape; a new
    /// optional field needs no new version.
    pub fn payload_version(self, payload_version: u32) -> Self {
        Self { payload_version, ..self }
    }

    /// Gives the same intent as it was spelled under an older `version`, so that a retry matches
    /// a receipt from before the upgrade. Without it, such a retry is a mismatch.
    pub fn older_payload(mut self, version: u32, payload: impl Serialize + Send + 'a) -> Self {
        self.older_payloads.push((version, Box::new(payload)));
        self
    }

    /// Sets the version of the result, and how older ones are read.
    pub fn result_type(self, result_type: ResultType<T>) -> Self {
        Self { result_type, ..self }
    }

    /// Settles the review with this key in the same scope, if the operation is accepted.
    /// If no such review is open, the handler does not run and the operation is rejected under
    /// [`Rejection::NO_OPEN_REVIEW`](crate::Rejection::NO_OPEN_REVIEW).
    pub fn resolves(self, key: impl Into<String>) -> Self {
        Self { resolves: Some(key.into()), ..self }
    }

    /// Corrects the operation with this key in the same scope, if this one is accepted.
    /// If that was never seen, the handler does not run and the operation is rejected under
    /// [`Rejection::NOTHING_TO_CORRECT`](crate::Rejection::NOTHING_TO_CORRECT).
    pub fn corrects(self, key: impl Into<String>) -> Self {
        Self { corrects: Some(key.into()), ..self }
    }

    /// Adds a dependency: unless the operation with this key in the same scope was accepted,
    /// this one is [not attempted](crate::Error::NotAttempted). A replay ignores dependencies.
    pub fn after(mut self, key: impl Into<String>) -> Self {
        self.after.push(key.into());
        self
    }

    /// Keeps `detail` (an author, a display text, the payload itself) on the receipt until
    /// retention makes it compact.
    pub fn detail(self, detail: impl Serialize + Send + 'a) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    /// The fingerprint of the intent, as a store with these limits would record it.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error::TooLarge), or [`Error::Invalid`](crate::Error::Invalid)
    /// for a blank or overlong name, broken JSON, a duplicated member, a NaN or an infinity.
    pub fn fingerprint(&self, limits: &Limits) -> Result<Fingerprint> {
        limits.validate()?;
        let (version, payload) = (self.payload_version, &*self.payload);
        Ok(self.spell(version, payload, SetsInMaps::NoneMet, limits, false)?.0.fingerprint)
    }

    fn spell(
        &self,
        payload_version: u32,
        payload: &dyn Erased,
        sets: SetsInMaps,
        limits: &Limits,
        outlines: bool,
    ) -> Result<(Spelling, SetsInMaps)> {
        let mut out = Canonical::new(limits, sets);
        out.bytes.push(CANONICAL_VERSION);
        check_name("kind", &self.kind)?;
        out.sized(STRING, self.kind.as_bytes());
        out.bytes.extend(payload_version.to_be_bytes());
        for link in [&self.resolves, &self.corrects] {
            match link {
                Some(key) => {
                    check_name("linked key", key)?;
                    out.sized(STRING, key.as_bytes());
                }
                None => out.bytes.push(NULL),
            }
        }
        let start = out.bytes.len();
        payload.write_canonical(&mut out)?;
        let spelling = Spelling {
            payload_version,
            fingerprint: Fingerprint(Sha256::digest(&out.bytes).into()),
            outline: outlines.then(|| outline::draw(&self.id, &out.bytes[start..])),
        };
        Ok((spelling, out.sets_in_maps))
    }

    /// Does the checking, hashing and encoding that needs no lock.
    pub(crate) fn prepare(self, limits: &Limits, outlines: bool) -> Result<Prepared<T>> {
        limits::check("an operation", self.after.len(), limits.batch_operations, "dependencies")?;
        self.after.iter().try_for_each(|key| check_name("key of a dependency", key))?;
        let mut unsorted = Vec::new();
        let mut take = |version, payload: &dyn Erased| {
            let (spelling, sets) =
                self.spell(version, payload, SetsInMaps::NoneMet, limits, outlines)?;
            if sets == SetsInMaps::Sorted {
                unsorted
                    .push(self.spell(version, payload, SetsInMaps::AsTheyCome, limits, false)?.0);
            }
            Ok(spelling)
        };
        let Spelling { fingerprint, outline, .. } = take(self.payload_version, &*self.payload)?;
        let older = self.older_payloads.iter().map(|(version, payload)| take(*version, &**payload));
        let mut older_spellings = older.collect::<Result<Vec<_>>>()?;
        older_spellings.extend(unsorted);
        Ok(Prepared {
            older_spellings,
            detail: self.detail.map(|detail| detail.encode_detail(limits)).transpose()?,
            intent: Intent {
                issue: self.id.issue(false),
                id: self.id,
                kind: self.kind,
                payload_version: self.payload_version,
                fingerprint,
                resolves: self.resolves,
                corrects: self.corrects,
                outline,
            },
            after: self.after,
            result_type: self.result_type,
        })
    }
}

/// Leaves out the payload and the detail, which may be private.
impl<T> fmt::Debug for Operation<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Operation");
        fields.field("id", &self.id).field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// A `Serialize` value without its type, kept until a store's limits are known.
trait Erased: Send {
    fn write_canonical(&self, out: &mut Canonical<'_>) -> Result<()>;
    fn encode_detail(&self, limits: &Limits) -> Result<Encoded>;
}

impl<V: Serialize + Send> Erased for V {
    fn write_canonical(&self, out: &mut Canonical<'_>) -> Result<()> {
        typed::write(out, self)
    }

    fn encode_detail(&self, limits: &Limits) -> Result<Encoded> {
        Encoded::new("the detail", self, limits.detail_bytes)
    }
}
