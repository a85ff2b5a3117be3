//! The gateway's options.

pub mod access;
pub mod failover;
mod failover_rules;
pub mod identity;
mod inside_rules;
pub mod links;
pub mod rules;
pub mod sets;
pub mod values;
