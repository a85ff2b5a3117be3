//! Answering netlink and DNS for containers.

pub mod dns;
pub mod fair;
pub mod forward;
pub mod names;
pub mod netlink;
pub mod server;
pub mod upstream;
