//! Kubernetes' pods, Services and NetworkPolicies.

pub mod api;
mod fences;
pub mod follower;
pub mod objects;
pub mod policy;
pub mod services;
pub mod watch;
