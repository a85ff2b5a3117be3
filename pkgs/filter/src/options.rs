//! The options of the flood and scan filter, and their rules.

use vpnguard_options::{File, FilePath, Findings, Interface, MILLISECOND, Network, Rate, SECOND, Section};
use vpnguard_options::{Site, Span, TUN, choices, options};

const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const BURST: Span = Span(500 * MILLISECOND);
pub const LONGEST_BAN: Span = Span(8760 * HOUR);
const MAX_INTERFACES: usize = 64;

options! {
    Filter {
        enable: bool = false,
        interfaces: Vec<Interface> = Vec::new(),
        mode: XdpMode = XdpMode::Auto,
        monitor_only: bool = false,
        drop_malformed: bool = true,
        syn_cookies: bool = true,
        allow: Vec<Network> = Vec::new(),
        allow_files: Vec<FilePath> = Vec::new(),
        protect: Vec<Network> = Vec::new(),
        deny: Vec<Network> = Vec::new(),
        deny_files: Vec<FilePath> = Vec::new(),
        limits: Limits = Limits::default(),
        scan: Scan = Scan::default(),
        bans: Bans = Bans::default(),
        remember: Remember = Remember::default(),
        tables: Tables = Tables::default(),
        events_per_minute: u32 = 60,
        /// The gateway whose WAN it filters.
        #[serde(skip)]
        site: Option<Site> = None,
        #[serde(skip)]
        has_tunnels: bool = false,
    }
    Limits {
        connections: ConnectionLimit = ConnectionLimit::default(),
        source: SourceLimit = SourceLimit::default(),
        prefix: PrefixLimit = PrefixLimit::default(),
        unknown: UnknownLimit = UnknownLimit::default(),
        cookies: CookieLimit = CookieLimit::default(),
    }
    ConnectionLimit { packets_per_second: u32 = 2_000_000, rate: Rate = Rate(25_000_000_000), burst: Span = BURST }
    SourceLimit { packets_per_second: u32 = 15_000, rate: Rate = Rate(150_000_000), burst: Span = BURST }
    PrefixLimit {
        packets_per_second: u32 = 30_000,
        rate: Rate = Rate(300_000_000),
        burst: Span = BURST,
        ipv4_length: u32 = 24,
        ipv6_length: u32 = 48,
    }
    UnknownLimit { packets_per_second: u32 = 50_000, rate: Rate = Rate(500_000_000), burst: Span = BURST }
    CookieLimit { packets_per_second: u32 = 1_000_000, rate: Rate = Rate(600_000_000), burst: Span = BURST }
    Scan { enable: bool = true, ports: u32 = 20, hosts: u32 = 16, window: Span = Span(5 * MINUTE) }
    Bans {
        flood_after: Span = Span(2 * SECOND),
        time: Span = Span(5 * MINUTE),
        growth: u32 = 4,
        max_time: Span = Span(24 * HOUR),
        forget: Span = Span(24 * HOUR),
    }
    Remember { clients: Span = Span(6 * HOUR), tcp: Span = Span(3 * HOUR), udp: Span = Span(2 * MINUTE) }
    Tables {
        sources: u32 = 65_536,
        prefixes: u32 = 16_384,
        flows: u32 = 131_072,
        clients: u32 = 65_536,
        bans: u32 = 65_536,
    }
}

/// One of `limits`, whichever it is.
#[derive(Clone, Copy)]
pub struct Limit {
    pub name: &'static str,
    pub packets_per_second: u32,
    pub rate: Rate,
    pub burst: Span,
}

impl Limits {
    pub fn all(&self) -> [Limit; 5] {
        macro_rules! each {
            ($($name:ident),*) => {[$(Limit {
                name: stringify!($name),
                packets_per_second: self.$name.packets_per_second,
                rate: self.$name.rate,
                burst: self.$name.burst,
            }),*]};
        }
        each!(connections, source, prefix, unknown, cookies)
    }
}

impl Tables {
    pub fn all(&self) -> [(&'static str, u32); 5] {
        let Self { sources, prefixes, flows, clients, bans } = *self;
        [("sources", sources), ("prefixes", prefixes), ("flows", flows), ("clients", clients), ("bans", bans)]
    }
}

impl Filter {
    /// A gateway gives strangers no answer, and none at a time that its LAN could move.
    pub fn wants_cookies(&self) -> bool {
        self.syn_cookies && (!self.has_tunnels || self.site.as_ref().is_some_and(|site| site.shares_wan))
    }

    fn check_interfaces(&self, found: &mut Findings) {
        if !(1..=MAX_INTERFACES).contains(&self.interfaces.len()) {
            let remedy = format!("list from 1 to {MAX_INTERFACES} interfaces, such as [ \"wan0\" ]");
            return found.refuse("interfaces", &self.interfaces, remedy);
        }
        for (index, name) in self.interfaces.iter().enumerate() {
            let remedy = if ["lo", TUN].contains(&name.as_str()) {
                "this interface is reserved; name a network port"
            } else if self.interfaces[..index].contains(name) {
                "it is listed twice; remove one"
            } else if self.site.as_ref().is_some_and(|site| site.is_lan(name.as_str())) {
                "the LAN would share the WAN's budget, and could signal by using it up; remove the LAN"
            } else {
                continue;
            };
            found.refuse(&format!("interfaces[{index}]"), name, remedy);
        }
    }
}

impl Section for Filter {
    const NAME: &'static str = "filter";

    fn check(&mut self, file: &File, found: &mut Findings) {
        let site = Site::of(file);
        if let Ok(Some(site)) = &site {
            self.interfaces
                .extend(self.interfaces.is_empty().then(|| site.wans.clone()).into_iter().flatten());
            self.site = site.wans.iter().any(|wan| self.interfaces.contains(wan)).then(|| site.clone());
        }
        // A gateway whose options are broken may still be running on its old ones.
        self.has_tunnels = self.site.is_some() || site.is_err();
        self.check_interfaces(found);
        for Limit { name, packets_per_second, rate, burst } in self.limits.all() {
            found.within(&format!("limits.{name}.packetsPerSecond"), packets_per_second, 1..=50_000_000);
            found.within(&format!("limits.{name}.rate"), rate, Rate(1000)..=Rate(400_000_000_000));
            // The kernel's cheap clock moves in steps of up to 10 ms.
            found.within(&format!("limits.{name}.burst"), burst, Span(20 * MILLISECOND)..=Span(HOUR));
        }
        let Limits { source, prefix, unknown, .. } = &self.limits;
        if source.packets_per_second >= unknown.packets_per_second || source.rate >= unknown.rate {
            let remedy = "one source can shut out all newcomers; keep limits.source under this";
            found.warn("limits.unknown", unknown, remedy);
        }
        found.within("limits.prefix.ipv4Length", prefix.ipv4_length, 1..=32);
        found.within("limits.prefix.ipv6Length", prefix.ipv6_length, 1..=64);
        found.within("scan.ports", self.scan.ports, 2..=100);
        found.within("scan.hosts", self.scan.hosts, 2..=100);
        found.within("bans.floodAfter", self.bans.flood_after, Span(0)..=Span(HOUR));
        found.within("bans.growth", self.bans.growth, 1..=100);
        found.within("bans.maxTime", self.bans.max_time, self.bans.time.min(LONGEST_BAN)..=LONGEST_BAN);
        found.within("eventsPerMinute", self.events_per_minute, 0..=10_000);
        let Remember { clients, tcp, udp } = self.remember;
        let (Bans { time, forget, .. }, window) = (&self.bans, self.scan.window);
        let spans = [("scan.window", window), ("bans.time", *time), ("bans.forget", *forget)];
        for (path, span) in spans.into_iter().chain([
            ("remember.clients", clients),
            ("remember.tcp", tcp),
            ("remember.udp", udp),
        ]) {
            found.within(path, span, Span(SECOND)..=LONGEST_BAN);
        }
        for (name, size) in self.tables.all() {
            found.within(
                &format!("tables.{name}"),
                size,
                if matches!(name, "bans" | "clients") { 1 } else { 1024 }..=1 << 24,
            );
        }
        if self.monitor_only {
            found.warn("monitorOnly", &true, "nothing is dropped; set it to false to enforce the verdicts");
        }
    }
}

choices! {
    XdpMode: "\"auto\", \"native\" or \"generic\"", Auto = "auto", Native = "native", Generic = "generic";
}
