//! Random histories against a plain model.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_store_agrees_with_the_model(history in prop::collection::vec(any::<[u8; 4]>(), 0..250)) {
        crate::model::check(history.as_flattened());
    }
}
