//! `vpnguard sites`: every site on one screen, from the metrics that each serves to its administrators.

mod scrape;

use anyhow::{Context, Result, bail, ensure};
use scrape::Samples;
use serde::Serialize;
use std::{collections::BTreeMap, io::ErrorKind, net::SocketAddr, process::ExitCode, thread};
use vpnguard_gateway::certificates::life;
use vpnguard_options::{File, Host, Management, Metrics, Name, Problem, Rate, Text};
use vpnguard_service::{arguments::ConfigFile, text::bit_rate};

/// How many sites are asked at a time.
const AT_ONCE: usize = 128;
/// If any site is not healthy, or does not answer.
const TROUBLE: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Sites and their gateways' addresses, such as north=10.2.0.1 [default: management.sites]
    #[arg(value_name = "NAME=ADDRESS[:PORT]", value_parser = named)]
    sites: Vec<(Name, SocketAddr)>,
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn named(text: &str) -> Result<(Name, SocketAddr), &'static str> {
    let parse = |(name, address): (&str, &str)| {
        let bare = || Some(SocketAddr::new(Host::parse(address)?.0, Metrics::default().port));
        Some((Name::parse(name)?, address.parse().ok().or_else(bare)?))
    };
    text.split_once('=').and_then(parse).ok_or("write a name and an address, such as north=10.2.0.1")
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Site {
    address: String,
    healthy: bool,
    /// What is wrong, in a few words each.
    troubles: Vec<String>,
    version: Option<String>,
    /// In bit/s. `None` if none holds.
    bound: Option<f64>,
    certificate_expires_seconds: Option<i64>,
    tunnels: BTreeMap<String, Tunnel>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tunnel {
    up: bool,
    bits_per_second: Option<u64>,
    tokens: Option<f64>,
    /// Its share of the bytes sent since the daemon started.
    padding: Option<f64>,
}

fn site(samples: &Samples) -> Site {
    let is_on = |name: &str| samples.single(name) == Some(1.0);
    if !is_on("gateway_running") || samples.is_stale() {
        let trouble = if is_on("gateway_running") {
            "its metrics have stopped changing"
        } else {
            "its gateway is not running"
        };
        return Site { troubles: vec![trouble.into()], ..Site::default() };
    }
    let tunnel = |(peer, up): (&str, f64)| {
        let of =
            |name: &str| samples.labelled(name, "peer").find(|(one, _)| *one == peer).map(|(_, value)| value);
        let padding =
            of("peer_sent_padding_bytes_total").zip(of("peer_sent_bytes_total").filter(|&all| all > 0.0));
        let (bits_per_second, padding) = (
            of("peer_mode_bytes_per_second").map(|bytes| (8.0 * bytes) as u64),
            padding.map(|(part, all)| part / all),
        );
        (peer.into(), Tunnel { up: up == 1.0, bits_per_second, tokens: of("peer_tokens"), padding })
    };
    let states = [
        ("gateway_halted", "halted"),
        ("gateway_change_pending", "a change is on trial"),
        ("gateway_change_undone", "its last change was undone"),
    ];
    let problems = samples.labelled("gateway_problems", "cause").filter(|(_, count)| *count > 0.0);
    let troubles = states.into_iter().filter(|(name, _)| is_on(name)).map(|(_, words)| words.into());
    Site {
        address: String::new(),
        healthy: is_on("gateway_healthy"),
        troubles: troubles.chain(problems.map(|(cause, _)| format!("problem: {cause}"))).collect(),
        version: samples.labelled("gateway_build_info", "version").next().map(|(version, _)| version.into()),
        bound: samples.single("leakage_bound").filter(|bound| bound.is_finite()),
        certificate_expires_seconds: samples
            .single("gateway_certificate_expiry_timestamp_seconds")
            .map(|time| time as i64),
        tunnels: samples.labelled("peer_up", "peer").map(tunnel).collect(),
    }
}

fn ask(address: SocketAddr) -> Site {
    let silent = |error: ureq::Error| {
        let cause = match error {
            ureq::Error::Timeout(_) => {
                "its tunnel is down, or this host is not among management.admins".into()
            }
            ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                "it serves no metrics there; see metrics.enable".into()
            }
            other => other.to_string(),
        };
        Site { troubles: vec![format!("no answer: {cause}")], ..Site::default() }
    };
    Site {
        address: address.to_string(),
        ..Samples::fetch(address).map_or_else(silent, |samples| site(&samples))
    }
}

fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    let line = |row: &Vec<String>| {
        String::from_iter(row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")))
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

fn show(all: &BTreeMap<String, Site>) -> String {
    let heads = |line: &str| Vec::from_iter(line.split(' ').map(String::from));
    let (mut sites, mut tunnels) = (
        vec![heads("SITE STATE TUNNELS VERSION BOUND CERTIFICATE NOTES")],
        vec![heads("FROM TO STATE RATE TOKENS PADDING")],
    );
    let known = |text: Option<String>| text.unwrap_or("-".into());
    for (name, site) in all {
        let (up, answers) =
            (site.tunnels.values().filter(|tunnel| tunnel.up).count(), site.version.is_some());
        let days = |end: i64| {
            if end > life::now() {
                format!("{} days left", (end - life::now()) / life::DAY)
            } else {
                "EXPIRED".into()
            }
        };
        sites.push(vec![
            name.clone(),
            if site.healthy {
                "healthy"
            } else if answers {
                "NOT healthy"
            } else {
                "UNKNOWN"
            }
            .into(),
            known(answers.then(|| format!("{up} of {} up", site.tunnels.len()))),
            known(site.version.clone()),
            known(answers.then(|| bit_rate(site.bound))),
            known(site.certificate_expires_seconds.map(days)),
            site.troubles.join("; "),
        ]);
        tunnels.extend(site.tunnels.iter().map(|(peer, tunnel)| {
            vec![
                name.clone(),
                peer.clone(),
                if tunnel.up { "up" } else { "DOWN" }.into(),
                known(tunnel.bits_per_second.map(|bits| Rate(bits).to_string())),
                known(tunnel.tokens.map(|tokens| format!("{:.1}", (tokens * 10.0).floor() / 10.0))),
                known(tunnel.padding.map(|share| format!("{:.0}%", 100.0 * share))),
            ]
        }));
    }
    let is_known = all.values().all(|site| site.version.is_some());
    let whole = if is_known { bit_rate(all.values().map(|site| site.bound).sum()) } else { "unknown".into() };
    format!("{}\n{}\nbound of all sites together: {whole}\n", table(sites), table(tunnels))
}

pub fn run(Arguments { mut sites, config, json }: Arguments, status: &mut ExitCode) -> Result<String> {
    if sites.is_empty() {
        let file =
            File::read(&config.file).context("name the sites, as in: vpnguard sites north=10.2.0.1")?;
        let port = Metrics::of(&file)?.port;
        sites.extend(
            Management::of(&file)?
                .sites
                .into_iter()
                .map(|(name, site)| (name, SocketAddr::new(site.0, port))),
        );
    }
    ensure!(
        !sites.is_empty(),
        Problem::at("management.sites", "no site is known; set it, or name them as in north=10.2.0.1")
    );
    let mut seen = BTreeMap::new();
    for (name, address) in &sites {
        if let Some(other) = seen.insert(address, name) {
            bail!("{other} and {name} are both at {address}; give each site its own gateway's address");
        }
    }
    let mut all = BTreeMap::new();
    for some in sites.chunks(AT_ONCE) {
        thread::scope(|scope| {
            let asked =
                Vec::from_iter(some.iter().map(|(name, address)| (name, scope.spawn(|| ask(*address)))));
            all.extend(
                asked
                    .into_iter()
                    .map(|(name, one)| (name.to_string(), one.join().expect("a panic ends the process"))),
            );
        });
    }
    if all.values().any(|site: &Site| !site.healthy) {
        *status = TROUBLE.into();
    }
    Ok(if json { format!("{:#}\n", serde_json::json!(all)) } else { show(&all) })
}
