//! What a configuration will leak, and what it will cost.

use crate::show::{leakage, policies, site};
use anyhow::Result;
use serde_json::{Value, json};
use std::fmt::Write;
use vpnguard_gateway::options::sets::Gateway;
use vpnguard_options::{Checked, Size};
use vpnguard_service::text::{bit_rate, bytes};
use vpnguard_tunnel::{inbound_bound::InboundBound, leakage::mode, leakage::shaping::Shaping};
use vpnguard_tunnel::{
    leakage::deadlines, leakage::options::Leakage, repair::shuffle, terms::Terms, terms::Tunnel,
};

pub fn terms(config: &vpnguard_options::File) -> Result<Terms> {
    Ok(Checked::<Gateway>::of(config)?.options.terms())
}

/// Adds the modes and the tokens, if it has any.
fn with_modes(mut report: Value, tunnel: &Tunnel) -> Value {
    if let Shaping::Adaptive { ladder, channel } = &tunnel.shaping {
        report["modes"] = json!(ladder);
        report["tokens"] = json!({ "interval": channel.token_interval, "burst": channel.burst });
    }
    report
}

pub fn as_json(gateway: &Gateway) -> Value {
    let (terms, unbounded) = (&gateway.terms(), gateway.unbounded());
    let (bound, month) = (
        terms.bound().filter(|_| unbounded.is_none()),
        |(least, most)| json!({ "least": least, "most": most }),
    );
    let peer = |tunnel: &Tunnel| {
        let (most, bytes) = (tunnel.top.bits_per_second, month(tunnel.monthly_bytes()));
        with_modes(
            json!({ "policy": tunnel.policy, "maxBitsPerSecond": most, "bytesPerMonth": bytes }),
            tunnel,
        )
    };
    let peers =
        gateway.peers.keys().zip(&terms.tunnels).map(|(name, tunnel)| (name.to_string(), peer(tunnel)));
    let report = json!({
        "bound": bound,
        "siteBound": terms.site_bound(bound),
        "unbounded": unbounded,
        "deadlines": terms.keeps_time().then(|| json!({ "interval": terms.deadlines.token_interval, "burst": deadlines::BURST })),
        "bytesPerMonth": month(terms.monthly_bytes()),
        "inbound": InboundBound::of(terms),
        "peers": Value::from_iter(peers),
    });
    with_modes(report, terms.leakiest())
}

fn describe(Tunnel { shaping, top, .. }: &Tunnel, options: &Leakage) -> Vec<String> {
    let (rate, size) = (top.rate(), Size(top.cell_size));
    match shaping {
        Shaping::Constant => vec![format!("{rate} in cells of {size}")],
        Shaping::Unshaped => vec![format!("up to {rate} in cells of up to {size}")],
        Shaping::Schedule(schedule) => {
            let periods =
                schedule.periods().iter().map(|period| format!("from {} at {}", period.from, period.rate));
            [format!("cells of {size}, by the time in {}", options.time_zone)]
                .into_iter()
                .chain(periods)
                .collect()
        }
        Shaping::Adaptive { ladder, channel } => {
            let (low, modes) = (ladder[0], ladder.len());
            vec![
                format!(
                    "{modes} modes from {} ({}B cells) to {rate} ({}B cells)",
                    low.rate(),
                    low.cell_size,
                    top.cell_size
                ),
                format!(
                    "a token every {}, {} at most, spent on a grid of {}",
                    channel.token_interval, channel.burst, channel.decision
                ),
            ]
        }
    }
}

pub fn as_text(gateway: &Gateway) -> Result<String> {
    let (terms, unbounded) = (&gateway.terms(), gateway.unbounded());
    let (options, peers) = (&terms.options.leakage, terms.options.peers.len());
    let policy = policies(terms.kinds.iter().map(|(tunnel, _)| tunnel.policy));
    let mut out = format!("gateway: policy {policy}, {peers} peer{}\n", if peers == 1 { "" } else { "s" });
    let bound = terms.bound().filter(|_| unbounded.is_none());
    writeln!(out, "  leakage    {}", leakage(bound, unbounded))?;
    out.extend(terms.site_bound(bound).map(site));
    if terms.kinds.iter().any(|(tunnel, _)| tunnel.shaping.channel().is_some()) {
        let half = if terms.options.is_paired { ", half for each gateway of the pair" } else { "" };
        writeln!(out, "  budget     {} bit/s{half}", gateway.leakage.budget)?;
    }
    let each = gateway.peers.keys().zip(&terms.tunnels).map(|(name, tunnel)| (format!("to {name}"), tunnel));
    let shown = match &terms.kinds[..] {
        [(tunnel, _)] => vec![("per peer".into(), tunnel)],
        _ => each.collect(),
    };
    for (label, tunnel) in shown {
        writeln!(out, "  {label:10} {}", describe(tunnel, options).join("\n             "))?;
    }
    if terms.keeps_time() {
        let (interval, burst) = (terms.deadlines.token_interval, deadlines::BURST);
        writeln!(
            out,
            "  deadlines  one may be missed every {interval}, {burst} in a row; past that, cells halt for up to twice as long"
        )?;
    }
    let (least, most) = terms.monthly_bytes();
    writeln!(
        out,
        "  per month  sends at least {} and at most {} (30 days, all peers)",
        bytes(least),
        bytes(most)
    )?;
    Ok(out + &inbound(terms)?)
}

fn inbound(terms: &Terms) -> Result<String> {
    let (left, gateway) = (InboundBound::of(terms), &terms.options);
    let (reorder, retime) = (&gateway.inbound.reorder, &gateway.inbound.retime);
    let drops = match terms.defences().block {
        None => "not amplified; see inbound.drops.amplify".into(),
        Some(block) => {
            let delay = |mode: mode::Mode| 2e3 * block as f64 / mode.cells_per_second();
            let tunnel = terms.leakiest();
            let slowest = match &tunnel.shaping {
                Shaping::Adaptive { ladder, .. } => {
                    format!(" and {:.0} ms in the slowest mode", delay(ladder[0]))
                }
                _ => String::new(),
            };
            format!(
                "amplified in blocks of {block}; this costs up to twice the loss, {}B a cell, and {:.0} ms at maxRate{slowest}",
                shuffle::HEADER,
                delay(tunnel.top)
            )
        }
    };
    let delay = match retime.enable {
        true => format!("re-timed; this costs {}, and later cells are dropped", retime.delay),
        false => "not re-timed; see inbound.retime.enable".into(),
    };
    let (sizes, congestion) = (
        terms.path(gateway.leakage.cell_size.0).sizes.count(),
        if gateway.congestion.enable { "on" } else { "off" },
    );
    let rows = [
        (
            "order",
            Some(left.order),
            format!("restored, within {} cells and {}", reorder.window, reorder.hold),
        ),
        ("DS, ECN", Some(left.marks), "ignored".into()),
        ("drops", Some(left.drops), drops),
        ("delay", left.delay, delay),
        (
            "path MTU",
            Some(left.path_mtu),
            format!("{sizes} sizes, at most one change in {}", gateway.path_mtu.interval),
        ),
        (
            "congestion",
            Some(left.congestion),
            format!("control is {congestion}; the LAN feels the rate that it sets"),
        ),
    ];
    let mut out =
        "\ninbound: the most that the WAN can say to the LAN, if peers have these options\n".to_string();
    for (channel, bound, defence) in rows {
        writeln!(out, "  {channel:10} {:14} {defence}", bit_rate(bound))?;
    }
    Ok(out)
}
