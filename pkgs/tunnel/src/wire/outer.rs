//! Whole frames for the WAN port.
//!
//! A pacer writes the headers of its cells itself. Its sends thus touch no route, neighbour or firewall state,
//! which the LAN shares and the WAN can change.

use super::ip::{self, Packet, UDP, be16};
use super::offload;
use std::net::SocketAddr;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const PPPOE_SESSION: u16 = 0x8864;
/// The lengths of link headers. Other links have none that we must write.
const ETHERNET: usize = 14;
const PPPOE: usize = ETHERNET + 8;
const LONGEST_LINK: usize = PPPOE;
pub const LONGEST_PREFIX: usize = offload::HEADER + LONGEST_LINK + 40 + 8;
/// Programs on the way out read this far, so the kernel should keep it in one piece.
const LINEAR: usize = 128;
const GSO_UDP: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// The interface that a frame leaves by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub interface: u32,
    pub mtu: usize,
    /// The length of its link header.
    pub link: usize,
}

/// One that is no cell, with its checksums done.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub port: Port,
    pub bytes: Vec<u8>,
}

/// PPPoE's header counts the packet, and the two bytes that name its protocol.
fn set_link_length(link: &mut [u8], packet: usize) {
    if link.len() == PPPOE {
        link[PPPOE - 4..PPPOE - 2].copy_from_slice(&(packet as u16 + 2).to_be_bytes());
    }
}

impl Frame {
    /// What a card would have made of the kernel's bytes. `segment` is the size of its pieces, or 0.
    pub fn finished(port: Port, bytes: &[u8], segment: usize) -> Vec<Self> {
        let Some((link, rest)) = bytes.split_at_checked(port.link) else { return Vec::new() };
        let Some(packet) = Packet::new(rest) else { return vec![Self { port, bytes: bytes.into() }] };
        let mut frames = Vec::new();
        offload::finish(packet, segment, &mut |packet| {
            let mut bytes = [link, packet.bytes()].concat();
            set_link_length(&mut bytes[..port.link], packet.bytes().len());
            frames.push(Self { port, bytes })
        });
        frames
    }

    pub fn packet(&self) -> Option<Packet<'_>> {
        Packet::new(&self.bytes[self.port.link..])
    }

    /// The kernel may take an IPv4 ID from a counter that its answers to the LAN move on too.
    pub fn clear_id(&mut self) {
        if self.packet().is_some_and(|packet| !packet.is_ipv6() && !packet.is_fragment()) {
            let packet = &mut self.bytes[self.port.link..];
            packet[4..6].fill(0);
            offload::set_length(packet);
        }
    }

    /// Its EtherType.
    pub fn protocol(&self) -> u16 {
        match self.packet() {
            _ if self.port.link >= ETHERNET => be16(&self.bytes, 12),
            Some(packet) if packet.is_ipv6() => IPV6,
            _ => IPV4,
        }
    }

    /// What is the same in all frames of one conversation.
    pub fn flow(&self) -> Vec<u8> {
        match self.packet() {
            Some(packet) => [packet.address_bytes(), packet.ports()].concat(),
            None if self.protocol() == PPPOE_SESSION => self.bytes[..ETHERNET].into(),
            None => self.bytes.clone(),
        }
    }
}

/// The headers of one peer's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub port: Port,
    pub link: [u8; LONGEST_LINK],
    pub path: Path,
}

impl Header {
    /// Takes the addresses from a datagram that the kernel has made, and nothing else.
    pub fn of(frame: &Frame) -> Option<Self> {
        let packet = frame.packet()?;
        let ((source, destination), ports) = (packet.addresses(), packet.ports().first_chunk::<4>()?);
        let path = Path {
            local: SocketAddr::new(source, be16(ports, 0)),
            remote: SocketAddr::new(destination, be16(ports, 2)),
        };
        let mut link = [0; LONGEST_LINK];
        link.get_mut(..frame.port.link)?.copy_from_slice(&frame.bytes[..frame.port.link]);
        Some(Self { port: frame.port, link, path })
    }

    pub fn is_ipv6(&self) -> bool {
        self.path.remote.is_ipv6()
    }

    pub fn protocol(&self) -> u16 {
        match self.port.link {
            PPPOE => PPPOE_SESSION,
            _ if self.is_ipv6() => IPV6,
            _ => IPV4,
        }
    }

    /// Whether the kernel can finish checksums and cut bursts up. It misplaces the headers on links such as PPP.
    pub fn offloads(&self) -> bool {
        self.port.link == ETHERNET
    }

    /// Writes all that goes before `cells`, which have `segment` bytes each. With no offload there is only one.
    pub fn prefix<'a>(&self, out: &'a mut [u8; LONGEST_PREFIX], cells: &[u8], segment: usize) -> &'a [u8] {
        let (start, length) = (offload::HEADER + self.port.link, 8 + cells.len() as u16);
        let udp = start + if self.is_ipv6() { 40 } else { 20 };
        out.fill(0);
        out[offload::HEADER..start].copy_from_slice(&self.link[..self.port.link]);
        set_link_length(&mut out[offload::HEADER..start], udp - start + usize::from(length));
        let addresses = self.write_ip(&mut out[start..udp], length);
        let mut sum = ip::pseudo_header_sum(&out[udp - addresses..udp], UDP, length.into());
        let words = [self.path.local.port(), self.path.remote.port(), length];
        out[udp..udp + 6].copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
        let checksum = if self.offloads() {
            let (kind, size) = if cells.len() > segment { (GSO_UDP, segment) } else { (0, 0) };
            let at = udp - offload::HEADER;
            out[..offload::HEADER].copy_from_slice(&offload::header(
                kind,
                LINEAR.min(at + 8 + cells.len()),
                size,
                at,
                6,
            ));
            ip::fold(sum)
        } else {
            sum += ip::sum(&out[udp..udp + 8]) + ip::sum(cells);
            // To UDP, zero means "no checksum".
            Some(!ip::fold(sum)).filter(|&sum| sum != 0).unwrap_or(0xffff)
        };
        out[udp + 6..udp + 8].copy_from_slice(&checksum.to_ne_bytes());
        &out[..udp + 8]
    }

    /// DS, ECN, the ID and the flow label stay 0. Returns the length of the addresses, which come last.
    fn write_ip(&self, header: &mut [u8], payload: u16) -> usize {
        const HOPS: u8 = 64;
        const DONT_FRAGMENT: u8 = 0x40;
        match (self.path.local, self.path.remote) {
            (SocketAddr::V4(local), SocketAddr::V4(remote)) => {
                let [high, low] = (20 + payload).to_be_bytes();
                header[..10].copy_from_slice(&[0x45, 0, high, low, 0, 0, DONT_FRAGMENT, 0, HOPS, UDP]);
                header[12..].copy_from_slice([local.ip().octets(), remote.ip().octets()].as_flattened());
                let checksum = !ip::fold(ip::sum(header));
                header[10..12].copy_from_slice(&checksum.to_ne_bytes());
                8
            }
            (SocketAddr::V6(local), SocketAddr::V6(remote)) => {
                let [high, low] = payload.to_be_bytes();
                header[..8].copy_from_slice(&[0x60, 0, 0, 0, high, low, UDP, HOPS]);
                header[8..].copy_from_slice([local.ip().octets(), remote.ip().octets()].as_flattened());
                32
            }
            _ => unreachable!("both addresses come from one packet"),
        }
    }
}
