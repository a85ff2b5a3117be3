//! `vpnguard gateway isolate`: moves all other work off the pacers' cores. It runs as root, apart from the keys.

use super::interrupts::{self, entries, mask, read_mask};
use super::placement::{self, Cores, Placement, list, read_list};
use crate::options::sets::Gateway;
use anyhow::{Context, Result, bail};
use std::{fs, path::Path};
use vpnguard_options::{Checked, SECOND};
use vpnguard_service::{lifecycle, links::Devices, log, watch::Watch};
use vpnguard_sys::process::{self, Pid};

/// In microseconds. A core that may sleep more deeply wakes sooner when its neighbours are busy.
const LONGEST_WAKING: &str = "20";

/// `None` if there is nothing to clear.
fn placement(gateway: &Gateway) -> Result<Option<Placement>> {
    let placement = Placement::choose(&gateway.terms(), &process::allowed_cores()?, placement::siblings);
    Ok(Some(placement).filter(|placement| !placement.reserved.is_empty() && placement.flaw().is_none()))
}

/// What is left of a setting within `allowed`, if that is less.
fn narrowed(now: &Cores, allowed: &Cores) -> Option<Cores> {
    let left = now & allowed;
    (left != *now).then(|| if left.is_empty() { allowed.clone() } else { left })
}

fn narrow_mask(file: impl AsRef<Path>, allowed: &Cores) -> Result<()> {
    let Some(cores) = narrowed(&read_mask(&file), allowed) else { return Ok(()) };
    fs::write(&file, mask(&cores))
        .with_context(|| format!("cannot write {}; run as root", file.as_ref().display()))
}

/// New processes inherit this, from init and from the kernel's own parent thread.
fn move_tasks(placement: &Placement) -> Result<()> {
    for task in entries("/proc").flat_map(|process| entries(process.join("task"))) {
        let Some(id) = task.file_name().and_then(|id| Pid::from_raw(id.to_str()?.parse().ok()?)) else {
            continue;
        };
        let is_pacer = fs::read_to_string(task.join("comm"))
            .is_ok_and(|name| ["pacer", super::vigil::NAME].contains(&name.trim()));
        // Some of the kernel's threads belong to their core, and any task may have ended.
        if let Some(cores) =
            process::cores(id).ok().and_then(|now| narrowed(&now, &placement.others)).filter(|_| !is_pacer)
        {
            let _ = process::set_cores(id, &cores);
        }
    }
    for core in &placement.pacers {
        // Without a driver for idle states there is no such file, and no deep sleep.
        let _ = fs::write(
            format!("/sys/devices/system/cpu/cpu{core}/power/pm_qos_resume_latency_us"),
            LONGEST_WAKING,
        );
    }
    narrow_mask("/sys/devices/virtual/workqueue/cpumask", &placement.others)
}

fn move_interrupts(gateway: &Gateway, devices: &Devices, others: &Cores) -> Result<()> {
    // Where there are cores enough, a flood from the LAN cannot keep the WAN's packets waiting either.
    let upper =
        others.iter().skip(others.len().div_ceil(2)).flat_map(|&core| placement::siblings(core)).collect();
    let halves =
        Some([others - &upper, others & &upper]).filter(|halves| halves.iter().all(|half| !half.is_empty()));
    let [for_lan, for_wan] = halves.unwrap_or([others.clone(), others.clone()]);
    let mut wanted =
        std::collections::BTreeMap::from_iter(entries("/proc/irq").map(|folder| (folder, others)));
    let partner = gateway.standby.iter().map(|standby| &standby.interface);
    let outside = gateway.wan.uplinks().map(|(_, wan)| wan).chain(partner);
    for (name, allowed) in
        gateway.lan.names().map(|lan| (lan, &for_lan)).chain(outside.map(|wan| (wan, &for_wan)))
    {
        for port in devices.ports(name.as_str()) {
            wanted.extend(interrupts::of_port(port).into_iter().map(|folder| (folder, allowed)));
            interrupts::spreading(port).try_for_each(|file| narrow_mask(file, allowed))?;
            for (file, core) in interrupts::channels(port).zip(allowed.iter().cycle()) {
                if !read_list(&file).is_subset(allowed) {
                    let _ = fs::write(file, core.to_string());
                }
            }
        }
    }
    for file in interrupts::short_queues(gateway, devices) {
        let _ = fs::write(file, interrupts::IN_FLIGHT.to_string());
    }
    for (folder, allowed) in wanted {
        let file = folder.join("smp_affinity_list");
        // The kernel keeps some for itself, such as a disk's for each core. The daemon checks those of the ports.
        let _ = narrowed(&read_list(&file), allowed).map(|cores| fs::write(file, list(&cores)));
    }
    let mut files = devices.0.iter().flat_map(|device| interrupts::spreading(&device.name));
    files.try_for_each(|file| narrow_mask(file, others))?;
    narrow_mask("/proc/irq/default_smp_affinity", others)
}

pub fn once(config: &Path) -> Result<String> {
    let gateway = Checked::<Gateway>::read(config)?.options;
    let Some(placement) = placement(&gateway)? else { return Ok("there is no core to clear\n".into()) };
    let devices = Devices::read()?;
    move_interrupts(&gateway, &devices, &placement.others)?;
    move_tasks(&placement)?;
    if let Some(flaw) = interrupts::flaws(&gateway, &devices, &placement.reserved).first() {
        bail!("it could not be changed that {flaw}");
    }
    Ok(format!("cleared core {} for the pacer\n", list(&placement.reserved)))
}

/// Drivers spread their interrupts anew when a link comes up, and the options may change.
pub fn keep(config: &Path) -> Result<String> {
    let (watch, mut devices) = (Watch::new()?, Devices::read()?);
    let (mut text, mut current, mut told) = (None, None, None);
    loop {
        let mut round = || {
            let now = fs::read(config).ok();
            if std::mem::replace(&mut text, now) != text {
                let gateway = Checked::<Gateway>::read(config)?.options;
                current = placement(&gateway)?.map(|placement| (gateway, placement));
                current.iter().try_for_each(|(_, placement)| move_tasks(placement))?;
            }
            current
                .iter()
                .try_for_each(|(gateway, placement)| move_interrupts(gateway, &devices, &placement.others))
        };
        let error = round().err().map(|error| format!("{error:#}"));
        error.iter().filter(|_| error != told).for_each(|error| log!("error: {error}"));
        told = error;
        lifecycle::ready();
        if watch.changed(Some(SECOND)) {
            // A flapping link must not keep this busy.
            std::thread::sleep(std::time::Duration::from_millis(100));
            devices = Devices::read()?;
        }
    }
}
