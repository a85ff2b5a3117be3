//! From the tap's options to a loaded program.

use crate::options::{Direction, Session, Tap};
use crate::{program, program::types, rules::Table, topology};
use anyhow::Result;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::path::Path;
use vpnguard_bpf::Hook;
use vpnguard_options::{SECOND, copies};
use vpnguard_service::{findings, links::Device, links::Devices};

/// Where the program puts its copies.
#[derive(Clone, Copy, PartialEq)]
pub struct Target {
    /// 0 is its buffer for captures.
    pub interface: u32,
    /// The longest frame that fits.
    pub longest: u32,
}

/// The Ethernet links that a session names or matches.
pub fn sources<'a>(tap: &Tap, session: &Session, devices: &'a Devices) -> Vec<&'a Device> {
    let wan = Vec::from_iter(
        tap.site.iter().flat_map(|site| &site.wans).flat_map(|wan| topology::beneath(devices, wan.as_str())),
    );
    let is_source = |device: &&Device| {
        let is_wan = wan.iter().any(|name| *name == device.name);
        let only_by_name = is_wan || device.is_ours() || tap.is_destination(&device.name);
        session
            .sources
            .iter()
            .any(|source| source.matches(&device.name) && (source.is_name() || !only_by_name))
    };
    devices.0.iter().filter(|device| device.is_ethernet()).filter(is_source).collect()
}

fn settings(tap: &Tap, session: &Session, target: Target) -> types::settings {
    let mut settings = types::settings {
        seed: StdRng::from_os_rng().random(),
        duplicate_window: if session.has_several_points() { session.duplicate_window.0 } else { 0 },
        finder: findings::HEADER[6..12].iter().fold(0, |mac, &byte| mac << 8 | u64::from(byte)),
        target: target.interface,
        is_vxlan: session.to.vxlan.is_some().into(),
        vlan: session.to.vlan.filter(|_| target.interface != 0).unwrap_or(0).into(),
        mark: copies::MARK,
        truncate: session.truncate.map_or(u32::MAX, |size| size.0 as u32),
        longest: target.longest,
        one_flow_in: session.one_flow_in,
        ..Default::default()
    };
    if let Some(rate) = session.max_rate {
        settings.cap =
            types::limit { packet_cost: 0, byte_cost: ((8 * SECOND) << 16) / rate.0, burst: session.burst.0 };
    }
    for to in tap.sessions.values().map(|session| &session.to) {
        if let Some(vxlan) = &to.vxlan {
            settings.receivers[settings.receiver_count as usize] = types::receiver {
                address: vpnguard_bpf::words(vxlan.remote.0),
                ipv6: vxlan.remote.0.is_ipv6().into(),
                port: vxlan.port.into(),
            };
            settings.receiver_count += 1;
        } else if let Some(vlan) = to.vlan {
            settings.tags[settings.tag_count as usize] = vlan.into();
            settings.tag_count += 1;
        }
    }
    settings
}

pub fn load(tap: &Tap, session: &Session, target: Target, folder: Option<&Path>) -> Result<program::Program> {
    let table = Table::compile(&session.rules);
    let layout = types::layout {
        fields: table.fields.map(|(start, steps)| types::search { start, steps }),
        mask: table.words.len() as u32 - 1,
        words: table.width as u32,
        copies_unmatched: table.copies_unmatched.into(),
    };
    program::Program::load(folder, settings(tap, session, target), layout, &table.words)
}

/// What goes on each source: its role, its hook and its program.
pub fn points<'a>(
    session: &Session,
    loaded: &'a program::Program,
) -> Vec<(&'static str, Hook, &'a std::os::fd::OwnedFd)> {
    let ingress =
        (session.direction != Direction::Egress).then_some(("tap-in", Hook::Ingress, &loaded.ingress));
    let egress =
        (session.direction != Direction::Ingress).then_some(("tap-out", Hook::Egress, &loaded.egress));
    ingress.into_iter().chain(egress).collect()
}
