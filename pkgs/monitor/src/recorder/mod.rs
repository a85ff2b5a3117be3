//! Keeps the packets around each alert.

pub mod flows;
pub mod memory;
pub(crate) mod thread;
