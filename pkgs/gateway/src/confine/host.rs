//! What the gateway needs of the machine beyond rules and routes, and noticing when it is not so.

use super::firewall::NEIGHBOURS;
use crate::options::{failover::Standby, links::LanLink, links::PPP, values::Ipv4};
use crate::{options::sets::Gateway, status::Cause, status::Trouble};
use anyhow::{Context, Result};
use serde_json::json;
use std::{fs, net::IpAddr};
use vpnguard_options::{Interface, Problem};
use vpnguard_service::links::{self, Device, Devices};
use vpnguard_sys::features;

/// Well above what the firewall lets the LAN create, stale entries included.
const NEIGHBOUR_ROOM: u32 = 8 * NEIGHBOURS;

fn read(setting: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/net/{setting}")).ok()?.trim().parse().ok()
}

fn write(setting: &str, value: u32) -> Result<()> {
    fs::write(format!("/proc/sys/net/{setting}"), value.to_string())
        .with_context(|| format!("cannot set net/{setting}"))
}

fn forwarding_off() -> impl Iterator<Item = &'static str> {
    ["ipv4/ip_forward", "ipv6/conf/all/forwarding"].into_iter().filter(|setting| read(setting) == Some(0))
}

/// Settings that let the number of LAN neighbours decide when the WAN's are forgotten, each with a
/// value that does not. With a first threshold of 0, expiry always runs. Containers have none of them.
fn neighbour_flaws() -> impl Iterator<Item = (String, u32)> {
    let wanted = [(1, 0), (2, NEIGHBOUR_ROOM), (3, 2 * NEIGHBOUR_ROOM)];
    let all = ["ipv4", "ipv6"].into_iter().flat_map(move |family| {
        wanted.map(|(n, value)| (format!("{family}/neigh/default/gc_thresh{n}"), value))
    });
    all.filter(|(setting, wanted)| {
        read(setting).is_some_and(|now| if *wanted == 0 { now > 0 } else { now < *wanted })
    })
}

/// The interfaces beneath the WAN that have a network stack of their own, such as the port of its VLAN.
fn beneath<'a>(
    gateway: &Gateway,
    wan: &Interface,
    devices: &'a Devices,
) -> impl Iterator<Item = &'a Device> + use<'a> {
    let wan = devices.named(wan.as_str()).filter(|_| !gateway.wan.is_shared());
    let parent = |device: &&Device| devices.named(device.parent()?);
    std::iter::successors(wan, parent).skip(1)
}

/// The port lock is not on those, so they would answer ARP and neighbour discovery at once.
fn unsilenced(device: &Device) -> impl Iterator<Item = (String, u32)> {
    let name = &device.name;
    let wanted = [(format!("ipv4/conf/{name}/arp_ignore"), 8), (format!("ipv6/conf/{name}/disable_ipv6"), 1)];
    wanted.into_iter().filter(|(setting, wanted)| read(setting).is_some_and(|now| now != *wanted))
}

/// The best route to a peer is by the first line, so a strict check of the reverse path would drop all that comes by
/// the backup.
fn strict_backup(gateway: &Gateway) -> Option<(String, u32)> {
    let setting = format!("ipv4/conf/{}/rp_filter", gateway.wan.backup.as_ref()?.interface);
    (read(&setting).max(read("ipv4/conf/all/rp_filter")) == Some(1)).then_some((setting, 2))
}

/// The ports under all uplinks.
pub fn wan_ports<'a>(gateway: &'a Gateway, devices: &'a Devices) -> impl Iterator<Item = &'a str> {
    gateway.wan.uplinks().flat_map(|(_, wan)| devices.ports(wan.as_str()))
}

/// Each uplink's addresses, while it has a carrier.
pub fn uplink_addresses(gateway: &Gateway, devices: &Devices) -> Vec<Vec<IpAddr>> {
    let of = |name: &Interface| {
        let device = devices
            .named(name.as_str())
            .filter(|device| device.has_flag("UP") && !device.has_flag("NO-CARRIER"));
        device.into_iter().flat_map(Device::addresses).collect()
    };
    gateway.wan.devices().iter().map(of).collect()
}

/// `flaws` reports what could not be set. An interface that has been given an address is left as it is.
pub fn quieten(gateway: &Gateway, devices: &Devices) {
    let all = gateway.wan.uplinks().flat_map(|(_, wan)| beneath(gateway, wan, devices));
    let idle = all.filter(|device| device.addresses().next().is_none());
    idle.flat_map(unsilenced)
        .chain(neighbour_flaws())
        .chain(strict_backup(gateway))
        .for_each(|(setting, value)| drop(write(&setting, value)));
}

pub fn prepare(gateway: &Gateway) -> Result<()> {
    for setting in
        ["ipv4/fwmark_reflect", "ipv6/fwmark_reflect"].into_iter().filter(|setting| read(setting) == Some(0))
    {
        write(setting, 1)?;
    }
    for setting in forwarding_off() {
        // At 1, a router forgets the routes that it was advertised.
        let wans = gateway.wan.devices();
        for interface in
            wans.iter().map(Interface::as_str).chain(["default"]).filter(|_| setting.starts_with("ipv6"))
        {
            let accept = format!("ipv6/conf/{interface}/accept_ra");
            if read(&accept) == Some(1) {
                write(&accept, 2)?;
            }
        }
        write(setting, 1)?;
    }
    Ok(())
}

const MISSING: &str = "there is no such interface; use the name that `ip link` shows";

/// Each link, with the option that names it.
fn links(gateway: &Gateway) -> impl Iterator<Item = (String, &Interface)> {
    let lans = gateway.lan.all().map(|link| (format!("gateway.{}", link.option()), link.name));
    let partner = gateway.standby.iter().map(|standby| ("standby.interface", &standby.interface));
    lans.chain(gateway.wan.uplinks().chain(partner).map(|(option, name)| (format!("gateway.{option}"), name)))
}

/// A link that `old` does not have, and the machine neither. One that has gone missing must not hold up a reload.
pub fn unknown_link(new: &Gateway, old: &Gateway) -> Option<Problem> {
    let is_new = |name: &Interface| links(old).all(|(_, known)| known != name);
    let (path, name) =
        links(new).find(|(_, name)| is_new(name) && links::index_of(name.as_str()).is_none())?;
    Some(Problem::new(&path, name, MISSING))
}

/// What stops traffic.
pub fn survey(gateway: &Gateway) -> Vec<Trouble> {
    let (all, links, mut faults) = (links(gateway), Devices::read().unwrap_or_default(), Vec::new());
    for (path, name) in all {
        let remedy = match links.named(name.as_str()) {
            None => MISSING,
            Some(link) if !link.has_flag("UP") => "it is down; bring it up",
            Some(link) if link.has_flag("NO-CARRIER") => "it has no carrier; check its cable",
            Some(_) => continue,
        };
        faults.push(Problem::new(&path, name, remedy));
    }
    if let Some(pppoe) = gateway.wan.pppoe.as_ref().filter(|_| links.addresses(PPP).next().is_none()) {
        let remedy =
            "there is no session; check the password and the VLAN, and see the log of vpnguard-pppoe";
        faults.push(Problem::new("gateway.wan.pppoe.user", &pppoe.user, remedy));
    }
    let inner = gateway.lan.subnets.iter().chain(gateway.peers.values().flat_map(|peer| &peer.subnets));
    let wans = gateway.wan.devices();
    let uplinks = gateway.wan.uplinks().zip(&wans);
    for ((option, wan), address) in
        uplinks.flat_map(|(uplink, device)| links.addresses(device.as_str()).map(move |one| (uplink, one)))
    {
        if let Some(subnet) = inner.clone().find(|subnet| !subnet.is_default() && subnet.0.contains(&address))
        {
            let remedy = format!(
                "its address {address} lies in the site subnet {subnet}, so the firewall blocks it; renumber one"
            );
            faults.push(Problem::new(&format!("gateway.{option}"), wan, remedy));
        }
    }
    let off = forwarding_off()
        .map(|setting| format!("{} is 0, so nothing is forwarded; set it to 1", name(setting)));
    let faults = faults.iter().map(|fault| Trouble::new(Cause::Interface, fault));
    let misfits = gateway.lan.all().filter_map(|link| misfit_lan(gateway, &link, &links));
    let misfits = misfits.map(|problem| Trouble::new(Cause::Subnets, problem));
    faults
        .chain(misfits)
        .chain(silent_dhcp(gateway))
        .chain(off.map(|text| Trouble::new(Cause::Forwarding, text)))
        .collect()
}

/// The LAN's hosts can reach only an address of the gateway that lies in `lan.subnets`.
fn misfit_lan(gateway: &Gateway, link: &LanLink, devices: &Devices) -> Option<Problem> {
    let (port, subnets) = (devices.named(link.name.as_str())?, gateway.lan.behind(link.name));
    let written =
        gateway.lan.links.get(link.name).map_or(json!(gateway.lan.subnets), |link| json!(link.subnets));
    // It may carry nothing but VLANs.
    let is_trunk = link.path == "lan" && !gateway.lan.links.is_empty();
    let misfit = |ipv6: bool| {
        let addresses = Vec::from_iter(port.addresses().filter(|address| address.is_ipv6() == ipv6));
        let listed = Vec::from_iter(subnets.iter().filter(|subnet| subnet.addr().is_ipv6() == ipv6));
        let fits = addresses.iter().any(|address| listed.iter().any(|subnet| subnet.contains(address)));
        match addresses.first() {
            _ if fits || listed.is_empty() => None,
            Some(address) => Some(format!(
                "{} has the address {address}, which is in none of them; correct one",
                port.name
            )),
            // Hosts may use a link-local address as their IPv6 router.
            None => {
                (!ipv6 && !is_trunk).then(|| format!("{} has no address in them; give it one", port.name))
            }
        }
    };
    Some(Problem::new(
        &format!("gateway.{}.subnets", link.path),
        &written,
        misfit(false).or_else(|| misfit(true))?,
    ))
}

fn silent_dhcp(gateway: &Gateway) -> Option<Trouble> {
    let link = gateway.lan.all().find(|link| link.dhcp.is_on())?;
    let sockets = fs::read_to_string("/proc/net/udp").ok()?;
    let listens =
        sockets.lines().any(|line| line.split_whitespace().nth(1).is_some_and(|own| own.ends_with(":0043")));
    let remedy = "nothing answers DHCP; start vpnguard-dhcp, or see its log";
    (!listens).then(|| Trouble::new(Cause::Dhcp, Problem::at(&format!("gateway.{}.dhcp", link.path), remedy)))
}

fn name(setting: &str) -> String {
    format!("net.{}", setting.replace('/', "."))
}

/// The LAN and the WAN as two VLANs of one port, for instance.
pub fn shared_port(gateway: &Gateway, devices: &Devices) -> Option<Problem> {
    let outside = Vec::from_iter(wan_ports(gateway, devices));
    let (link, port) = gateway.lan.all().find_map(|link| {
        devices
            .ports(link.name.as_str())
            .into_iter()
            .find(|port| outside.contains(port))
            .map(|port| (link, port))
    })?;
    let remedy = format!(
        "it shares the port {port} with the WAN, so the LAN's frames delay the WAN's; give each its own port"
    );
    Some(Problem::new(&format!("gateway.{}", link.option()), link.name, remedy))
}

/// What sends on the WAN's cable without the pacer.
fn second_voice(gateway: &Gateway, (option, wan): (&str, &Interface), devices: &Devices) -> Option<Problem> {
    let is_tunnel =
        |port: &&str| devices.named(port).is_some_and(|port| !["", "veth", "dsa"].contains(&port.kind()));
    let remedy = match devices.ports(wan.as_str()).into_iter().find(is_tunnel) {
        Some(port) => format!(
            "{port} is carried by software, such as PPP, that the pacer cannot time; name the port itself, with wan.pppoe, or leave that to a router in front"
        ),
        None => format!(
            "{} beneath it answers the WAN at once; take its addresses away, or set wan.shared",
            beneath(gateway, wan, devices).find(|device| unsilenced(device).next().is_some())?.name
        ),
    };
    Some(Problem::new(&format!("gateway.{option}"), wan, remedy))
}

/// On a port that the LAN uses too, a flood could crowd the heartbeats out.
fn crowded_heartbeat(gateway: &Gateway, devices: &Devices) -> Option<Problem> {
    let own = &gateway.standby.as_ref()?.interface;
    let inside = Vec::from_iter(gateway.lan.names().flat_map(|link| devices.ports(link.as_str())));
    let port = devices.ports(own.as_str()).into_iter().find(|port| inside.contains(port))?;
    let remedy = format!(
        "it shares the port {port} with the LAN, which could then cause a failover; give it its own port"
    );
    Some(Problem::new("gateway.standby.interface", own, remedy))
}

/// What would let the LAN move the WAN's frames.
pub fn flaws(gateway: &Gateway, devices: &Devices) -> impl Iterator<Item = String> {
    let flaw = |(setting, value): (String, u32)| {
        format!("the LAN can cause neighbour lookups on the WAN; set {} to {value}", name(&setting))
    };
    shared_port(gateway, devices)
        .or_else(|| gateway.wan.uplinks().find_map(|uplink| second_voice(gateway, uplink, devices)))
        .or_else(|| crowded_heartbeat(gateway, devices))
        .map(|problem| problem.to_string())
        .into_iter()
        .chain(neighbour_flaws().map(flaw))
}

/// The frames that the WAN's card has dropped because the kernel did not take them in time.
pub fn lost_by_card(gateway: &Gateway, devices: &Devices) -> u64 {
    let files = wan_ports(gateway, devices).flat_map(|port| {
        ["missed", "over", "fifo"].map(|kind| format!("/sys/class/net/{port}/statistics/rx_{kind}_errors"))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok()).sum()
}

/// Whether the pacer's core would cut a burst up and deliver each cell. A card sends them at its own speed.
pub fn lacks_card(gateway: &Gateway, devices: &Devices) -> bool {
    let ports = wan_ports(gateway, devices).filter_map(|port| devices.named(port));
    let passes_bursts = |port: &Device| {
        port.gso_max_segs > 1 && features::is_on(&port.name, "tx-udp-segmentation").unwrap_or(false)
    };
    // The kernel cannot cut up a burst of PPPoE frames at all.
    gateway.wan.pppoe.is_some() || ports.filter(|port| port.kind() == "veth").any(|port| !passes_bursts(port))
}

/// Without its address, keepalived would wait for ever. Its options may also be its partner's, left as they were copied.
pub fn unpaired(standby: &Standby, devices: &Devices) -> Option<Problem> {
    let has = |wanted: Ipv4| devices.addresses(standby.interface.as_str()).any(|address| address == wanted.0);
    let remedy = match has(standby.partner) {
        true => "that is the partner's; swap it with standby.partner".into(),
        false => format!("{} lacks this address; give it that", standby.interface),
    };
    (!has(standby.address)).then(|| Problem::new("gateway.standby.address", &standby.address, remedy))
}
