//! The values that a tap's rule can ask for.

use crate::units::{Text, text_serde};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{fmt, marker::PhantomData, net::IpAddr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mac(pub u64);

impl Text for Mac {
    const EXPECTED: &'static str = "a MAC address, such as \"52:54:00:12:34:56\"";
    fn parse(text: &str) -> Option<Self> {
        let pairs = Vec::from_iter(text.split([':', '-']));
        let is_pair = |pair: &&str| pair.len() == 2 && pair.bytes().all(|digit| digit.is_ascii_hexdigit());
        u64::from_str_radix(&pairs.concat(), 16)
            .ok()
            .filter(|_| pairs.len() == 6 && pairs.iter().all(is_pair))
            .map(Self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&Vec::from_iter(self.0.to_be_bytes()[2..].iter().map(|byte| format!("{byte:02x}"))).join(":"))
    }
}

/// The address of one host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host(pub IpAddr);

impl Text for Host {
    const EXPECTED: &'static str = "one host's IPv4 or IPv6 address, with no port or prefix length";
    fn parse(text: &str) -> Option<Self> {
        let address = text.parse::<IpAddr>().ok()?.to_canonical();
        let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
        (!(address.is_unspecified() || address.is_multicast() || is_broadcast)).then_some(Self(address))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

text_serde!(Mac, Host);

/// From one number to another, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Numbers<const MOST: u16>(pub u16, pub u16);

pub type Ports = Numbers<65535>;
pub type Vlans = Numbers<4095>;

impl<const MOST: u16> Text for Numbers<MOST> {
    const EXPECTED: &'static str = match MOST {
        4095 => "a VLAN id up to 4095, or a range such as \"10-19\"",
        _ => "a port up to 65535, or a range such as \"8000-8099\"",
    };
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last <= MOST).then_some(Self(first, last))
    }
}

impl<const MOST: u16> Serialize for Numbers<MOST> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.0 == self.1 {
            to.serialize_u16(self.0)
        } else {
            to.collect_str(&format_args!("{}-{}", self.0, self.1))
        }
    }
}

/// An IP protocol's number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Protocol(pub u8);

impl Text for Protocol {
    const EXPECTED: &'static str =
        "tcp, udp, icmp, icmpv6, igmp, gre, esp, sctp, or a protocol's number up to 255";
    fn parse(text: &str) -> Option<Self> {
        let named = [
            ("tcp", 6),
            ("udp", 17),
            ("icmp", 1),
            ("icmpv6", 58),
            ("igmp", 2),
            ("gre", 47),
            ("esp", 50),
            ("sctp", 132),
        ];
        let number =
            named.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, number)| number);
        number.or(text.parse().ok()).map(Self)
    }
}

struct TextOrNumber<T>(PhantomData<T>);

impl<T: Text> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;
    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::parse(text.trim()).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

impl<'de, const MOST: u16> Deserialize<'de> for Numbers<MOST> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber(PhantomData))
    }
}
