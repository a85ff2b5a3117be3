//! Containers that are isolated without network namespaces.
#![deny(unsafe_code)]

mod agent;
pub mod cluster;
pub mod command;
pub mod console;
mod daemon;
mod generated;
mod https;
pub mod kernel;
pub mod kubernetes;
pub mod leases;
mod letting;
mod messages;
mod metrics;
pub mod options;
pub mod requests;
pub mod roster;
pub mod runtime;
pub mod services;
mod show;
mod state;
mod status;
pub mod subnets;
mod survey;
mod teardown;
pub mod values;

use vpnguard_service::part::Part;

pub const PART: Part = Part { name: "containers", noun: "container agent" };
