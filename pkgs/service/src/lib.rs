//! The frame of a daemon and of its commands. It knows no part.
#![forbid(unsafe_code)]

pub mod arguments;
pub mod console;
pub mod daemon;
pub mod findings;
pub mod lifecycle;
pub mod links;
mod logging;
pub mod metrics;
pub mod part;
pub mod pcapng;
pub mod socket;
pub mod text;
pub mod tool;
pub mod watch;
