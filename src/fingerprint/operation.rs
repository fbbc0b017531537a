//! An operation as the caller describes it, and as the engine takes it once it has been checked and
//! hashed.

use std::fmt;
use std::ops::Deref;

use serde::Serialize;

use super::canonical::{Canonical, Edition, NULL, STRING};
use super::cbor::Cbor;
use super::payload::{JsonText, RawBytes};
use super::{outline, typed};
use crate::clock::{StoreTime, Timestamp};
use crate::codec::Encoded;
use crate::error::{Error, Result};
use crate::limits;
use crate::limits::Limits;
use crate::model::id::check_name;
use crate::model::{
    Difference, Epoch, Fingerprint, Intent, Issue, OperationId, Outcome, Outline, Receipt,
    Revision, Rules, key,
};

/// The first byte of what is hashed.
const CANONICAL_VERSION: u8 = 1;

/// What an operation asks for. Only its fingerprint is stored.
///
/// JSON text, CBOR and a Rust value of the same shape have the same fingerprint, so a retry may
/// come in any of them.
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

    /// One item of CBOR, compared by its value. It may have the tags for a [set](crate::raw::Token::SET)
    /// and for [JSON text](crate::raw::Token::JSON). Any other is refused when the operation is executed.
    #[must_use]
    pub fn cbor(value: Encoded) -> Self {
        Self::of(Cbor(value))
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
    /// It is encoded once the store's limit is known, so that a huge one is refused before it is
    /// built.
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

    /// Its id.
    #[must_use]
    pub fn id(&self) -> &OperationId {
        &self.id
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
    /// for a blank or overlong name, broken JSON, a duplicated member, a NaN, an infinity, or a
    /// sequence whose order may be an accident.
    pub fn fingerprint(&self, limits: &Limits) -> Result<Fingerprint> {
        limits.validate()?;
        let out = self.write(self.payload_version, &*self.payload.0, Edition::Current, limits)?.0;
        out.ambiguity.clone().map_or_else(|| Ok(out.fingerprint()), Err)
    }

    /// Writes the intent with one version of its payload, and says where that payload starts.
    fn write<'l>(
        &self,
        payload_version: u32,
        payload: &dyn Erased,
        edition: Edition,
        limits: &'l Limits,
    ) -> Result<(Canonical<'l>, usize)> {
        let mut out = Canonical::new(limits, edition);
        out.bytes.push(CANONICAL_VERSION);
        check_name("kind", &self.kind)?;
        out.sized(STRING, self.kind.as_bytes());
        out.bytes.extend(payload_version.to_be_bytes());
        for link in [&self.resolves, &self.corrects] {
            match link {
                Some(spelled) => {
                    check_name("linked key", spelled)?;
                    let canonical = key::canonical(spelled);
                    let is_respelled = canonical != *spelled && out.follows(Edition::Current);
                    let key: &str = if is_respelled { &canonical } else { spelled };
                    out.sized(STRING, key.as_bytes());
                }
                None => out.bytes.push(NULL),
            }
        }
        let start = out.bytes.len();
        payload.write_canonical(&mut out)?;
        Ok((out, start))
    }

    /// Does the checking, hashing and encoding that needs no lock.
    pub(crate) fn prepare(self, limits: &Limits, outlines: bool) -> Result<Prepared> {
        limits::check("an operation", self.after.len(), limits.batch_operations, "dependencies")?;
        self.after.iter().try_for_each(|key| check_name("key of a dependency", key))?;
        let mut by_older_rules = Vec::new();
        let mut hash = |payload_version, payload: &dyn Erased| -> Result<_> {
            let (out, start) = self.write(payload_version, payload, Edition::Current, limits)?;
            // Most intents are the same under all editions, and are written only once.
            for edition in out.differing_editions() {
                let fingerprint =
                    self.write(payload_version, payload, edition, limits)?.0.fingerprint();
                let (rules, outline) = (Rules::Original, None);
                by_older_rules.push(HashedIntent { payload_version, fingerprint, rules, outline });
            }
            let outline = outlines.then(|| outline::build(&self.id, &out.bytes[start..]));
            let (fingerprint, rules) = (out.fingerprint(), Rules::Current);
            Ok((HashedIntent { payload_version, fingerprint, rules, outline }, out.ambiguity))
        };
        let (HashedIntent { fingerprint, rules, outline, .. }, ambiguity) =
            hash(self.payload_version, &*self.payload.0)?;
        let older =
            self.older_payloads.iter().map(|(version, payload)| Ok(hash(*version, &*payload.0)?.0));
        let mut older_versions = older.collect::<Result<Vec<_>>>()?;
        older_versions.extend(by_older_rules);
        let detail = self.detail.map(|detail| match detail {
            Detail::Value(value) => value.encode_detail(limits),
            Detail::Encoded(detail) => {
                limits::check("the detail", detail.as_bytes().len(), limits.detail_bytes, "bytes")
                    .map(|()| detail)
            }
        });
        let detail = detail.transpose()?;
        let intent = Intent {
            // Whether a key's date is read depends on the policy, so the lookup does that.
            issue: Issue::Unknown,
            id: self.id,
            kind: self.kind,
            payload_version: self.payload_version,
            fingerprint,
            rules,
            resolves: self.resolves,
            corrects: self.corrects,
            outline,
        };
        Ok(Prepared {
            older_versions,
            ambiguity: ambiguity.map(Box::new),
            after: self.after,
            ..Prepared::new(intent, detail, self.result_version)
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

/// A valid operation that borrows nothing.
pub(crate) struct Prepared {
    /// The receipt that it will get, of which it lends the intent, the detail and the result's version.
    /// The other fields and the issue time are set as it runs. So those parts are never moved.
    pub receipt: Box<Receipt>,
    /// The hash of its id, with the salt of the store that has worked that out.
    pub hashed: Option<([u8; 16], [u8; 12])>,
    /// The other fingerprints that a stored record of the same intent may have.
    pub older_versions: Vec<HashedIntent>,
    /// Why the payload's meaning cannot be known, if it cannot. An older release took such a
    /// payload, so it is refused only if it matches no record.
    pub ambiguity: Option<Box<Error>>,
    pub after: Vec<String>,
}

impl Deref for Prepared {
    type Target = Receipt;

    fn deref(&self) -> &Receipt {
        &self.receipt
    }
}

/// The fingerprint and outline of an intent under one version of its payload.
pub(crate) struct HashedIntent {
    pub payload_version: u32,
    pub fingerprint: Fingerprint,
    pub rules: Rules,
    pub outline: Option<Outline>,
}

impl Prepared {
    /// An operation with one fingerprint and no dependencies.
    #[inline]
    pub fn new(intent: Intent, detail: Option<Encoded>, result_version: u32) -> Self {
        let receipt = Box::new(Receipt {
            intent,
            epoch: Epoch([0; 8]),
            store_revision: Revision::default(),
            recorded_at: Timestamp::from_unix_millis(0),
            store_time: StoreTime(0),
            result_version,
            outcome: Outcome::Accepted(Encoded(Default::default())),
            detail,
            compact: false,
        });
        Self {
            receipt,
            hashed: None,
            older_versions: Vec::new(),
            ambiguity: None,
            after: Vec::new(),
        }
    }

    /// About how much heap memory it holds, which counts against the limit on queued bytes.
    pub fn heap_bytes(&self) -> usize {
        let Intent { id, kind, resolves, corrects, outline, .. } = &self.intent;
        let names = self.after.iter().chain(resolves).chain(corrects).chain([kind]);
        let outlines = self.older_versions.iter().flat_map(|older| &older.outline).chain(outline);
        let detail = self.detail.as_ref().map_or(0, |detail| detail.as_bytes().len());
        names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
            + outlines.map(|outline| outline.0.len()).sum::<usize>()
            + id.scope().len()
            + id.key().len()
            + detail
    }

    /// Whether a stored record has this intent. The fingerprint covers the kind and the version, so
    /// nothing else needs comparing.
    pub fn matches(&self, stored: &Intent) -> bool {
        // The original rules gave some different intents one fingerprint, so they count only for a
        // record that was made by them.
        let applies = |older: &&HashedIntent| {
            older.rules == Rules::Current || stored.rules == Rules::Original
        };
        self.intent.fingerprint == stored.fingerprint
            || self
                .older_versions
                .iter()
                .filter(applies)
                .any(|older| older.fingerprint == stored.fingerprint)
    }

    pub fn check_unambiguous(&self) -> Result<()> {
        self.ambiguity.as_deref().cloned().map_or(Ok(()), Err)
    }

    /// How this differs from a recorded intent, which is empty only if the two match. Payloads of
    /// different kinds or versions are not compared.
    pub fn differences(&self, recorded: &Intent) -> Vec<Difference> {
        let (sent, mut found) = (&self.intent, Vec::new());
        if self.matches(recorded) {
            return found;
        }
        let older = self.older_versions.iter().map(|older| (older.payload_version, &older.outline));
        let mut versions = [(sent.payload_version, &sent.outline)].into_iter().chain(older);
        match versions.find(|(version, _)| *version == recorded.payload_version) {
            _ if sent.kind != recorded.kind => found.push(Difference::Kind),
            None => found.push(Difference::PayloadVersion),
            Some((_, outline)) => {
                // An outline's hashes cover the key, which an older release took as it was spelled.
                let is_comparable = recorded.id.key() == key::canonical(sent.id.key());
                let both =
                    recorded.outline.as_ref().zip(outline.as_ref()).filter(|_| is_comparable);
                found = both.and_then(|(old, new)| outline::compare(old, new)).unwrap_or_default();
            }
        }
        let differ = |a: &Option<String>, b: &Option<String>| {
            a.as_deref().map(key::canonical) != b.as_deref().map(key::canonical)
        };
        found.extend(differ(&sent.resolves, &recorded.resolves).then_some(Difference::Resolves));
        found.extend(differ(&sent.corrects, &recorded.corrects).then_some(Difference::Corrects));
        if found.is_empty() { vec![Difference::Payload] } else { found }
    }
}
