//! What a container runtime calls.

pub mod cni;
mod complaint;
mod compose;
pub mod etc;
pub mod handler;
pub mod hook;
mod mounts;
pub mod netavark;
pub mod oci;
pub mod pod;
pub mod podman;
pub mod relay;
