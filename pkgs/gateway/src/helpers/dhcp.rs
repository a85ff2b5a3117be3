//! `vpnguard gateway dhcp` becomes dnsmasq, with no DNS and no privilege but its port.

use crate::options::{failover::Standby, links::LanLink, sets::Gateway, values::Ipv4};
use anyhow::{Context, Result, ensure};
use std::{net::IpAddr, os::unix::process::CommandExt, path::Path, process::Command, thread, time::Duration};
use vpnguard_options::{Problem, SECOND};
use vpnguard_service::{links::Devices, log};

/// Pings would need raw sockets, and answers by unicast the right to change the network.
const ALWAYS: [&str; 8] = [
    "--keep-in-foreground",
    "--conf-file=/dev/null",
    "--pid-file=",
    "--log-facility=-",
    "--port=0",
    "--no-ping",
    "--dhcp-broadcast",
    "--dhcp-lease-max=65536",
];

fn arguments(
    tag: usize,
    link: &LanLink,
    gateway: &Gateway,
    devices: &Devices,
) -> Result<Vec<String>, Problem> {
    let (dhcp, name) = (link.dhcp, link.name);
    let mut nets = devices.named(name.as_str()).into_iter().flat_map(|device| device.links());
    let holds = |net: &ipnet::IpNet| {
        dhcp.range.iter().flat_map(|range| [range.0, range.1]).all(|end| net.contains(&IpAddr::V4(end)))
    };
    let remedy = format!("{name} has no IPv4 address from which to serve that; give it one");
    let net = nets
        .find(|net| net.addr().is_ipv4() && holds(net) && !gateway.is_shared_address(net.addr()))
        .ok_or_else(|| Problem::at(&format!("gateway.{}.dhcp", link.path), remedy))?;
    let mut all = vec![format!("--interface={name}")];
    all.extend(dhcp.relay.map(|server| format!("--dhcp-relay={},{server}", net.addr())));
    // A client can ask for any link's range, unless that is tied to the interface.
    let lease = dhcp.lease_time.0 / SECOND;
    all.extend(dhcp.range.map(|range| {
        // Neither of a pair knows the other's leases.
        let middle = range.0.to_bits().midpoint(range.1.to_bits());
        let (first, last) = match gateway.standby.as_ref().map(Standby::member) {
            None => (range.0, range.1),
            Some(1) => (range.0, middle.into()),
            Some(_) => ((middle + 1).into(), range.1),
        };
        format!("--dhcp-range=tag:{name},set:link{tag},{first},{last},{},{lease}", net.netmask())
    }));
    let listed = |servers: &[Ipv4]| Vec::from_iter(servers.iter().map(Ipv4::to_string)).join(",");
    let domain = dhcp.domain.as_ref().map_or(String::new(), ToString::to_string);
    let shared = gateway.standby.iter().filter_map(|standby| standby.shared.get(name)).flatten();
    let router =
        shared.map(|one| one.0).find(|one| net.contains(one)).map_or(String::new(), |one| one.to_string());
    for (option, value) in [
        ("router", router),
        ("dns-server", listed(&dhcp.dns)),
        ("ntp-server", listed(&dhcp.ntp)),
        ("domain-name", domain),
    ] {
        all.extend(
            (!value.is_empty()).then(|| format!("--dhcp-option=tag:link{tag},option:{option},{value}")),
        );
    }
    all.extend(dhcp.reservations.iter().map(|(mac, address)| format!("--dhcp-host={mac},{address},{lease}")));
    Ok(all)
}

pub fn run(gateway: &Gateway, state: &Path) -> Result<String> {
    let served = Vec::from_iter(gateway.lan.all().filter(|link| link.dhcp.is_on()));
    ensure!(!served.is_empty(), Problem::at("gateway.lan.dhcp", "no link has a range or a relay; set one"));
    // A link may get its address only after this has started.
    let mut said = None;
    let links = loop {
        let devices = Devices::read()?;
        match served
            .iter()
            .enumerate()
            .map(|(tag, link)| arguments(tag, link, gateway, &devices))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(links) => break links,
            Err(problem) if said.as_ref() != Some(&problem) => {
                log!("warning: waiting, since {}", said.insert(problem))
            }
            Err(_) => thread::sleep(Duration::from_millis(500)),
        }
    };
    let leases = format!("--dhcp-leasefile={}", state.join("leases").display());
    // It would refuse the clients that have chosen its partner.
    let alone = gateway.standby.is_none().then_some("--dhcp-authoritative");
    Err(Command::new("dnsmasq").args(ALWAYS).args(alone).arg(leases).args(links.concat()).exec())
        .context("cannot run dnsmasq; put it on PATH")
}
