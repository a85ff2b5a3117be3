//! Rules that span several options. Those about leakage are in `vpnguard_tunnel`.

use super::sets::{Gateway, MAX_SUBNETS, MAX_THREADS};
use super::{failover_rules, identity::Name, inside_rules};
use ipnet::IpNet;
use std::{collections::BTreeMap, net::IpAddr, sync::LazyLock};
use vpnguard_options::{File, Findings, MICROSECOND, MILLISECOND, Management, Metrics, SECOND};
use vpnguard_options::{Section, Span, Subnet};
use vpnguard_tunnel::{MAX_PEERS, REVIEW_INTERVAL, outbound::options::Pacer, terms::Terms};

/// Well within what the port lock's table of owners holds.
const ALL_SUBNETS: usize = 1 << 16;

impl Section for Gateway {
    const NAME: &'static str = "gateway";

    fn check(&mut self, file: &File, found: &mut Findings) {
        // A fault in these must not keep the firewall down. It then closes all that they could have closed.
        let is_misspelt = !file.unknown_sections().is_empty();
        let management = Management::of(file).map_err(|problem| found.warnings.push(problem));
        self.seals_all = is_misspelt || management.is_err();
        self.management = management.unwrap_or_default();
        self.metrics = Metrics::of(file).unwrap_or_else(|problem| {
            found.warnings.push(problem);
            let default = Metrics::default();
            Metrics { enable: true, port: file.peek("/metrics/port").unwrap_or(default.port), ..default }
        });
        self.metrics.enable |= is_misspelt;
        check(self, found);
        Terms::new(self.for_tunnels(), found);
    }
}

fn check(gateway: &Gateway, found: &mut Findings) {
    if gateway.peers.len() > MAX_PEERS {
        return found.require("peers", format!("there are {}; keep to {MAX_PEERS}", gateway.peers.len()));
    }
    let count = gateway.subnets().count();
    if count > ALL_SUBNETS {
        let remedy =
            format!("there are {count} subnets in all; keep to {ALL_SUBNETS}, by listing wider ones");
        return found.require("peers", remedy);
    }
    if gateway.peers.is_empty() {
        found.warn("peers", &gateway.peers, "the LAN can reach nothing; add a peer");
    }
    subnets(gateway, found);
    if gateway.lan.subnets.len() <= MAX_SUBNETS {
        inside_rules::check(gateway, found);
        failover_rules::check(gateway, found);
    }
    credentials(gateway, found);
    timing(gateway, found);
}

fn subnets(gateway: &Gateway, found: &mut Findings) {
    let peers = gateway.peers.iter().map(|(name, peer)| (format!("peers.{name}.subnets"), &peer.subnets));
    let mut all: Vec<(Subnet, String)> = Vec::new();
    for (path, subnets) in std::iter::once(("lan.subnets".into(), &gateway.lan.subnets)).chain(peers) {
        if !(1..=MAX_SUBNETS).contains(&subnets.len()) {
            found.refuse(&path, subnets, format!("list from 1 to {MAX_SUBNETS} subnets"));
            continue;
        }
        for (index, subnet) in subnets.iter().enumerate() {
            let (path, network) = (format!("{path}[{index}]"), subnet.0.trunc());
            if network != subnet.0 {
                found.refuse(&path, subnet, format!("this is a host's address; write \"{network}\""));
            } else if is_unroutable(network) {
                found.refuse(&path, subnet, "loopback, link-local and multicast are not routed; remove it");
            }
            all.push((Subnet(network), path));
        }
    }
    // In sorted order, a subnet that lies inside another follows it.
    all.sort_by_key(|(subnet, _)| (!subnet.is_default(), *subnet));
    let mut outer: Option<&(Subnet, String)> = None;
    for entry @ (subnet, path) in &all {
        match outer.filter(|(o, _)| o.is_default() == subnet.is_default() && o.0.contains(&subnet.0)) {
            Some((other, owner)) => {
                found.refuse(
                    path,
                    subnet,
                    format!("it overlaps {other} in {owner}; give each address one owner"),
                );
            }
            None => outer = Some(entry),
        }
    }
    for (name, peer) in &gateway.peers {
        if let Some(port) = peer.port.filter(|&port| port == 0 || peer.endpoint.is_none()) {
            found.refuse(
                &format!("peers.{name}.port"),
                &port,
                "write the forwarded port, and its router as the endpoint",
            );
        }
        for (index, endpoint) in peer.endpoints().enumerate() {
            let Ok(address) = endpoint.as_str().parse::<IpAddr>() else { continue };
            let before = all.partition_point(|(s, _)| s.is_default() || s.0.network() <= address);
            let nearest = all[..before].last();
            if let Some((subnet, owner)) = nearest.filter(|(s, _)| !s.is_default() && s.0.contains(&address))
            {
                let remedy = format!("it lies in {subnet} of {owner}; write the peer's address on the WAN");
                let option = if index == 0 { "endpoint" } else { "moreEndpoints" };
                found.refuse(&format!("peers.{name}.{option}"), &address, remedy);
            }
        }
    }
}

fn is_unroutable(network: IpNet) -> bool {
    static SPECIAL: LazyLock<[IpNet; 6]> = LazyLock::new(|| {
        ["127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::1/128", "fe80::/10", "ff00::/8"]
            .map(|text| text.parse().expect("it is a subnet"))
    });
    SPECIAL.iter().any(|special| special.contains(&network))
}

fn credentials(gateway: &Gateway, found: &mut Findings) {
    let mut secrets = Vec::new();
    if let Some(files) = &gateway.certificate {
        let key = files.key_file.as_ref().map_or(("certFile", &files.cert_file), |file| ("keyFile", file));
        let all = [key].into_iter().chain(files.password_file.iter().map(|file| ("passwordFile", file)));
        secrets.extend(all.map(|(option, file)| (format!("certificate.{option}"), file)));
    }
    secrets.extend(
        gateway.wan.pppoe.iter().map(|pppoe| ("wan.pppoe.passwordFile".into(), &pppoe.password_file)),
    );
    let mut ids = BTreeMap::from_iter(gateway.id.iter().map(|id| (&id.name, "id".into())));
    let mut shared = BTreeMap::new();
    for (name, peer) in &gateway.peers {
        let path = |option: &str| format!("peers.{name}.{option}");
        match (&peer.psk_file, &gateway.certificate) {
            (Some(file), _) => {
                secrets.push((path("pskFile"), file));
                if let Some(other) = shared.insert(file, name) {
                    let remedy =
                        format!("peer {other} has this key too and could pose as {name}; give each its own");
                    found.warn(&path("pskFile"), file, remedy);
                }
            }
            (None, None) => {
                found.require(&path("pskFile"), "set it, or set gateway.certificate to use certificates")
            }
            (None, Some(_)) if peer.id.is_none() => {
                found.require(&path("id"), "set it to a name in the peer's certificate, or set pskFile");
            }
            (None, Some(_)) => {
                if peer.id.iter().any(|id| matches!(&id.name, Name::Plain(text) if text.contains('='))) {
                    let remedy =
                        "no certificate has such a subject; copy it from `openssl x509 -noout -subject`";
                    found.refuse(&path("id"), &peer.id, remedy);
                }
            }
        }
        if let Some(id) = &peer.id
            && let Some(other) = ids.insert(&id.name, path("id"))
        {
            found.refuse(&path("id"), id, format!("this is also {other}; give each site its own"));
        }
    }
    if let Some((name, _)) = gateway.peers.iter().find(|(_, peer)| peer.id.is_some() && gateway.id.is_none())
    {
        found.require(
            "id",
            format!("peers.{name}.id is set, so set this to the name that {name} knows us by"),
        );
    }
    if let Some(files) =
        gateway.certificate.as_ref().filter(|_| gateway.peers.values().all(|peer| peer.psk_file.is_some()))
    {
        found.warn(
            "certificate.certFile",
            &files.cert_file,
            "no peer uses it, since each has a pskFile; remove those",
        );
    }
    for (path, file) in secrets {
        if file.as_str().starts_with("/nix/store/") {
            found.refuse(
                &path,
                file,
                "everyone can read the Nix store; name a run-time path such as /run/secrets/...",
            );
        }
    }
}

fn timing(gateway: &Gateway, found: &mut Findings) {
    let (pacer, ike) = (&gateway.pacer, &gateway.ike);
    found.within("queue.delay", gateway.queue.delay, Span(5 * MILLISECOND)..=Span(SECOND));
    found.within("ike.rekeyInterval", ike.rekey_interval, Span(SECOND)..=Span(86_400 * SECOND));
    found.within("ike.rekeyGrace", ike.rekey_grace, Span(2 * SECOND)..=Span(3600 * SECOND));
    if let Some(grace) = ike.rotation_grace {
        found.within("ike.rotationGrace", grace, Span(0)..=Span(168 * 3600 * SECOND));
    }
    found.within("rollback.timeout", gateway.rollback.timeout, Span(10 * SECOND)..=Span(86_400 * SECOND));
    found.within("pacer.spin", pacer.spin, Span(0)..=Span(2 * MILLISECOND));
    found.within("pacer.turn", pacer.turn, Span(0)..=Span(MILLISECOND));
    if let Some(cpu) = pacer.cpu {
        found.within("pacer.cpu", cpu, 0..=1023);
    }
    found.within("workers", gateway.workers, 1..=MAX_THREADS);
    let distinct = std::collections::BTreeSet::from_iter(pacer.cpus().filter(|&cpu| cpu <= 1023)).len();
    if !pacer.more_cpus.is_empty()
        && (distinct != 1 + pacer.more_cpus.len() || distinct > MAX_THREADS as usize)
    {
        let remedy = format!("set pacer.cpu, and list here up to {} other cores, each once", MAX_THREADS - 1);
        found.refuse("pacer.moreCpus", &pacer.more_cpus, remedy);
    }
    if !(50 * MICROSECOND..=5 * MILLISECOND).contains(&pacer.tick.0)
        || !REVIEW_INTERVAL.is_multiple_of(pacer.tick.0)
    {
        let remedy = format!(
            "choose a time from 50us to 5ms that divides {}, such as \"250us\"",
            Span(REVIEW_INTERVAL)
        );
        found.refuse("pacer.tick", &pacer.tick, remedy);
    } else if pacer.jitter() >= pacer.tick {
        found.refuse("pacer.jitter", &pacer.jitter, format!("keep it under pacer.tick, {}", pacer.tick));
    } else if pacer.spin >= pacer.tick {
        let remedy = format!("the pacer would never sleep; keep it under pacer.tick, {}", pacer.tick);
        found.refuse("pacer.spin", &pacer.spin, remedy);
    }
    if !gateway.has_unshaped() && !pacer.waive_timing {
        hiding(pacer, found);
    }
}

/// Settings that would let the LAN's load show.
fn hiding(pacer: &Pacer, found: &mut Findings) {
    let mut refuse = |option: &str, value: Span, remedy: &str| {
        let remedy =
            format!("the LAN's load would show in the timing of cells; {remedy}, or set pacer.waiveTiming");
        found.refuse(&format!("pacer.{option}"), &value, remedy);
    };
    if pacer.tick.0 < 250 * MICROSECOND {
        return refuse("tick", pacer.tick, "choose \"250us\" or more");
    }
    if pacer.jitter().0 < 200 * MICROSECOND {
        refuse("jitter", pacer.jitter(), "choose \"200us\" or more");
    }
    if pacer.spin.0 < 50 * MICROSECOND || 2 * pacer.spin.0 > pacer.tick.0 {
        refuse("spin", pacer.spin, "choose from \"50us\" to half of pacer.tick");
    }
    if pacer.turn.0 < 50 * MICROSECOND {
        refuse("turn", pacer.turn, "choose \"50us\" or more");
    }
}
