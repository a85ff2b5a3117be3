//! A tunnel's decisions. Nothing here does I/O or reads a clock: time is an argument.
#![forbid(unsafe_code)]

pub mod chance;
pub mod counters;
pub mod failover;
pub mod ike;
pub mod inbound;
pub mod inbound_bound;
pub mod leakage;
pub mod outbound;
pub mod path;
pub mod repair;
pub mod selectors;
pub mod terms;
pub mod voice;
pub mod wire;

use vpnguard_options::{MILLISECOND, Nanos};

/// The largest packet taken from the LAN, whatever the cell size.
pub const LAN_MTU: usize = 1500;

pub const MAX_PEERS: usize = 1024;

/// A pacer *reviews* its streams at each multiple of this. Only then do commands take effect, and does what
/// the WAN has said change a rate. So no other thread's timing shows.
pub const REVIEW_INTERVAL: Nanos = 20 * MILLISECOND;
