//! Whole IP packets, with any source. Sending them needs root.

use crate::marks::ASKED;
use socket2::{Domain, Protocol, Socket, Type};
use std::{io, net::IpAddr, net::SocketAddr};
use vpnguard_tunnel::wire::ip;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const RAW: i32 = 255;

pub fn icmp(address: IpAddr) -> u8 {
    if address.is_ipv6() { 58 } else { 1 }
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// With the checksum of ICMP over IPv4. Over IPv6 it is left to `packet`, or to the kernel.
pub fn ping(to: IpAddr, number: u16, text: &[u8]) -> Vec<u8> {
    let mut body =
        [&[if to.is_ipv6() { 128 } else { 8 }, 0, 0, 0][..], &number.to_be_bytes(), &[0; 2], text].concat();
    let checksum = !ip::fold(ip::sum(&body));
    body[2..4].copy_from_slice(&checksum.to_ne_bytes());
    body
}

pub fn datagram(from: u16, to: u16, text: &[u8]) -> Vec<u8> {
    [[from, to, 8 + text.len() as u16, 0].map(u16::to_be_bytes).as_flattened(), text].concat()
}

/// It fills in the body's checksum. The kernel fills in the header's.
pub fn packet(from: IpAddr, to: IpAddr, ttl: u8, protocol: u8, mut body: Vec<u8>) -> Vec<u8> {
    let (addresses, length) = ([octets(from), octets(to)].concat(), body.len() as u16);
    if let Some((_, at)) = [(TCP, 16), (UDP, 6), (icmp(to), 2)].into_iter().find(|(one, _)| *one == protocol)
    {
        let pseudo = [&addresses[..], &[0, protocol], &length.to_be_bytes()].concat();
        body[at..at + 2].fill(0);
        let checksum = !ip::fold(ip::sum(&[if protocol == 1 { &[][..] } else { &pseudo }, &body].concat()));
        body[at..at + 2].copy_from_slice(&checksum.to_ne_bytes());
    }
    let words: &[u16] = match to {
        IpAddr::V4(_) => &[0x4500, 20 + length, ASKED, 0, u16::from_be_bytes([ttl, protocol]), 0],
        IpAddr::V6(_) => &[0x6000, ASKED, length, u16::from_be_bytes([protocol, ttl])],
    };
    words.iter().flat_map(|word| word.to_be_bytes()).chain(addresses).chain(body).collect()
}

/// A socket for one address.
pub struct Line(Socket, SocketAddr);

impl Line {
    fn open(to: IpAddr, kind: Type, protocol: i32) -> io::Result<Self> {
        let to = SocketAddr::new(to, 0);
        Ok(Self(
            Socket::new(Domain::for_address(to), kind.nonblocking(), Some(Protocol::from(protocol)))?,
            to,
        ))
    }

    /// It takes whole packets.
    pub fn raw(to: IpAddr) -> io::Result<Self> {
        Self::open(to, Type::RAW, RAW)
    }

    /// It takes pings. Most systems let any user send those.
    pub fn icmp(to: IpAddr) -> io::Result<Self> {
        Self::open(to, Type::DGRAM, icmp(to).into()).or_else(|_| Self::open(to, Type::RAW, icmp(to).into()))
    }

    /// What is lost on the way is part of the experiment.
    pub fn send(&self, bytes: &[u8]) {
        let _ = self.0.send_to(bytes, &self.1.into());
    }
}
