//! `vpnguard plan`.

use super::{outcome, outcome::Fixed, plot, settings, settings::Limits, show, trace::Trace};
use crate::ReadTerms;
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use std::{cell::LazyCell, fs, path::PathBuf};
use vpnguard_options::{File, Rate, Span, Subnet, Text, argument};
use vpnguard_service::log;
use vpnguard_tunnel::leakage::options::{Leakage, Policy};
use vpnguard_tunnel::selectors::{Owner, Owners};
use vpnguard_tunnel::{MAX_PEERS, leakage::shaping::Shaping, terms};

/// In bit/s, with the default timing.
const ONE_PACER: u64 = 2_000_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A pcap or pcapng file of the LAN, or - for standard input
    capture: PathBuf,
    /// The gateway's configuration, for its subnets and options
    #[arg(long, value_name = "FILE", env = "VPNGUARD_CONFIG")]
    config: Option<PathBuf>,
    /// The LAN's subnets, in place of those in --config
    #[arg(long, value_name = "SUBNET", value_delimiter = ',', value_parser = argument::<Subnet>)]
    lan: Vec<Subnet>,
    /// With --lan, one peer's subnets. Repeat it for each peer [default: from --config, or else one that has all the rest]
    #[arg(long, value_name = "SUBNET[,SUBNET]", requires = "lan", value_parser = subnets)]
    peer: Vec<Subnets>,
    /// The most that one tunnel may send [default: from --config, or else enough for --delay and --loss]
    #[arg(long, value_name = "RATE", value_parser = argument::<Rate>)]
    max_rate: Option<Rate>,
    /// Recommend nothing that leaks more [default: from --config, or else 1]
    #[arg(long, value_name = "BIT/S")]
    budget: Option<f64>,
    /// Nor anything that delays over 1% of the packets by more
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = argument::<Span>)]
    delay: Span,
    /// Nor anything that loses more
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    loss: f64,
    /// Also draw the LAN's rate against the WAN's, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Subnets(Vec<Subnet>);

fn subnets(list: &str) -> Result<Subnets, String> {
    list.split(',').map(|one| argument(one.trim())).collect::<Result<_, _>>().map(Subnets)
}

/// With the number of peers.
fn owners(arguments: &Arguments, gateway: Option<&terms::Options>) -> Result<(Owners, usize)> {
    let all = || Subnets(["0.0.0.0/0", "::/0"].into_iter().filter_map(Subnet::parse).collect());
    let lan = match gateway {
        _ if !arguments.lan.is_empty() => &arguments.lan,
        Some(gateway) => &gateway.lan,
        None => bail!("say which packets would enter the tunnel: give --lan SUBNET, or --config FILE"),
    };
    let peers = match gateway {
        _ if !arguments.peer.is_empty() => arguments.peer.clone(),
        Some(gateway) => gateway.peers.iter().map(|peer| Subnets(peer.subnets.clone())).collect(),
        None => vec![all()],
    };
    ensure!(peers.len() <= MAX_PEERS, "--peer is given {} times; keep to {MAX_PEERS}", peers.len());
    let theirs =
        peers.iter().zip(0..).flat_map(|(one, slot)| one.0.iter().map(move |&net| (net, Owner::Peer(slot))));
    let mut owned = Vec::from_iter(lan.iter().map(|&net| (net, Owner::Lan)).chain(theirs));
    owned.sort_by_key(|(net, _)| (net.is_default(), net.0.network()));
    for pair in owned.windows(2) {
        let (one, other) = (pair[0].0, pair[1].0);
        let overlap = one.is_default() == other.is_default() && one.0.contains(&other.0.network());
        ensure!(!overlap, "{one} and {other} overlap; give each address to the LAN or to one peer");
    }
    let mut owners = Owners::new(owned);
    owners.relay = gateway.is_some_and(|gateway| gateway.relay);
    Ok((owners, peers.len()))
}

pub fn run(arguments: &Arguments, terms: ReadTerms) -> Result<String> {
    let gateway = arguments
        .config
        .as_deref()
        .map(|path| terms(&File::read(path)?))
        .transpose()?
        .map(|terms| terms.options);
    let base = gateway.as_ref().map(|gateway| gateway.leakage.clone()).unwrap_or_default();
    let fixed: Fixed = gateway.as_ref().map(|one| (one.queue.clone(), one.pacer.clone())).unwrap_or_default();
    let (budget, loss) = (arguments.budget.unwrap_or(base.budget), arguments.loss);
    ensure!(
        (0.0..f64::INFINITY).contains(&budget),
        "--budget {budget}: write the bit/s that may leak, 0 or more"
    );
    ensure!((0.0..=100.0).contains(&loss), "--loss {loss}: write a percentage from 0 to 100");
    let limits = Limits { budget, delay: arguments.delay, loss: loss / 100.0 };
    if let Some(rate) = arguments.max_rate {
        let constant = Leakage { policy: Policy::Constant, max_rate: Some(rate), ..base.clone() };
        Shaping::of(&constant, 1)
            .map_err(|problems| vpnguard_options::refusal(&problems))
            .context("--max-rate")?;
    }
    let (owners, peers) = owners(arguments, gateway.as_ref())?;
    let trace = Trace::read(&arguments.capture, &owners, peers)
        .with_context(|| arguments.capture.display().to_string())?;

    let enough = LazyCell::new(|| settings::enough(&trace, &base, &fixed, limits));
    let top = arguments.max_rate.or(base.max_rate).or_else(|| *enough);
    let top = top.unwrap_or_else(|| settings::for_peak(&trace, &base));
    // A gateway needs some budget for its deadlines, so 0 asks only for no mode changes.
    let tried = Leakage {
        max_rate: Some(top),
        budget: if budget > 0.0 { budget } else { base.budget },
        ..base.clone()
    };
    let (mut outcomes, mut notes) = (Vec::new(), trace.notes.clone());
    for leakage in settings::candidates(&trace, &tried, top) {
        let policy = leakage.policy;
        match outcome::simulate(&trace, leakage, &fixed) {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) => notes.push(format!("a setting of {policy} is left out: {error:#}")),
        }
    }
    notes.dedup();
    let chosen = limits.choose(&outcomes);
    let best = outcomes.get(chosen).with_context(|| notes.join("\n"))?;
    if !limits.hold_for(best) {
        let remedy = match *enough {
            Some(rate) => format!("the capture needs --max-rate {rate}"),
            None => "no rate would, so raise one of them".into(),
        };
        notes.push(format!("no setting keeps to --delay {} and --loss {loss}; {remedy}", limits.delay));
    }
    if top.0.saturating_mul(peers as u64) > ONE_PACER {
        notes.push(format!("one pacer sends at most about 2Gbit, to one peer or to all, and would hold {peers} peer(s) below {top}; lower --max-rate, or spread them with pacer.moreCpus"));
    }
    if let Some(file) = &arguments.plot {
        fs::write(file, plot::svg(&trace, &outcomes, chosen))
            .with_context(|| format!("--plot {}: cannot write it", file.display()))?;
    }
    let (packets, nix) = (trace.all().len(), show::nix(&best.leakage, &base));
    if arguments.json {
        let seconds = Span(trace.length).seconds();
        let report = json!({
            "packets": packets, "seconds": seconds, "peers": peers, "settings": outcomes,
            "recommended": chosen, "withinLimits": limits.hold_for(best), "nix": nix, "notes": notes,
        });
        return Ok(format!("{report:#}\n"));
    }
    notes.iter().for_each(|note| log!("warning: {note}"));
    let (length, table) = (show::duration(trace.length), show::table(&outcomes, chosen));
    Ok(format!(
        "{packets} packets in {length} for {peers} peer(s), with maxRate {top}\n\n{table}\n# Recommended (*)\n{nix}"
    ))
}
