//! What the WAN can still say to a LAN, channel by channel.

use crate::repair::shuffle;
use crate::{REVIEW_INTERVAL, leakage::bound::Channel, leakage::shaping::Shaping, terms::Terms};
use serde::{Deserialize, Serialize};
use vpnguard_options::{MICROSECOND, Nanos, Span};

/// In bit/s, from all peers together, if each sends at the top rate that it is sent. `None` is unbounded.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InboundBound {
    pub order: f64,
    pub marks: f64,
    pub drops: f64,
    pub delay: Option<f64>,
    pub path_mtu: f64,
    pub congestion: f64,
}

/// A choice among `choices`, at most once in `interval`, at a moment that is known to `precision`.
fn rare_choice(choices: u32, interval: Nanos, precision: Nanos) -> f64 {
    let channel =
        Channel { modes: choices, decision: Span(precision), token_interval: Span(interval), burst: 1 };
    if choices < 2 { 0.0 } else { channel.capacity() }
}

impl InboundBound {
    pub fn of(terms: &Terms) -> Self {
        let (defences, path, peers) = (
            terms.defences(),
            terms.path(terms.options.leakage.cell_size.0),
            terms.options.peers.len() as f64,
        );
        let cells = terms.sum(|tunnel| match &tunnel.shaping {
            Shaping::Adaptive { ladder, .. } => {
                ladder.iter().map(|mode| mode.cells_per_second()).fold(0.0, f64::max)
            }
            _ => tunnel.top.cells_per_second(),
        });
        // Both ends of a tunnel have a path MTU and a ceiling, and a LAN feels both.
        let ends = 2.0 * peers;
        Self {
            order: 0.0,
            marks: 0.0,
            drops: cells * defences.block.map_or(1.0, shuffle::bits_per_cell),
            delay: defences
                .retiming
                .map(|to| peers * rare_choice(u32::MAX / to.step(), to.interval, 16 * MICROSECOND)),
            path_mtu: ends * rare_choice(path.sizes.count() as u32, path.sizes.interval, REVIEW_INTERVAL),
            congestion: 2.0 * terms.sum(|tunnel| path.congestion.capacity(tunnel.top)),
        }
    }
}
