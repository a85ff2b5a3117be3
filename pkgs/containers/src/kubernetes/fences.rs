//! The kernel's copy of what NetworkPolicies permit this node's pods.

use super::{api::Api, policy::Fence, policy::Policies};
use crate::generated::types::{address, fence, peer, permit, talks};
use crate::{generated::MAX_PERMITS, kernel::records::words, state::State};
use anyhow::Result;
use std::collections::{BTreeMap, HashMap, HashSet};

/// Half of the table of peers, which holds the old and the new for a moment.
const ROOM: usize = 1 << 19;

/// A set's id, a network in it and the bits that count of both.
type Member = ([u32; 2], [u32; 4], u32);

#[derive(Default)]
pub struct Fences {
    /// By zone.
    written: HashMap<u32, Fence>,
    /// `None` until those of an earlier agent have been looked through.
    members: Option<HashSet<Member>>,
}

fn halves(set: u64) -> [u32; 2] {
    [(set >> 32) as u32, set as u32]
}

fn key(&(set, words, bits): &Member) -> peer {
    peer { bits, set, address: address { words } }
}

fn value(Fence { is_closed, permits }: &Fence) -> fence {
    let mut value = fence { is_closed: is_closed.map(u16::from), ..Default::default() };
    for (place, one) in value.list.iter_mut().zip(permits) {
        let (set, (first_port, last_port)) = (halves(one.set), one.ports);
        *place = permit {
            set,
            first_port,
            last_port,
            protocol: one.protocol.into(),
            direction: one.is_egress.into(),
        };
        value.count += 1;
    }
    value
}

impl Fences {
    /// Returns the warnings.
    pub fn follow(&mut self, agent: &State, api: &Api) -> Result<Vec<String>> {
        let roster = agent.roster();
        let running = roster.entries().filter(|(_, entry)| entry.run.is_some() && roster.is_pod(entry));
        let running = HashMap::<_, _>::from_iter(
            running.filter_map(|(slot, entry)| Some((roster.slot(slot)?.zone, entry.clone()))),
        );
        let options = roster.options().clone();
        drop(roster);
        let (tables, pods, mut policies) =
            (&agent.records.tables, api.local_pods(), Policies::new(api, &options));
        // A pod that is gone from the API keeps its fence until it has stopped.
        let listed = running
            .iter()
            .filter_map(|(&zone, entry)| Some((zone, (&entry.tenant, *pods.get(&entry.name)?))));
        let fences = Vec::from_iter(
            BTreeMap::from_iter(listed)
                .into_iter()
                .map(|(zone, (tenant, pod))| (zone, tenant, pod, policies.fence(pod))),
        );

        let (sets, mut warnings) =
            policies.afford(&Vec::from_iter(fences.iter().map(|one| (one.1.as_str(), one.2, &one.3))), ROOM);
        let wanted = HashSet::from_iter(sets.into_iter().flat_map(|set| {
            let networks = policies.sets[&set].iter();
            networks.map(move |one| (halves(set), words(one.addr().into()), 64 + u32::from(one.prefix_len())))
        }));
        let found =
            || tables.peers.keys().into_iter().map(|key| (key.set, key.address.words, key.bits)).collect();
        let known = self.members.take().unwrap_or_else(found);
        // What is new comes first, so that nothing is refused in between which both permit.
        wanted.difference(&known).try_for_each(|member| tables.peers.set(&key(member), &0))?;
        for (zone, _, pod, fence) in fences {
            let (count, name) = (fence.permits.len(), &pod.metadata);
            warnings.extend((count > MAX_PERMITS).then(|| {
                format!("the NetworkPolicies of {}/{} have {count} ports; keep to {MAX_PERMITS}, since the rest stay closed", name.namespace, name.name)
            }));
            if self.written.get(&zone) != Some(&fence) {
                if fence.is_closed.contains(&true) && tables.talks.get(&zone)?.is_none() {
                    tables.talks.set(&zone, &talks::default())?;
                }
                tables.fences.set(&zone, &value(&fence))?;
                self.written.insert(zone, fence);
            }
        }
        known.difference(&wanted).try_for_each(|member| tables.peers.remove(&key(member)).map(drop))?;
        for zone in tables.fences.keys().into_iter().filter(|zone| !running.contains_key(zone)) {
            tables.talks.remove(&zone)?;
            tables.fences.remove(&zone)?;
            self.written.remove(&zone);
        }
        self.members = Some(wanted);
        Ok(warnings)
    }
}
