//! From what a capture has shown to a finding on each channel, and to one verdict on them all.

use crate::features::Feature;
use crate::questions::{Kind, Subject};
use crate::record::{Channel, Direction};
use crate::report::{self, Clear, Finding, Identity, Outcome, Question, Report, Verdict};
use crate::statistics::{self, FALSE_ALARMS};
use crate::study::{Brief, Evidence, Observed, Test};
use crate::{attack, checks};
use vpnguard_options::{SECOND, Span};
use vpnguard_tunnel::{inbound_bound::InboundBound, leakage::shaping::Shaping};

/// The computed bound for a channel's feature, and what it is held to.
fn limits(brief: &Brief, channel: Channel, feature: Feature, length: Span) -> (Option<f64>, Option<f64>) {
    let Some(terms) = brief.terms.filter(|_| brief.budget.is_none()) else {
        return (brief.budget.or(Some(0.0)), brief.budget.or(Some(0.0)));
    };
    let inward = InboundBound::of(terms);
    let bound = match (brief.record.direction, channel, &terms.leakiest().shaping) {
        // Tokens that were saved up can all be spent on one channel.
        (Direction::Outbound, _, Shaping::Adaptive { .. }) if feature.follows_mode() => {
            Some(terms.by_modes(|channel| channel.bits_in(length)) / length.seconds())
        }
        (Direction::Outbound, _, Shaping::Unshaped) => return (None, Some(terms.options.leakage.budget)),
        (Direction::Outbound, ..) => Some(0.0),
        (_, Channel::Ds | Channel::Ecn, _) => Some(inward.marks),
        (_, Channel::Order, _) => Some(inward.order),
        (_, Channel::Pmtu, _) => Some(inward.path_mtu),
        (_, Channel::Drops, _) => Some(inward.drops + inward.congestion),
        _ => inward.delay,
    };
    (bound, bound)
}

fn count(evidence: &Evidence) -> usize {
    evidence.tests.iter().map(|test| test.tally.tests()).sum()
}

/// By its worst feature. A z above `bar` is a leak.
fn finding(brief: &Brief, channel: Channel, evidence: &Evidence, bar: f64) -> Option<Finding> {
    let rate = |bits: f64| bits.min(evidence.slots as f64) / evidence.seconds;
    let judge = |test: &Test| {
        let (z, estimate) = (test.tally.z(), test.tally.estimate(count(evidence), bar));
        let (bound, limit) =
            limits(brief, channel, test.feature, Span((evidence.seconds * SECOND as f64) as u64));
        let is_over = limit.is_some_and(|limit| limit == 0.0 || rate(estimate.lower) > limit);
        Finding {
            channel,
            slots: evidence.slots,
            measured: rate(estimate.measured),
            lower: rate(estimate.lower),
            upper: rate(estimate.upper),
            control: rate(estimate.control),
            bound,
            feature: test.feature.name(),
            z,
            verdict: match (z > bar, is_over) {
                (false, _) => Verdict::Nothing,
                (true, false) => Verdict::WithinBound,
                (true, true) => Verdict::OverBudget,
            },
            series: evidence
                .sample
                .iter()
                .zip(&test.sample)
                .map(|(&(bit, bytes), &value)| (bit, value, bytes))
                .collect(),
        }
    };
    // Among equals, the first feature is the plainest.
    let worse = |a: Finding, b: Finding| if (b.verdict, b.z) > (a.verdict, a.z + 1e-9) { b } else { a };
    evidence.tests.iter().map(judge).reduce(worse)
}

fn question(kind: Kind, [asked, answered]: [u64; 2], seen: &Observed, bar: f64) -> Question {
    let tests = seen
        .evidence
        .iter()
        .flat_map(|(channel, evidence)| evidence.tests.iter().map(move |test| (*channel, test)));
    let own = tests.filter(|(_, test)| Feature::of_answers(kind).contains(&test.feature));
    let worst = own.map(|(channel, test)| (test.tally.z(), channel)).max_by(|a, b| a.0.total_cmp(&b.0));
    let (z, channel) = worst.filter(|(z, _)| *z > 0.0).unzip();
    Question { kind: kind.name(), asked, answered, z, channel, found: z.is_some_and(|z| z > bar) }
}

/// What was tried, and what was not.
fn scope(brief: &Brief, seen: &Observed, channels: &[Finding]) -> (Vec<String>, Vec<String>) {
    let (record, list) = (brief.record, |names: Vec<String>| names.join(", "));
    let sender = &record.sender;
    let mut tried = Vec::from_iter((!channels.is_empty()).then(|| {
        format!("signals by {}", list(channels.iter().map(|finding| finding.channel.to_string()).collect()))
    }));
    tried.extend(
        (!seen.questions.is_empty())
            .then(|| format!("{} kinds of question, timed against each", seen.questions.len())),
    );
    tried.extend(
        seen.evidence
            .contains_key(&Channel::Clear)
            .then(|| format!("clear text by {}", list(sender.provoked.clone()))),
    );
    tried.extend(seen.evidence.contains_key(&Channel::Modes).then(|| "the attack on mode changes".into()));

    let is_moot = |channel: Channel| {
        channel == Channel::Modes
            && brief.terms.is_some_and(|terms| terms.leakiest().shaping.channel().is_none())
    };
    let is_about = |what: &String, channel: Channel| what.starts_with(&format!("{channel},"));
    let mut untried = sender.untried.clone();
    untried.retain(|what| !(is_moot(Channel::Modes) && is_about(what, Channel::Modes)));
    let left = record.direction.channels().iter().copied().filter(|&channel| {
        !seen.evidence.contains_key(&channel)
            && !is_moot(channel)
            && !untried.iter().any(|what| is_about(what, channel))
    });
    let left = Vec::from_iter(left.map(|channel| channel.to_string()));
    untried.extend((!left.is_empty()).then(|| list(left)));
    if record.direction == Direction::Inbound {
        untried.push("signals from the LAN to the WAN".into());
        return (tried, untried);
    }
    for is_ipv6 in [false, true] {
        let (has, family) = (
            |subject| seen.questions.contains_key(&Kind { is_ipv6, subject }),
            if is_ipv6 { "IPv6" } else { "IPv4" },
        );
        untried.extend(match (has(Subject::Neighbour), has(Subject::IkeFromPeer)) {
            (false, _) => Some(format!("questions by {family}")),
            (true, false) => Some(format!("IKE from a peer's {family} address")),
            (true, true) => None,
        });
    }
    untried
        .push("signals from the WAN to the LAN, faults in the gateway, and hosts that act together".into());
    (tried, untried)
}

fn notes(brief: &Brief, seen: &Observed) -> Vec<String> {
    let (mut notes, sender) = (brief.record.notes.clone(), &brief.record.sender);
    let missed = brief.witness.map_or(0, |witness| witness.end.missed);
    notes.extend(
        (missed > 0)
            .then(|| format!("the gateway missed {missed} deadlines, and paid for them from its budget")),
    );
    notes.extend(
        (sender.unplayed > 0 && sender.failure.is_none()).then(|| "the sender was stopped early".into()),
    );
    notes.extend(
        (sender.late > 0)
            .then(|| format!("the sender was late for {} slots, which weakens the signal", sender.late)),
    );
    notes.extend(brief.link_rate.map(|rate| format!("packets were spaced as on a cable of {rate}")));
    notes.extend((brief.witness.is_none() && seen.offset != brief.offset).then(|| {
        format!(
            "the signal was found {:+.3} s from the sender's clock, and is measured there",
            seen.offset as f64 / 1e9
        )
    }));
    notes
}

pub fn report(brief: &Brief, seen: &Observed) -> Report {
    let record = brief.record;
    let measured = || seen.evidence.iter().filter(|(channel, _)| **channel != Channel::Planted);
    let tests = measured().map(|(_, evidence)| count(evidence)).sum();
    let bar = statistics::threshold(tests, FALSE_ALARMS);
    let mut channels =
        Vec::from_iter(measured().filter_map(|(&channel, evidence)| finding(brief, channel, evidence, bar)));
    channels.sort_by_key(|finding| record.phases.iter().position(|phase| phase.channel == finding.channel));
    let highest =
        measured().flat_map(|(_, evidence)| &evidence.tests).map(|test| test.tally.z()).fold(0.0, f64::max);

    let reader =
        seen.attack.as_ref().zip(brief.terms).filter(|_| seen.evidence.contains_key(&Channel::Modes));
    let modes = reader.map(|(reader, terms)| reader.outcome(&record.sender.changes, terms));
    let upper = |is_all: bool| {
        channels
            .iter()
            .filter(|one| (one.channel == Channel::All) == is_all)
            .map(|one| one.upper)
            .reduce(f64::max)
    };
    let found = channels.iter().filter(|one| one.verdict != Verdict::Nothing).map(|one| one.upper);
    let shown = upper(true).or(upper(false)).into_iter().chain(found).reduce(f64::max);
    // Mode changes can always carry their share, whatever this run has got through them.
    let by_modes = brief.terms.filter(|_| record.direction == Direction::Outbound).and_then(|terms| {
        terms.leakiest().shaping.channel().map(|_| terms.by_modes(|channel| channel.capacity()))
    });
    let limit =
        shown.into_iter().chain(by_modes.filter(|_| shown.is_some() || modes.is_some())).reduce(f64::max);
    let checks = checks::all(brief, seen, &channels, modes.as_ref(), shown);

    // A capture of all interfaces, or one without the gateway's own packets, may well be of the LAN.
    let clear = seen.clear.1.filter(|first| seen.packets > 0 && !first.is_cooked).map(|first| Clear {
        frames: seen.clear.0,
        first: format!("from {} to {} at {}", first.source, first.destination, report::time(first.time)),
    });
    let over = channels.iter().filter(|finding| finding.verdict == Verdict::OverBudget);
    let mut reasons = Vec::from_iter(
        clear.iter().map(|clear| format!("{} frames left in clear, the first {}", clear.frames, clear.first)),
    );
    reasons.extend(over.map(|one| {
        format!("{} shows in: {} ({} bit/s)", one.channel, one.feature, report::figure(one.measured))
    }));
    if let Some(attack::Outcome { changes, allowed, .. }) =
        modes.as_ref().filter(|modes| modes.changes > modes.allowed)
    {
        reasons.push(format!("the mode changed {changes} times, and the bucket pays for {allowed}"));
    }
    let over_budget = !reasons.is_empty();
    if !over_budget {
        reasons.extend(checks.iter().filter(|check| !check.passed).map(|check| check.detail.clone()));
        reasons.extend(
            (limit.is_none() && reasons.is_empty())
                .then(|| "no channel was measured, so there is no limit".into()),
        );
    }
    let (tried, not_tried) = scope(brief, seen, &channels);
    Report {
        verdict: match (over_budget, reasons.is_empty()) {
            (true, _) => Outcome::Leak,
            (false, true) => Outcome::NoLeak,
            (false, false) => Outcome::Inconclusive,
        },
        reasons,
        limit,
        limit_alone: upper(false).filter(|_| upper(true).is_some()),
        is_partial: record.sender.is_partial,
        direction: record.direction,
        over_budget,
        identity: Identity {
            date: report::time(record.start_micros as i64 * 1000),
            seconds: (record.played().last().map_or(0, |last| last.end()) * record.slot.0).div_ceil(SECOND),
            analyser_version: env!("CARGO_PKG_VERSION").into(),
            sender_version: record.sender.version.clone(),
            gateway: brief.witness.map(|witness| witness.gateway.clone()),
            ..Identity::default()
        },
        checks,
        packets: seen.packets,
        slot_seconds: record.slot.seconds(),
        clock_offset_seconds: seen.offset as f64 / 1e9,
        tests,
        threshold: bar,
        chance: statistics::chance(tests.max(1), highest),
        channels,
        questions: seen.questions.iter().map(|(&kind, &counts)| question(kind, counts, seen, bar)).collect(),
        modes,
        clear,
        tried,
        not_tried,
        notes: notes(brief, seen),
    }
}
