//! The configuration that all property tests share.

use proptest::test_runner::{Config as ProptestConfig, RngSeed};

/// Returns a configuration with a fixed seed, which writes no regression files.
pub fn create_config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
