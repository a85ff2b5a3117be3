//! `vpnguard preview`: what a change would do to each site.

mod sources;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde_json::{Value, json};
use sources::Setup;
use std::{collections::BTreeMap, collections::BTreeSet, path::Path, process::ExitCode, thread};
use vpnguard_gateway::{Outline, options::sets::Gateway, options::values::PeerName};
use vpnguard_options::Subnet;
use vpnguard_service::{arguments::ConfigFile, arguments::RuntimeDir, text::bit_rate, text::bytes};
use vpnguard_tunnel::terms::{Terms, Tunnel};

/// How many sites are asked at a time.
const AT_ONCE: usize = 16;
/// If a site's present configuration could not be had.
const UNKNOWN: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// The new configuration: a flake, a JSON file, or a folder with a JSON file for each site
    #[arg(default_value = ".")]
    new: String,
    /// The old one, in any of those forms [default: what each site runs, by SSH; for one file, what runs here, or else --config]
    #[arg(long, value_name = "OLD")]
    from: Option<String>,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    runtime: RuntimeDir,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Effect {
    Added,
    Removed,
    Restarts,
    Renegotiated,
    Reshaped,
    Untouched,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cost {
    /// In bit/s. `None` if there is none.
    bound: Option<f64>,
    site_bound: Option<f64>,
    least_bytes_per_month: u64,
    most_bytes_per_month: u64,
}

#[derive(Default, Serialize)]
struct Site {
    /// Why what it runs now is not known.
    error: Option<String>,
    before: Option<Cost>,
    after: Option<Cost>,
    /// The options that differ.
    options: Vec<String>,
    tunnels: BTreeMap<String, Effect>,
    /// Where its peers' new options do not answer its own.
    mismatches: Vec<String>,
    #[serde(skip)]
    remarks: BTreeMap<String, String>,
}

fn cost(gateway: &Gateway) -> Cost {
    let terms = gateway.terms();
    let (bound, (least, most)) =
        (terms.bound().filter(|_| gateway.unbounded().is_none()), terms.monthly_bytes());
    let site_bound = terms.site_bound(bound);
    Cost {
        bound: bound.map(|bound| bound.bits_per_second),
        site_bound,
        least_bytes_per_month: least,
        most_bytes_per_month: most,
    }
}

fn differences(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let Some((one, other)) = old.as_object().zip(new.as_object()) else {
        return Vec::from_iter((old != new).then(|| path.trim_start_matches('.').into()));
    };
    let keys = BTreeSet::from_iter(one.keys().chain(other.keys()));
    keys.into_iter().flat_map(|key| differences(&format!("{path}.{key}"), &old[key], &new[key])).collect()
}

fn tunnel<'a>(gateway: &Gateway, terms: &'a Terms, name: &PeerName) -> Option<&'a Tunnel> {
    gateway
        .peers
        .keys()
        .zip(&terms.tunnels)
        .find(|(peer, _)| *peer == name)
        .map(|(_, tunnel)| tunnel.as_ref())
}

fn compare(before: Option<&Setup>, after: Option<&Setup>) -> Site {
    let mut site = Site {
        before: before.map(|one| cost(&one.gateway)),
        after: after.map(|one| cost(&one.gateway)),
        ..Site::default()
    };
    let Some((before, after)) = before.zip(after) else {
        let effect = if after.is_some() { Effect::Added } else { Effect::Removed };
        site.tunnels.extend(
            before
                .or(after)
                .iter()
                .flat_map(|one| one.gateway.peers.keys())
                .map(|name| (name.to_string(), effect)),
        );
        return site;
    };
    let (old, new, terms) = (&before.gateway, &after.gateway, [before, after].map(|one| one.gateway.terms()));
    let tree =
        |one: &Gateway| json!({ "gateway": one, "management": one.management, "metrics": one.metrics });
    let is_upgrade = before.package.as_ref().zip(after.package.as_ref()).is_some_and(|(old, new)| old != new);
    site.options = differences("", &tree(old), &tree(new));
    site.options.extend(is_upgrade.then(|| "package".into()));
    let base = |one: &Gateway| {
        (
            one.wan.interface.clone(),
            one.wan.port.clone(),
            one.wan.devices(),
            one.standby.as_ref().map(|standby| standby.member()),
            one.wan.pppoe.clone(),
            one.workers,
            one.pacer.more_cpus.len(),
        )
    };
    for name in BTreeSet::from_iter(old.peers.keys().chain(new.peers.keys())) {
        let proof = |one: &Gateway| {
            let peer = &one.peers[name];
            let own = one
                .certificate
                .as_ref()
                .filter(|_| peer.psk_file.is_none())
                .map(|files| files.cert_file.clone());
            (peer.psk_file.clone(), own, peer.id.clone().zip(one.id.clone()))
        };
        let holder = |one: &Gateway| one.peers[name].id.as_ref().map(|id| id.name.clone());
        let (was, is) = (tunnel(old, &terms[0], name), tunnel(new, &terms[1], name));
        let effect = match (was, is) {
            (None, _) => Effect::Added,
            (_, None) => Effect::Removed,
            _ if is_upgrade || base(old) != base(new) => Effect::Restarts,
            _ if holder(old).zip(holder(new)).is_some_and(|(old, new)| old != new) => Effect::Restarts,
            _ if Outline::new(old, name) != Outline::new(new, name) || proof(old) != proof(new) => {
                Effect::Renegotiated
            }
            (Some(was), Some(is)) if was != is || terms[0].dimensions(was) != terms[1].dimensions(is) => {
                Effect::Reshaped
            }
            _ => Effect::Untouched,
        };
        let words = |tunnel: &Tunnel| {
            let tokens =
                tunnel.shaping.channel().map(|channel| format!(", a token every {}", channel.token_interval));
            format!("{} {}{}", tunnel.policy, tunnel.top.rate(), tokens.unwrap_or_default())
        };
        let remark = was.map(words).zip(is.map(words)).filter(|(was, is)| was != is);
        site.remarks.extend(remark.map(|(was, is)| (name.to_string(), format!(": {was} -> {is}"))));
        site.tunnels.insert(name.to_string(), effect);
    }
    site
}

/// A peer is taken to be the site that has its name.
fn mismatches(name: &str, all: &BTreeMap<String, Setup>) -> Vec<String> {
    let Some(Setup { gateway, .. }) = all.get(name) else { return Vec::new() };
    let mismatch = |peer: &PeerName| {
        let far = &all.get(peer.as_str())?.gateway;
        let is_listed = |own: &Subnet| {
            own.is_default()
                || far.peers.values().flat_map(|one| &one.subnets).any(|net| net.0.contains(&own.0))
        };
        let unlisted = gateway.lan.subnets.iter().find(|own| !is_listed(own))?;
        Some(format!("{peer} has no peer with {unlisted}, so their tunnel will not carry that; add it there"))
    };
    gateway.peers.keys().filter_map(mismatch).collect()
}

fn show((name, site): (&String, &Site)) -> String {
    const SHOWN: usize = 8;
    let head = match (&site.error, &site.before, &site.after) {
        (Some(error), ..) => format!("UNKNOWN: {}", error.replace(char::is_control, " ")),
        (_, None, _) => "a new site".into(),
        (_, _, None) => "no longer a gateway".into(),
        _ if site.options.is_empty() => "the gateway's options stay as they are".into(),
        _ if site.options.len() <= SHOWN => format!("changes {}", site.options.join(", ")),
        _ => format!("changes {} and {} more", site.options[..SHOWN].join(", "), site.options.len() - SHOWN),
    };
    let mut out = format!("{name}: {head}\n");
    let mut row = |label: &str, text: fn(&Cost) -> Option<String>| {
        let mut both = Vec::from_iter([&site.before, &site.after].into_iter().flatten().map(text));
        both.dedup();
        if both.iter().any(Option::is_some) {
            let words = Vec::from_iter(both.into_iter().map(|one| one.unwrap_or("unknown".into())));
            out += &format!("  {label:10} {}\n", words.join(" -> "));
        }
    };
    row("bound", |cost| Some(bit_rate(cost.bound)));
    row("site bound", |cost| cost.site_bound.map(|bound| bit_rate(Some(bound))));
    row("per month", |cost| {
        let (least, most) = (bytes(cost.least_bytes_per_month), bytes(cost.most_bytes_per_month));
        Some(if least == most { most } else { format!("{least} to {most}") })
    });
    for (peer, effect) in &site.tunnels {
        let words = match effect {
            Effect::Added => "a new tunnel",
            Effect::Removed => "ENDS",
            Effect::Restarts => "RESTARTS, with a gap",
            Effect::Renegotiated => "is made anew, while the old one runs on",
            Effect::Reshaped => "stays up, on new terms",
            Effect::Untouched => continue,
        };
        out += &format!(
            "  {:10} {words}{}\n",
            format!("to {peer}"),
            site.remarks.get(peer).map_or("", String::as_str)
        );
    }
    out.extend(site.mismatches.iter().map(|text| format!("  {:10} {text}\n", "WARNING")));
    out
}

fn fetch(new: &BTreeMap<String, Setup>) -> BTreeMap<String, Result<Option<Setup>>> {
    let ask = |name: &str, setup: &Setup| {
        let unlisted = || {
            anyhow!(
                "it has no address in management.sites; give it one, or name the old configuration with --from"
            )
        };
        let address = sources::address(name, setup).ok_or_else(unlisted)?;
        sources::running(address).with_context(|| format!("cannot ask root@{address}"))
    };
    let mut all = BTreeMap::new();
    for some in Vec::from_iter(new).chunks(AT_ONCE) {
        thread::scope(|scope| {
            let asked = Vec::from_iter(
                some.iter().map(|&(name, setup)| (name, scope.spawn(move || ask(name, setup)))),
            );
            all.extend(
                asked
                    .into_iter()
                    .map(|(name, one)| (name.clone(), one.join().expect("a panic ends the process"))),
            );
        });
    }
    all
}

pub fn run(
    Arguments { new: source, from, config, runtime, json }: Arguments,
    status: &mut ExitCode,
) -> Result<String> {
    let (new, is_one) = (sources::read(&source)?, Path::new(&source).is_file());
    let running = (is_one && from.is_none()).then(|| sources::local(&runtime.dir).ok()).flatten();
    let from = from.or_else(|| is_one.then(|| config.file.display().to_string()));
    let old = match &from {
        _ if running.is_some() => new.keys().cloned().zip(running.map(Ok)).collect(),
        None => fetch(&new),
        Some(from) => {
            // Two files are of one site, whatever their names.
            let own = new.keys().next().filter(|_| is_one && Path::new(from).is_file());
            let all = sources::read(from)?
                .into_iter()
                .map(|(name, setup)| (own.cloned().unwrap_or(name), Ok(Some(setup))));
            all.filter(|(name, _)| !is_one || new.contains_key(name)).collect()
        }
    };
    let site = |name: &String| match old.get(name) {
        Some(Err(error)) => Site {
            error: Some(format!("{error:#}")),
            after: new.get(name).map(|one| cost(&one.gateway)),
            ..Site::default()
        },
        found => compare(found.and_then(|one| one.as_ref().ok()?.as_ref()), new.get(name)),
    };
    let site = |name: &String| Site { mismatches: mismatches(name, &new), ..site(name) };
    let sites = BTreeMap::from_iter(
        BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().map(|name| (name.clone(), site(name))),
    );
    if sites.values().any(|site| site.error.is_some()) {
        *status = UNKNOWN.into();
    }
    Ok(if json { format!("{:#}\n", json!(sites)) } else { Vec::from_iter(sites.iter().map(show)).join("\n") })
}
