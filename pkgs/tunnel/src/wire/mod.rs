//! The bytes of packets and cells.

pub mod cell;
pub mod esp;
pub mod icmp;
pub mod ip;
pub mod offload;
pub mod outer;
pub mod report;
