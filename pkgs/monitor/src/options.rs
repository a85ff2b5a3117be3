//! The monitor's options, and what makes them valid.

use std::{collections::BTreeMap, net::IpAddr};
use vpnguard_options::copies::{self, DUPLICATE_WINDOW, VLANS, VNIS, VXLAN_PORT, check_window};
use vpnguard_options::{File, FilePath, Findings, Interface, Name, Network, SECOND, Section, Site, Size};
use vpnguard_options::{Span, TUN, Text, choices, made_of, options, strings};

pub const MAX_FEEDS: usize = 256;
const MAX_SENDERS: usize = 64;
/// All feeds are joined on this device, and Suricata listens there.
pub const SENSOR: &str = "vgsensor0";
/// The other end of that veth.
pub const SINK: &str = "vgsensor1";
pub const VXLAN_DEVICE: &str = "vgfeed0";
const PRIVATE: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

options! {
    Monitor {
        enable: bool = false,
        feeds: BTreeMap<Name, Feed> = BTreeMap::new(),
        vxlan_port: u16 = VXLAN_PORT,
        duplicate_window: Span = DUPLICATE_WINDOW,
        max_frame: Size = Size(9216),
        home_networks: Vec<Network> = PRIVATE.into_iter().filter_map(Network::parse).collect(),
        own_rules: bool = true,
        rule_files: Vec<FilePath> = Vec::new(),
        logs: Logs = Logs::default(),
        history: History = History::default(),
        forward: Forward = Forward::default(),
    }
    Feed {
        interface: Option<Interface> = None,
        vlan: Option<u16> = None,
        vni: Option<u32> = None,
        from: Vec<Network> = Vec::new(),
        silent_after: Span = Span(300 * SECOND),
    }
    Logs { max_size: Size = Size(1 << 30), files: u32 = 8 }
    History {
        enable: bool = true,
        disk_share: f64 = 0.25,
        max_size: Option<Size> = None,
        packets: Packets = Packets::default(),
    }
    Packets {
        enable: bool = true,
        before: Span = Span(60 * SECOND),
        after: Span = Span(60 * SECOND),
        memory: Size = Size(128 << 20),
    }
    Forward {
        to: Option<Server> = None,
        port: u16 = 6514,
        format: Format = Format::Syslog,
        records: bool = true,
        tls: bool = true,
        ca_file: Option<FilePath> = None,
        cert_file: Option<FilePath> = None,
        key_file: Option<FilePath> = None,
    }
}

strings! {
    Server: "an IP address or a DNS name, with no port",
        |text: &str| text.parse::<IpAddr>().is_ok() || made_of(text, 253, "-._");
}

choices! {
    Format: "\"syslog\" or \"eve\"", Syslog = "syslog", Eve = "eve";
}

impl History {
    fn check(&self, found: &mut Findings) {
        found.within("history.diskShare", self.disk_share, 0.001..=0.9);
        self.max_size.inspect(|&size| found.within("history.maxSize", size, Size(4 << 20)..=Size(1 << 48)));
        for (name, span) in [("before", self.packets.before), ("after", self.packets.after)] {
            found.within(&format!("history.packets.{name}"), span, Span(SECOND)..=Span(3600 * SECOND));
        }
        found.within("history.packets.memory", self.packets.memory, Size(1 << 20)..=Size(8 << 30));
    }
}

impl Forward {
    fn check(&self, found: &mut Findings) {
        found.within("forward.port", self.port, 1..=u16::MAX);
        if self.cert_file.is_some() != self.key_file.is_some() {
            found.require("forward.keyFile", "set both certFile and keyFile, or neither");
        }
        if !self.tls && (self.ca_file.is_some() || self.cert_file.is_some()) {
            found.refuse("forward.tls", &false, "the certificates would not be used; remove them, or this");
        }
        if self.to.is_none() && *self != Self::default() {
            found.require("forward.to", "the other options of forward do nothing without it; name the SIEM");
        }
    }
}

impl Feed {
    fn check(&self, path: &str, busy: &[Interface], found: &mut Findings) {
        let at = |option: &str| format!("{path}.{option}");
        match (&self.interface, self.vni) {
            (Some(interface), None) => {
                if ["lo", TUN, SENSOR, SINK, VXLAN_DEVICE].contains(&interface.as_str()) {
                    found.refuse(
                        &at("interface"),
                        interface,
                        "this interface is reserved; name a network port",
                    );
                } else if self.vlan.is_none() && busy.contains(interface) {
                    found.refuse(
                        &at("interface"),
                        interface,
                        "a feed takes every frame, and this link has other work; name another, or set vlan",
                    );
                }
                self.vlan.inspect(|&vlan| found.within(&at("vlan"), vlan, VLANS));
                if !self.from.is_empty() {
                    found.refuse(&at("from"), &self.from, "only VXLAN has a sender; remove it");
                }
            }
            (None, Some(vni)) => {
                found.within(&at("vni"), vni, VNIS);
                if self.vlan.is_some() {
                    found.refuse(&at("vlan"), &self.vlan, "the VNI already marks these copies; remove it");
                }
                if self.from.len() > MAX_SENDERS {
                    found.refuse(&at("from"), &self.from, format!("keep to {MAX_SENDERS} prefixes"));
                } else if self.from.is_empty() {
                    found.warn(
                        &at("from"),
                        &self.from,
                        "whoever reaches the VXLAN port can feed the sensor; list the taps' addresses",
                    );
                }
            }
            _ => found.require(path, "set either interface or vni"),
        }
        found.within(&at("silentAfter"), self.silent_after, Span(SECOND)..=Span(168 * 3600 * SECOND));
    }
}

impl Monitor {
    pub fn takes_vxlan(&self) -> bool {
        self.feeds.values().any(|feed| feed.vni.is_some())
    }
}

impl Section for Monitor {
    const NAME: &'static str = "monitor";

    fn check(&mut self, file: &File, found: &mut Findings) {
        let site = Site::of(file).ok().flatten().into_iter();
        let links = site.flat_map(|site| Vec::from_iter(site.lans().chain(&site.wans).cloned()));
        let busy = Vec::from_iter(links.chain(file.peek::<Interface>("/management/interface")));
        if !(1..=MAX_FEEDS).contains(&self.feeds.len()) {
            found.require(
                "feeds",
                format!("declare from 1 to {MAX_FEEDS}, such as feeds.lan.interface = \"mon0\""),
            );
            return;
        }
        let mut seen = BTreeMap::new();
        for (name, feed) in &self.feeds {
            let path = format!("feeds.{name}");
            feed.check(&path, &busy, found);
            if let Some(other) = seen.insert((&feed.interface, feed.vlan, feed.vni), name) {
                found.require(
                    &path,
                    format!("feed {other} takes the same copies; give each its own VLAN or VNI"),
                );
            }
        }
        if self.takes_vxlan() && copies::are_sent_to(file, self.vxlan_port) {
            found.refuse(
                "vxlanPort",
                &self.vxlan_port,
                "this machine's tap sends to that port, which takes it too; choose another",
            );
        }
        found.within("vxlanPort", self.vxlan_port, 1..=u16::MAX);
        check_window("duplicateWindow", self.duplicate_window, found);
        found.within("maxFrame", self.max_frame, Size(1522)..=Size(16_000));
        if self.home_networks.is_empty()
            || self.home_networks.iter().any(|network| network.0.prefix_len() == 0)
        {
            found.refuse(
                "homeNetworks",
                &self.home_networks,
                "rules need an inside and an outside; list the networks that you defend",
            );
        }
        found.within("logs.maxSize", self.logs.max_size, Size(1 << 20)..=Size(1 << 40));
        found.within("logs.files", self.logs.files, 2..=100);
        self.history.check(found);
        self.forward.check(found);
    }
}
