//! `gateway.rules`: who may reach whom.

use super::values::{Action, Protocol};
use ipnet::IpNet;
use std::fmt;
use vpnguard_options::{Network, Ports, Text, made_of, options, text_serde};

pub const MAX_RULES: usize = 500;
/// Of each list in one rule.
pub const MAX_ENTRIES: usize = 1000;

options! {
    Rule {
        action: Action = Action::Allow,
        from: Vec<Party> = Vec::new(),
        to: Vec<Party> = Vec::new(),
        protocols: Vec<Protocol> = Vec::new(),
        ports: Vec<Ports> = Vec::new(),
    }
}

impl Rule {
    /// With none, it is about all.
    pub fn protocols(&self) -> &[Protocol] {
        match self.protocols.is_empty() && !self.ports.is_empty() {
            true => &[Protocol::Tcp, Protocol::Udp],
            false => &self.protocols,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Party {
    Net(IpNet),
    /// `any`, `lan`, a LAN link or a peer.
    Named(String),
}

impl Text for Party {
    const EXPECTED: &'static str = "an address, a subnet that starts at its first address, the name of a LAN link or of a peer, \"lan\" or \"any\"";
    fn parse(text: &str) -> Option<Self> {
        let name = || made_of(text, 63, "-_.").then(|| Self::Named(text.into()));
        // A host written with its link's length would open the whole link.
        let is_exact = |_: &Network| text.parse().ok().is_none_or(|net: IpNet| net == net.trunc());
        Network::parse(text).filter(is_exact).map(|network| Self::Net(network.0)).or_else(name)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Net(net) => Network(*net).fmt(f),
            Self::Named(name) => f.pad(name),
        }
    }
}

text_serde!(Party);
