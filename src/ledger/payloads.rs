//! Reads a stored payload through the application's type, and finds out whether that loses any of it.

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::intent::own_fingerprint;
use super::records::{Record, payloads};
use super::scope_rows::{ScopeRows, required};
use crate::codec::unknown::{self, UnknownFields};
use crate::error::{Error, Result};
use crate::limits::Limits;

impl ScopeRows<'_, '_> {
    /// The payload of an entry, as far as a `P` can hold it.
    pub fn payload<P: DeserializeOwned>(&self, key: &str) -> Result<P> {
        required(self.tx.get(payloads(), (self.scope, key)))
    }

    /// The payload as it is stored, whatever release of the application has recorded it.
    pub fn stored_payload(&self, key: &str) -> Result<Value> {
        self.payload(key)
    }

    /// The payload of an entry. It fails with `Unreadable` unless a `P` can hold all of it.
    pub fn whole_payload<P: Serialize + DeserializeOwned + Sync>(
        &self,
        key: &str,
        record: &Record,
    ) -> Result<P> {
        let stored = required(self.tx.stored(payloads::<P>(), (self.scope, key)))?;
        let payload = stored.decode()?;
        let bytes = Some(stored.as_bytes()).filter(|bytes| unknown::may_have_fields(bytes));
        let Some(unknown) = bytes.and_then(UnknownFields::<P>::of) else { return Ok(payload) };
        // A field that is null is usually an option that was not set, but in a patch it clears
        // something. The ledger's own fingerprint tells the two apart.
        let are_nulls_absent = self.has_own_fingerprint(record, &payload, &record.fingerprint);
        match unknown.names().into_iter().find(|&(_, is_null)| !(is_null && are_nulls_absent)) {
            Some((name, _)) => {
                Err(Error::Unreadable(format!("this release lacks its field {name:?}")))
            }
            None => Ok(payload),
        }
    }

    /// Whether the ledger's own fingerprint of an entry with this payload is `fingerprint`.
    pub fn has_own_fingerprint(
        &self,
        record: &Record,
        payload: &(impl Serialize + Sync),
        fingerprint: &str,
    ) -> bool {
        // The library's own writes have no limit, which no caller's `Limits` may say.
        let limits = Limits { write_bytes: Limits::default().write_bytes, ..*self.tx.limits() };
        own_fingerprint(&record.subject, &record.resolves, payload, &limits)
            .is_ok_and(|own| own.to_string() == fingerprint)
    }
}
