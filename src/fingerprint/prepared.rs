//! An operation as the engine takes it, and how it compares with what its id was recorded for.

use super::outline;
use crate::types::difference::Difference;
use crate::types::encoded::Encoded;
use crate::types::intent::{Fingerprint, Intent};
use crate::types::outline::Outline;

/// A valid operation that borrows nothing.
pub(crate) struct Prepared {
    /// Its issue time is only the stated one, until a store has read the key under its policy.
    pub intent: Intent,
    pub older_spellings: Vec<Spelling>,
    pub after: Vec<String>,
    pub detail: Option<Encoded>,
    pub result_version: u32,
}

/// An intent as one version of its payload has it.
pub(crate) struct Spelling {
    pub payload_version: u32,
    pub fingerprint: Fingerprint,
    pub outline: Option<Outline>,
}

impl Prepared {
    /// About what it holds beyond its own size.
    pub fn heap_bytes(&self) -> usize {
        let Intent { id, kind, resolves, corrects, outline, .. } = &self.intent;
        let names = self.after.iter().chain(resolves).chain(corrects).chain([kind]);
        let outlines = self.older_spellings.iter().flat_map(|it| &it.outline).chain(outline);
        let detail = self.detail.as_ref().map_or(0, |detail| detail.as_bytes().len());
        names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
            + outlines.map(|outline| outline.0.len()).sum::<usize>()
            + id.scope().len()
            + id.key().len()
            + detail
    }

    /// The fingerprint covers the kind and the version, so nothing else needs comparing.
    pub fn matches(&self, stored: Fingerprint) -> bool {
        self.intent.fingerprint == stored
            || self.older_spellings.iter().any(|older| older.fingerprint == stored)
    }

    /// It is empty only if the two match. Payloads of different kinds or versions are not compared.
    pub fn differences(&self, recorded: &Intent) -> Vec<Difference> {
        let (sent, mut found) = (&self.intent, Vec::new());
        if self.matches(recorded.fingerprint) {
            return found;
        }
        let older = self.older_spellings.iter().map(|it| (it.payload_version, &it.outline));
        let mut spellings = [(sent.payload_version, &sent.outline)].into_iter().chain(older);
        match spellings.find(|(version, _)| *version == recorded.payload_version) {
            _ if sent.kind != recorded.kind => found.push(Difference::Kind),
            None => found.push(Difference::PayloadVersion),
            Some((_, outline)) => {
                let both = recorded.outline.as_ref().zip(outline.as_ref());
                found = both.and_then(|(old, new)| outline::compare(old, new)).unwrap_or_default();
            }
        }
        found.extend((sent.resolves != recorded.resolves).then_some(Difference::Resolves));
        found.extend((sent.corrects != recorded.corrects).then_some(Difference::Corrects));
        if found.is_empty() { vec![Difference::Payload] } else { found }
    }
}
