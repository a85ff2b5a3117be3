//! Which rate a tunnel sends at, and how much that choice can tell the WAN.

pub mod adaptive;
pub mod blame;
pub mod bound;
pub mod bucket;
pub mod deadlines;
pub mod dependence;
pub mod mode;
pub mod options;
pub mod schedule;
pub mod shaping;
pub mod state;
pub mod watch;
