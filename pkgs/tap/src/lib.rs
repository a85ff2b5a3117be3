//! Copies of packets for a monitor. The eBPF programs in `c/` copy; the daemon loads and attaches.
#![deny(unsafe_code)]

mod capture;
pub mod command;
pub mod console;
pub mod criteria;
mod daemon;
mod findings;
mod load;
mod metrics;
pub mod options;
mod program;
mod route;
pub mod rules;
mod session;
mod show;
mod status;
mod topology;

use vpnguard_service::part::Part;

pub const PART: Part = Part { name: "tap", noun: "tap" };
