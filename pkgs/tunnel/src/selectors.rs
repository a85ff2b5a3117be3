//! Which site owns an address, and which addresses an SA may carry.

use std::{net::IpAddr, ops::RangeInclusive};
use vpnguard_options::Subnet;

/// A peer's number, which stays the same across reloads.
pub type PeerId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Lan,
    Peer(PeerId),
}

/// The configured subnets. They do not overlap, except that a default route owns what is left.
#[derive(Clone, Debug, Default)]
pub struct Owners {
    sorted: Vec<(RangeInclusive<IpAddr>, Owner)>,
    /// For IPv4, then IPv6.
    defaults: [Option<Owner>; 2],
    /// Whether one peer may reach another through us.
    pub relay: bool,
}

impl Owners {
    pub fn new(subnets: impl IntoIterator<Item = (Subnet, Owner)>) -> Self {
        let mut owners = Self::default();
        for (subnet, owner) in subnets {
            if subnet.is_default() {
                owners.defaults[usize::from(subnet.0.addr().is_ipv6())] = Some(owner);
            } else {
                owners.sorted.push((subnet.0.network()..=subnet.0.broadcast(), owner));
            }
        }
        owners.sorted.sort_by_key(|(range, _)| *range.start());
        owners
    }

    /// Whether `address` is on our side of the tunnel to `peer`.
    pub fn is_behind_us(&self, address: IpAddr, peer: PeerId) -> bool {
        self.of(address).is_some_and(|owner| owner == Owner::Lan || self.relay && owner != Owner::Peer(peer))
    }

    pub fn of(&self, address: IpAddr) -> Option<Owner> {
        match self.sorted.get(self.sorted.partition_point(|(range, _)| *range.end() < address)) {
            Some((range, owner)) if *range.start() <= address => Some(*owner),
            _ => self.defaults[usize::from(address.is_ipv6())],
        }
    }
}

/// What IKE agreed on, which may be less than was configured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selectors {
    pub local: Vec<RangeInclusive<IpAddr>>,
    pub remote: Vec<RangeInclusive<IpAddr>>,
}

impl Selectors {
    pub fn allow(&self, local: IpAddr, remote: IpAddr) -> bool {
        self.local.iter().any(|range| range.contains(&local))
            && self.remote.iter().any(|range| range.contains(&remote))
    }
}

/// Whether these ranges, together, hold all of a subnet.
pub fn covers(ranges: &[RangeInclusive<IpAddr>], subnet: &Subnet) -> bool {
    let mut next = subnet.0.network();
    while let Some(range) = ranges.iter().find(|range| range.contains(&next)) {
        next = match *range.end() {
            end if end >= subnet.0.broadcast() => return true,
            IpAddr::V4(end) => IpAddr::V4((end.to_bits() + 1).into()),
            IpAddr::V6(end) => IpAddr::V6((end.to_bits() + 1).into()),
        };
    }
    false
}
