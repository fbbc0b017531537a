//! An operation as the caller describes it.

use std::fmt;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::canonical::{Canonical, NULL, STRING, SetsInMaps};
use super::payload::{JsonText, RawBytes};
use super::prepared::{Prepared, Spelling};
use super::{outline, typed};
use crate::types::encoded::Encoded;
use crate::types::error::Result;
use crate::types::id::{OperationId, check_name};
use crate::types::intent::{Fingerprint, Intent};
use crate::types::limits;
use crate::types::limits::Limits;

const CANONICAL_VERSION: u8 = 1;

/// What an operation asks for. Only its fingerprint is stored.
///
/// JSON text, CBOR and a Rust value of the same shape have the same fingerprint, so a retry may come in any of them.
pub struct Payload<'a>(Box<dyn Erased + 'a>);

impl<'a> Payload<'a> {
    /// JSON text, compared as [`JsonText`] is. It is checked when the operation is executed.
    #[must_use]
    pub fn json(text: &'a str) -> Self {
        Self::of(JsonText(text))
    }

    /// Bytes, compared exactly.
    #[must_use]
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::of(RawBytes(bytes))
    }

    /// One item of CBOR, compared by its value.
    ///
    /// # Errors
    ///
    /// [`Error::Unreadable`](crate::Error::Unreadable) if it has a part that serde has no form for.
    pub fn cbor(value: &Encoded) -> Result<Self> {
        value.decode::<ciborium::Value>().map(Self::of)
    }

    pub(crate) fn of(value: impl Serialize + Send + 'a) -> Self {
        Self(Box::new(value))
    }
}

/// Leaves out the contents, which may be private.
impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Payload")
    }
}

enum Detail<'a> {
    Encoded(Encoded),
    /// It is encoded once the store's limit is known, so that a huge one is refused before it is built.
    Value(Box<dyn Erased + 'a>),
}

/// An id and an intent. The typed [`Operation`](crate::Operation) says what each part means.
#[must_use]
pub struct Operation<'a> {
    id: OperationId,
    kind: String,
    payload: Payload<'a>,
    payload_version: u32,
    older_payloads: Vec<(u32, Payload<'a>)>,
    resolves: Option<String>,
    corrects: Option<String>,
    after: Vec<String>,
    detail: Option<Detail<'a>>,
    result_version: u32,
}

impl<'a> Operation<'a> {
    /// An operation whose payload and result have version 1.
    pub fn new(id: OperationId, kind: String, payload: Payload<'a>) -> Self {
        Self {
            id,
            kind,
            payload,
            payload_version: 1,
            older_payloads: Vec::new(),
            resolves: None,
            corrects: None,
            after: Vec::new(),
            detail: None,
            result_version: 1,
        }
    }

    /// Sets the payload's version.
    pub fn payload_version(self, payload_version: u32) -> Self {
        Self { payload_version, ..self }
    }

    /// Gives the same intent as it was spelled under an older `version`.
    pub fn older_payload(mut self, version: u32, payload: Payload<'a>) -> Self {
        self.older_payloads.push((version, payload));
        self
    }

    /// Sets the version that a new result is stored with. A replay has the one in its receipt.
    pub fn result_version(self, result_version: u32) -> Self {
        Self { result_version, ..self }
    }

    /// Settles the review with this key in the same scope, if the operation is accepted.
    pub fn resolves(self, key: String) -> Self {
        Self { resolves: Some(key), ..self }
    }

    /// Corrects the operation with this key in the same scope, if this one is accepted.
    pub fn corrects(self, key: String) -> Self {
        Self { corrects: Some(key), ..self }
    }

    /// Adds a dependency on the operation with this key in the same scope.
    pub fn after(mut self, key: String) -> Self {
        self.after.push(key);
        self
    }

    /// Keeps `detail` on the receipt until retention makes it compact.
    pub fn detail(self, detail: Encoded) -> Self {
        Self { detail: Some(Detail::Encoded(detail)), ..self }
    }

    pub(crate) fn detail_of(self, detail: impl Serialize + Send + 'a) -> Self {
        Self { detail: Some(Detail::Value(Box::new(detail))), ..self }
    }

    /// The fingerprint of the intent, as a store with these limits would record it.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error::TooLarge), or [`Error::Invalid`](crate::Error::Invalid)
    /// for a blank or overlong name, broken JSON, a duplicated member, a NaN or an infinity.
    pub fn fingerprint(&self, limits: &Limits) -> Result<Fingerprint> {
        limits.validate()?;
        let (version, payload) = (self.payload_version, &*self.payload.0);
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
    pub(crate) fn prepare(self, limits: &Limits, outlines: bool) -> Result<Prepared> {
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
        let Spelling { fingerprint, outline, .. } = take(self.payload_version, &*self.payload.0)?;
        let older =
            self.older_payloads.iter().map(|(version, payload)| take(*version, &*payload.0));
        let mut older_spellings = older.collect::<Result<Vec<_>>>()?;
        older_spellings.extend(unsorted);
        let detail = self.detail.map(|detail| match detail {
            Detail::Value(value) => value.encode_detail(limits),
            Detail::Encoded(detail) => {
                limits::check("the detail", detail.as_bytes().len(), limits.detail_bytes, "bytes")
                    .map(|()| detail)
            }
        });
        let detail = detail.transpose()?;
        Ok(Prepared {
            older_spellings,
            detail: detail,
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
            result_version: self.result_version,
        })
    }
}

/// Leaves out the payload and the detail, which may be private.
impl fmt::Debug for Operation<'_> {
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
