//! A backup line, and a standby gateway.

pub mod keepalived;
pub mod lines;
