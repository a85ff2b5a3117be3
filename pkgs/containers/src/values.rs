//! Text that ends up in rules, files and requests. Each type admits only what is safe there.

use base64::prelude::{BASE64_STANDARD, Engine};
use vpnguard_options::{choices, made_of, strings};

fn is_label(text: &str) -> bool {
    made_of(text, 63, "-_") && !text.contains(|c: char| c.is_ascii_uppercase())
}

strings! {
    Label: "a name of up to 63 small letters, digits, '-' and '_'",
        is_label;
    Domain: "a DNS name in small letters, such as \"internal\"",
        |text: &str| text.len() <= 120 && text.split('.').all(is_label);
    Sysctl: "a name below net, such as \"net.core.somaxconn\"",
        |text: &str| text.starts_with("net.") && text.len() <= 120 && text.split('.').all(is_label);
    PublicKey: "a WireGuard key, in base64",
        |text: &str| BASE64_STANDARD.decode(text).is_ok_and(|key| key.len() == 32);
    Server: "https:// and a host with its port, such as \"https://192.0.2.10:2379\"",
        |text: &str| text.strip_prefix("https://").is_some_and(is_server);
}

fn is_server(text: &str) -> bool {
    let is_named = |(host, port): (&str, &str)| made_of(host, 253, "-_.") && port.parse::<u16>().is_ok();
    text.parse::<std::net::SocketAddr>().is_ok() || text.rsplit_once(':').is_some_and(is_named)
}

choices! {
    Verdict: "\"allow\" or \"refuse\"", Allow = "allow", Refuse = "refuse";
    Transport: "\"tcp\", \"udp\" or \"ping\"", Tcp = "tcp", Udp = "udp", Ping = "ping";
    Family: "\"alg\" or \"vsock\"", Alg = "alg", Vsock = "vsock";
    EtcFile: "\"hostname\", \"hosts\" or \"resolv.conf\"",
        Hostname = "hostname", Hosts = "hosts", Resolver = "resolv.conf";
}

impl Label {
    pub fn least() -> Self {
        Self("0".into())
    }
}

impl Transport {
    /// In an IPv4 header.
    pub fn number(self) -> u8 {
        match self {
            Self::Ping => 1,
            Self::Tcp => 6,
            Self::Udp => 17,
        }
    }
}
