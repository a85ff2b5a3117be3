//! Sends the logs on to a SIEM. The logs themselves are the buffer, and a saved place in each says what has arrived.

pub mod link;
mod place;
pub mod thread;
