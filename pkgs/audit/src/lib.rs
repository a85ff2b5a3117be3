//! Measures what a capture shows of a known signal.
//!
//! `send` puts one random bit in each slot of time, through one channel after another, and writes a `record`.
//! Meanwhile `ask` questions the gateway from the WAN, and a `witness` on the gateway ties the sender to the capture.
//! `study` then asks how much any feature of the capture says about those bits, and `analysis` gives the verdict.
#![forbid(unsafe_code)]

pub mod analysis;
mod ask;
pub mod attack;
mod bridge;
pub mod cable;
pub mod capture;
mod checks;
pub mod command;
mod features;
mod forge;
pub mod html;
pub mod marks;
pub mod meddle;
mod observe;
pub mod plan;
mod provoke;
mod questions;
pub mod record;
pub mod report;
pub mod run;
mod send;
mod statistics;
pub mod study;
pub mod testimony;
mod witness;

use vpnguard_tunnel::terms;

/// Reads a gateway's configuration, of which the audit knows only the terms.
pub type ReadTerms = fn(&vpnguard_options::File) -> anyhow::Result<terms::Terms>;
