//! Every kind of frame that can draw an answer from a gateway's WAN port.

use crate::forge::{self, TCP, UDP, datagram};
use crate::marks::{ASKED, DECOY, EACH, NUMBERS};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Neighbour,
    IkeFromPeer,
    IkeFromStranger,
    IkeOnCellPort,
    IkeVersion,
    Ping,
    Timestamp,
    Ssh,
    ClosedTcp,
    ClosedUdp,
    NameServer,
    Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub is_ipv6: bool,
    pub subject: Subject,
}

/// One family's addresses.
pub struct Parties {
    pub gateway: IpAddr,
    pub peer: Option<IpAddr>,
    pub asker: IpAddr,
    pub mac: [u8; 6],
}

/// A call whose one proposal no gateway takes. It says so, and keeps nothing.
fn call(number: u16, serial: u16, version: u8) -> Vec<u8> {
    let transforms = [
        [3, 0, 0, 8, 1, 0, 0, 3],
        [3, 0, 0, 8, 2, 0, 0, 1],
        [3, 0, 0, 8, 3, 0, 0, 1],
        [0, 0, 0, 8, 4, 0, 0, 2],
    ];
    let proposal = [&[34, 0, 0, 44, 0, 0, 0, 40, 1, 1, 0, 4][..], transforms.as_flattened()].concat();
    let payloads = [&proposal[..], &[40, 0, 0, 136, 0, 2], &[0; 129], &[2, 0, 0, 0, 36], &[1; 32]].concat();
    let (spi, length) = ([0, 0, serial, number].map(u16::to_be_bytes), 28 + payloads.len() as u32);
    [spi.as_flattened(), &[0; 8], &[33, version, 34, 8], &[0; 4], &length.to_be_bytes(), &payloads].concat()
}

/// An Ethernet frame between two addresses for documentation. Its header has no checksum, so nobody takes it.
pub fn decoy(mac: [u8; 6]) -> Vec<u8> {
    let packet =
        forge::packet([198, 51, 100, 77].into(), [198, 51, 100, 78].into(), 1, UDP, datagram(9, 9, &DECOY));
    [&[0xff; 6][..], &mac, &[8, 0], &packet].concat()
}

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        use Subject::*;
        let subjects = [
            Neighbour,
            IkeFromPeer,
            IkeFromStranger,
            IkeOnCellPort,
            IkeVersion,
            Ping,
            Timestamp,
            Ssh,
            ClosedTcp,
            ClosedUdp,
            NameServer,
            Protocol,
        ];
        let all = [false, true]
            .into_iter()
            .flat_map(move |is_ipv6| subjects.map(|subject| Self { is_ipv6, subject }));
        all.filter(|kind| !(kind.is_ipv6 && kind.subject == Timestamp))
    }

    fn index(self) -> u16 {
        16 * u16::from(self.is_ipv6) + self.subject as u16
    }

    pub fn of(number: u16) -> Option<Self> {
        Self::all().find(|kind| kind.index() == (number - NUMBERS.start) / EACH)
    }

    pub fn name(self) -> String {
        let words = match self.subject {
            Subject::Neighbour => return if self.is_ipv6 { "neighbour solicitation" } else { "ARP" }.into(),
            Subject::IkeFromPeer => "IKE from a peer's address",
            Subject::IkeFromStranger => "IKE from a stranger",
            Subject::IkeOnCellPort => "IKE on port 4500",
            Subject::IkeVersion => "IKE of an unknown version",
            Subject::Ping => "ping",
            Subject::Timestamp => "ICMP timestamp",
            Subject::Ssh => "TCP to port 22",
            Subject::ClosedTcp => "TCP to a closed port",
            Subject::ClosedUdp => "UDP to a closed port",
            Subject::NameServer => "UDP from port 53",
            Subject::Protocol => "an unknown protocol",
        };
        format!("{words}{}", if self.is_ipv6 { " by IPv6" } else { "" })
    }

    /// As many as a gateway answers without holding some back.
    pub fn per_second(self) -> f64 {
        match self.subject {
            // So many that answers which are held back leave together, with gaps that may show the load.
            Subject::IkeVersion => 200.0,
            Subject::Neighbour => 50.0,
            _ => 10.0,
        }
    }

    pub fn is_arp(self) -> bool {
        self.subject == Subject::Neighbour && !self.is_ipv6
    }

    /// An Ethernet frame for ARP, and else an IP packet. `None` if it needs a peer's address.
    pub fn build(self, serial: u16, &Parties { gateway, peer, asker, mac }: &Parties) -> Option<Vec<u8>> {
        let (number, icmp) = (NUMBERS.start + self.index() * EACH + serial % EACH, forge::icmp(gateway));
        let syn = |port| [number, port, 0, serial, 0, 0, 0x5002, 1000, 0, 0].map(u16::to_be_bytes).concat();
        let (from, protocol, body) = match self.subject {
            // From no address, so that it changes nobody's table.
            Subject::Neighbour if !self.is_ipv6 => {
                let words = [0x806, 1, 0x800, 0x604, 1, ASKED, 0, number].map(u16::to_be_bytes);
                let (nobody, target) = (Ipv4Addr::UNSPECIFIED.octets(), forge::octets(gateway));
                return Some(
                    [&[0xff; 6][..], &mac, words.as_flattened(), &nobody, &[0; 6], &target].concat(),
                );
            }
            Subject::Neighbour => {
                let from = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, ASKED, number).into();
                (
                    from,
                    icmp,
                    [&[135, 0, 0, 0, 0, 0, 0, 0][..], &forge::octets(gateway), &[1, 1], &mac].concat(),
                )
            }
            Subject::IkeFromPeer => (peer?, UDP, datagram(number, 500, &call(number, serial, 0x20))),
            Subject::IkeFromStranger => (asker, UDP, datagram(number, 500, &call(number, serial, 0x20))),
            Subject::IkeOnCellPort => {
                (asker, UDP, datagram(number, 4500, &[vec![0; 4], call(number, serial, 0x20)].concat()))
            }
            Subject::IkeVersion => (asker, UDP, datagram(number, 500, &call(number, serial, 0x30))),
            Subject::Ping => (asker, icmp, forge::ping(gateway, number, &[0; 8])),
            Subject::Timestamp => {
                (asker, icmp, [&[13, 0, 0, 0][..], &number.to_be_bytes(), &[0; 14]].concat())
            }
            Subject::Ssh => (asker, TCP, syn(22)),
            Subject::ClosedTcp => (asker, TCP, syn(9)),
            Subject::ClosedUdp => (asker, UDP, datagram(number, 9, &[0; 12])),
            Subject::NameServer => (asker, UDP, datagram(53, number, &[0; 12])),
            Subject::Protocol => (asker, 253, [&number.to_be_bytes()[..], &[0; 10]].concat()),
        };
        Some(forge::packet(from, gateway, 255, protocol, body))
    }
}
