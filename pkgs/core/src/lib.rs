//! The gateway's decisions. Nothing here does I/O or reads a clock: time is an argument.
#![forbid(unsafe_code)]

pub mod blocklist;
pub mod bound;
pub mod bucket;
pub mod cell;
pub mod config;
pub mod containers;
pub mod counters;
pub mod esp;
pub mod exposure;
pub mod firewall;
pub mod icmp;
pub mod inbound;
pub mod ip;
pub mod manager;
pub mod mode;
pub mod offload;
pub mod outbound;
pub mod pacer;
pub mod path;
pub mod plan;
pub mod plugin;
pub mod queue;
pub mod replay;
pub mod report;
pub mod rules;
pub mod sas;
pub mod schedule;
pub mod secret;
pub mod selectors;
pub mod shuffle;
pub mod spacing;
pub mod state;
pub mod stream;
mod turns;
pub mod units;
pub mod vici;

/// An instant on the monotonic clock, or a span of it.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// The largest packet taken from the LAN, whatever the cell size.
pub const LAN_MTU: usize = 1500;
