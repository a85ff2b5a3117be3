//! From a pcap or pcapng file to what an observer can read of each IP and ARP packet.

use crate::marks::{self, ASKED, Mark};
use etherparse::{ArpOperation, ArpPacketSlice, EtherType, IpNumber, LaxNetSlice, LaxSlicedPacket};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};
use std::{io::Read, net::IpAddr};
use vpnguard_tunnel::wire::ip::{be16, be32};

/// Holds the largest packet that tcpdump saves, and Wireshark's name and key blocks.
const MAX_BLOCK: usize = 4 << 20;
const PPPOE: u16 = 0x8864;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seen {
    /// Nanoseconds since 1970.
    pub time: i64,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub size: u32,
    /// DS and ECN.
    pub class: u8,
    pub ttl: u8,
    pub id: u16,
    /// With the fragment offset.
    pub flags: u16,
    pub flow_label: u32,
    pub source_port: u16,
    /// Both, of TCP or UDP.
    pub ports: u32,
    pub is_icmp: bool,
    /// The SPI and the sequence number, of ESP or of what looks like it in UDP.
    pub esp: Option<(u32, u32)>,
    pub is_arp: bool,
    pub mark: Mark,
    /// The capture has too little of it.
    pub is_clipped: bool,
    /// It was captured on all of a machine's interfaces at once.
    pub is_cooked: bool,
}

impl Seen {
    pub fn blank(time: i64, source: IpAddr, destination: IpAddr) -> Self {
        let (size, class, ttl, id, flags, flow_label, source_port, ports, is_icmp, esp, is_arp, mark) =
            Default::default();
        Self {
            time,
            source,
            destination,
            size,
            class,
            ttl,
            id,
            flags,
            flow_label,
            source_port,
            ports,
            is_icmp,
            esp,
            is_arp,
            mark,
            is_clipped: false,
            is_cooked: false,
        }
    }
}

/// How a file ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// In the middle of a packet, as when the capture is still running.
    CutShort,
}

fn slice(link: Linktype, frame: &[u8]) -> Result<Option<LaxSlicedPacket<'_>>, String> {
    let after = |length: usize, at: usize| {
        let mut rest = frame.get(length..)?;
        let mut kind = EtherType(be16(frame, at));
        while matches!(kind.0, 0x8100 | 0x88a8 | 0x9100) {
            (rest, kind) = (rest.get(4..)?, EtherType(be16(rest, 2)));
        }
        match kind.0 {
            PPPOE => LaxSlicedPacket::from_ip(rest.get(8..)?).ok(),
            _ => Some(LaxSlicedPacket::from_ether_type(kind, rest)),
        }
    };
    Ok(match link {
        Linktype::ETHERNET => after(14, 12),
        Linktype::LINUX_SLL => after(16, 14),
        Linktype::LINUX_SLL2 => after(20, 0),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => LaxSlicedPacket::from_ip(frame).ok(),
        other => {
            return Err(format!(
                "its link type is {}; capture on Ethernet, or with `tcpdump -i any`",
                other.0
            ));
        }
    })
}

fn describe_arp(arp: &ArpPacketSlice, time: i64) -> Option<Seen> {
    let address = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from);
    let blank = Seen::blank(time, address(arp.sender_protocol_addr())?, address(arp.target_protocol_addr())?);
    let is_request = arp.operation() == ArpOperation::REQUEST;
    let mark =
        marks::of_arp(if is_request { arp.sender_hw_addr() } else { arp.target_hw_addr() }, is_request);
    Some(Seen { size: arp.slice().len() as u32, is_arp: true, mark, ..blank })
}

pub(crate) fn describe(packet: &LaxSlicedPacket, time: i64) -> Option<Seen> {
    if let Some(LaxNetSlice::Arp(arp)) = &packet.net {
        return describe_arp(arp, time);
    }
    let payload = packet.ip_payload()?;
    let (protocol, bytes) = (payload.ip_number, payload.payload);
    let (source, destination, size, class, ttl, id, flags, flow_label) = match packet.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) => {
            let (header, raw) = (ip.header(), ip.header().slice());
            let (source, destination) = (header.source_addr().into(), header.destination_addr().into());
            (
                source,
                destination,
                header.total_len().into(),
                raw[1],
                header.ttl(),
                be16(raw, 4),
                be16(raw, 6),
                0,
            )
        }
        LaxNetSlice::Ipv6(ip) => {
            let header = ip.header();
            let (source, destination) = (header.source_addr().into(), header.destination_addr().into());
            let (size, label) = (u32::from(header.payload_length()) + 40, header.flow_label().value());
            (
                source,
                destination,
                size,
                header.traffic_class(),
                header.hop_limit(),
                0,
                payload.fragmented.into(),
                label,
            )
        }
        LaxNetSlice::Arp(_) => return None,
    };
    let udp = bytes.split_at_checked(8).filter(|_| protocol == IpNumber::UDP && !payload.fragmented);
    let has_ports = matches!(protocol, IpNumber::TCP | IpNumber::UDP) && !payload.fragmented;
    let esp = match udp {
        // A hail starts as ESP does, but is too short for it.
        Some((header, body)) => body.get(..8).filter(|_| {
            be16(header, 0) != 500
                && usize::from(be16(header, 4)) != 8 + vpnguard_tunnel::failover::hail::LENGTH
        }),
        None => bytes
            .get(..8)
            .filter(|_| protocol == IpNumber::ENCAPSULATING_SECURITY_PAYLOAD && !payload.fragmented),
    };
    let esp = esp.map(|esp| (be32(esp, 0), be32(esp, 4))).filter(|(spi, _)| *spi != 0);
    let end = |address| if let IpAddr::V6(address) = address { address.segments()[7] } else { 0 };
    let number = marks::number(protocol.0, [source, destination].map(end), bytes)
        .filter(|_| esp.is_none() && !payload.fragmented);
    // An answer's IP ID counts up, and so is the questions' now and then.
    let is_question = ttl == 255 && (id == ASKED || flow_label == u32::from(ASKED));
    Some(Seen {
        size,
        class,
        ttl,
        id,
        flags,
        flow_label,
        source_port: udp.map_or(0, |(header, _)| be16(header, 0)),
        ports: bytes.get(..4).filter(|_| has_ports).map_or(0, |ports| be32(ports, 0)),
        is_icmp: matches!(protocol, IpNumber::ICMP | IpNumber::IPV6_ICMP),
        esp,
        mark: number.map_or(Mark::None, if is_question { Mark::Question } else { Mark::Answer }),
        ..Seen::blank(time, source, destination)
    })
}

#[derive(Clone, Copy)]
struct Interface {
    link: Linktype,
    ticks_per_second: i128,
    offset_seconds: i64,
}

impl Interface {
    fn nanos(self, ticks: i128) -> i64 {
        let nanos =
            ticks * 1_000_000_000 / self.ticks_per_second + i128::from(self.offset_seconds) * 1_000_000_000;
        nanos.clamp(0, i128::from(i64::MAX / 2)) as i64
    }
}

fn unknown(start: &[u8]) -> String {
    match start {
        [] => "it is empty; stop the capture before copying it",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x04, 0x22, 0x4d, 0x18, ..] => {
            "it is compressed; unpack it, or pipe it in and name the file \"-\""
        }
        _ => "it is neither pcap nor pcapng; save it with `tcpdump -w`, or from Wireshark",
    }
    .into()
}

/// pcap-parser lets Apple's process block be shorter than a block's frame, and then overflows.
fn is_short_process_block(block: &[u8]) -> bool {
    matches!(block, [1, 0, 0, 0x80, 0..12, 0, 0, 0, ..] | [0x80, 0, 0, 1, 0, 0, 0, 0..12, ..])
}

/// Hands each packet to `out`, in the file's order.
pub fn read(
    mut file: impl Read + Send,
    out: &mut impl FnMut(Seen) -> Result<(), String>,
) -> Result<Ending, String> {
    // The parser wants the whole file header from its first read, which a pipe may not give.
    let mut start = Vec::new();
    (&mut file).take(1 << 16).read_to_end(&mut start).map_err(|error| error.to_string())?;
    let mut reader =
        pcap_parser::create_reader(MAX_BLOCK, start.as_slice().chain(file)).map_err(|_| unknown(&start))?;
    let (mut interfaces, mut position) = (Vec::<Interface>::new(), 0);
    loop {
        let damaged = || format!("it is damaged at byte {position}; capture again, or mend it with pcapfix");
        if start.starts_with(b"\n\r\r\n") && is_short_process_block(reader.data()) {
            return Err(damaged());
        }
        let (length, block) = match reader.next() {
            Ok(next) => next,
            Err(PcapError::Eof) => return Ok(Ending::Whole),
            Err(PcapError::UnexpectedEof) => return Ok(Ending::CutShort),
            Err(PcapError::Incomplete(_)) => {
                let before = reader.data().len();
                reader.refill().map_err(|_| "it cannot be read to its end")?;
                if reader.data().len() == before && before > 0 {
                    return if before < MAX_BLOCK { Ok(Ending::CutShort) } else { Err(damaged()) };
                }
                continue;
            }
            Err(_) => return Err(damaged()),
        };
        let frame = match block {
            PcapBlockOwned::LegacyHeader(header) => {
                let ticks_per_second =
                    if header.is_nanosecond_precision() { 1_000_000_000 } else { 1_000_000 };
                // The upper bits may give the length of a frame check sequence.
                let link = Linktype(header.network.0 & 0xffff);
                interfaces = vec![Interface { link, ticks_per_second, offset_seconds: 0 }];
                None
            }
            PcapBlockOwned::Legacy(packet) => {
                let interface = *interfaces.first().ok_or_else(damaged)?;
                let ticks =
                    i128::from(packet.ts_sec) * interface.ticks_per_second + i128::from(packet.ts_usec);
                Some((interface, ticks, packet.data))
            }
            PcapBlockOwned::NG(Block::SectionHeader(_)) => {
                interfaces.clear();
                None
            }
            PcapBlockOwned::NG(Block::InterfaceDescription(block)) => {
                let base: i128 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
                let ticks_per_second =
                    base.checked_pow((block.if_tsresol & 0x7f).into()).ok_or_else(damaged)?;
                interfaces.push(Interface {
                    link: block.linktype,
                    ticks_per_second,
                    offset_seconds: block.if_tsoffset,
                });
                None
            }
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                let interface = *interfaces.get(packet.if_id as usize).ok_or_else(damaged)?;
                Some((interface, i128::from(packet.ts_high) << 32 | i128::from(packet.ts_low), packet.data))
            }
            PcapBlockOwned::NG(_) => None,
        };
        if let Some((interface, ticks, frame)) = frame
            && let Some(seen) =
                slice(interface.link, frame)?.and_then(|packet| describe(&packet, interface.nanos(ticks)))
        {
            let is_clipped = frame.len() < marks::SNAP.min(seen.size as usize);
            let is_cooked = matches!(interface.link, Linktype::LINUX_SLL | Linktype::LINUX_SLL2);
            out(Seen { mark: marks::of_text(frame).unwrap_or(seen.mark), is_clipped, is_cooked, ..seen })?;
        }
        position += length;
        reader.consume(length);
    }
}
