//! Other people's daemons, each started on what the options say. None of them runs in the gateway's process.

pub mod dhcp;
pub mod pppoe;
