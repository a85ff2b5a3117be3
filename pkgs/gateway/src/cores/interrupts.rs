//! Where the kernel does the work of receiving a port's packets.

use super::placement::{Cores, read_list};
use crate::options::sets::Gateway;
use std::{fs, path::Path, path::PathBuf};
use vpnguard_options::TUN;
use vpnguard_service::links::Devices;

pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// As the kernel writes them: hexadecimal, in words of 32 cores.
pub fn read_mask(file: impl AsRef<Path>) -> Cores {
    let text = fs::read_to_string(file).unwrap_or_default();
    let digits = (0..).zip(text.chars().rev().filter_map(|digit| digit.to_digit(16)));
    digits
        .flat_map(|(at, digit)| (0..4).filter(move |bit| digit >> bit & 1 == 1).map(move |bit| 4 * at + bit))
        .collect()
}

pub fn mask(cores: &Cores) -> String {
    let word =
        |at: u16| cores.iter().filter(|&core| core / 32 == at).map(|core| 1_u32 << (core % 32)).sum::<u32>();
    Vec::from_iter((0..=cores.last().map_or(0, |last| last / 32)).rev().map(|at| format!("{:08x}", word(at))))
        .join(",")
}

/// The folders in /proc/irq of a port's card, or of the bus that it is on.
pub fn of_port(port: &str) -> Vec<PathBuf> {
    let all = || entries("/proc/irq");
    let own = |device: &Path| {
        let mut numbers = Vec::from_iter(
            entries(device.join("msi_irqs")).filter_map(|file| Some(file.file_name()?.to_owned())),
        );
        let line = fs::read_to_string(device.join("irq"))
            .ok()
            .filter(|line| line.trim() != "0" && numbers.is_empty());
        numbers.extend(line.map(|line| line.trim().into()));
        (!numbers.is_empty())
            .then(|| Vec::from_iter(numbers.iter().map(|number| Path::new("/proc/irq").join(number))))
    };
    let Ok(card) = fs::canonicalize(format!("/sys/class/net/{port}/device")) else { return Vec::new() };
    // A card that is built into its chip lists none, and names them after the port.
    let is_named = |file: PathBuf| {
        let rest = file.file_name().and_then(|name| name.to_str()?.strip_prefix(port));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    };
    let named = || all().filter(|folder| entries(folder).any(is_named)).collect();
    card.ancestors().find_map(own).unwrap_or_else(named)
}

/// Hyper-V has channels in place of interrupts. Each of these files names the core of one.
pub fn channels(port: &str) -> impl Iterator<Item = PathBuf> + use<> {
    entries(format!("/sys/class/net/{port}/device/channels")).map(|channel| channel.join("cpu"))
}

/// More than a card's ring holds.
pub const IN_FLIGHT: u32 = 64 << 20;

/// The WAN's settings that let the kernel hold frames back until an interrupt, which the LAN's load can delay.
pub fn short_queues(gateway: &Gateway, devices: &Devices) -> Vec<PathBuf> {
    let cards =
        crate::confine::host::wan_ports(gateway, devices).map(|port| Path::new("/sys/class/net").join(port));
    let queues =
        cards.filter(|card| card.join("device").exists()).flat_map(|card| entries(card.join("queues")));
    let is_short = |file: &PathBuf| {
        fs::read_to_string(file)
            .is_ok_and(|text| text.trim().parse().is_ok_and(|bytes: u32| bytes < IN_FLIGHT))
    };
    queues.map(|queue| queue.join("byte_queue_limits/limit_min")).filter(is_short).collect()
}

/// The files that name the cores to which RPS spreads a port's packets.
pub fn spreading(port: &str) -> impl Iterator<Item = PathBuf> + use<> {
    entries(format!("/sys/class/net/{port}/queues"))
        .map(|queue| queue.join("rps_cpus"))
        .filter(|file| file.exists())
}

/// Each way in which packets would be received on a reserved core.
pub fn flaws(gateway: &Gateway, devices: &Devices, reserved: &Cores) -> Vec<String> {
    const REMEDY: &str = "run `vpnguard gateway isolate`, and stop irqbalance";
    let device = gateway.wan.device();
    let names = gateway
        .lan
        .names()
        .chain(gateway.wan.uplinks().map(|(_, name)| name))
        .chain([&device])
        .map(|name| name.as_str())
        .chain([TUN]);
    let ports = std::collections::BTreeSet::from_iter(
        names.clone().flat_map(|name| devices.ports(name)).chain(names),
    );
    let mut flaws = Vec::new();
    for port in ports {
        // One that the kernel manages keeps its wide setting, and one that has just been moved shows its old core.
        let reaches = |folder: &PathBuf| {
            let [set, actual] =
                ["smp_affinity_list", "effective_affinity_list"].map(|file| read_list(folder.join(file)));
            !set.is_disjoint(reserved) && (actual.is_empty() || !actual.is_disjoint(reserved))
        };
        if of_port(port).iter().any(reaches)
            || channels(port).any(|file| !read_list(file).is_disjoint(reserved))
        {
            flaws.push(format!("an interrupt of {port} runs on the pacer's core; {REMEDY}"));
        }
        if spreading(port).any(|file| !read_mask(file).is_disjoint(reserved)) {
            flaws.push(format!("RPS spreads the packets of {port} to the pacer's core; {REMEDY}"));
        }
    }
    if !short_queues(gateway, devices).is_empty() {
        flaws.push(
            "the WAN's card waits for interrupts before it sends on; run `vpnguard gateway isolate`".into(),
        );
    }
    flaws
}
