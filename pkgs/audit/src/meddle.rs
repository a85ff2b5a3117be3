//! What an adversary on the WAN does to a cell, to signal a 1 to the LAN behind it.

use crate::{capture, record::Channel};
use etherparse::icmpv4::DestUnreachableHeader::FragmentationNeeded;
use etherparse::{Icmpv4Type, Icmpv6Type, LaxSlicedPacket, PacketBuilder};
use std::net::IpAddr;
use vpnguard_options::{MILLISECOND, Nanos};
use vpnguard_tunnel::wire::ip;

const ETHERNET: usize = 14;
const NARROW: u16 = 1280;

pub enum Fate {
    /// It goes on at this time.
    Forward(Nanos),
    Drop,
    /// It is dropped, and this frame goes back.
    Refuse(Vec<u8>),
}

fn set_class(packet: &mut [u8], class: u8) {
    if packet[0] >> 4 == 6 {
        (packet[0], packet[1]) = (0x60 | class >> 4, class << 4 | packet[1] & 15);
    } else {
        (packet[1], packet[10], packet[11]) = (class, 0, 0);
        let checksum = !ip::fold(ip::sum(&packet[..usize::from(packet[0] & 15) * 4]));
        packet[10..12].copy_from_slice(&checksum.to_ne_bytes());
    }
}

fn too_big(frame: &[u8], from: IpAddr, to: IpAddr) -> Option<Vec<u8>> {
    let link = PacketBuilder::ethernet2(frame[..6].try_into().ok()?, frame[6..12].try_into().ok()?);
    let (quoted, mut answer) = (&frame[ETHERNET..frame.len().min(ETHERNET + 128)], Vec::new());
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let kind = Icmpv4Type::DestinationUnreachable(FragmentationNeeded { next_hop_mtu: NARROW });
            link.ipv4(from.octets(), to.octets(), 64).icmpv4(kind).write(&mut answer, quoted).ok()?
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let kind = Icmpv6Type::PacketTooBig { mtu: NARROW.into() };
            link.ipv6(from.octets(), to.octets(), 64).icmpv6(kind).write(&mut answer, quoted).ok()?
        }
        _ => return None,
    }
    Some(answer)
}

/// Decides for one Ethernet frame. Only ESP for `gateway` is touched.
pub fn signal(channel: Channel, gateway: &[IpAddr], frame: &mut [u8], now: Nanos) -> Fate {
    let packet = LaxSlicedPacket::from_ethernet(frame).ok().filter(|packet| packet.link_exts.is_empty());
    let seen = packet
        .and_then(|packet| capture::describe(&packet, 0))
        .filter(|seen| gateway.contains(&seen.destination));
    let Some((seen, (_, sequence))) = seen.and_then(|seen| Some((seen, seen.esp?))) else {
        return Fate::Forward(now);
    };
    match channel {
        Channel::Ds => set_class(&mut frame[ETHERNET..], 46 << 2),
        Channel::Ecn => set_class(&mut frame[ETHERNET..], 3),
        Channel::Order if sequence % 3 == 0 => return Fate::Forward(now + 5 * MILLISECOND),
        Channel::Spacing => return Fate::Forward(now.next_multiple_of(8 * MILLISECOND)),
        Channel::Drops | Channel::Planted if sequence % 4 == 0 => return Fate::Drop,
        Channel::Pmtu if seen.size > NARROW.into() => {
            return too_big(frame, seen.destination, seen.source).map_or(Fate::Drop, Fate::Refuse);
        }
        _ => {}
    }
    Fate::Forward(now)
}
