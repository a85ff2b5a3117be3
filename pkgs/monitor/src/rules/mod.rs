//! Suricata's rules: whether all are in force, and installing a set of them.

pub mod command;
pub mod health;
mod set;
