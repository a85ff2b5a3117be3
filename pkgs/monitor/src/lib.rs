//! Joins the taps' copies for Suricata, watches it, and keeps and passes on what it finds.
#![deny(unsafe_code)]

pub mod alerts;
pub mod command;
pub mod console;
mod daemon;
mod disk;
mod eve;
mod findings;
mod forward;
pub mod history;
mod intake;
mod logs;
mod metrics;
pub mod options;
mod program;
pub mod recorder;
mod rules;
mod show;
mod status;
mod suricata;

use vpnguard_service::part::Part;

pub const PART: Part = Part { name: "monitor", noun: "monitor" };
