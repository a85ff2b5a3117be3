//! The files in a container's /etc, and what of podman's goes into them.

use crate::requests::{names::HOST, upstream};
use crate::{messages::Started, values::EtcFile};
use ipnet::IpNet;
use std::{collections::HashSet, net::IpAddr};

/// podman falls back on these if the host has only servers on its loopback.
const PODMANS_OWN: [&str; 4] = ["8.8.8.8", "8.8.4.4", "2001:4860:4860::8888", "2001:4860:4860::8844"];

pub(super) fn text(file: EtcFile, hostname: &str, started: &Started) -> String {
    let Started { addresses, gateway, domain, name, .. } = started;
    match file {
        EtcFile::Hostname => format!("{hostname}\n"),
        EtcFile::Resolver => format!("nameserver {gateway}\nsearch {domain}\n"),
        EtcFile::Hosts => {
            let is_plain = hostname.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            let alias =
                if is_plain && hostname != name.as_str() { format!(" {hostname}") } else { String::new() };
            let own = addresses.map(|address| format!("{address}\t{name}.{domain} {name}{alias}\n")).concat();
            format!(
                "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{own}{gateway}\t{}\n",
                HOST.join(" ")
            )
        }
    }
}

fn entries(text: &str) -> impl Iterator<Item = (IpAddr, &str)> {
    text.lines().flat_map(|line| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|word| word.parse().ok());
        words.filter_map(move |name| Some((address?, name)))
    })
}

/// Ours, with what `--add-host` has put in podman's. podman copies in the host's file too, which stays out.
pub fn hosts(
    ours: &str,
    podmans: &str,
    hosts: &str,
    gateway: IpAddr,
    is_local: impl Fn(IpAddr) -> bool,
) -> String {
    let known = HashSet::<_>::from_iter(entries(ours).chain(entries(hosts)));
    let host = entries(podmans)
        .find(|&(address, name)| HOST.contains(&name) && is_local(address))
        .map(|(address, _)| address);
    let new = entries(podmans).filter(|entry| !known.contains(entry));
    let new = new.map(|(address, name)| (if Some(address) == host { gateway } else { address }, name));
    let new = Vec::from_iter(new.filter(|entry| !known.contains(entry)));
    // A name that was added has only the addresses that were.
    let replaced =
        HashSet::<_>::from_iter(new.iter().map(|(_, name)| *name).filter(|name| HOST.contains(name)));
    let kept = ours.lines().filter(|line| !entries(line).any(|(_, name)| replaced.contains(name)));
    new.iter()
        .map(|(address, name)| format!("{address}\t{name}\n"))
        .chain(kept.map(|line| format!("{line}\n")))
        .collect()
}

fn words<'a>(text: &'a str, keyword: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(keyword)).flat_map(str::split_whitespace)
}

/// The servers that podman gives a container with no `--dns`.
fn unasked(hosts: &str, has_ipv6: bool) -> Vec<IpAddr> {
    let is_usable = |server: &IpAddr| !server.is_loopback() && (has_ipv6 || server.is_ipv4());
    let own = Vec::from_iter(upstream::listed(hosts).filter(is_usable));
    if own.is_empty() {
        PODMANS_OWN.iter().flat_map(|one| one.parse()).filter(is_usable).collect()
    } else {
        own
    }
}

/// Ours, with what `--dns`, `--dns-search` and `--dns-option` have put in podman's, which otherwise repeats the host's.
/// Returns the servers too that the agent is to ask. The container asks those within `subnets` itself.
pub fn resolver(ours: &str, podmans: &str, hosts: &str, subnets: &[IpNet]) -> (String, Vec<IpAddr>) {
    let mut servers = Vec::from_iter(upstream::listed(podmans));
    if [false, true].iter().any(|&has_ipv6| servers == unasked(hosts, has_ipv6)) {
        servers.clear();
    }
    let is_near =
        |server: &IpAddr| server.is_loopback() || subnets.iter().any(|subnet| subnet.contains(server));
    let (near, far): (Vec<_>, Vec<_>) = servers.into_iter().partition(is_near);
    let agent = upstream::listed(ours).filter(|_| near.is_empty() || !far.is_empty());
    let mut text =
        String::from_iter(near.iter().copied().chain(agent).map(|server| format!("nameserver {server}\n")));
    for keyword in ["search", "options"] {
        let is_given = |word: &&str| !words(hosts, keyword).any(|usual| usual == *word);
        let all = Vec::from_iter(words(ours, keyword).chain(words(podmans, keyword).filter(is_given)));
        text.extend((!all.is_empty()).then(|| format!("{keyword} {}\n", all.join(" "))));
    }
    (text, far)
}
