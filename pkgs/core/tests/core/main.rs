//! One binary for all of the core's tests, since linking takes longer than running them.

mod adaptive;
mod cluster;
mod config;
mod congestion;
mod containers;
mod duplex;
mod filter;
mod firewall;
mod framing;
mod interop;
mod inward;
mod kubernetes;
mod messages;
mod mtu;
mod offload;
mod queue;
mod receiving;
mod replay;
mod requests;
mod sas;
mod shaping;
mod sim;
mod tap;

/// The same cases on every run.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(9347);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
