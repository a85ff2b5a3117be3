//! The flows of the last minutes. Suricata records one only some time after its end.

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, net::IpAddr};
use vpnguard_options::{Nanos, SECOND};

const MOST: usize = 200_000;
/// A flow's first bytes in each minute. A packet beyond them is bulk.
pub const HEAD: u64 = 128 << 10;
const MINUTE: Nanos = 60 * SECOND;
/// By then Suricata has recorded it.
const IDLE: Nanos = 12 * MINUTE;

pub type End = (IpAddr, u16);

/// The sender comes first.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Ends(pub [End; 2], pub u8);

impl Ends {
    pub fn of(frame: &[u8]) -> Option<Self> {
        let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
        let (from, to, protocol): (IpAddr, IpAddr, _) = match &packet.net? {
            LaxNetSlice::Ipv4(ip) => (
                ip.header().source_addr().into(),
                ip.header().destination_addr().into(),
                ip.payload().ip_number,
            ),
            LaxNetSlice::Ipv6(ip) => (
                ip.header().source_addr().into(),
                ip.header().destination_addr().into(),
                ip.payload().ip_number,
            ),
            LaxNetSlice::Arp(_) => return None,
        };
        let ports = match packet.transport {
            Some(TransportSlice::Tcp(tcp)) => (tcp.source_port(), tcp.destination_port()),
            Some(TransportSlice::Udp(udp)) => (udp.source_port(), udp.destination_port()),
            _ => (0, 0),
        };
        Some(Self([(from, ports.0), (to, ports.1)], protocol.0))
    }

    /// The same for both directions.
    pub fn sorted(mut self) -> Self {
        self.0.sort_unstable();
        self
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Flow {
    pub ends: Ends,
    pub start: Nanos,
    pub last: Nanos,
    /// From its first end, and to it.
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    /// When its current minute began, and its bytes since.
    minute: (Nanos, u64),
}

#[derive(Default)]
pub struct Flows(HashMap<Ends, Flow>);

impl Flows {
    /// Returns whether the packet is bulk.
    pub fn count(&mut self, ends: Ends, length: u64, now: Nanos) -> bool {
        if self.0.len() >= MOST && !self.0.contains_key(&ends.sorted()) {
            return false;
        }
        let new = Flow { ends, start: now, last: now, packets: [0; 2], bytes: [0; 2], minute: (now, 0) };
        let flow = self.0.entry(ends.sorted()).or_insert(new);
        let side = usize::from(flow.ends != ends);
        if now >= flow.minute.0 + MINUTE {
            flow.minute = (now, 0);
        }
        flow.packets[side] += 1;
        flow.bytes[side] += length;
        (flow.last, flow.minute.1) = (now, flow.minute.1 + length);
        flow.minute.1 > HEAD
    }

    pub fn sweep(&mut self, now: Nanos) {
        // A scan's flows must not keep real ones out.
        let is_crowded = self.0.len() >= MOST * 9 / 10;
        self.0.retain(|_, flow| {
            now < flow.last + IDLE && !(is_crowded && flow.bytes[0] + flow.bytes[1] < 2000)
        });
    }

    pub fn of(&self, host: IpAddr) -> impl Iterator<Item = &Flow> {
        self.0.values().filter(move |flow| flow.ends.0.iter().any(|end| end.0 == host))
    }
}
