//! Reads and changes routing tables over netlink. `ip` takes seconds over those of a large hub.

use anyhow::{Context, Result};
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST};
use netlink_packet_core::{NetlinkBuffer, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage};
use netlink_packet_route::route::{RouteProtocol, RouteScope, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::io::{Errno, read, write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{collections::BTreeSet, os::fd::OwnedFd};
use vpnguard_service::watch::netlink;

/// Requests in one call. The socket has room for an error about each.
const BATCH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub table: u32,
    pub to: IpNet,
    pub device: Option<u32>,
    pub source: Option<IpAddr>,
    /// The kernel's number for its type.
    pub kind: u8,
    /// `None` for the kernel's default.
    pub metric: Option<u32>,
}

pub const UNICAST: u8 = 1;
const IPV6_METRIC: u32 = 1024;

fn address(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

fn about(ipv6: bool) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header.address_family = if ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
    message
}

impl Route {
    fn of(message: &RouteMessage) -> Option<Self> {
        let mut to: IpAddr = match message.header.address_family {
            AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
            AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let (mut table, mut device, mut source, mut metric) = (0, None, None, None);
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Table(number) => table = *number,
                RouteAttribute::Destination(given) => to = address(given)?,
                RouteAttribute::Oif(index) => device = Some(*index),
                RouteAttribute::PrefSource(given) => source = address(given),
                RouteAttribute::Priority(number) => metric = Some(*number),
                _ => {}
            }
        }
        let metric = metric.filter(|&metric| to.is_ipv4() || metric != IPV6_METRIC);
        let to = IpNet::new(to, message.header.destination_prefix_length).ok()?;
        // The kernel's notes on single paths are listed too.
        let is_route = !message.header.flags.contains(RouteFlags::Cloned);
        is_route.then_some(Self { table, to, device, source, metric, kind: message.header.kind.into() })
    }

    fn message(&self, scope: RouteScope, protocol: RouteProtocol) -> RouteMessage {
        let mut message = about(self.to.addr().is_ipv6());
        let header = &mut message.header;
        (header.destination_prefix_length, header.kind) = (self.to.prefix_len(), RouteType::from(self.kind));
        (header.scope, header.protocol) = (scope, protocol);
        let attributes = [
            Some(RouteAttribute::Table(self.table)),
            Some(RouteAttribute::Destination(self.to.addr().into())),
            self.device.filter(|_| self.kind == UNICAST).map(RouteAttribute::Oif),
            self.metric.map(RouteAttribute::Priority),
            self.source.map(|source| RouteAttribute::PrefSource(source.into())),
        ];
        message.attributes = attributes.into_iter().flatten().collect();
        message
    }
}

/// The kernel has done what is asked, and queued its answer, before the call that asks returns.
struct Socket {
    fd: OwnedFd,
    buffer: Vec<u8>,
}

impl Socket {
    fn send(&self, requests: impl Iterator<Item = (RouteNetlinkMessage, u16)>) -> Result<()> {
        let mut bytes = Vec::new();
        for (request, flags) in requests {
            let (mut message, start) = (NetlinkMessage::from(request), bytes.len());
            message.header.flags = NLM_F_REQUEST | flags;
            message.finalize();
            bytes.resize(start + message.buffer_len(), 0);
            message.serialize(&mut bytes[start..]);
        }
        Ok(write(&self.fd, &bytes).map(drop)?)
    }

    fn answers(&mut self, mut each: impl FnMut(&RouteMessage)) -> Result<()> {
        loop {
            let mut left = match read(&self.fd, &mut self.buffer[..]) {
                Err(Errno::AGAIN) => return Ok(()),
                length => &self.buffer[..length?],
            };
            while let Ok(length) = NetlinkBuffer::new_checked(left).map(|first| first.length() as usize) {
                // Another table may hold a kind of route that the library cannot read.
                match NetlinkMessage::deserialize(&left[..length]).map(|message| message.payload) {
                    Ok(NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route))) => each(&route),
                    Ok(NetlinkPayload::Error(error)) => return Err(error.to_io().into()),
                    _ => {}
                }
                left = left.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// Leaves one family's tables with just these routes. It adds before it deletes, so what stays is never missing.
pub fn fill(ipv6: bool, tables: &[u32], wanted: &BTreeSet<Route>) -> Result<()> {
    let (mut socket, mut listed) =
        (Socket { fd: netlink(None, 0, 0)?, buffer: vec![0; 1 << 16] }, Vec::new());
    socket.send([(RouteNetlinkMessage::GetRoute(about(ipv6)), NLM_F_DUMP)].into_iter())?;
    socket
        .answers(|message| listed.extend(Route::of(message).filter(|route| tables.contains(&route.table))))
        .context("cannot list the routes")?;
    let present = BTreeSet::from_iter(listed);
    let added = wanted.difference(&present).map(|route| {
        let message = route.message(RouteScope::Link, RouteProtocol::Boot);
        (RouteNetlinkMessage::NewRoute(message), NLM_F_CREATE | NLM_F_APPEND)
    });
    // A deletion that names no source takes the first route, which must be the old one.
    let deleted = present.difference(wanted).map(|route| {
        (RouteNetlinkMessage::DelRoute(route.message(RouteScope::NoWhere, RouteProtocol::Unspec)), 0)
    });
    let mut changes = added.chain(deleted).peekable();
    while changes.peek().is_some() {
        socket.send(changes.by_ref().take(BATCH))?;
        socket.answers(|_| ()).context("cannot set up the routes")?;
    }
    Ok(())
}
