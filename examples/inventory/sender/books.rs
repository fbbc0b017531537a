//! What the inventory keeps in a ledger.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use counterfoil::ledger::{Intent, Ledger};
use counterfoil::{Access, Limits, OperationId, Options, Store};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::answer::rfc_3339;
use crate::request::Request;
use crate::stock::{Change, Level, STOCK};

/// A payload is the members of an intent as JSON text, so that no number in a note is rounded.
/// A subject is an item, and its state is its level.
pub type Books = Ledger<String, Level>;

pub fn open(path: &Path, access: Access) -> Result<(Store, Books)> {
    let store = Options::new().access(access).open(path)?;
    let keeps_stock = store.snapshot()?.range(STOCK, ..).next().is_some();
    ensure!(!keeps_stock, "{path:?} keeps stock, so it is a store and not a ledger");
    let books = Ledger::new(&store, |_, receipt| Ok(receipt.result()?));
    Ok((store, books))
}

pub fn intent(request: &Request) -> Result<Intent<String>> {
    #[derive(Serialize)]
    struct Members<'a> {
        kind: &'a str,
        item: &'a str,
        #[serde(flatten)]
        change: Change,
        #[serde(skip_serializing_if = "Option::is_none")]
        resolves: Option<&'a String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<&'a RawValue>,
    }
    let Request { id, item, change, note, resolves, after, was_sent } = request;
    let note = note.as_deref().map(serde_json::from_str).transpose()?;
    let members =
        Members { kind: change.kind(), item, change: *change, resolves: resolves.as_ref(), note };
    let intent = Intent::new(id.scope(), item, serde_json::to_string(&members)?)
        .key(id.key())
        .fingerprint(request.operation().fingerprint(&Limits::default())?);
    let intent = if *was_sent { intent.already_sent() } else { intent };
    let intent = id.stated_issue_time().into_iter().fold(intent, Intent::issued_at);
    Ok(after.iter().fold(resolves.iter().fold(intent, Intent::resolves), Intent::after))
}

/// A recorded operation as `apply`, `queue` and the server read it.
#[derive(Serialize)]
pub struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<&'a str>,
    id: &'a str,
    #[serde(flatten)]
    members: BTreeMap<&'a str, &'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    issued_at: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    after: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempted_at: Option<&'a str>,
}

impl<'a> Line<'a> {
    pub fn new(id: &'a OperationId, payload: &'a str, after: &'a [String]) -> Result<Self> {
        let (members, issued_at) =
            (serde_json::from_str(payload)?, id.stated_issue_time().map(rfc_3339).transpose()?);
        Ok(Self {
            scope: Some(id.scope()),
            id: id.key(),
            members,
            issued_at,
            after,
            attempted_at: None,
        })
    }
}
