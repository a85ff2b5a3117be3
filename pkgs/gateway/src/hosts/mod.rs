//! Who on the LAN does what. All of it is read from the port lock by a thread that nothing else waits for.

pub mod census;
pub mod findings;
mod limits;
pub mod name;
mod owners;
