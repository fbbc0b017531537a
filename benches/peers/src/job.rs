//! The job that every engine does. All of it follows from an operation's number.

use std::sync::LazyLock;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Builder;

pub const SCOPE: &str = "shop-1";
pub const KIND: &str = "adjust";
pub const ITEMS: u32 = 1000;
pub const CACHE_BYTES: usize = 32 << 20;
/// Operation `n` comes `n` milliseconds after this.
pub const START_MILLIS: u64 = 1_800_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scenario {
    Million,
    OrderedKeys,
    LargeResults,
    /// A fifth of the operations are retries, and receipts expire as fast as they are made.
    Mixed,
    TenMillion,
}

impl Scenario {
    pub const ALL: [Self; 5] =
        [Self::Million, Self::OrderedKeys, Self::LargeResults, Self::Mixed, Self::TenMillion];

    pub fn receipts(self) -> u64 {
        match self {
            Self::LargeResults => 100_000,
            Self::TenMillion => 10_000_000,
            _ => 1_000_000,
        }
    }

    /// How many of the newest receipts are kept, if not all.
    pub fn window(self) -> Option<u64> {
        (self == Self::Mixed).then(|| self.receipts())
    }

    /// The rest of a result: 4 KiB of text that compresses as JSON does, or nothing.
    pub fn padding(self, number: u64) -> &'static str {
        if self != Self::LargeResults {
            return "";
        }
        &INVOICE_LINES[Rng::with_seed(number).usize(..INVOICE_LINES.len() - 4096)..][..4096]
    }

    pub fn operation(self, number: u64) -> Op {
        let random = Rng::with_seed(number).u128(..).to_le_bytes();
        let builder = match self {
            Self::OrderedKeys => Builder::from_unix_timestamp_millis(
                START_MILLIS + number,
                random.first_chunk().unwrap(),
            ),
            _ => Builder::from_random_bytes(random),
        };
        Op {
            number,
            key: builder.into_uuid().to_string(),
            payload: Adjust { item: item(number), delta: 1 },
        }
    }
}

static INVOICE_LINES: LazyLock<String> = LazyLock::new(|| {
    let mut random = Rng::with_seed(0);
    let word = |random: &mut Rng| {
        let mut letters = Rng::with_seed(random.u64(..500));
        (0..letters.u8(3..10)).map(|_| letters.lowercase()).collect::<String>()
    };
    let line = |_| {
        serde_json::json!({
            "id": Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid().to_string(),
            "description": ([(); 4].map(|()| word(&mut random)).join(" ")),
            "quantity": random.u8(1..25),
            "unit_price": f64::from(random.u16(..9999)) / 100.0,
            "currency": "EUR",
            "created_at": START_MILLIS + random.u64(..86_400_000),
        })
        .to_string()
    };
    (0..10_000).map(line).collect()
});

fn item(number: u64) -> u32 {
    Rng::with_seed(!number).u32(..ITEMS)
}

/// The quantities once the first `applied` operations have each had one effect.
pub fn model(applied: u64) -> Vec<u64> {
    let mut quantities = vec![0; ITEMS as usize];
    (0..applied).for_each(|number| quantities[item(number) as usize] += 1);
    quantities
}

#[derive(Serialize, Clone, Copy)]
pub struct Adjust {
    pub item: u32,
    pub delta: u64,
}

#[derive(Clone)]
pub struct Op {
    pub number: u64,
    pub key: String,
    pub payload: Adjust,
}

impl Op {
    /// For the peers, who know their one payload and need no canonical form.
    pub fn fingerprint(&self) -> [u8; 32] {
        let hash = Sha256::new().chain_update(KIND).chain_update(self.payload.item.to_be_bytes());
        hash.chain_update(self.payload.delta.to_be_bytes()).finalize().into()
    }

    pub fn id(&self) -> Vec<u8> {
        [&[SCOPE.len() as u8], SCOPE.as_bytes(), self.key.as_bytes()].concat()
    }

    pub fn time(&self) -> u64 {
        START_MILLIS + self.number
    }
}
