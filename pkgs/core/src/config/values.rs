//! Text that ends up in rules, commands and connections. Each type admits only what is safe there.

use crate::units::{Text, text_serde};
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, net::IpAddr};

fn made_of(text: &str, longest: usize, punctuation: &str) -> bool {
    text.len() <= longest
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_label(text: &str) -> bool {
    made_of(text, 63, "-_") && !text.contains(|c: char| c.is_ascii_uppercase())
}

macro_rules! strings {
    ($($name:ident: $expected:literal, $valid:expr;)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
        impl Text for $name {
            const EXPECTED: &'static str = $expected;
            fn parse(text: &str) -> Option<Self> {
                $valid(text).then(|| Self(text.into()))
            }
        }
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }
        text_serde!($name);
    )*};
}

strings! {
    Interface: "an interface name of up to 15 letters, digits, '-', '_' and '.'",
        |text| made_of(text, 15, "-_.");
    PeerName: "a peer name of up to 63 letters, digits, '-' and '_'",
        |text| made_of(text, 63, "-_");
    Name: "a name of up to 63 letters, digits, '-' and '_'",
        |text| made_of(text, 63, "-_");
    Label: "a name of up to 63 small letters, digits, '-' and '_'",
        is_label;
    Domain: "a DNS name in small letters, such as \"internal\"",
        |text: &str| text.len() <= 120 && text.split('.').all(is_label);
    Sysctl: "a name below net, such as \"net.core.somaxconn\"",
        |text: &str| text.starts_with("net.") && text.len() <= 120 && text.split('.').all(is_label);
    Pattern: "an interface name, in which '*' may stand for any characters and '?' for one",
        |text: &str| text.len() <= 31 && made_of(&text.replace(['?', '*'], "a"), 31, "-_.");
    Identity: "a host name, an address, an e-mail address or a distinguished name, with no wildcard",
        is_identity;
    FilePath: "an absolute path, such as \"/run/secrets/site-b\"",
        |text: &str| text.starts_with('/') && text.len() < 4096 && !text.contains(char::is_control);
    Server: "https:// and a host with its port, such as \"https://192.0.2.10:2379\"",
        |text: &str| text.strip_prefix("https://").is_some_and(is_server);
    Endpoint: "the peer's routable IPv4 or IPv6 address or its DNS name, with no port",
        is_endpoint;
}

impl Pattern {
    pub fn is_name(&self) -> bool {
        !self.0.contains(['*', '?'])
    }

    pub fn matches(&self, name: &str) -> bool {
        // For each length: whether the pattern so far matches that much of the name.
        let mut fits = Vec::from_iter((0..=name.len()).map(|length| length == 0));
        for wanted in self.0.bytes() {
            let mut before = false;
            for (length, fit) in fits.iter_mut().enumerate() {
                if wanted == b'*' {
                    before |= *fit;
                    *fit = before;
                } else {
                    let same = before && (wanted == b'?' || wanted == name.as_bytes()[length - 1]);
                    before = std::mem::replace(fit, same);
                }
            }
        }
        fits[name.len()]
    }
}

/// strongSwan reads '*', '%', the zero address, a subnet and a range as matching many identities.
fn is_identity(text: &str) -> bool {
    let is_range = text.split('-').all(|end| end.parse::<IpAddr>().is_ok());
    match text.parse::<IpAddr>() {
        Ok(address) => !address.is_unspecified(),
        Err(_) if text.contains('=') => made_of(text, 255, "-_.@=, '()+/&"),
        Err(_) => made_of(text, 255, "-_.@+") && !is_range,
    }
}

fn is_server(text: &str) -> bool {
    let is_named = |(host, port): (&str, &str)| made_of(host, 253, "-_.") && port.parse::<u16>().is_ok();
    text.parse::<std::net::SocketAddr>().is_ok() || text.rsplit_once(':').is_some_and(is_named)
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

macro_rules! choices {
    ($($name:ident: $expected:literal, $($variant:ident = $word:literal),*;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl Text for $name {
            const EXPECTED: &'static str = $expected;
            fn parse(text: &str) -> Option<Self> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),* })
            }
        }
        text_serde!($name);
    )*};
}

choices! {
    Policy: "\"constant\", \"schedule\", \"adaptive\" or \"unshaped\"",
        Constant = "constant", Schedule = "schedule", Adaptive = "adaptive", Unshaped = "unshaped";
    KeyExchange: "\"hybrid\" or \"classic\"", Hybrid = "hybrid", Classic = "classic";
    XdpMode: "\"auto\", \"native\" or \"generic\"", Auto = "auto", Native = "native", Generic = "generic";
    Direction: "\"ingress\", \"egress\" or \"both\"", Ingress = "ingress", Egress = "egress", Both = "both";
    Action: "\"include\" or \"exclude\"", Include = "include", Exclude = "exclude";
    Verdict: "\"allow\" or \"refuse\"", Allow = "allow", Refuse = "refuse";
    Transport: "\"tcp\", \"udp\" or \"ping\"", Tcp = "tcp", Udp = "udp", Ping = "ping";
    Family: "\"alg\" or \"vsock\"", Alg = "alg", Vsock = "vsock";
    EtcFile: "\"hostname\", \"hosts\" or \"resolv.conf\"",
        Hostname = "hostname", Hosts = "hosts", Resolver = "resolv.conf";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet(pub IpNet);

impl Subnet {
    /// `0.0.0.0/0` or `::/0`: whatever no other subnet claims.
    pub fn is_default(self) -> bool {
        self.0.prefix_len() == 0
    }
}

impl Text for Subnet {
    const EXPECTED: &'static str =
        "a subnet with its prefix length, such as \"10.1.0.0/24\" or \"fd00:1::/64\"";
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Seconds since midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay(pub u32);

impl Text for TimeOfDay {
    const EXPECTED: &'static str = "a time of day from \"00:00\" to \"23:59\", with seconds if you need them";
    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<u8> = text.split(':').map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let (hour, minute, second) = match fields[..] {
            [hour, minute] => (hour, minute, 0),
            [hour, minute, second] => (hour, minute, second),
            _ => return None,
        };
        (hour < 24 && minute < 60 && second < 60)
            .then(|| Self(u32::from(hour) * 3600 + u32::from(minute) * 60 + u32::from(second)))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.0 / 3600, self.0 / 60 % 60)?;
        match self.0 % 60 {
            0 => Ok(()),
            second => write!(f, ":{second:02}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(pub jiff::tz::TimeZone);

impl Text for Zone {
    const EXPECTED: &'static str = "an IANA time zone, such as \"Europe/Berlin\" or \"UTC\"";
    fn parse(text: &str) -> Option<Self> {
        jiff::tz::TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).map(Self)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.0.iana_name().unwrap_or("UTC"))
    }
}

text_serde!(Subnet, TimeOfDay, Zone);
