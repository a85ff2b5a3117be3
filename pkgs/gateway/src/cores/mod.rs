//! Giving each pacer a core that does nothing else.

pub mod interrupts;
pub mod isolate;
pub mod placement;
pub mod vigil;
