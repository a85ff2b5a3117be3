//! Addresses as the kernel's tables key them.

use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use vpnguard_bpf::filter::types::network;

const IPV4: u64 = 0xffff_ffff << 32;

/// An IPv4 address, or an IPv6 address's /64.
pub fn source(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(address) => IPV4 | u64::from(address.to_bits()),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
    }
}

pub fn of_source(key: u64) -> IpNet {
    match key & IPV4 {
        IPV4 => IpAddr::from(Ipv4Addr::from_bits(key as u32)).into(),
        _ => IpNet::new_assert(Ipv6Addr::from_bits(u128::from(key) << 64).into(), 64),
    }
}

pub fn network(prefix: IpNet) -> network {
    let bits = match prefix.addr() {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    };
    let address = [96, 64, 32, 0].map(|shift| ((bits >> shift) as u32).to_be());
    // The family counts as the first 32 bits of the prefix.
    network { length: 32 + u32::from(prefix.prefix_len()), ipv6: prefix.addr().is_ipv6().into(), address }
}

pub fn of_network(key: network) -> IpNet {
    let bits = key.address.iter().fold(0, |bits, &word| bits << 32 | u128::from(u32::from_be(word)));
    let address: IpAddr = if key.ipv6 == 0 {
        Ipv4Addr::from_bits((bits >> 96) as u32).into()
    } else {
        Ipv6Addr::from_bits(bits).into()
    };
    IpNet::new_assert(address, (key.length - 32) as u8)
}
