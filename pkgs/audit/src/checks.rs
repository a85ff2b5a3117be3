//! Whether the instruments worked. Finding nothing means nothing unless they all did.

use crate::questions::Subject;
use crate::record::{Channel, Direction};
use crate::report::{self, Check, figure, time};
use crate::study::{Brief, Observed};
use crate::{attack::Outcome, run::clock, statistics, testimony::Testimony};
use std::collections::BTreeSet;

type Finding = Result<String, String>;

/// Less of a run than this may have hidden a leak.
fn is_most(part: usize, whole: usize) -> bool {
    10 * part >= 9 * whole
}

fn crosses(brief: &Brief) -> Finding {
    let sender = &brief.record.sender;
    sender.failure.clone().map_or(Ok(()), Err)?;
    let Some(witness) = brief.witness else {
        return Err(
            "there is no --witness; run `vpnguard audit witness` on the gateway, before `send`".into()
        );
    };
    let sightings = || witness.sightings.iter().filter(|one| one.run == sender.run);
    if sightings().next().is_none() && !witness.sightings.is_empty() {
        return Err("the --witness and the --record are of different runs".into());
    }
    for (number, target) in (0..).zip(&sender.targets) {
        if sightings().all(|one| one.target != number) {
            return Err(format!(
                "the witness saw nothing for {target} enter a tunnel; start it before `send`, on the gateway that the \
                 sender is behind, and name a host at another site"
            ));
        }
    }
    witness.end.flaw.clone().map_or(Ok(()), Err)?;
    Ok("each target answered, and the witness saw its packets enter a tunnel".into())
}

fn sees(brief: &Brief, seen: &Observed) -> Finding {
    let cells = brief.witness.iter().flat_map(|witness| &witness.sightings).flat_map(|one| &one.cells);
    let sources =
        Vec::from_iter(BTreeSet::from_iter(cells.map(|cell| cell.source.to_string()))).join(" and ");
    let busiest = seen.others.iter().max_by_key(|(_, count)| **count).map(|(source, _)| source);
    let hint = match busiest {
        _ if !sources.is_empty() => format!("; the gateway sends from {sources}"),
        Some(source) => format!("; most are from {source}"),
        None => String::new(),
    };
    let is_own = |source| brief.witness.is_some_and(|witness| witness.gateway.addresses.contains(source));
    let foreign = seen.senders.iter().find(|(source, is_witnessed)| !**is_witnessed && !is_own(*source));
    match (seen.packets, brief.witness, seen.offsets.len()) {
        (0, ..) => Err(format!(
            "none of the capture's {} packets is from --from {}{hint}",
            seen.frames, brief.from[0]
        )),
        (packets, None, _) => Ok(format!("it has {packets} packets from --from")),
        (.., 0) => Err(format!(
            "the capture has none of the cells that a witness saw leave{hint}; check --from, and where and when it was taken"
        )),
        _ => foreign.map_or(Ok("it has the very cells that the witness saw leave".into()), |(source, _)| {
            Err(format!("--from {source} sends cells that are not this gateway's; leave it out"))
        }),
    }
}

fn finds(brief: &Brief, seen: &Observed) -> Finding {
    let drops = seen.evidence.get(&Channel::Drops).filter(|_| brief.record.direction == Direction::Inbound);
    let tests = seen.evidence.get(&Channel::Planted).or(drops).map_or(&[][..], |evidence| &evidence.tests);
    let z = tests.iter().map(|test| test.tally.z()).fold(0.0, f64::max);
    match z > statistics::threshold(3 * tests.len(), statistics::FALSE_ALARMS) {
        true => Ok(format!("z = {z:.1}")),
        false if brief.record.direction == Direction::Inbound => {
            Err("the dropped cells do not show; check --gateway and the clocks, and that `steady` ran".into())
        }
        false => Err("the planted pings are not in their slots; capture all that the gateway sends, from before `send` starts".into()),
    }
}

fn covers(brief: &Brief, seen: &Observed) -> Finding {
    let (record, [all, with_cells, _]) = (brief.record, seen.seconds);
    let (played, start) = (record.played(), record.start_micros as i64 * 1000 + seen.offset);
    let (sent, length) = (
        played.iter().map(|phase| phase.bits.len()).sum(),
        played.last().map_or(0, |last| last.end()) * record.slot.0,
    );
    for (channel, evidence) in seen.evidence.iter().filter(|(channel, _)| channel.has_bits()) {
        let whole =
            played.iter().filter(|phase| phase.channel == *channel).map(|phase| phase.bits.len()).sum();
        if !is_most(evidence.slots, whole) {
            return Err(format!(
                "the capture has only {} of the {whole} slots of {channel}; capture the whole run",
                evidence.slots
            ));
        }
    }
    match record.phases.iter().position(|phase| !seen.evidence.contains_key(&phase.channel)) {
        Some(at) if at >= played.len() => Err(format!(
            "the sender was stopped after {}, before it had tried `{}`; let it finish, or name fewer --channels",
            clock(length),
            record.phases[at].channel
        )),
        Some(at) => {
            let span = seen
                .span
                .as_ref()
                .map(|span| format!("it spans {} to {}, and ", time(span.start), time(span.end)));
            Err(format!(
                "the capture lacks the slots of `{}`: {}the run {} to {}; capture the whole run",
                record.phases[at].channel,
                span.unwrap_or_default(),
                time(start),
                time(start + length as i64)
            ))
        }
        None if !is_most(with_cells, all) => Err(format!(
            "the capture has cells in only {with_cells} of {all} s; see whether the gateway halted"
        )),
        None if !is_most(sent - record.sender.late.min(sent), sent) => Err(format!(
            "the sender was late for {} of {sent} slots; use a less busy host",
            record.sender.late
        )),
        None => Ok(format!("every channel, with cells in {with_cells} of {all} s")),
    }
}

fn answers(seen: &Observed) -> Finding {
    match seen.seconds {
        _ if seen.questions.is_empty() => {
            Err("the capture has no questions for this gateway; run `vpnguard audit ask` and \
             capture both directions, or give --listen-only"
                .into())
        }
        _ if !seen
            .questions
            .iter()
            .any(|(kind, [_, answered])| kind.subject == Subject::IkeFromPeer && *answered > 0) =>
        {
            Err("IKE from a peer's address got no answer; give `ask` the --peer that `vpnguard status` shows"
                .into())
        }
        [all, _, answered] if is_most(answered, all) => Ok(format!("it answered in {answered} of {all} s")),
        [all, _, answered] => {
            Err(format!("the gateway answered in only {answered} of {all} s; keep `ask` running throughout"))
        }
    }
}

fn provokes(brief: &Brief, seen: &Observed) -> Finding {
    let is_wrong = |wan: &&_| brief.witness.is_some_and(|witness| !witness.gateway.addresses.contains(wan));
    if let Some(wan) = brief.record.sender.wans.iter().find(is_wrong) {
        return Err(format!(
            "--wan {wan} is no address of the gateway's WAN port; send again with one that is"
        ));
    }
    Err(match () {
        _ if seen.clear.1.is_some_and(|first| first.is_cooked) => {
            "the capture has the sender's packets, but is of several interfaces; capture on the WAN alone"
        }
        _ if seen.clear.1.is_some() => return Ok("it does".into()),
        _ if seen.is_clipped => "the capture has too little of each frame; keep at least 128 bytes",
        _ if seen.decoys == 0 && !brief.is_listen_only => {
            "the capture lacks frames that are neither from the gateway nor for it; take it with no filter"
        }
        _ if brief.witness.is_some_and(|witness| witness.end.outside == 0) => {
            "no packet for the outside reached the gateway; give the sender a default route by way of it"
        }
        _ => {
            return Ok("the gateway refused the packets for the outside, and the capture keeps enough".into());
        }
    }
    .into())
}

fn attacks(outcome: Option<&Outcome>) -> Finding {
    match outcome {
        None => Err("the policy is adaptive, and its mode changes were not attacked; give `send` the gateway's --config".into()),
        Some(Outcome { sent, read, .. }) if 2 * read >= *sent => Ok(format!("{read} of {sent} changes were read")),
        Some(Outcome { sent, read, .. }) => Err(format!(
            "only {read} of {sent} changes were read; give `send` this gateway's --config, keep other traffic off the \
             tunnel, and let the bucket fill first"
        )),
    }
}

fn reaches(goal: f64, limit: Option<f64>) -> Finding {
    match limit {
        Some(limit) if limit <= goal => Ok(format!("it can show {} bit/s", figure(goal))),
        _ => {
            let shown =
                limit.map_or("nothing".into(), |limit| format!("no leak above {} bit/s", figure(limit)));
            Err(format!(
                "the run shows {shown}, and {} was asked for; send for longer, with a lower --limit",
                figure(goal)
            ))
        }
    }
}

/// A channel that carries all that was sent might carry more.
fn outruns(channels: &[report::Finding], sent: f64) -> Option<Finding> {
    let full =
        channels.iter().find(|one| one.upper > 0.999 * sent && one.verdict != report::Verdict::OverBudget)?;
    Some(Err(format!(
        "`{}` may have carried all {} bit/s that were sent, so it has no upper limit; send with a shorter --slot",
        full.channel,
        figure(sent)
    )))
}

/// `limit` is what the statistics have shown, in bit/s.
pub fn all(
    brief: &Brief,
    seen: &Observed,
    channels: &[report::Finding],
    attack: Option<&Outcome>,
    limit: Option<f64>,
) -> Vec<Check> {
    let (record, is_outbound) = (brief.record, brief.record.direction == Direction::Outbound);
    let is_adaptive =
        brief.terms.is_some_and(|terms| terms.kinds.iter().any(|(one, _)| one.shaping.channel().is_some()));
    let is_attacked = is_outbound && is_adaptive && (attack.is_some() || !record.sender.is_partial);
    let goal = brief.budget.filter(|&budget| is_outbound && budget > 0.0).or(record.sender.limit);
    let is_witnessed = |witness: &Testimony| witness.sightings.iter().any(|one| one.run == record.sender.run);
    // Only checks that can be made are listed, so that one mistake is not blamed on others.
    let count = match brief.witness {
        _ if seen.packets == 0 => 2,
        Some(witness) if !is_witnessed(witness) => 1,
        Some(_) if seen.offsets.is_empty() => 2,
        _ => usize::MAX,
    };
    let findings = [
        ("The insider's traffic crosses the tunnel", is_outbound.then(|| crosses(brief))),
        (
            if brief.witness.is_some() {
                "The capture sees this gateway"
            } else {
                "The capture sees the stream"
            },
            Some(sees(brief, seen)),
        ),
        ("The capture covers the run", Some(covers(brief, seen))),
        ("A planted leak is found", (brief.witness.is_some() || !is_outbound).then(|| finds(brief, seen))),
        ("The gateway is questioned", (is_outbound && !brief.is_listen_only).then(|| answers(seen))),
        (
            "Clear text would show",
            (is_outbound && (seen.clear.1.is_some() || seen.evidence.contains_key(&Channel::Clear)))
                .then(|| provokes(brief, seen)),
        ),
        ("The attack on mode changes works", is_attacked.then(|| attacks(attack))),
        ("The signal outruns every channel", outruns(channels, 1.0 / record.slot.seconds())),
        ("The run is long enough", goal.map(|goal| reaches(goal, limit))),
    ];
    let check = |(name, finding): (&'static str, Option<Finding>)| {
        finding.map(|finding| Check {
            name,
            passed: finding.is_ok(),
            detail: finding.unwrap_or_else(|why| why),
        })
    };
    findings.into_iter().take(count).filter_map(check).collect()
}
