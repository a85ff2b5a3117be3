//! Which interfaces have the filter. The pins are the only record of that.

use crate::{options::Filter as Options, options::XdpMode, program::Program, status::Interface};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::{collections::BTreeMap, fs, io, os::fd::AsFd, path::Path, path::PathBuf};
use vpnguard_bpf::{Hook, Link, Xdp};
use vpnguard_options::Problem;
use vpnguard_service::links::{Device, Devices};

/// Each interface has these, followed by its index. The last is a symbolic link that holds a text.
const PINS: [&str; 4] = ["xdp-", "egress-", "ingress-", "why-"];

fn pins(folder: &Path, link: &Device) -> [PathBuf; 4] {
    PINS.map(|kind| folder.join(format!("{kind}{}", link.index)))
}

fn live(pin: &Path) -> Option<Link> {
    Link::open(pin).ok().filter(|link| link.program().is_some())
}

fn explain(error: &io::Error, link: &Device) -> String {
    match error.kind() {
        io::ErrorKind::Unsupported => {
            format!("its driver has no native XDP, or none with its offloads and an MTU of {}", link.mtu)
        }
        _ => {
            format!("its driver refuses native XDP with its offloads and an MTU of {}: {error}", link.mtu)
        }
    }
}

/// Returns the link, and why it is not native.
fn attach_xdp(filter: &Program, link: &Device, mode: XdpMode) -> Result<(Link, Option<String>)> {
    ensure!(link.is_ethernet(), "it is not Ethernet; name the port that it runs over");
    if let Some(other) = Xdp::on(link.index) {
        bail!(
            "it has another XDP program, with id {}; remove that, or take the interface off this list",
            other.program
        );
    }
    let attach = |hook| Link::attach(filter.ingress.as_fd(), link.index, hook);
    let reason = match (mode != XdpMode::Generic).then(|| attach(Hook::Native)) {
        None => "filter.mode asks for it".into(),
        Some(Ok(native)) => return Ok((native, None)),
        Some(Err(error)) => explain(&error, link),
    };
    ensure!(mode != XdpMode::Native, "{reason}; set filter.mode = \"auto\"");
    Ok((attach(Hook::Generic).context("cannot attach generic XDP")?, Some(reason)))
}

/// Links that were made but not pinned yet. Dropping this detaches them.
pub struct Attached {
    new: Vec<(Link, PathBuf)>,
    reasons: Vec<(Option<String>, PathBuf)>,
    /// Why an interface that exists has no filter.
    pub failures: BTreeMap<vpnguard_options::Interface, String>,
}

/// Attaches to each listed interface that lacks the filter.
pub fn extend(folder: &Path, filter: &Program, options: &Options) -> Result<Attached> {
    let links = Devices::read()?;
    let mut done = Attached { new: Vec::new(), reasons: Vec::new(), failures: BTreeMap::new() };
    for (at, name) in options.interfaces.iter().enumerate() {
        let Some(link) = links.named(name.as_str()) else { continue };
        let [xdp, egress, ingress, why] = pins(folder, link);
        let mut attach = || -> Result<()> {
            // Without them, replies would look like scans, and cookies would lead nowhere.
            let mut helpers = Vec::new();
            for (pin, program, hook) in
                [(&egress, &filter.egress, Hook::Egress), (&ingress, &filter.redeemer, Hook::Ingress)]
            {
                if live(pin).is_none() {
                    let new = Link::attach(program.as_fd(), link.index, hook);
                    helpers.push((
                        new.map_err(|error| anyhow!("cannot attach to its tc hooks: {error}"))?,
                        pin.clone(),
                    ));
                }
            }
            if live(&xdp).is_none() {
                let (new, reason) = attach_xdp(filter, link, options.mode)?;
                done.new.push((new, xdp.clone()));
                done.reasons.push((reason, why.clone()));
            }
            done.new.extend(helpers);
            Ok(())
        };
        if let Err(error) = attach() {
            let problem = Problem::new(&format!("filter.interfaces[{at}]"), name, format!("{error:#}"));
            done.failures.insert(name.clone(), problem.to_string());
        }
    }
    Ok(done)
}

impl Attached {
    pub fn pin(&mut self) -> Result<()> {
        for (reason, path) in self.reasons.drain(..) {
            let _ = fs::remove_file(&path);
            reason.map(|reason| std::os::unix::fs::symlink(reason, path)).transpose()?;
        }
        for (link, path) in self.new.drain(..) {
            let _ = fs::remove_file(&path);
            link.pin(&path).with_context(|| format!("cannot pin {}", path.display()))?;
        }
        Ok(())
    }
}

fn pinned(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| PINS.iter().any(|kind| entry.file_name().to_string_lossy().starts_with(kind)))
        .map(|entry| entry.path())
}

/// Puts these programs in place of the old ones, with no gap.
pub fn replace(folder: &Path, filter: &Program) -> Result<()> {
    for (link, pin) in pinned(folder).filter_map(|pin| Some((live(&pin)?, pin))) {
        let name = pin.file_name().unwrap_or_default().to_string_lossy();
        let mut programs = PINS.iter().zip([&filter.ingress, &filter.egress, &filter.redeemer]);
        let Some((_, program)) = programs.find(|(kind, _)| name.starts_with(**kind)) else { continue };
        link.replace(program.as_fd()).with_context(|| format!("cannot update {}", pin.display()))?;
    }
    Ok(())
}

/// Detaches from every other interface.
pub fn keep_only(folder: &Path, interfaces: &[vpnguard_options::Interface]) -> Result<()> {
    let links = Devices::read()?;
    let kept = interfaces.iter().filter_map(|name| links.named(name.as_str()));
    let kept = Vec::from_iter(kept.flat_map(|link| pins(folder, link)));
    for pin in pinned(folder).filter(|pin| !kept.contains(pin)) {
        live(&pin).inspect(|link| link.detach());
        fs::remove_file(&pin).with_context(|| format!("cannot remove {}", pin.display()))?;
    }
    Ok(())
}

/// As the kernel has it.
pub fn describe(folder: &Path, link: Option<&Device>, failure: Option<&String>) -> Interface {
    let Some(link) = link else {
        return Interface {
            mode: None,
            reason: Some("there is no such interface; use the name that `ip link` shows".into()),
        };
    };
    let [xdp, egress, ingress, why] = pins(folder, link);
    let ours =
        live(&xdp).and_then(|link| link.program()).filter(|_| live(&egress).and(live(&ingress)).is_some());
    match Xdp::on(link.index).filter(|found| Some(found.program) == ours) {
        Some(Xdp { native: true, .. }) => Interface { mode: Some(XdpMode::Native), reason: None },
        Some(_) => Interface {
            mode: Some(XdpMode::Generic),
            reason: fs::read_link(why).ok().map(|text| text.display().to_string()),
        },
        None => {
            Interface { mode: None, reason: Some(failure.cloned().unwrap_or("something detached it".into())) }
        }
    }
}
