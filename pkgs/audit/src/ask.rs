//! The insider's partner on the WAN. It only asks, since the capture holds both question and answer.

use crate::{forge, forge::Line, questions, questions::Kind, questions::Parties, run::sleep_until};
use anyhow::{Context, Result, ensure};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{net::IpAddr, sync::atomic::Ordering};
use vpnguard_options::{Nanos, SECOND, Span};
use vpnguard_service::{lifecycle, links, links::Devices, log};
use vpnguard_sys::{craft, now};

#[derive(clap::Args)]
pub struct Options {
    /// The gateway's WAN address, on this machine's own link. Name one of each family, if it has both
    #[arg(long, value_name = "ADDRESS", required = true)]
    gateway: Vec<IpAddr>,
    /// The WAN address of one of its peers, which some questions claim to come from
    #[arg(long, value_name = "ADDRESS", required = true)]
    peer: Vec<IpAddr>,
    /// When to stop [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = vpnguard_options::argument::<Span>)]
    duration: Option<Span>,
}

fn reach(gateway: IpAddr, peers: &[IpAddr]) -> Result<(Parties, Line, socket2::Socket)> {
    let route = links::query(&["route", "get", &gateway.to_string()])?.pop().unwrap_or_default();
    let (devices, interface) = (Devices::read()?, route["dev"].as_str().unwrap_or_default());
    let device = devices.named(interface).filter(|device| device.is_ethernet());
    let mut mac = [0; 6];
    let has_mac =
        device.is_some_and(|device| hex::decode_to_slice(device.address.replace(':', ""), &mut mac).is_ok());
    ensure!(
        has_mac && route["gateway"].is_null() && route["type"].is_null(),
        "it is no neighbour of this machine; ask from one that has an address on the gateway's WAN link"
    );
    let asker =
        route["prefsrc"].as_str().unwrap_or_default().parse().context("this machine has no address there")?;
    let peer = peers.iter().copied().find(|peer| peer.is_ipv6() == gateway.is_ipv6());
    let (line, outlet) =
        Line::raw(gateway).and_then(|line| Ok((line, craft::outlet(interface)?))).context("run as root")?;
    ensure!(peer != Some(gateway), "it is the --peer too; give --peer the address of another site's gateway");
    // The kernel looks its neighbour up for this.
    line.send(&forge::packet(asker, gateway, 64, forge::UDP, forge::datagram(9, 9, &[])));
    let is_there = |_| {
        sleep_until(now() + SECOND / 10);
        let neighbours = links::query(&["neighbour", "show", "to", &gateway.to_string()]).unwrap_or_default();
        neighbours.iter().any(|one| one["lladdr"].is_string())
    };
    ensure!(
        (0..30).any(is_there),
        "nothing on {interface} has that address; check it, and that the gateway runs"
    );
    Ok((Parties { gateway, peer, asker, mac }, line, outlet))
}

pub fn run(options: &Options) -> Result<()> {
    let mut families = [None, None];
    for &gateway in &options.gateway {
        let reached = reach(gateway, &options.peer).with_context(|| format!("--gateway {gateway}"))?;
        let earlier = families[usize::from(gateway.is_ipv6())].replace(reached);
        ensure!(earlier.is_none(), "--gateway {gateway}: name at most one IPv4 and one IPv6 address");
    }
    let (stop, mut random, start) = (lifecycle::interruption()?, StdRng::from_os_rng(), now());
    let kinds = Kind::all()
        .filter_map(|kind| Some((start, 0_u16, kind, families[usize::from(kind.is_ipv6)].as_ref()?)));
    let (mut kinds, end) =
        (Vec::from_iter(kinds), options.duration.map_or(Nanos::MAX, |span| start + span.0));
    log!("asking {} kinds of question; stop this when `vpnguard audit send` is done", kinds.len());
    let mut decoyed = 0;
    while !stop.load(Ordering::Relaxed)
        && let Some((due, serial, kind, (parties, line, outlet))) = kinds.iter_mut().min_by_key(|one| one.0)
        && *due < end
    {
        sleep_until(*due);
        if now() > decoyed + SECOND {
            let _ = outlet.send(&questions::decoy(parties.mac));
            decoyed = now();
        }
        match kind.build(*serial, parties) {
            Some(frame) if kind.is_arp() => drop(outlet.send(&frame)),
            Some(packet) => line.send(&packet),
            None => {}
        }
        // Uneven, so that no kind keeps one place in a slot.
        *due = now() + (random.random_range(0.5..1.5) * SECOND as f64 / kind.per_second()) as Nanos;
        *serial = serial.wrapping_add(1);
    }
    Ok(())
}
