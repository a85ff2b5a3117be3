//! The way from a session to its monitor, as the machine's links are now.

use crate::{load::Target, options::Session, options::Tap, options::Vxlan, topology};
use anyhow::{Context, Result};
use vpnguard_options::{Name, Problem, TUN};
use vpnguard_service::links::{self, Device, Devices};

/// An Ethernet header and one VLAN tag, which every link allows beyond its MTU.
const HEADERS: u32 = 18;
/// What fits in one UDP datagram beside VXLAN's header.
const LONGEST_VXLAN: u32 = 65_000;
/// Kinds of interface that hand a frame to a cable, or to a link on this machine that we can trace.
const PLAIN: [&str; 11] =
    ["", "bond", "bridge", "dsa", "dummy", "ipvlan", "macvlan", "macvtap", "tun", "veth", "vlan"];

/// The option that names the link, and the link.
pub fn link<'a>(tap: &'a Tap, session: &'a Session) -> Option<(&'static str, &'a str)> {
    match &session.to.vxlan {
        Some(vxlan) => vxlan.link(tap.site.as_ref()).map(|link| ("to.vxlan.via", link)),
        None => session.to.interface.as_ref().map(|link| ("to.interface", link.as_str())),
    }
}

fn problem(name: &Name, (option, link): (&str, &str), remedy: &str) -> Problem {
    Problem::new(&format!("tap.sessions.{name}.{option}"), &link, remedy)
}

/// On a gateway: why a session that the options allow would still show on the WAN.
pub fn danger(tap: &Tap, name: &Name, session: &Session, devices: &Devices) -> Option<Problem> {
    let site = tap.site.as_ref()?;
    let mut wans = site.wans.iter().map(|wan| wan.as_str());
    let Some(link) = link(tap, session) else {
        return Some(Problem::at(
            &format!("tap.sessions.{name}.to.vxlan.remote"),
            "it is in no site's subnets; set to.vxlan.via",
        ));
    };
    if link.1 == TUN {
        let carrying = Vec::from_iter(wans.flat_map(|wan| topology::beneath(devices, wan)));
        let source =
            session.sources.iter().find(|source| carrying.iter().any(|name| *name == source.as_str()))?;
        return Some(problem(
            name,
            ("sources", source.as_str()),
            "it carries the tunnel that its copies would take; remove it",
        ));
    }
    let device = devices.named(link.1)?;
    // VXLAN is routed, so it keeps to the LAN even on a cable that the WAN shares. A raw frame need not.
    let why = if !(site.is_lan(link.1) && session.to.vxlan.is_some())
        && wans.any(|wan| topology::are_joined(devices, link.1, wan))
    {
        "it shares a link with the WAN"
    } else if !device.is_ethernet() || !PLAIN.contains(&device.kind()) {
        "it is a tunnel, which may run over the WAN"
    } else {
        return None;
    };
    Some(problem(name, link, &format!("{why}, and copies are LAN plaintext; name a monitoring link")))
}

fn vxlan_words(vxlan: &Vxlan, link: Option<&str>) -> String {
    let Vxlan { remote, vni, port, .. } = vxlan;
    let local = vxlan.local.map(|local| format!(" local {local}")).unwrap_or_default();
    let link = link.map(|link| format!(" dev {link}")).unwrap_or_default();
    // One source port keeps the copies in order. It is the first of this range.
    format!(
        "type vxlan id {vni} remote {remote} dstport {port} srcport 49152 49153 ttl 64 nolearning{local}{link}"
    )
}

/// Makes the session's VXLAN device if it needs one.
pub fn target(tap: &Tap, name: &Name, session: &Session, devices: &mut Devices) -> Result<Target> {
    danger(tap, name, session, devices).map_or(Ok(()), Err)?;
    let link = link(tap, session);
    if let Some(link) = link {
        let missing = || problem(name, link, "there is no such interface; use the name that `ip link` shows");
        let device = devices.named(link.1).ok_or_else(missing)?;
        if session.to.vxlan.is_none() {
            let target = Target { interface: device.index, longest: device.mtu + HEADERS };
            return device.is_ethernet().then_some(target).ok_or_else(|| {
                problem(name, link, "it is no Ethernet link; name one, or use to.vxlan").into()
            });
        }
    }
    let vxlan = session.to.vxlan.as_ref().context("a valid session has a destination")?;
    let device = devices.ensure(&vxlan.device(), &vxlan_words(vxlan, link.map(|(_, link)| link)));
    Ok(Target { interface: device.context("cannot make its VXLAN device")?.index, longest: LONGEST_VXLAN })
}

/// The VXLAN driver reports no failure to find the next hop, so this asks the kernel.
pub fn unreachable(vxlan: &Vxlan, link: Option<&Device>) -> Option<String> {
    let remote = vxlan.remote.to_string();
    let over = link.iter().flat_map(|link| ["oif", &link.name]);
    let routes =
        links::query(&Vec::from_iter(["route", "get", &remote].into_iter().chain(over))).unwrap_or_default();
    let Some(route) = routes.first() else { return Some(format!("there is no route to {remote}")) };
    let (hop, link) = (route["gateway"].as_str().unwrap_or(&remote), route["dev"].as_str()?);
    let failed =
        links::query(&["neighbour", "show", hop, "dev", link, "nud", "failed", "nud", "incomplete"]).ok()?;
    (!failed.is_empty()).then(|| format!("{hop} does not answer on {link}, so copies are lost uncounted"))
}
