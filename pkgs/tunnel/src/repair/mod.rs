//! Cells that would be padding carry sums of the data cells before them, from which lost ones are worked out.

pub mod coder;
pub mod field;
pub mod format;
pub mod mender;
pub mod options;
pub mod shuffle;
pub mod solver;
