//! Leaving the LAN no way out but the tunnels.

pub(crate) mod access;
pub mod confinement;
pub mod firewall;
pub mod host;
mod nft;
pub mod ports;
pub mod programs;
mod route_tables;
pub mod routes;
