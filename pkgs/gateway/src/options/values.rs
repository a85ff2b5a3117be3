//! Text that ends up in rules, commands and connections. Each type admits only what is safe there.

use std::net::IpAddr;
use vpnguard_options::{choices, made_of, strings};

strings! {
    PeerName: "a peer name of up to 63 letters, digits, '-' and '_'",
        |text| made_of(text, 63, "-_");
    Endpoint: "a routable IPv4 or IPv6 address, or one DNS name, with no port",
        is_endpoint;
}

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
}

impl KeyExchange {
    pub fn is_cnsa(self) -> bool {
        matches!(self, Self::Cnsa | Self::CnsaClassic)
    }
}
