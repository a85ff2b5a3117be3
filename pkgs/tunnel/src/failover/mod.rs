//! Moving a tunnel to another line, or to the other gateway of a pair. Only what the WAN does bears on either.

pub mod hail;
pub mod members;
pub mod standing;
pub mod ways;
