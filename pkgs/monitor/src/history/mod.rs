//! What one host did between two times.

pub mod command;
mod export;
mod record;
