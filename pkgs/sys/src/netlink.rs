//! Notice that the kernel's network state has changed, without reading how.

use crate::{checked, wait};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};

const RTNLGRP_IPV6_RULE: u32 = 19;

pub struct Watch([Socket; 2]);

fn subscribe(protocol: i32, groups: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW.nonblocking(), Some(protocol.into()))?;
    // SAFETY: zeroes are a valid sockaddr_nl.
    let mut address: libc::sockaddr_nl = unsafe { std::mem::zeroed() };
    (address.nl_family, address.nl_groups) = (libc::AF_NETLINK as _, groups);
    // SAFETY: the pointer and the length are those of `address`.
    checked(unsafe {
        libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _)
    })?;
    Ok(socket)
}

impl Watch {
    /// Watches links, addresses, routes, routing rules and nftables.
    pub fn new() -> io::Result<Self> {
        let ipv4 = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV4_ROUTE | libc::RTMGRP_IPV4_RULE;
        let ipv6 = libc::RTMGRP_IPV6_IFADDR | libc::RTMGRP_IPV6_ROUTE | 1 << (RTNLGRP_IPV6_RULE - 1);
        Ok(Self([
            subscribe(libc::NETLINK_ROUTE, (libc::RTMGRP_LINK | ipv4 | ipv6) as u32)?,
            subscribe(libc::NETLINK_NETFILTER, 1 << (libc::NFNLGRP_NFTABLES - 1))?,
        ]))
    }

    /// Returns once something has changed since the last call.
    pub fn wait(&self) {
        wait::readable(self.0.each_ref().map(|socket| Some(socket.as_fd())), None);
        for mut socket in &self.0 {
            // An overflow is reported as an error, and is a change like any other.
            while !socket.read(&mut [0; 64]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {}
        }
    }
}
