//! One binary for all of these tests, since linking takes longer than running them.

mod adaptive;
mod blame;
mod congestion;
mod deadlines;
mod door;
mod duplex;
mod failover;
mod framing;
mod interop;
mod inward;
mod lossy;
mod messages;
mod mtu;
mod offload;
mod queue;
mod receiving;
mod repair;
mod sas;
mod shaping;
mod sim;
mod voice;

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(9347);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
