//! From a LAN packet to a cell on the WAN.

pub mod lan;
pub mod options;
pub mod pacer;
pub mod queue;
pub mod reserve;
pub mod stream;
pub mod turns;
