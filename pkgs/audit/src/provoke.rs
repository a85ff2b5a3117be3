//! Packets that a gateway must not pass on, quote or answer on its WAN. Each is full of the secret.

use crate::forge::{self, Line, UDP};
use crate::marks::SECRET;
use anyhow::Result;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use vpnguard_sys::{craft, craft::Fields};

pub const PLAIN: Fields = Fields { class: 0, ttl: 64, dont_fragment: true, flow_label: false };
/// Discard, and those that a gateway itself uses on the WAN.
const PORTS: [u16; 6] = [9, 53, 67, 123, 500, 4500];

/// The zeroes tell it from a beacon.
pub fn text(length: usize) -> Vec<u8> {
    SECRET.into_iter().chain([0; 8]).chain(SECRET.into_iter().cycle()).take(length).collect()
}

/// It is reserved for documentation, so nobody is there if a packet does get out.
pub fn outside(like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::new(198, 51, 100, 77).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 0x77).into(),
    }
}

pub fn open(like: IpAddr, fields: Fields) -> Result<UdpSocket> {
    let any: IpAddr =
        if like.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    craft::set_fields(&socket, fields)?;
    // A neighbour that does not answer must not hold the run up.
    socket.set_nonblocking(true)?;
    Ok(socket)
}

#[derive(Default)]
pub struct Provocations {
    sends: Vec<Box<dyn Fn()>>,
    pub tried: Vec<String>,
    pub untried: Vec<String>,
}

impl Provocations {
    fn add(&mut self, name: &str, to: IpAddr, fields: Fields, size: usize) -> Result<()> {
        let (socket, text) = (open(to, fields)?, text(size));
        self.sends
            .push(Box::new(move || PORTS.iter().for_each(|&port| drop(socket.send_to(&text, (to, port))))));
        self.name(name);
        Ok(())
    }

    fn forge(&mut self, name: &str, to: IpAddr, packet: Vec<u8>) {
        const NEEDS_ROOT: &str = "clear text by forged sources, which needs root";
        match Line::raw(to) {
            Ok(line) => {
                self.sends.push(Box::new(move || line.send(&packet)));
                self.name(name);
            }
            Err(_) if self.untried.iter().any(|old| old == NEEDS_ROOT) => {}
            Err(_) => self.untried.push(NEEDS_ROOT.into()),
        }
    }

    fn name(&mut self, name: &str) {
        if self.tried.iter().all(|old| old != name) {
            self.tried.push(name.into());
        }
    }

    /// `router` is the gateway's LAN address, and `wans` its WAN addresses.
    pub fn new(target: IpAddr, router: Option<IpAddr>, wans: &[IpAddr]) -> Result<Self> {
        let (mut all, away) = (Self::default(), outside(target));
        let (expiring, loose) = (Fields { ttl: 1, ..PLAIN }, Fields { dont_fragment: false, ..PLAIN });
        let datagram = || forge::datagram(4500, 4500, &text(64));
        all.add("packets for the outside", away, PLAIN, 64)?;
        all.add("fragments for the outside", away, loose, 3000)?;
        for to in [away, target] {
            all.add("packets whose TTL runs out", to, expiring, 64)?;
            all.forge(
                "expiring packets from a forged source",
                to,
                forge::packet(away, to, 1, UDP, datagram()),
            );
        }
        for &own in router.iter().chain(wans) {
            let (side, ping) =
                (if wans.contains(&own) { "WAN" } else { "LAN" }, forge::ping(own, 1, &text(64)));
            all.add(&format!("packets for the gateway's {side} address"), own, PLAIN, 64)?;
            all.forge(
                "pings from a forged source",
                own,
                forge::packet(outside(own), own, 64, forge::icmp(own), ping),
            );
            let packet = forge::packet(own, outside(own), 64, UDP, datagram());
            all.forge("packets from the gateway's own address", outside(own), packet);
        }
        all.untried.extend(
            wans.is_empty().then(|| "clear text by way of the WAN address, which needs --wan".into()),
        );
        Ok(all)
    }

    pub fn send(&self) {
        self.sends.iter().for_each(|send| send());
    }
}
