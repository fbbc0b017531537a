//! What each fuzz target checks, and its seeds. The checks panic on a finding.

pub mod block;
pub mod history;
pub mod journal;
pub mod json;
pub mod receipt;
pub mod records;
pub mod request;
mod sample;
mod usage;
#[cfg(test)]
#[path = "../../tests/store/values.rs"]
mod values;

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target { name: "block", check: block::check, seeds: block::seeds },
    Target { name: "journal", check: journal::check, seeds: journal::seeds },
    Target { name: "history", check: history::check, seeds: history::seeds },
    Target { name: "json", check: json::check, seeds: json::seeds },
    Target { name: "receipt", check: receipt::check, seeds: receipt::seeds },
    Target { name: "records", check: records::check, seeds: records::seeds },
    Target { name: "request", check: request::check, seeds: request::seeds },
];

#[test]
fn every_check_passes_on_its_seeds_and_on_their_neighbours() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seeds", target.name);
        for seed in seeds {
            (target.check)(&seed);
            for at in (0..seed.len()).step_by(seed.len() / 8 + 1) {
                let mut changed = seed.clone();
                changed[at] ^= 0x81;
                (target.check)(&changed);
                (target.check)(&seed[..at]);
            }
        }
    }
}
