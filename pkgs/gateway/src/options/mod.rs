//! The gateway's options.

pub mod identity;
pub mod rules;
pub mod sets;
pub mod values;
