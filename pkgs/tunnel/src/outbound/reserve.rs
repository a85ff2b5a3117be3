//! The administrators' share of a tunnel. It decides only whose packet is next, never when a cell leaves.

use super::queue::Queue;
use crate::{LAN_MTU, wire::ip::Packet};
use std::net::IpAddr;
use vpnguard_options::Management;

/// The most that a quiet spell saves up, in bytes.
const SAVED: f64 = 2.0 * LAN_MTU as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Lan,
    /// What a gateway itself says to any other host. It is no demand.
    Answer,
    /// Between an administrator and a gateway.
    Management,
}

impl Class {
    /// `own` are this gateway's addresses.
    pub fn of(management: &Management, own: &[IpAddr], packet: Packet) -> Self {
        let (source, destination) = packet.addresses();
        let is_listed = |address| management.sites.values().any(|site| site.0 == address);
        let is_gateway = |address| own.contains(&address) || is_listed(address);
        // Any host can make a gateway answer a ping, or relay DHCP.
        let is_relayed = packet.protocol() == 17 && packet.ports().starts_with(&67_u16.to_be_bytes());
        if is_gateway(source) && (is_relayed || !management.is_admin(destination) && !is_listed(destination))
        {
            if own.contains(&source) { Self::Answer } else { Self::Lan }
        // If no gateway's address is known, any may be one.
        } else if management.is_admin(source) && (management.sites.is_empty() || is_gateway(destination))
            || management.is_admin(destination) && is_gateway(source)
        {
            Self::Management
        } else if own.contains(&source) {
            Self::Answer
        } else {
            Self::Lan
        }
    }
}

pub struct Reserve {
    pub queue: Queue,
    /// The bytes that it earns with each of the LAN's, and those that it has.
    earning: f64,
    credit: f64,
}

impl Reserve {
    pub fn new(queue: Queue, share: f64) -> Self {
        Self { queue, earning: share / (1.0 - share), credit: SAVED }
    }

    /// The next packet of either queue. What one leaves unused, the other gets.
    pub fn pop<'a>(&'a mut self, lan: &'a mut Queue) -> Option<&'a [u8]> {
        if lan.bytes() == 0 {
            self.queue.pop()
        } else if self.credit > 0.0 && self.queue.bytes() > 0 {
            self.queue.pop().inspect(|packet| self.credit -= packet.len() as f64)
        } else {
            lan.pop()
                .inspect(|packet| self.credit = (self.credit + packet.len() as f64 * self.earning).min(SAVED))
        }
    }
}
