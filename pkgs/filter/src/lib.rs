//! The flood and scan filter. The eBPF programs in `c/` decide; the daemon loads, lists and tidies.
#![deny(unsafe_code)]

mod attach;
mod bans;
pub mod blocklist;
pub mod command;
pub mod console;
mod daemon;
mod events;
mod keys;
mod lists;
mod load;
mod metrics;
pub mod options;
mod program;
mod routers;
mod show;
mod status;
mod survey;

use vpnguard_service::part::Part;

pub const PART: Part = Part { name: "filter", noun: "filter" };
