//! A durable state together with its index.

use crate::claims::claim::Claim;
use crate::claims::index::{ClaimIndex, ClaimWrites};
use crate::receipts::index::lookup::{Index, IndexChange, Recorded};
use crate::state::durable::State;
use crate::state::id_hash::IdHash;
use crate::state::seq::Seq;
use crate::types::error::Result;
use crate::types::receipt::Receipt;

/// What the store holds for an id.
#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, and a box would cost every replay"
)]
pub(crate) enum Found {
    Receipt(Seq, Receipt),
    Claim(Box<Claim>),
    Tombstone,
    Nothing,
}

impl Found {
    pub fn of_claim(claim: Option<Claim>) -> Self {
        claim.filter(Claim::is_open).map_or(Self::Nothing, |claim| Self::Claim(Box::new(claim)))
    }
}

impl From<Recorded> for Found {
    fn from(recorded: Recorded) -> Self {
        match recorded {
            Recorded::Receipt(seq, receipt) => Self::Receipt(seq, receipt),
            Recorded::Tombstone => Self::Tombstone,
        }
    }
}

pub(crate) struct View {
    pub state: State,
    pub index: Index,
    pub claims: ClaimIndex,
}

impl View {
    pub fn load(state: State) -> Result<Self> {
        Ok(Self { claims: ClaimIndex::load(&state)?, index: Index::load(&state)?, state })
    }

    /// Moves on to `state`, which a commit with these changes has made durable.
    pub fn advance(&mut self, state: State, index: IndexChange, claims: &ClaimWrites) {
        self.index.apply(index, state.manifest.sealed);
        self.claims.apply(claims);
        self.state = state;
    }

    pub fn find(&self, scope: &str, key: &str, hash: IdHash) -> Result<Found> {
        if self.claims.contains(hash) {
            return self.claim(hash).map(Found::of_claim);
        }
        Ok(self.index.find(&self.state, scope, key, hash)?.map_or(Found::Nothing, Found::from))
    }

    /// The record of an id's claim, open or not.
    pub fn claim(&self, hash: IdHash) -> Result<Option<Claim>> {
        self.claims.get(&self.state, hash)
    }
}
