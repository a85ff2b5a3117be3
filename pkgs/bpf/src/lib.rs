//! eBPF maps and links behind safe types. Each part keeps its own programs.
#![deny(clippy::undocumented_unsafe_blocks)]

pub mod hooks;
mod link;
mod pins;
mod probe;
mod table;
pub mod tunnels;

pub use link::{Hook, Link, Xdp, program_id, run_on};
pub use pins::{pin_folder, unpin_all};
pub use probe::{probe, set_kind};
pub use table::{Plain, Table, bytes, value, walk, words};

pub const REFUSED: &str =
    "the kernel refused the program; it needs Linux 6.12, CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN";
