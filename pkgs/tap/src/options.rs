//! The tap's options, and what makes them valid.

use crate::{criteria::Pattern, rules, rules::Rule};
use std::collections::BTreeMap;
use vpnguard_options::copies::{DUPLICATE_WINDOW, VLANS, VNIS, VXLAN_PORT, check_window};
use vpnguard_options::{File, Findings, Host, Interface, MILLISECOND, Name, Rate, SECOND, Section, Site};
use vpnguard_options::{Size, Span, TUN, choices, options};

pub const MAX_SESSIONS: usize = crate::program::types::constant::MAX_SESSIONS.0 as usize;
const MAX_SOURCES: usize = 1024;
/// A session's VXLAN device has this name, and then its VNI.
pub const VXLAN_DEVICE: &str = "vgtap";

options! {
    Tap {
        enable: bool = false,
        sessions: BTreeMap<Name, Session> = BTreeMap::new(),
        /// The gateway on this machine.
        #[serde(skip)]
        site: Option<Site> = None,
    }
    Session {
        sources: Vec<Pattern> = Vec::new(),
        direction: Direction = Direction::Both,
        rules: Vec<Rule> = Vec::new(),
        truncate: Option<Size> = None,
        one_flow_in: u32 = 1,
        max_rate: Option<Rate> = None,
        burst: Span = Span(100 * MILLISECOND),
        duplicate_window: Span = DUPLICATE_WINDOW,
        findings: bool = true,
        to: Destination = Destination::default(),
    }
    Destination { interface: Option<Interface> = None, vlan: Option<u16> = None, vxlan: Option<Vxlan> = None }
}

#[derive(Clone, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields, expecting = "a set with `remote` and `vni`")]
pub struct Vxlan {
    pub remote: Host,
    pub vni: u32,
    #[serde(default = "vxlan_port")]
    pub port: u16,
    pub local: Option<Host>,
    pub via: Option<Interface>,
}

fn vxlan_port() -> u16 {
    VXLAN_PORT
}

impl Vxlan {
    pub fn device(&self) -> String {
        format!("{VXLAN_DEVICE}{}", self.vni)
    }

    /// The link that its packets are held to. On a gateway, a valid session always has one.
    pub fn link<'a>(&'a self, site: Option<&'a Site>) -> Option<&'a str> {
        let by_subnet = || {
            let site = site?;
            let near = site
                .lan_subnets
                .iter()
                .map(|subnet| (subnet, site.link_to(self.remote).map(Interface::as_str)));
            let far = site.peer_subnets.iter().map(|subnet| (subnet, Some(TUN)));
            let holding = near.chain(far).filter(|(subnet, _)| subnet.0.contains(&self.remote.0));
            holding.max_by_key(|(subnet, _)| subnet.0.prefix_len()).and_then(|(_, link)| link)
        };
        self.via.as_ref().map(Interface::as_str).or_else(by_subnet)
    }
}

impl Session {
    /// Whether a packet can pass it more than once.
    pub fn has_several_points(&self) -> bool {
        self.direction == Direction::Both || !matches!(&self.sources[..], [only] if only.is_name())
    }

    fn check(&self, path: &str, found: &mut Findings) {
        let at = |option: &str| format!("{path}.{option}");
        if !(1..=MAX_SOURCES).contains(&self.sources.len()) {
            found.refuse(
                &at("sources"),
                &self.sources,
                format!(
                    "list from 1 to {MAX_SOURCES} interfaces or patterns, such as [ \"lan0\" \"veth*\" ]"
                ),
            );
        }
        let values: usize = self.rules.iter().map(Rule::values).sum();
        if self.rules.len() > rules::MAX_RULES || values > rules::MAX_VALUES {
            let (count, most, most_values) = (self.rules.len(), rules::MAX_RULES, rules::MAX_VALUES);
            found.require(
                &at("rules"),
                format!("there are {count} with {values} values; keep to {most} with {most_values}"),
            );
        }
        let is_bare = |rule: &Rule| rule.values() == 0;
        if let Some(index) = self.rules.iter().position(is_bare).filter(|index| index + 1 < self.rules.len())
        {
            found.require(
                &at(&format!("rules[{index}]")),
                "it matches every packet, so no later rule would count; give it a condition, or put it last",
            );
        }
        for (index, rule) in self.rules.iter().enumerate() {
            let has_ports = rule.ports().iter().any(|ports| !ports.is_empty());
            if has_ports
                && !rule.protocols.is_empty()
                && !rule.protocols.iter().any(|protocol| [6, 17].contains(&protocol.0))
            {
                found.refuse(
                    &at(&format!("rules[{index}].protocols")),
                    &rule.protocols,
                    "only tcp and udp have ports here; add one of them, or remove the ports",
                );
            }
        }
        self.truncate.inspect(|&size| found.within(&at("truncate"), size, Size(64)..=Size(16_000)));
        self.max_rate.inspect(|&rate| found.within(&at("maxRate"), rate, Rate(1000)..=Rate(400_000_000_000)));
        found.within(&at("oneFlowIn"), self.one_flow_in, 1..=1_000_000);
        found.within(&at("burst"), self.burst, Span(20 * MILLISECOND)..=Span(3600 * SECOND));
        check_window(&at("duplicateWindow"), self.duplicate_window, found);

        match (&self.to.interface, &self.to.vxlan) {
            (Some(interface), None) => {
                if ["lo", TUN].contains(&interface.as_str()) {
                    found.refuse(
                        &at("to.interface"),
                        interface,
                        "it is no Ethernet link; name one, or use to.vxlan",
                    );
                }
            }
            (None, Some(vxlan)) => {
                found.within(&at("to.vxlan.vni"), vxlan.vni, VNIS);
                found.within(&at("to.vxlan.port"), vxlan.port, 1..=u16::MAX);
                if vxlan.local.is_some_and(|local| local.0.is_ipv6() != vxlan.remote.0.is_ipv6()) {
                    found.refuse(
                        &at("to.vxlan.local"),
                        &vxlan.local,
                        "use an address of the same family as remote",
                    );
                } else if vxlan.via.is_some() && vxlan.local.is_some_and(|local| local.0.is_ipv6()) {
                    found.refuse(
                        &at("to.vxlan.local"),
                        &vxlan.local,
                        "with it, IPv6 may leave by another link than via; remove it",
                    );
                }
            }
            _ => found.require(&at("to"), "set either to.interface or to.vxlan"),
        }
        self.to.vlan.inspect(|&vlan| found.within(&at("to.vlan"), vlan, VLANS));
    }

    fn check_on(&self, site: &Site, wan: &Interface, path: &str, found: &mut Findings) {
        const PLAINTEXT: &str = "copies are LAN plaintext, and must never go onto the WAN";
        let at = |option: &str| format!("{path}.{option}");
        let link = self.to.vxlan.as_ref().map(|vxlan| vxlan.link(Some(site)));
        if self.to.interface.as_ref() == Some(wan) {
            found.refuse(&at("to.interface"), wan, format!("{PLAINTEXT}; name a monitoring link"));
        } else if self.to.interface.iter().any(|name| site.is_lan(name.as_str())) && self.to.vlan.is_none() {
            found.refuse(
                &at("to.interface"),
                &self.to.interface,
                "LAN hosts would get each packet twice; name a monitoring link, or set to.vlan",
            );
        } else if link == Some(Some(wan.as_str())) {
            found.refuse(
                &at("to.vxlan.via"),
                wan,
                format!("{PLAINTEXT}; name a monitoring link, or leave it out to use the tunnel"),
            );
        } else if let Some(vxlan) = self.to.vxlan.as_ref().filter(|_| link == Some(None)) {
            let remedy = format!(
                "{PLAINTEXT}; use an address on the LAN or in a peer's subnets, or name the monitoring link in to.vxlan.via"
            );
            found.refuse(&at("to.vxlan.remote"), &vxlan.remote, remedy);
        }
        if let Some(index) = self.sources.iter().position(|source| source.as_str() == wan.as_str()) {
            let at = at(&format!("sources[{index}]"));
            if link == Some(Some(TUN)) {
                found.refuse(&at, wan, "its cells would be copied into the tunnel that makes them; remove it, or use a monitoring link");
            } else if self.direction != Direction::Ingress && site.keeps_time {
                found.refuse(&at, wan, "copying cells as they leave lets LAN load show in their timing; set direction = \"ingress\", or gateway.pacer.waiveTiming");
            }
        }
    }
}

impl Tap {
    pub fn is_destination(&self, name: &str) -> bool {
        let goes_there = |to: &Destination| to.interface.as_ref().is_some_and(|link| link.as_str() == name);
        name.starts_with(VXLAN_DEVICE) || self.sessions.values().any(|session| goes_there(&session.to))
    }
}

impl Section for Tap {
    const NAME: &'static str = "tap";

    fn check(&mut self, file: &File, found: &mut Findings) {
        // No copy may be made while it is not known which link they must keep off.
        self.site = Site::of(file).map_err(|problem| found.errors.push(problem)).unwrap_or_default();
        if self.sessions.len() > MAX_SESSIONS {
            found.require("sessions", format!("there are {}; keep to {MAX_SESSIONS}", self.sessions.len()));
            return;
        }
        if self.sessions.is_empty() {
            found.warn("sessions", &self.sessions, "nothing is copied; add a session");
        }
        let mut vnis = BTreeMap::new();
        for (name, session) in &self.sessions {
            let path = format!("sessions.{name}");
            session.check(&path, found);
            self.site
                .iter()
                .for_each(|site| site.wans.iter().for_each(|wan| session.check_on(site, wan, &path, found)));
            for (index, source) in session.sources.iter().enumerate().filter(|(_, source)| source.is_name()) {
                let remedy = match source.as_str() {
                    "lo" | TUN => "it is no Ethernet link; name one",
                    name if self.is_destination(name) => "copies are sent there; name another interface",
                    _ => continue,
                };
                found.refuse(&format!("{path}.sources[{index}]"), source, remedy);
            }
            if let Some((vni, other)) =
                session.to.vxlan.as_ref().and_then(|to| Some((to.vni, vnis.insert(to.vni, name)?)))
            {
                found.refuse(
                    &format!("{path}.to.vxlan.vni"),
                    &vni,
                    format!("session {other} has it too; give each its own"),
                );
            }
        }
    }
}

choices! {
    Direction: "\"ingress\", \"egress\" or \"both\"", Ingress = "ingress", Egress = "egress", Both = "both";
}
