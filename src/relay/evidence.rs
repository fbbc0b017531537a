//! What the deliveries of all lanes say about one lane's failures.

use std::collections::HashSet;
use std::mem::take;

use xxhash_rust::xxh3::xxh3_64;

/// Between this many lanes and twice as many are remembered to have delivered.
const REMEMBERED_LANES: usize = 4096;
/// A receiver that fails half of all requests at random singles out one effect in 100,000 so often.
const CONVICTING_FAILURES: u32 = 8;

#[derive(Default)]
pub(super) struct Evidence {
    tally: Tally,
    /// The hashes of the lanes that have delivered lately, and of those before them.
    delivered: [HashSet<u64>; 2],
}

#[derive(Default, Clone, Copy)]
struct Tally {
    deliveries: u64,
    /// The deliveries of effects that had failed. Each shows that the receiver can be at fault.
    recoveries: u64,
}

/// The case against the first effect of one lane.
#[derive(Default, Clone, Copy)]
pub(super) struct Case {
    at_last_failure: Option<Tally>,
    singled_out: u32,
}

impl Case {
    /// Whether the effect itself is refused, beyond reasonable doubt.
    pub fn is_proven(self) -> bool {
        self.singled_out >= CONVICTING_FAILURES
    }
}

impl Evidence {
    /// Whether the lane has delivered lately, and has not failed where others succeeded since.
    pub fn trusts(&self, lane: &str) -> bool {
        let hash = xxh3_64(lane.as_bytes());
        self.delivered.iter().any(|lanes| lanes.contains(&hash))
    }

    pub fn note_delivery(&mut self, lane: &str, case: Case) {
        self.tally.deliveries += 1;
        self.tally.recoveries += u64::from(case.at_last_failure.is_some());
        if self.delivered[0].len() >= REMEMBERED_LANES {
            self.delivered[1] = take(&mut self.delivered[0]);
        }
        self.delivered[0].insert(xxh3_64(lane.as_bytes()));
    }

    pub fn note_failure(&mut self, lane: &str, case: &mut Case, may_be_refusal: bool) {
        // Otherwise the first refusal of an outage would park an effect that has only met errors.
        if !may_be_refusal {
            case.singled_out = 0;
        }
        let Some(earlier) = case.at_last_failure.replace(self.tally) else { return };
        if self.tally.deliveries > earlier.deliveries {
            let is_steady = self.tally.recoveries == earlier.recoveries;
            case.singled_out =
                if is_steady { case.singled_out + u32::from(may_be_refusal) } else { 0 };
            self.delivered.iter_mut().for_each(|lanes| _ = lanes.remove(&xxh3_64(lane.as_bytes())));
        }
    }
}
