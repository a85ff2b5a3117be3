//! Keeps the port lock on the WAN, the LAN and the tunnels' device. Its links are pinned, and outlive the daemon.
//!
//! - An interface is locked once it has the name in the options, and stays locked under any other name.
//! - It is let go only when the options name another.
//! - One that is locked as the WAN never becomes the LAN by taking its name, nor one LAN link another.

use super::{programs::Guarded, programs::Programs};
use crate::options::sets::Gateway;
use anyhow::{Context, Result};
use std::os::{fd::AsFd, fd::BorrowedFd, unix::fs::PermissionsExt};
use std::{fs, path::Path, path::PathBuf, sync::Arc};
use vpnguard_bpf::{Hook, Link, pin_folder, program_id};
use vpnguard_options::{Problem, TUN};
use vpnguard_service::{lifecycle::lock, links, links::Devices, tool};

/// The interface groups by which the firewall knows the ports, whatever their names.
pub const LAN_GROUP: u32 = 30310;
pub const WAN_GROUP: u32 = 30311;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Wan,
    Lan,
    Tun,
}

struct Locked {
    side: Side,
    /// What it was called when it was locked.
    name: String,
    index: u32,
    pin: PathBuf,
}

pub struct PortLock {
    pub programs: Arc<Programs>,
    folder: PathBuf,
    /// Only the daemon's programs hand it their drafts, so no other process may replace them.
    replaces: bool,
    locked: Vec<Locked>,
    /// Names that lead to the wrong port.
    pub faults: Vec<String>,
}

impl Side {
    fn word(self) -> &'static str {
        ["wan", "lan", "tun"][self as usize]
    }

    /// The interface's index follows. A pin's name cannot hold a dot, which an interface's can.
    fn pin_prefix(self, name: &str) -> String {
        format!("link-{}-{}-", self.word(), name.replace('.', "+"))
    }

    fn program(self, programs: &Programs) -> BorrowedFd<'_> {
        [&programs.wan, &programs.lan, &programs.tun][self as usize].as_fd()
    }
}

fn wanted(gateway: &Gateway) -> Vec<(Side, &str)> {
    let lans = gateway.inside_links().into_iter().map(|link| (Side::Lan, link.as_str()));
    gateway
        .wan
        .uplinks()
        .map(|(_, name)| (Side::Wan, name.as_str()))
        .chain(lans)
        .chain([(Side::Tun, TUN)])
        .collect()
}

fn program_at(pin: &Path) -> Option<u32> {
    Link::open(pin).ok()?.program()
}

impl PortLock {
    pub fn load(folder: PathBuf, replaces: bool) -> Result<Self> {
        let programs = Arc::new(Programs::load()?);
        Ok(Self { programs, folder, replaces, locked: Vec::new(), faults: Vec::new() })
    }

    /// Whether each link is still there. One whose interface has gone is not missed.
    pub fn holds(&self) -> bool {
        let is_ours = |one: &Locked| program_at(&one.pin) == program_id(one.side.program(&self.programs));
        let exists = |one: &&Locked| links::exists(one.index);
        self.faults.is_empty() && self.locked.iter().filter(exists).all(is_ours)
    }

    pub fn converge(&mut self, gateway: &Gateway, devices: &Devices) -> Result<()> {
        pin_folder(&self.folder)?;
        let turn = fs::File::open(&self.folder)?;
        turn.lock()?;
        // What this process knows survives the loss of the pins.
        let mut pins = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()));
        pins.retain(|pin| program_at(pin).is_some() || fs::remove_file(pin).is_err());
        pins.extend(self.locked.iter().map(|one| one.pin.clone()).filter(|pin| !pin.exists()));
        let (mut locked, mut released, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let wanted = wanted(gateway);
        for pin in pins {
            let file = pin.file_name().unwrap_or_default().to_string_lossy();
            let Some(index) = file.rsplit('-').next().and_then(|index| index.parse().ok()) else { continue };
            match wanted.iter().find(|(side, name)| file == format!("{}{index}", side.pin_prefix(name))) {
                Some(&(side, name)) if links::exists(index) => {
                    locked.push(Locked { side, name: name.into(), index, pin })
                }
                _ => released.push((index, pin)),
            }
        }
        let mut current = Vec::new();
        for (side, device) in wanted.iter().filter_map(|&(side, name)| Some((side, devices.named(name)?))) {
            match locked.iter().find(|one| one.index == device.index) {
                Some(one) if one.name != device.name => {
                    let link = gateway.lan.all().find(|link| link.name.as_str() == device.name);
                    let option = link.map_or(format!("{}.interface", side.word()), |link| link.option());
                    let remedy = format!(
                        "this port was {} until it was renamed; give it that name back, or reboot",
                        one.name
                    );
                    faults.push(Problem::new(&format!("gateway.{option}"), &device.name, remedy).to_string());
                    continue;
                }
                Some(_) => {}
                None => {
                    let pin = self.folder.join(format!("{}{}", side.pin_prefix(&device.name), device.index));
                    locked.push(Locked { side, name: device.name.clone(), index: device.index, pin });
                }
            }
            current.push((side, device));
        }
        let of_side =
            |wanted: Side| current.iter().filter(move |(side, _)| *side == wanted).map(|(_, device)| *device);
        let uplink = |at: usize| {
            let (_, name) = gateway.wan.uplinks().nth(at)?;
            of_side(Side::Wan).find(|wan| wan.name == name.as_str())
        };
        self.programs.describe(gateway, [0, 1].map(uplink), of_side(Side::Lan), of_side(Side::Tun).next())?;
        let guests =
            gateway.wan.forward_from.iter().filter_map(|name| Some(devices.named(name.as_str())?.index));
        self.programs.set_guests(guests.filter(|&index| locked.iter().all(|one| one.index != index)))?;
        (self.locked, self.faults) = (locked, faults);
        self.locked.iter().try_for_each(|one| self.attach(one))?;
        self.guard(gateway, |name| of_side(Side::Lan).find(|lan| lan.name == name).map(|lan| lan.index));
        for (index, pin) in released {
            let _ = Link::open(&pin).map(|link| link.detach());
            let _ = fs::remove_file(pin);
            let is_taken = current.iter().any(|(side, port)| *side != Side::Tun && port.index == index);
            if let Some(device) = devices.0.iter().find(|device| device.index == index && !is_taken) {
                links::set(&device.name, &["group", "default"])?;
            }
        }
        for (side, group) in [(Side::Wan, WAN_GROUP.to_string()), (Side::Lan, LAN_GROUP.to_string())] {
            of_side(side)
                .filter(|device| device.group != group)
                .try_for_each(|device| links::set(&device.name, &["group", &group]))?;
        }
        Ok(())
    }

    /// Ends the lookups that a new LAN port may have caused before it was locked.
    fn guard(&self, gateway: &Gateway, index_of: impl Fn(&str) -> Option<u32>) {
        let ports = Vec::from_iter(
            gateway.inside_links().iter().map(|link| (link.to_string(), index_of(link.as_str()))),
        );
        if lock(&self.programs.guarded).ports != ports {
            for (_, wan) in gateway.wan.uplinks() {
                // With no WAN there are none.
                let _ =
                    tool::run("ip", &["neighbour", "flush", "dev", wan.as_str(), "nud", "incomplete"], "");
            }
            *lock(&self.programs.guarded) = Guarded { ports, since: vpnguard_sys::now() };
        }
    }

    /// A program that is there already is replaced with no gap.
    fn attach(&self, one: &Locked) -> Result<()> {
        let program = one.side.program(&self.programs);
        let attach = || match program_at(&one.pin) {
            Some(id) if Some(id) == program_id(program) || !self.replaces => Ok(()),
            Some(_) => Link::open(&one.pin)?.replace(program),
            None => {
                let hook = if one.side == Side::Wan { Hook::EgressLast } else { Hook::IngressLast };
                Link::attach(program, one.index, hook)?.pin(&one.pin)?;
                // Root locks the ports at boot, and the daemon takes over as a member of the folder's group.
                fs::set_permissions(&one.pin, fs::Permissions::from_mode(0o660))
            }
        };
        attach().with_context(|| format!("cannot lock the {} port", one.side.word()))
    }
}
