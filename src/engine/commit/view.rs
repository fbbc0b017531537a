//! The latest state together with its index, and the part of it that is durable.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::clock::StoreTime;
use crate::error::Result;
use crate::model::key;
use crate::model::{Outcome, Receipt, Rejection};
use crate::records::claims::claim::Claim;
use crate::records::claims::index::{ClaimIndex, ClaimWrites};
use crate::records::claims::record;
use crate::records::receipts::index::lookup::{Index, IndexChange, Recorded};
use crate::state::{Header, Spelled};
use crate::state::{IdHash, Seq, State};

/// What the store holds for an id.
pub(crate) enum Found {
    Receipt(Seq, Box<Receipt>),
    Claim(Box<Claim>),
    Tombstone,
    Nothing,
}

impl Found {
    pub fn of_receipt(seq: Seq, receipt: Box<Receipt>) -> Self {
        match &receipt.outcome {
            // This receipt stands for a claim whose outcome was never learned. The work may have
            // been done, so a retry must be told "expired" and not "rejected".
            Outcome::Rejected(rejection) if rejection.rule() == Rejection::EXPIRED => {
                Self::Tombstone
            }
            _ => Self::Receipt(seq, receipt),
        }
    }

    /// A released claim counts as nothing, since its id may run again.
    pub fn of_claim(claim: Option<Claim>) -> Self {
        claim.filter(Claim::is_open).map_or(Self::Nothing, |claim| Self::Claim(Box::new(claim)))
    }
}

impl From<Recorded> for Found {
    fn from(recorded: Recorded) -> Self {
        match recorded {
            Recorded::Receipt(seq, receipt) => Self::of_receipt(seq, receipt),
            Recorded::Tombstone => Self::Tombstone,
        }
    }
}

/// What the store holds for an id, under whichever spelling it has.
pub(crate) struct Located<'a> {
    /// The spelling of the key in its record, or the one that a new record is to have.
    pub key: Cow<'a, str>,
    pub hash: IdHash,
    pub found: Found,
}

/// Asks `find` for each spelling that the store may have recorded `id` under.
pub(super) fn locate<'a>(
    header: &Header,
    id: Spelled<'a>,
    find: impl Fn(&str, IdHash) -> Result<Found>,
) -> Result<Located<'a>> {
    if let Some(hash) = id.known_hash(header) {
        return Ok(Located { key: id.key.into(), hash, found: find(id.key, hash)? });
    }
    let mut unseen = None;
    for key in header.spellings(id) {
        let hash = header.hash_parts(id.scope, &key);
        match find(&key, hash)? {
            // A former key is its own canonical spelling too, but comes first and is replaced.
            Found::Nothing if key::canonical(&key) == key => unseen = Some((key, hash)),
            Found::Nothing => {}
            found => return Ok(Located { key, hash, found }),
        }
    }
    let (key, hash) =
        unseen.unwrap_or_else(|| unreachable!("the canonical spelling is always tried"));
    Ok(Located { key, hash, found: Found::Nothing })
}

/// What the writer plans on. It may be one group ahead of the disk.
pub(crate) struct View {
    pub state: State,
    pub index: Index,
    pub claims: ClaimIndex,
    syncing: Option<Syncing>,
}

/// What readers need in order to ignore the latest group until it is durable.
struct Syncing {
    /// The state before the group.
    before: State,
    /// The claims that the group has written.
    claims: ClaimWrites,
    /// The ends of the leases that those writes replaced.
    replaced_leases: Vec<StoreTime>,
    is_durable: Arc<AtomicBool>,
}

/// What readers see.
#[derive(Clone, Copy)]
pub(crate) struct DurableView<'a> {
    pub state: &'a State,
    view: &'a View,
    /// What has changed since `state`.
    syncing: Option<&'a Syncing>,
}

impl DurableView<'_> {
    pub fn find<'a>(self, id: impl Into<Spelled<'a>>) -> Result<Found> {
        let id = id.into();
        let find = |key: &str, hash| self.find_spelling(id.scope, key, hash);
        Ok(locate(&self.state.header, id, find)?.found)
    }

    fn find_spelling(self, scope: &str, key: &str, hash: IdHash) -> Result<Found> {
        // The claim index already reflects the syncing group. For a claim which that group changed,
        // bypass the index and read the durable record.
        let claim = match self.syncing {
            Some(changed) if changed.claims.contains_key(&hash) => record::get(self.state, hash)?,
            _ => self.view.claims.get(self.state, hash)?,
        };
        // An id never has both a claim and a receipt, so the receipt index need not be asked.
        if claim.is_some() {
            return Ok(Found::of_claim(claim));
        }
        Ok(self.view.index.find(self.state, scope, key, hash)?.map_or(Found::Nothing, Found::from))
    }

    /// How many durable claims have a lapsed lease.
    pub fn unknown_outcomes(self, now: StoreTime) -> u64 {
        let latest = self.view.claims.lapsed_by(now);
        let Some(Syncing { claims, replaced_leases, .. }) = self.syncing else { return latest };
        // The index counts the syncing group too, so undo that group's share of the count.
        let written =
            claims.values().flatten().filter_map(Claim::lease_end).filter(|&end| end <= now);
        let replaced = replaced_leases.iter().filter(|&&end| end <= now);
        latest - written.count() as u64 + replaced.count() as u64
    }
}

impl View {
    pub fn new(state: State, index: Index, claims: ClaimIndex) -> Self {
        Self { state, index, claims, syncing: None }
    }

    pub fn load(state: State) -> Result<Self> {
        let (claims, index) = (ClaimIndex::load(&state)?, Index::load(&state)?);
        Ok(Self::new(state, index, claims))
    }

    pub fn into_parts(self) -> (State, Index, ClaimIndex) {
        (self.state, self.index, self.claims)
    }

    /// Moves on to `state`, the result of a commit with these changes. If that is not durable yet,
    /// readers stay where they are until `is_durable` is set.
    pub fn advance(
        &mut self,
        state: State,
        index: IndexChange,
        claims: ClaimWrites,
        is_durable: Option<Arc<AtomicBool>>,
    ) {
        debug_assert!(self.durable().syncing.is_none(), "one group syncs at a time");
        debug_assert!(is_durable.is_none() || index.only_appends(), "readers can look past it");
        self.index.apply(index, state.manifest.sealed);
        let replaced_leases = self.claims.apply(&claims);
        let before = std::mem::replace(&mut self.state, state);
        self.syncing =
            is_durable.map(|is_durable| Syncing { before, claims, replaced_leases, is_durable });
    }

    /// The view without the group that is syncing, if there is one.
    pub fn durable(&self) -> DurableView<'_> {
        let syncing = self.syncing.as_ref().filter(|syncing| !syncing.is_durable.load(SeqCst));
        let state = syncing.map_or(&self.state, |it| &it.before);
        DurableView { state, view: self, syncing }
    }

    /// The writer's lookup, which does see the group that is syncing.
    pub fn find_spelling(&self, scope: &str, key: &str, hash: IdHash) -> Result<Found> {
        DurableView { state: &self.state, view: self, syncing: None }
            .find_spelling(scope, key, hash)
    }

    /// The record of an id's claim, open or not.
    pub fn claim(&self, hash: IdHash) -> Result<Option<Claim>> {
        self.claims.get(&self.state, hash)
    }
}
