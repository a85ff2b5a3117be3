//! Changes that undo themselves.

pub mod reload;
pub mod switch;
pub mod trial;
