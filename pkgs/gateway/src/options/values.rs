//! Text that ends up in rules, commands and connections. Each type admits only what is safe there.

use std::{fmt, net::IpAddr, net::Ipv4Addr};
use vpnguard_options::{Host, Text, choices, made_of, strings, text_serde};

strings! {
    PeerName: "a peer name of up to 63 letters, digits, '-' and '_'",
        |text| made_of(text, 63, "-_");
    Endpoint: "a routable IPv4 or IPv6 address, or one DNS name, with no port, which has an option of its own",
        is_endpoint;
    Domain: "a DNS name, such as \"office.example.org\"",
        |text: &str| text.len() <= 253 && text.split('.').all(|label| made_of(label, 63, "-"));
    PppWord: "up to 255 characters, on one line",
        |text: &str| (1..=255).contains(&text.len()) && !text.contains(char::is_control);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ipv4(pub Ipv4Addr);

impl Text for Ipv4 {
    const EXPECTED: &'static str = "one host's IPv4 address, with no port or prefix length";
    fn parse(text: &str) -> Option<Self> {
        match Host::parse(text)?.0 {
            IpAddr::V4(address) => Some(Self(address)),
            IpAddr::V6(_) => None,
        }
    }
}

impl fmt::Display for Ipv4 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AddressRange(pub Ipv4Addr, pub Ipv4Addr);

impl Text for AddressRange {
    const EXPECTED: &'static str = "the first and the last IPv4 address, such as \"10.1.0.100-10.1.0.199\"";
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-')?;
        let (first, last) = (Ipv4::parse(first.trim())?.0, Ipv4::parse(last.trim())?.0);
        (first <= last).then_some(Self(first, last))
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl Text for Mac {
    const EXPECTED: &'static str = "a MAC address, such as \"52:54:00:12:34:56\"";
    fn parse(text: &str) -> Option<Self> {
        hex::decode(text.replace([':', '-', '.'], "")).ok()?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

text_serde!(Ipv4, AddressRange, Mac);

fn is_endpoint(text: &str) -> bool {
    if let Ok(address) = text.parse::<IpAddr>() {
        let scoped =
            matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local() || v6.to_ipv4_mapped().is_some());
        return !(address.is_unspecified() || address.is_multicast() || address.is_loopback() || scoped);
    }
    // A last label of digits is a mistyped address, not a name.
    let name = text.strip_suffix('.').unwrap_or(text);
    name.len() <= 253
        && name.split('.').all(|label| made_of(label, 63, "-_"))
        && name.rsplit('.').next().is_some_and(|last| !last.chars().all(|c| c.is_ascii_digit()))
}

choices! {
    KeyExchange: "\"hybrid\", \"classic\", \"cnsa\" or \"cnsa-classic\"",
        Hybrid = "hybrid", Classic = "classic", Cnsa = "cnsa", CnsaClassic = "cnsa-classic";
    Action: "\"allow\" or \"deny\"",
        Allow = "allow", Deny = "deny";
    Protocol: "\"tcp\", \"udp\", \"sctp\", \"icmp\", \"gre\" or \"esp\"",
        Tcp = "tcp", Udp = "udp", Sctp = "sctp", Icmp = "icmp", Gre = "gre", Esp = "esp";
}

impl KeyExchange {
    pub fn is_cnsa(self) -> bool {
        matches!(self, Self::Cnsa | Self::CnsaClassic)
    }
}
