//! What a configuration will leak, and what it will cost.

use crate::show::leakage;
use anyhow::Result;
use serde_json::{Value, json};
use std::fmt::Write;
use vpnguard_gateway::options::sets::Gateway;
use vpnguard_options::Checked;
use vpnguard_service::text::{bit_rate, bytes};
use vpnguard_tunnel::{inbound_bound::InboundBound, leakage::mode, leakage::shaping::Shaping};
use vpnguard_tunnel::{leakage::deadlines, terms::Terms, wire::shuffle};

pub fn terms(config: &vpnguard_options::File) -> Result<Terms> {
    Ok(Checked::<Gateway>::of(config)?.options.terms())
}

pub fn as_json(gateway: &Gateway) -> Value {
    let (terms, unbounded) = (&gateway.terms(), gateway.unbounded());
    let (least, most) = terms.monthly_bytes();
    let mut report = json!({
        "bound": terms.bound().filter(|_| unbounded.is_none()),
        "unbounded": unbounded,
        "deadlines": terms.keeps_time().then(|| json!({ "interval": terms.deadlines.token_interval, "burst": deadlines::BURST })),
        "bytesPerMonth": { "least": least, "most": most },
        "inbound": InboundBound::of(terms),
    });
    if let Shaping::Adaptive { ladder, channel } = &terms.shaping {
        report["modes"] = json!(ladder);
        report["tokens"] = json!({ "interval": channel.token_interval, "burst": channel.burst });
    }
    report
}

pub fn as_text(gateway: &Gateway) -> Result<String> {
    let (terms, unbounded) = (&gateway.terms(), gateway.unbounded());
    let (options, top) = (&terms.options.leakage, terms.top);
    let peers = terms.options.peers.len();
    let mut out =
        format!("gateway: policy {}, {peers} peer{}\n", options.policy, if peers == 1 { "" } else { "s" });
    writeln!(out, "  leakage    {}", leakage(terms.bound().filter(|_| unbounded.is_none()), unbounded))?;
    match &terms.shaping {
        Shaping::Constant => writeln!(out, "  per peer   {} in cells of {}", top.rate(), options.cell_size)?,
        Shaping::Unshaped => {
            writeln!(out, "  per peer   up to {} in cells of up to {}", top.rate(), options.cell_size)?
        }
        Shaping::Schedule(schedule) => {
            writeln!(
                out,
                "  per peer   cells of {}, by the time in {}",
                options.cell_size, options.time_zone
            )?;
            for period in schedule.periods() {
                writeln!(out, "             from {} at {}", period.from, period.rate)?;
            }
        }
        Shaping::Adaptive { ladder, channel } => {
            let (low, modes) = (ladder[0], ladder.len());
            writeln!(out, "  budget     {} bit/s", options.budget)?;
            writeln!(
                out,
                "  per peer   {modes} modes from {} ({}B cells) to {} ({}B cells)",
                low.rate(),
                low.cell_size,
                top.rate(),
                top.cell_size
            )?;
            writeln!(
                out,
                "             a token every {}, {} at most, spent on a grid of {}",
                channel.token_interval, channel.burst, channel.decision
            )?;
        }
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
            let slowest = match &terms.shaping {
                Shaping::Adaptive { ladder, .. } => {
                    format!(" and {:.0} ms in the slowest mode", delay(ladder[0]))
                }
                _ => String::new(),
            };
            format!(
                "amplified in blocks of {block}; this costs up to twice the loss, {}B a cell, and {:.0} ms at maxRate{slowest}",
                shuffle::HEADER,
                delay(terms.top)
            )
        }
    };
    let delay = match retime.enable {
        true => format!("re-timed; this costs {}, and later cells are dropped", retime.delay),
        false => "not re-timed; see inbound.retime.enable".into(),
    };
    let (sizes, congestion) =
        (terms.path().sizes.count(), if gateway.congestion.enable { "on" } else { "off" });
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
