//! Operations as arguments; and replies, claims and statuses as results.

use counterfoil::raw::{self, HeldClaim};
use counterfoil::{ErrorCode, Limits, OperationId, Outcome, Receipt, Status, Timestamp};
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{IntoPyObjectExt, intern};

use crate::error::{Result, invalid, refusal, text};
use crate::transaction::{ACCEPTED, NEEDS_REVIEW, REJECTED};
use crate::{callback, decode, encode};

/// A key may be a `UUID` too.
fn key(what: &str, key: &Bound<'_, PyAny>) -> PyResult<String> {
    match key.is_instance_of::<PyString>() {
        true => text(what, key),
        false => text(what, &callback::convert(key.py(), "uuid_as_text", key)?),
    }
}

pub(crate) fn id(scope: &Bound<'_, PyAny>, its_key: &Bound<'_, PyAny>) -> Result<OperationId> {
    Ok(OperationId::new(text("scope", scope)?, key("key", its_key)?)?)
}

/// Reads a `counterfoil.Operation`.
pub(crate) fn read(object: &Bound<'_, PyAny>, limits: &Limits) -> Result<raw::Operation<'static>> {
    let py = object.py();
    macro_rules! field {
        ($name:literal) => {
            &object.getattr(intern!(py, $name))?
        };
    }
    let given = |field: &Bound<'_, PyAny>| !field.is_none();

    let mut id = id(field!("scope"), field!("key"))?;
    if let time = field!("issued_at")
        && given(time)
    {
        let millis = callback::convert(py, "unix_millis", time)?;
        id = id.issued_at(Timestamp::from_unix_millis(millis.extract()?));
    }
    let (kind, payload) =
        (text("kind", field!("kind"))?, encode::payload(field!("payload"), limits)?);
    let mut operation = raw::Operation::new(id, kind, payload)
        .payload_version(field!("payload_version").extract()?)
        .result_version(field!("result_version").extract()?);
    if let older = field!("older_payloads")
        && given(older)
    {
        for (version, payload) in callback::entries(older, isize::MAX as usize)? {
            let version = version.extract()?;
            operation = operation.older_payload(version, encode::payload(&payload, limits)?);
        }
    }
    if let detail = field!("detail")
        && given(detail)
    {
        operation = operation.detail(encode::value("detail", detail, limits.detail_bytes)?);
    }
    if let review = field!("resolves")
        && given(review)
    {
        operation = operation.resolves(key("key that it resolves", review)?);
    }
    if let earlier = field!("corrects")
        && given(earlier)
    {
        operation = operation.corrects(key("key that it corrects", earlier)?);
    }
    let after = field!("after");
    if after.is_instance_of::<PyString>() {
        return Err(invalid("dependencies", "`after` is one string, and not a list of keys").into());
    }
    // One more than the limit is enough for the store to refuse them.
    for dependency in callback::elements(after, limits.batch_operations + 1)? {
        operation = operation.after(key("key of a dependency", &dependency)?);
    }
    Ok(operation)
}

/// The outcome as a handler's tuple has it; whether it is a replay; the result's version; the revision; the
/// time; the fingerprint; and the epoch.
pub(crate) type Reply<'py> = (Bound<'py, PyAny>, bool, u32, Option<u64>, i64, [u8; 32], String);

pub(crate) fn reply<'py>(py: Python<'py>, reply: &raw::Reply) -> Result<Reply<'py>> {
    of_receipt(py, reply.receipt(), reply.is_replay())
}

/// A first answer is read from the stored bytes too, so it has the types that its replays will have.
fn of_receipt<'py>(py: Python<'py>, receipt: &Receipt, is_replay: bool) -> Result<Reply<'py>> {
    let value = |value| decode::value(py, value);
    let outcome = match receipt.outcome() {
        Outcome::Accepted(result) => (ACCEPTED, value(result)?).into_bound_py_any(py),
        Outcome::Rejected(rejection) => {
            (REJECTED, rejection.rule(), value(rejection.help())?).into_bound_py_any(py)
        }
        Outcome::NeedsReview(review) => {
            (NEEDS_REVIEW, value(review.base())?, value(review.between())?, review.resolutions())
                .into_bound_py_any(py)
        }
    };
    Ok((
        outcome?,
        is_replay,
        receipt.result_version(),
        receipt.revision().map(|revision| revision.get()),
        receipt.recorded_at().unix_millis(),
        *receipt.fingerprint().as_bytes(),
        receipt.epoch().to_string(),
    ))
}

/// A claim that is held, or one that was listed.
#[pyclass(frozen, module = "counterfoil._native")]
pub(crate) struct Claim {
    pub claim: counterfoil::Claim,
    held: Option<HeldClaim>,
}

impl Claim {
    pub fn listed(claim: counterfoil::Claim) -> Self {
        Self { claim, held: None }
    }

    pub fn holding(held: HeldClaim) -> Self {
        Self { claim: held.claim().clone(), held: Some(held) }
    }

    pub fn held(&self) -> PyResult<&HeldClaim> {
        self.held.as_ref().ok_or_else(|| refusal(ErrorCode::Invalid, "the claim is not held"))
    }
}

/// The scope, key, kind and detail; whether it is processing and has reserved; when it began; its token and
/// that token's epoch; and the version of its result.
type ClaimFields<'py> =
    (String, String, String, Option<Bound<'py, PyAny>>, bool, bool, i64, u64, String, u32);

#[pymethods]
impl Claim {
    fn fields<'py>(&self, py: Python<'py>) -> Result<ClaimFields<'py>> {
        let claim = &self.claim;
        Ok((
            claim.id().scope().to_owned(),
            claim.id().key().to_owned(),
            claim.kind().to_owned(),
            claim.detail().map(|detail| decode::value(py, detail)).transpose()?,
            claim.is_processing(),
            claim.has_reserved(),
            claim.begun_at().unix_millis(),
            claim.token().number(),
            claim.token().epoch().to_string(),
            claim.result_version(),
        ))
    }
}

/// The state's name; the reply; the claim; the key that resolved it; the keys that correct it; and the time
/// since which it has not been seen.
pub(crate) type StatusFields<'py> =
    (&'static str, Option<Reply<'py>>, Option<Claim>, Option<String>, Vec<String>, Option<i64>);

pub(crate) fn status(py: Python<'_>, status: Status) -> Result<StatusFields<'_>> {
    let claimed = |state, claim| (state, None, Some(Claim::listed(claim)), None, Vec::new(), None);
    Ok(match status {
        Status::Recorded(evidence) => {
            let reply = of_receipt(py, &evidence.receipt, true)?;
            ("recorded", Some(reply), None, evidence.resolved_by, evidence.corrected_by, None)
        }
        Status::Processing(claim) => claimed("processing", *claim),
        Status::OutcomeUnknown(claim) => claimed("outcome-unknown", *claim),
        Status::NotSeen { since, .. } => {
            ("not-seen", None, None, None, Vec::new(), since.map(Timestamp::unix_millis))
        }
        _ => ("expired", None, None, None, Vec::new(), None),
    })
}
