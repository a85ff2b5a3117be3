//! The threads that packets pass through.

mod inbounds;
pub mod lan;
pub mod mailbox;
pub mod pacers;
pub mod sockets;
pub mod voice;
pub mod wan;
pub mod workers;
