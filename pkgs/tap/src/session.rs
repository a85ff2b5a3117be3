//! One session in the kernel: its program, and the links that it is attached to.

use crate::{load, load::Target, options::Session, options::Tap, program, route, show, status};
use anyhow::{Context, Result, bail};
use std::{collections::BTreeMap, fs, os::fd::AsFd, path::PathBuf};
use vpnguard_bpf::{Hook, hooks, hooks::Wanted};
use vpnguard_options::Name;
use vpnguard_service::{links, links::Device, links::Devices, log};

/// Stands in for a destination that is not there, so that copies are counted as lost.
const NOWHERE: Target = Target { interface: i32::MAX as u32, longest: 65_535 };

pub struct Running {
    name: Name,
    folder: PathBuf,
    target: Target,
    program: program::Program,
    /// Why copies go nowhere.
    fault: Option<String>,
    /// Why a source is not tapped, by index.
    failures: BTreeMap<u32, String>,
}

impl Running {
    /// Changes nothing that is attached.
    pub fn load(tap: &Tap, name: &Name, folder: PathBuf, earlier: Option<&Self>) -> Result<Self> {
        let target = earlier.map_or(NOWHERE, |earlier| earlier.target);
        let program = load::load(tap, &tap.sessions[name], target, Some(&folder))?;
        Ok(Self { name: name.clone(), folder, target, program, fault: None, failures: BTreeMap::new() })
    }

    fn aim(&mut self, tap: &Tap, target: Target) -> Result<()> {
        if target != self.target {
            self.program = load::load(tap, &tap.sessions[&self.name], target, Some(&self.folder))?;
            self.target = target;
        }
        Ok(())
    }

    /// What must be in place before a copy is made.
    fn safeguards(&self, tap: &Tap, session: &Session, devices: &Devices) -> Vec<Wanted<'_>> {
        let (program, target) = (&self.program, (self.target != NOWHERE).then_some(self.target.interface));
        let wan = |at: usize| Some(devices.named(tap.site.as_ref()?.wans.get(at)?.as_str())?.index);
        let all = [
            ("guard", wan(0), Hook::Egress, &program.guard),
            ("guard", wan(1), Hook::Egress, &program.guard),
            ("finish", target, Hook::Egress, &program.finish),
            ("deafen", target.filter(|_| session.to.vxlan.is_some()), Hook::Ingress, &program.deafen),
        ];
        all.into_iter()
            .filter_map(|(role, interface, hook, program)| {
                Some(Wanted { role, interface: interface?, hook, program })
            })
            .collect()
    }

    fn open_the_way(&mut self, tap: &Tap, session: &Session, devices: &mut Devices) -> Result<()> {
        let target = route::target(tap, &self.name, session, devices)?;
        self.aim(tap, target)?;
        if let Some((index, why)) =
            hooks::attach(&self.folder, &self.safeguards(tap, session, devices)).pop_first()
        {
            bail!("interface {index}: {why}");
        }
        match session.to.vxlan.as_ref().and_then(|vxlan| devices.named(&vxlan.device())) {
            Some(vxlan) if !vxlan.has_flag("UP") => {
                links::set(&vxlan.name, &["up"]).context("something else holds to.vxlan.port; choose another")
            }
            _ => Ok(()),
        }
    }

    /// Brings the kernel in line with the options and the links.
    pub fn converge(&mut self, tap: &Tap, devices: &mut Devices) -> Result<()> {
        let session = &tap.sessions[&self.name];
        fs::create_dir_all(&self.folder)?;
        self.program.states.keep(&self.folder.join(program::STATE))?;
        let fault = self.open_the_way(tap, session, devices).err().map(|error| format!("{error:#}"));
        if let Some(fault) = &fault {
            if Some(fault) != self.fault.as_ref() {
                log!("error: session {} copies nothing: {fault}", self.name);
            }
            self.aim(tap, NOWHERE)?;
            // It is about to lose the program that drops what it receives.
            let vxlan = session.to.vxlan.as_ref().and_then(|vxlan| devices.named(&vxlan.device()));
            if let Some(vxlan) = vxlan.filter(|vxlan| vxlan.is_ours() && vxlan.has_flag("UP")) {
                links::set(&vxlan.name, &["down"])?;
            }
        }
        self.fault = fault;
        let points = load::points(session, &self.program);
        let on = |source: &Device| {
            Vec::from_iter(points.iter().map(|&(role, hook, program)| Wanted {
                role,
                interface: source.index,
                hook,
                program,
            }))
        };
        let sources = Vec::from_iter(load::sources(tap, session, devices).into_iter().flat_map(on));
        let failures = hooks::attach(&self.folder, &sources);
        hooks::keep_only(&self.folder, sources.iter().chain(&self.safeguards(tap, session, devices)))?;
        self.failures = failures;
        Ok(())
    }

    /// Sends a frame of our own to the monitor.
    pub fn send(&self, frame: &[u8]) -> Result<()> {
        vpnguard_bpf::run_on(self.program.send.as_fd(), frame).context("cannot send a finding")
    }

    pub fn describe(&self, tap: &Tap, devices: &Devices) -> Result<status::Session> {
        let session = &tap.sessions[&self.name];
        let mut problems = Vec::from_iter(self.fault.clone());
        let (tapped, failed): (Vec<&Device>, _) = load::sources(tap, session, devices)
            .into_iter()
            .partition(|source| !self.failures.contains_key(&source.index));
        problems.extend(
            failed
                .iter()
                .map(|source| format!("{}: {}", source.name.escape_debug(), self.failures[&source.index])),
        );
        for name in session.sources.iter().filter(|source| source.is_name()) {
            match devices.named(name.as_str()) {
                None => {
                    problems.push(format!("there is no source {name}; use the name that `ip link` shows"))
                }
                Some(device) if !device.is_ethernet() => {
                    problems.push(format!("the source {name} is no Ethernet link; name one"))
                }
                Some(_) => {}
            }
        }
        let link = route::link(tap, session).and_then(|(_, link)| devices.named(link));
        if let Some(link) = link.filter(|link| !link.has_flag("LOWER_UP")) {
            problems.push(format!("{} is down, or has no carrier", link.name));
        }
        let mut counts = status::Counts::sum(&self.program.states.get_all(&0)?);
        if let Some(vxlan) = &session.to.vxlan {
            let failed =
                |device: &Device| ["errors", "dropped"].map(|name| device.stats64["tx"][name].as_u64());
            counts.lost += devices.named(&vxlan.device()).into_iter().flat_map(failed).flatten().sum::<u64>();
            problems.extend(route::unreachable(vxlan, link).filter(|_| problems.is_empty()));
        }
        Ok(status::Session {
            sources: tapped.iter().map(|source| source.name.clone()).collect(),
            direction: session.direction,
            to: show::destination(tap, session),
            rules: session.rules.len(),
            counts,
            problems,
        })
    }
}
