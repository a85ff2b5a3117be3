//! What is said to strongSwan, and the SAs that it agrees.

pub mod door;
pub mod knock;
pub mod message;
pub mod plugin;
pub mod sas;
pub mod vici;
