//! One binary for all of these tests, since linking takes longer than running them.

mod cluster;
mod etc;
mod kubernetes;
mod names;
mod policy;
mod requests;
mod roster;

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(9347);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
