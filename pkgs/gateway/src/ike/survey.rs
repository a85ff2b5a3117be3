//! Reads charon's list of one peer's IKE SAs: whether to call, and which SAs to end.

use super::twins::Clash;
use crate::status::{self, Ike};
use serde_json::Value;
use std::{collections::BTreeSet, net::SocketAddr};
use vpnguard_tunnel::selectors::PeerId;

/// Seconds without a cell after which an SA counts as unused.
const IDLE: u64 = 3;
/// And after which the peer may have given it up.
const LAPSED: u64 = 5;

#[derive(Default)]
pub struct Survey<'a> {
    /// We are already calling.
    pub is_calling: bool,
    /// Our calls that have had no answer yet.
    pub unanswered: Vec<&'a Value>,
    /// The gateways with which a tunnel stands: 1 and 2 for those of a pair, and else 0.
    pub members: BTreeSet<u8>,
    /// Something has lately come through one of those.
    pub is_heard: bool,
    /// IKE SAs to end by agreement, which loses no cell.
    pub useless: Vec<&'a Value>,
    /// Those to end at once.
    pub forbidden: Vec<&'a Value>,
    pub agreed: Option<Ike>,
    /// Where a tunnel ends that is from before the key or the options changed.
    pub outdated: Option<SocketAddr>,
    pub clash: Option<Clash>,
}

fn seconds(value: &Value) -> Option<u64> {
    value.as_str()?.parse().ok()
}

/// The peer's id and the outbound SPI of each child.
pub fn outbound(sa: &Value) -> impl Iterator<Item = (PeerId, u32)> {
    children(sa).filter_map(|child| {
        Some((
            child["reqid"].as_str()?.parse().ok()?,
            u32::from_str_radix(child["spi-out"].as_str()?, 16).ok()?,
        ))
    })
}

/// The initiator's SPI, if we chose it or the peer has authenticated.
pub fn private_spi(sa: &Value) -> Option<u64> {
    let is_open = sa["initiator"] != "yes" && matches!(sa["state"].as_str(), Some("CREATED" | "CONNECTING"));
    u64::from_str_radix(sa["initiator-spi"].as_str().filter(|_| !is_open)?, 16).ok()
}

/// charon's own, which no other SA has had.
pub fn number(sa: &Value) -> Option<u32> {
    sa["uniqueid"].as_str()?.parse().ok()
}

/// Where the peer is.
pub fn place(sa: &Value) -> Option<SocketAddr> {
    Some(SocketAddr::new(
        sa["remote-host"].as_str()?.parse().ok()?,
        sa["remote-port"].as_str()?.parse().ok()?,
    ))
}

/// One gateway sends on one SA at a time.
fn clash(loser: &Value, winner: &Value) -> Option<Clash> {
    let mut places = [place(loser)?, place(winner)?];
    places.sort();
    (idle(loser, "use-in") <= 1 && places[0] != places[1]).then_some(Clash { loser: number(loser)?, places })
}

/// Seconds since it was established.
pub fn age(sa: &Value) -> u64 {
    seconds(&sa["established"]).unwrap_or(0)
}

fn children(sa: &Value) -> impl Iterator<Item = &Value> {
    sa["child-sas"].as_object().into_iter().flat_map(|children| children.values())
}

/// Seconds since a cell last passed in this direction.
fn idle(sa: &Value, direction: &str) -> u64 {
    children(sa).filter_map(|child| seconds(&child[direction])).min().unwrap_or(u64::MAX)
}

fn agreed(sa: &Value) -> Option<Ike> {
    let child = children(sa).last()?;
    let words = |parts: &[&Value], between| {
        parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(between)
    };
    let esn = if child["esn"] == "1" { " with ESN" } else { "" };
    Some(Ike {
        key_exchange: words(&[&sa["dh-group"], &sa["ake1"]], " + "),
        cipher: words(&[&child["encr-alg"], &child["encr-keysize"]], "-") + esn,
        remote_id: sa["remote-id"].as_str()?.into(),
    })
}

/// If the peer replaces a child twice before our own rekey is settled, charon goes on with keys that the peer has
/// deleted, or with none to send by, until the next rekey.
pub fn is_stuck(sa: &Value, is_installed: impl Fn((PeerId, u32)) -> bool) -> bool {
    let is_mute = (2..u64::MAX).contains(&idle(sa, "install-time")) && !outbound(sa).any(is_installed);
    sa["state"] == "ESTABLISHED"
        && sa["tasks-active"].is_null()
        && (is_mute || children(sa).any(|child| child["state"] == "DELETING"))
}

/// Whether `other` makes `sa` needless: it is left from a restart, or both ends called at once.
/// The two ends must never each end a different one.
fn yields_to(sa: &Value, other: &Value) -> bool {
    // Heard since `sa` began, so it did not die in a restart that `sa` followed.
    let alive =
        other["state"] == "ESTABLISHED" && idle(other, "use-in") <= 1 && idle(other, "use-in") + 2 <= age(sa);
    let unused = ["use-in", "use-out", "install-time"].iter().all(|what| idle(sa, what) >= IDLE);
    alive && (unused || other["initiator-spi"].as_str() < sa["initiator-spi"].as_str())
}

impl Survey<'_> {
    /// The one gateway of a pair that has a tunnel, if the other has none.
    pub fn lone_member(&self) -> Option<u8> {
        self.members.first().copied().filter(|&member| member != 0 && self.members.len() == 1)
    }
}

pub fn survey<'a>(sas: impl Iterator<Item = &'a Value> + Clone, member: &dyn Fn(&Value) -> u8) -> Survey<'a> {
    let mut found = Survey::default();
    for sa in sas.clone() {
        match sa["state"].as_str() {
            // Anyone can open a half-finished SA towards us, so only our own attempt counts.
            Some("CREATED" | "CONNECTING") if sa["initiator"] == "yes" => {
                found.is_calling = true;
                found.unanswered.extend((sa["responder-spi"] == "0000000000000000").then_some(sa));
            }
            Some("REKEYING" | "REKEYED") => found.is_calling = true,
            Some("ESTABLISHED") => {
                let childless = children(sa).next().is_none() && age(sa) >= 1;
                let winner = sas.clone().find(|other| member(sa) == member(other) && yields_to(sa, other));
                found.clash = winner.and_then(|winner| clash(sa, winner)).or(found.clash);
                if childless || winner.is_some() {
                    found.useless.push(sa);
                } else {
                    found.members.insert(member(sa));
                    found.is_heard |= idle(sa, "use-in").min(age(sa)) < LAPSED;
                    found.agreed = agreed(sa).or(found.agreed);
                }
            }
            _ => {}
        }
    }
    found
}

#[derive(Clone)]
pub struct Tunnel {
    pub agreed: Option<status::Ike>,
    pub trouble: Option<String>,
    /// It still runs on a tunnel from before its key or options changed.
    pub outdated: bool,
    pub certificate: Option<status::Expiry>,
    pub twins: Option<[SocketAddr; 2]>,
    /// For a pair: how many of its gateways have a tunnel.
    pub gateways: Option<usize>,
}
