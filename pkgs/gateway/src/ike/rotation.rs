//! One peer across changes of its key or options: the old tunnel stays until a new one stands.

use super::{caller::Caller, survey, survey::Survey, twins::Twins};
use crate::options::values::PeerName;
use serde_json::Value;
use std::{collections::BTreeMap, time::Duration, time::Instant};

/// Seconds for both ends to move to the new tunnel.
const HANDOVER: u64 = 2;

/// An IKE SA, and the label of the connection that it was made from.
type Labelled<'a> = (&'a str, &'a Value);

#[derive(Default)]
pub struct Rotation {
    generation: u32,
    /// Until when tunnels of an earlier generation may stay, if there are any.
    grace_ends: Option<Instant>,
    pub caller: Caller,
    pub twins: Twins,
}

pub fn by_peer(listed: &[Value]) -> BTreeMap<&str, Vec<Labelled<'_>>> {
    let mut peers = BTreeMap::<_, Vec<_>>::new();
    // A caller who has not said who it is yet is listed as "(unnamed)".
    for (label, sa) in
        listed.iter().filter_map(Value::as_object).flatten().filter(|(label, _)| !label.starts_with('('))
    {
        peers.entry(label.split('+').next().unwrap_or(label)).or_default().push((label.as_str(), sa));
    }
    peers
}

impl Rotation {
    /// charon's name for the current connection. SAs keep theirs through rekeys.
    pub fn label(&self, peer: &PeerName) -> String {
        if self.generation == 0 { peer.to_string() } else { format!("{peer}+{}", self.generation) }
    }

    /// No later change lengthens the grace of an earlier one.
    pub fn superseded(self, grace: Duration) -> Self {
        let grace_ends = self.grace_ends.into_iter().chain([Instant::now() + grace]).min();
        Self { generation: self.generation + 1, grace_ends, ..Self::default() }
    }

    pub fn is_outdated(&self) -> bool {
        self.grace_ends.is_some()
    }

    /// Old tunnels end once a new one stands, and after the grace in any case: the old key may be stolen.
    pub fn review<'a>(
        &mut self,
        peer: &PeerName,
        sas: &[Labelled<'a>],
        member: &dyn Fn(&Value) -> u8,
    ) -> Survey<'a> {
        let label = self.label(peer);
        let of = |current: bool| {
            sas.iter()
                .filter({
                    let label = &label;
                    move |sa| (sa.0 == label) == current
                })
                .map(|sa| sa.1)
        };
        let mut found = survey::survey(of(true), member);
        let is_replaced = |old: &&Value| {
            let is_heir =
                |new: &Value| [0, member(new)].contains(&member(old)) && survey::age(new) >= HANDOVER;
            found.agreed.is_some() && old["state"] == "ESTABLISHED" && of(true).any(is_heir)
        };
        let replaced = Vec::from_iter(of(false).filter(is_replaced));
        if self.grace_ends.is_none_or(|end| Instant::now() >= end) {
            found.forbidden.extend(of(false));
        } else {
            found.useless.extend(replaced);
        }
        found.outdated = of(false)
            .filter(|sa| sa["state"] == "ESTABLISHED" && !found.members.contains(&member(sa)))
            .find_map(survey::place);
        found.agreed = found.agreed.or_else(|| survey::survey(of(false), member).agreed);
        self.grace_ends = self.grace_ends.filter(|_| of(false).next().is_some());
        found
    }
}
