//! Certificates: ours, and whether a peer's is good. OpenSSL reads and verifies them, and charon checks signatures.

pub mod bundle;
pub mod clock;
pub mod life;
pub mod own;
pub mod trust;
