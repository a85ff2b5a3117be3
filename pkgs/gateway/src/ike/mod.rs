//! Agreeing keys with the peers, through strongSwan's charon.

pub mod caller;
pub mod charon;
pub mod connection;
pub mod doorman;
pub mod event;
pub mod rotation;
pub mod supervisor;
pub mod survey;
pub mod twins;
pub mod vouchers;
