//! What the agent keeps in the kernel.

pub mod cgroup;
pub mod host;
pub mod links;
pub mod namespace;
pub mod nat;
pub mod policies;
pub mod programs;
pub mod records;
pub mod views;
