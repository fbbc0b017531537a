//! The header, which identifies a store and never changes, and the hash of ids that is keyed by its
//! salt.

use std::borrow::Cow;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use siphasher::sip128::{Hasher128, SipHasher24};
use smallvec::{SmallVec, smallvec};

use crate::error::{Error, FileProblem, Result};
use crate::fingerprint::Prepared;
use crate::model::OperationId;
use crate::model::key;
use crate::storage::{FORMAT_VERSION, Record, SMALL, TableId, frame};

pub(crate) const KEY: &[u8] = b"header";

/// A header never changes, so a store that began in an older format keeps this version in it. The
/// superblock has the version of the file.
const INHERITED_VERSION: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub store_id: [u8; 16],
    /// Keys the hash of ids, so that nobody can choose ids that collide.
    pub salt: [u8; 16],
    /// The most entries in one segment.
    pub segment_entries: u32,
    /// The store may hold records of format 1 or 2, whose keys are spelled as they were sent.
    pub is_inherited: bool,
}

impl Header {
    pub const DEFAULT_SEGMENT_ENTRIES: u32 = 32_768;

    /// The header of a store that may hold records of any age.
    pub fn new(store_id: [u8; 16], salt: [u8; 16], segment_entries: u32) -> Result<Self> {
        if !(1..=Self::DEFAULT_SEGMENT_ENTRIES).contains(&segment_entries) {
            return Err(Error::invalid("directory size", "it must be 1 to 32768 entries"));
        }
        Ok(Self { store_id, salt, segment_entries, is_inherited: true })
    }

    /// Every format starts with its version in four big-endian bytes, in a frame of version 1.
    pub fn encode(&self) -> Record {
        let Self { store_id, salt, segment_entries, is_inherited } = *self;
        let version = if is_inherited { INHERITED_VERSION } else { FORMAT_VERSION };
        let stored = (version.to_be_bytes(), store_id, salt, segment_entries);
        (KEY.to_vec(), frame::seal_encoded(TableId::Meta, KEY, 48, &stored))
    }

    /// Reads the header of a store in the current format. Only `legacy` may accept format 1.
    pub fn decode(value: &[u8]) -> Result<Self> {
        match Self::decode_any(value)? {
            (INHERITED_VERSION.., header) => Ok(header),
            _ => Err(frame::malformed(TableId::Meta, KEY)),
        }
    }

    /// Reads the header of this format or an older one, and returns that version too.
    pub fn decode_any(value: &[u8]) -> Result<(u32, Self)> {
        let malformed = || frame::malformed(TableId::Meta, KEY);
        // The version is read alone, since a newer format may have anything after it.
        let version = frame::open(TableId::Meta, KEY, value)?.first_chunk().copied();
        let version =
            version.map(u32::from_be_bytes).filter(|&version| version > 0).ok_or_else(malformed)?;
        if version > FORMAT_VERSION {
            return Err(Error::unusable_file(FileProblem::NewerFormat(version)));
        }
        let (_, store_id, salt, segment_entries): ([u8; 4], _, _, _) =
            frame::open_decoded::<_, SMALL>(TableId::Meta, KEY, value)?;
        let header = Self::new(store_id, salt, segment_entries).map_err(|_| malformed())?;
        Ok((version, Self { is_inherited: version <= INHERITED_VERSION, ..header }))
    }

    /// The most entries in one segment.
    pub fn capacity(&self) -> usize {
        self.segment_entries as usize
    }

    /// The hash of an id exactly as it is spelled, which for a stored id is how it is found.
    pub fn hash(&self, id: &OperationId) -> IdHash {
        self.hash_parts(id.scope(), id.key())
    }

    /// The spellings that this store may have recorded a key under, in the order to try them, and
    /// otherwise the canonical one. A retry that is spelled as its first attempt was comes first,
    /// since an older release may have recorded two spellings as two operations.
    pub fn spellings<'a>(&self, key: Spelled<'a>) -> SmallVec<[Cow<'a, str>; 1]> {
        if !self.is_inherited {
            return smallvec![key::canonical(key.key)];
        }
        key.former.map(Cow::Borrowed).into_iter().chain(key::likely_spellings(key.key)).collect()
    }

    /// Hashes an operation's id ahead of its lookups, if it has only one spelling to look for.
    pub fn prehash(&self, operation: &mut Prepared) -> Option<IdHash> {
        let id = &operation.intent.id;
        let is_only = !self.is_inherited && matches!(key::canonical(id.key()), Cow::Borrowed(_));
        let hash = is_only.then(|| self.hash(id))?;
        operation.hashed = Some((self.salt, hash.0));
        Some(hash)
    }

    pub fn hash_parts(&self, scope: &str, key: &str) -> IdHash {
        let mut hasher = SipHasher24::new_with_key(&self.salt);
        // The length keeps ("ab", "c") apart from ("a", "bc"). A valid scope's length fits in a
        // byte.
        hasher.write(&[scope.len() as u8]);
        hasher.write(scope.as_bytes());
        hasher.write(key.as_bytes());
        let [hash @ .., _, _, _, _] = hasher.finish128().as_bytes();
        IdHash(hash)
    }
}

/// An id as a caller has spelled it.
#[derive(Clone, Copy)]
pub(crate) struct Spelled<'a> {
    pub scope: &'a str,
    pub key: &'a str,
    former: Option<&'a str>,
    /// See [`Prepared::hashed`].
    hashed: Option<&'a ([u8; 16], [u8; 12])>,
}

impl<'a> Spelled<'a> {
    pub fn new(scope: &'a str, key: &'a str) -> Self {
        Self { scope, key, former: None, hashed: None }
    }

    /// Its hash, if that is [known](Header::prehash). A rebuild may have changed the salt since.
    pub fn known_hash(self, header: &Header) -> Option<IdHash> {
        self.hashed.filter(|(salt, _)| *salt == header.salt).map(|&(_, hash)| IdHash(hash))
    }
}

impl<'a> From<&'a OperationId> for Spelled<'a> {
    fn from(id: &'a OperationId) -> Self {
        Self { former: id.former_key.as_deref(), ..Self::new(id.scope(), id.key()) }
    }
}

impl<'a> From<&'a Prepared> for Spelled<'a> {
    fn from(operation: &'a Prepared) -> Self {
        Self { hashed: operation.hashed.as_ref(), ..(&operation.intent.id).into() }
    }
}

/// 96 bits of the salted hash of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct IdHash(pub [u8; 12]);

impl IdHash {
    pub const MIN: Self = Self([0; 12]);
    pub const MAX: Self = Self([u8::MAX; 12]);

    /// The first 32 bits, which are all that the router and the screen know.
    pub fn prefix(self) -> u32 {
        (self.as_number() >> 64) as u32
    }

    /// The hash of a tombstone that stands for every id with this prefix. A repair writes one for an
    /// entry of which only its route is left.
    pub fn wildcard(prefix: u32) -> Self {
        Self(std::array::from_fn(|at| prefix.to_be_bytes().get(at).copied().unwrap_or(u8::MAX)))
    }

    #[cfg(feature = "export")]
    pub fn is_wildcard(self) -> bool {
        self == Self::wildcard(self.prefix())
    }

    pub fn as_number(self) -> u128 {
        let mut wide = [0; 16];
        wide[4..].copy_from_slice(&self.0);
        u128::from_be_bytes(wide)
    }
}

/// Orders hashes as their bytes would be ordered, but without a `memcmp` call for each comparison.
impl Ord for IdHash {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.as_number().cmp(&other.as_number())
    }
}

impl PartialOrd for IdHash {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for IdHash {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.as_number() as u64);
    }
}

/// For maps keyed by [`IdHash`], which is random already.
pub(crate) type Prehashed = BuildHasherDefault<Identity>;

/// A hasher that passes an [`IdHash`]'s low 64 bits through unchanged.
#[derive(Default)]
pub(crate) struct Identity(u64);

impl Hasher for Identity {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
