//! One host of several.

pub mod etcd;
pub mod member;
pub mod mirror;
pub mod node;
pub mod overlay;
pub mod tunnel;
