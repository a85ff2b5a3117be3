//! UDP ports 500 and 4500, which carry both IKE and cells.

use anyhow::{Context, Result};
use std::os::fd::{AsFd, BorrowedFd};
use vpnguard_core::{config::Interface, stream::Burst};
use vpnguard_sys::{ENETUNREACH, udp::Udp};

pub const IKE_PORT: u16 = 500;
const CELL_PORT: u16 = 4500;

pub const COUNT: usize = 6;

/// IPv4 then IPv6, each with the IKE port then the cell port; then ICMP for each.
pub struct Sockets(pub [Option<Udp>; COUNT]);

pub fn is_icmp(index: usize) -> bool {
    index >= 4
}

impl Sockets {
    pub fn bind() -> Result<Self> {
        let bind = |ipv6: bool, port| {
            let socket = (!ipv6 || crate::links::has_ipv6()).then(|| Udp::bind(ipv6, port)).transpose();
            socket.with_context(|| {
                format!("cannot open UDP port {port}; run as root, and stop any other IKE daemon")
            })
        };
        Ok(Self([
            bind(false, IKE_PORT)?,
            bind(false, CELL_PORT)?,
            bind(true, IKE_PORT)?,
            bind(true, CELL_PORT)?,
            // Without them, probes alone find the path's MTU.
            Udp::for_icmp(false).ok(),
            Udp::for_icmp(true).ok(),
        ]))
    }

    /// While the interface is missing, the sockets hear nothing and reach nothing.
    pub fn attach(&self, wan: &Interface) {
        for socket in self.0.iter().flatten() {
            let _ = socket.attach(wan.as_str()).or_else(|_| socket.attach("lo"));
        }
    }

    pub fn fd(&self, index: usize) -> Option<BorrowedFd<'_>> {
        self.0[index].as_ref().map(Udp::as_fd)
    }

    /// Fails with an errno.
    pub fn send(&self, Burst { path, segment, bytes }: Burst) -> Result<(), i32> {
        let index = 2 * usize::from(path.remote.is_ipv6()) + usize::from(path.local.port() == CELL_PORT);
        let socket = self.0[index].as_ref().ok_or(ENETUNREACH)?;
        socket
            .send(path.local.ip(), path.remote, segment, bytes)
            .map_err(|error| error.raw_os_error().unwrap_or(ENETUNREACH))
    }
}
