//! The gateway's commands that handle no packet. The daemon links none of this.
#![forbid(unsafe_code)]

pub mod check;
pub mod console;
pub mod keygen;
mod metrics;
pub mod preview;
mod show;
pub mod sites;
pub mod time;
pub mod top;
