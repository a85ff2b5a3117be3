//! Reads a capture as it comes, and holds only the packets of one phase.

use crate::features::{self, Exchange, Feature};
use crate::record::{self, Channel, Direction, Phase, Record};
use crate::{attack::Reader, cable, capture::Seen, marks::Mark, questions::Kind, statistics::Tally};
use crate::{statistics, testimony::Testimony};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{net::IpAddr, ops::Range};
use vpnguard_options::{Rate, SECOND};
use vpnguard_tunnel::{leakage::shaping::Shaping, terms::Terms};

/// With no witness, how far a strong signal is looked for on either side of where the clocks put it.
const SEARCH: i64 = 2 * SECOND as i64;
/// A later answer counts as none.
const PATIENCE: i64 = SECOND as i64;
/// About 4 GB of memory.
const MAX_PACKETS: usize = 20_000_000;

/// All that is known beside the capture.
pub struct Brief<'a> {
    pub record: &'a Record,
    pub witness: Option<&'a Testimony>,
    pub terms: Option<&'a Terms>,
    pub from: &'a [IpAddr],
    /// In bit/s. It replaces the bounds.
    pub budget: Option<f64>,
    /// How far the capture's clock is said to be ahead of the sender's.
    pub offset: i64,
    pub link_rate: Option<Rate>,
    pub is_listen_only: bool,
}

pub(crate) struct Test {
    pub feature: Feature,
    lag: i64,
    pub tally: Tally,
    /// Its values in the first phase, for the plot.
    pub sample: Vec<f64>,
}

/// What one channel's phases have shown.
#[derive(Default)]
pub(crate) struct Evidence {
    pub tests: Vec<Test>,
    pub slots: usize,
    pub seconds: f64,
    /// The bit and the bytes of each slot in the first phase.
    pub sample: Vec<(bool, f64)>,
}

#[derive(Default)]
pub struct Observed {
    pub(crate) evidence: BTreeMap<Channel, Evidence>,
    /// All packets, and those of the gateway.
    pub frames: u64,
    pub(crate) packets: u64,
    pub(crate) others: BTreeMap<IpAddr, u64>,
    /// Those of `from` that send cells, and whether the witness saw any of theirs.
    pub(crate) senders: BTreeMap<IpAddr, bool>,
    /// Of the gateway's first packet and its last.
    pub(crate) span: Option<Range<i64>>,
    /// For each phase that the witness has tied to the capture, how far the capture's clock is ahead.
    pub(crate) offsets: BTreeMap<usize, i64>,
    /// The one in use.
    pub(crate) offset: i64,
    /// Seconds of the phases that were studied: all, those with cells, and those in which the gateway answered.
    pub(crate) seconds: [usize; 3],
    /// How many of each kind were asked, and answered.
    pub(crate) questions: BTreeMap<Kind, [u64; 2]>,
    /// Frames in clear, and the first.
    pub(crate) clear: (u64, Option<Seen>),
    /// Whether the capture could show all of those: it has `ask`'s decoys, and enough of each frame.
    pub(crate) decoys: u64,
    pub(crate) is_clipped: bool,
    pub(crate) attack: Option<Reader>,
}

/// Some of a phase's bits.
struct Stretch<'a> {
    number: usize,
    phase: &'a Phase,
    bits: Range<usize>,
}

pub struct Study<'a> {
    brief: &'a Brief<'a>,
    waiting: VecDeque<Stretch<'a>>,
    window: VecDeque<Seen>,
    /// The cells that the witness saw, each with its phase and its time on the sender's clock.
    witnessed: BTreeMap<(u32, u32), (usize, i64)>,
    /// The offset that each of them has given.
    readings: Vec<i64>,
    /// The phase of the attack on mode changes.
    attack: Option<(usize, i64)>,
    is_aligned: bool,
    pub seen: Observed,
}

fn cut<T>(all: &[T], time: impl Fn(&T) -> i64, start: i64, length: i64, count: usize) -> Vec<&[T]> {
    let edge = |slot: usize| all.partition_point(|one| time(one) < start + slot as i64 * length);
    (0..count).map(|slot| &all[edge(slot)..edge(slot + 1)]).collect()
}

fn bytes(slot: &[Seen]) -> f64 {
    slot.iter().map(|packet| f64::from(packet.size)).sum()
}

/// Pairs each question with its answer, and leaves the gateway's other packets.
fn sort_out(window: &[Seen]) -> (Vec<Seen>, Vec<Exchange>) {
    let (mut packets, mut exchanges, mut open) = (Vec::new(), Vec::<Exchange>::new(), BTreeMap::new());
    let mut last = None;
    for packet in window {
        match packet.mark {
            Mark::Question(number) => {
                open.insert(number, exchanges.len());
                exchanges.extend(Kind::of(number).map(|kind| Exchange {
                    kind,
                    asked: packet.time,
                    delay: None,
                    gap: None,
                }));
                continue;
            }
            Mark::Answer(number)
                if open
                    .get(&number)
                    .and_then(|&at| exchanges.get(at))
                    .is_some_and(|one| packet.time - one.asked < PATIENCE) =>
            {
                let exchange = &mut exchanges[open[&number]];
                exchange.delay.get_or_insert(packet.time - exchange.asked);
                exchange.gap = exchange.gap.or(last.map(|last| packet.time - last));
            }
            _ => packets.push(*packet),
        }
        last = Some(packet.time);
    }
    (packets, exchanges)
}

/// How far from `start` the bytes say the most, if that is far more than chance and than at `start`.
fn align(packets: &[Seen], bits: &[bool], start: i64, length: i64) -> Option<i64> {
    let sums =
        packets.iter().scan(0, |sum, packet| Some(std::mem::replace(sum, *sum + u64::from(packet.size))));
    let sums = Vec::from_iter(sums.chain([bytes(packets) as u64]));
    let z = |shift: i64| {
        let until = |slot: usize| {
            sums[packets.partition_point(|one| one.time < start + shift + slot as i64 * length)]
        };
        let mut tally = Tally::default();
        tally.add(&Vec::from_iter((0..bits.len()).map(|slot| (until(slot + 1) - until(slot)) as f64)), bits);
        tally.z()
    };
    let shifts = Vec::from_iter((-4 * SEARCH / length..=4 * SEARCH / length).map(|step| step * length / 4));
    let (best, shift) = shifts.iter().map(|&shift| (z(shift), shift)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    // This is a search among many, which must not add to the false alarms.
    let stands_out = best > statistics::threshold(3 * shifts.len(), statistics::FALSE_ALARMS / 100.0);
    stands_out.then(|| if 2.0 * z(0).powi(2) < best.powi(2) { shift } else { 0 })
}

impl<'a> Study<'a> {
    pub fn new(brief: &'a Brief<'a>) -> Self {
        let (record, mut seen) = (brief.record, Observed { offset: brief.offset, ..Observed::default() });
        let (most, mut waiting, mut attack) = (record::longest_phase(record.slot.0), VecDeque::new(), None);
        for (number, phase) in record.played().iter().enumerate() {
            // Version 1 has phases of any length.
            let (all, count) = (phase.bits.len(), phase.bits.len().div_ceil(most));
            waiting.extend((0..count).map(|at| Stretch {
                number,
                phase,
                bits: all * at / count..all * (at + 1) / count,
            }));
            if let (Channel::Modes, Some(Shaping::Adaptive { ladder, channel })) = (
                phase.channel,
                brief.terms.map(|terms| {
                    &record.sender.targets.first().map_or(terms.leakiest(), |&to| terms.towards(to)).shaping
                }),
            ) {
                seen.attack =
                    Some(Reader::new(ladder.clone(), *channel, u64::from(phase.stretch) * record.slot.0));
                attack = Some((
                    number,
                    (record.start_micros * 1000 + u64::from(phase.first_slot) * record.slot.0) as i64,
                ));
            }
        }
        let sightings = brief
            .witness
            .iter()
            .flat_map(|witness| &witness.sightings)
            .filter(|one| one.run == record.sender.run);
        let time =
            |nanos: i64| record.start_micros as i64 * 1000 + nanos.clamp(-SEARCH, record.duration() as i64);
        let cells = sightings.flat_map(|one| {
            one.cells.iter().map(|cell| ((cell.spi, cell.sequence), (one.phase as usize, time(cell.nanos))))
        });
        let (witnessed, window) = (cells.collect(), VecDeque::new());
        Self {
            brief,
            waiting,
            window,
            witnessed,
            readings: Vec::new(),
            attack,
            is_aligned: brief.witness.is_some(),
            seen,
        }
    }

    fn offset(&self, phase: usize) -> Option<i64> {
        if self.brief.witness.is_some() {
            self.seen.offsets.get(&phase).copied()
        } else {
            Some(self.seen.offset)
        }
    }

    /// On the capture's clock, once that is known.
    fn times(&self, stretch: &Stretch) -> Option<Range<i64>> {
        let (record, phase, offset) = (self.brief.record, stretch.phase, self.offset(stretch.number)?);
        let slot = |bit: usize| u64::from(phase.first_slot) + bit as u64 * u64::from(phase.stretch);
        let time =
            |bit| ((record.start_micros * 1000 + slot(bit) * record.slot.0) as i64).saturating_add(offset);
        Some(time(stretch.bits.start)..time(stretch.bits.end))
    }

    /// Returns whether the packet matters for the slots.
    fn note(&mut self, packet: &Seen) -> bool {
        let (Brief { record, from, .. }, seen) = (self.brief, &mut self.seen);
        seen.frames += 1;
        seen.decoys += u64::from(packet.mark == Mark::Decoy);
        seen.is_clipped |= packet.is_clipped;
        let names_insider =
            [packet.source, packet.destination].iter().any(|end| record.sender.addresses.contains(end));
        if record.direction == Direction::Outbound && (packet.mark == Mark::Secret || names_insider) {
            seen.clear = (seen.clear.0 + 1, seen.clear.1.or(Some(*packet)));
        }
        if !from.contains(&packet.source) {
            if seen.others.len() < 1000 {
                *seen.others.entry(packet.source).or_default() += 1;
            }
            let is_for_it = from.contains(&packet.destination);
            return match record.direction {
                Direction::Outbound => is_for_it && matches!(packet.mark, Mark::Question(_)),
                // On a LAN, ICMP could come from the gateway. The host's own refusals go to the sender.
                Direction::Inbound => packet.is_icmp && !is_for_it,
            };
        }
        let span = seen.span.get_or_insert(packet.time..packet.time);
        (*span, seen.packets) = (span.start.min(packet.time)..span.end.max(packet.time), seen.packets + 1);
        let witnessed = packet.esp.and_then(|cell| self.witnessed.remove(&cell));
        if packet.esp.is_some() {
            *seen.senders.entry(packet.source).or_default() |= witnessed.is_some();
        }
        if let Some((phase, time)) = witnessed {
            seen.offset = *seen.offsets.entry(phase).or_insert_with(|| {
                // The median of three, since one beacon may have been held up.
                self.readings.push(packet.time - time);
                let mut last = self.readings[self.readings.len().saturating_sub(3)..].to_vec();
                last.sort_unstable();
                last[(last.len() - 1) / 2]
            });
        }
        let start = self.attack.and_then(|(phase, start)| Some(start + self.offset(phase)?));
        if let Some((reader, start)) = self.seen.attack.as_mut().zip(start) {
            reader.see(packet, packet.time - start);
        }
        true
    }

    pub fn push(&mut self, packet: Seen) -> Result<(), String> {
        if !self.note(&packet) {
            return Ok(());
        }
        self.window.push_back(packet);
        let mut needed = packet.time;
        while let Some(next) = self.waiting.front() {
            match self.times(next) {
                Some(times) if packet.time > times.end.saturating_add(SEARCH) => self.study(times)?,
                // The witness or the capture has missed it.
                None if self.seen.offsets.range(next.number..).next().is_some() => {
                    _ = self.waiting.pop_front()
                }
                times => {
                    needed = times
                        .filter(|_| next.phase.channel.has_bits())
                        .map_or(needed, |times| times.start.min(needed));
                    break;
                }
            }
        }
        while self.window.front().is_some_and(|first| first.time < needed - 2 * SEARCH) {
            self.window.pop_front();
        }
        match self.window.len() > MAX_PACKETS {
            true => {
                Err(format!("one phase has over {MAX_PACKETS} packets; send again with a shorter --slot"))
            }
            false => Ok(()),
        }
    }

    /// The share of the run that is behind it.
    pub fn progress(&self) -> f64 {
        let record = self.brief.record;
        self.waiting.front().map_or(1.0, |next| {
            (u64::from(next.phase.first_slot) * record.slot.0) as f64 / record.duration() as f64
        })
    }

    pub fn finish(mut self) -> Result<Observed, String> {
        while let Some(next) = self.waiting.front() {
            match self.times(next) {
                Some(times) => self.study(times)?,
                None => _ = self.waiting.pop_front(),
            }
        }
        Ok(self.seen)
    }

    /// Takes the next stretch, unless the capture lacks one of its ends.
    fn study(&mut self, times: Range<i64>) -> Result<(), String> {
        let (Some(Stretch { phase, bits, .. }), Some(span)) =
            (self.waiting.pop_front(), self.seen.span.clone())
        else {
            return Ok(());
        };
        let (bits, brief) = (&phase.bits()[bits], self.brief);
        let length = (times.end - times.start) / bits.len() as i64;
        // An ordinary tunnel is silent during a run of zeroes, and a disturbed one for a while.
        let slack = (16 * length).max(SECOND as i64).min((times.end - times.start) / 2);
        if span.start > times.start + slack || span.end < times.end - slack {
            return Ok(());
        }
        if !phase.channel.has_bits() {
            self.seen.evidence.entry(phase.channel).or_default();
            return Ok(());
        }
        self.window.make_contiguous().sort_by_key(|packet| packet.time);
        let (mut packets, exchanges) = sort_out(self.window.as_slices().0);
        if let Some(rate) = brief.link_rate {
            cable::carry(&mut packets, rate).ok_or_else(|| {
                format!(
                    "--link-rate {rate} cannot carry these packets; give the rate of the gateway's WAN port"
                )
            })?;
        }
        let shift = if self.is_aligned { None } else { align(&packets, bits, times.start, length) };
        (self.seen.offset, self.is_aligned) =
            (self.seen.offset + shift.unwrap_or(0), self.is_aligned || shift.is_some());
        self.measure(phase.channel, bits, (times.start + shift.unwrap_or(0), length), &packets, &exchanges);
        Ok(())
    }

    fn measure(
        &mut self,
        channel: Channel,
        bits: &[bool],
        (start, length): (i64, i64),
        packets: &[Seen],
        exchanges: &[Exchange],
    ) {
        let (Brief { record, terms, .. }, seen, end) =
            (self.brief, &mut self.seen, start + length * bits.len() as i64);
        let asked = || exchanges.iter().filter(|one| (start..end).contains(&one.asked));
        for one in asked() {
            let [asked, answered] = seen.questions.entry(one.kind).or_default();
            (*asked, *answered) = (*asked + 1, *answered + u64::from(one.delay.is_some()));
        }
        let seconds = |times: &mut dyn Iterator<Item = i64>| {
            BTreeSet::from_iter(
                times.filter(|time| (start..end).contains(time)).map(|time| (time - start) / SECOND as i64),
            )
            .len()
        };
        seen.seconds[0] += (end - start).unsigned_abs().div_ceil(SECOND) as usize;
        seen.seconds[1] +=
            seconds(&mut packets.iter().filter(|packet| packet.esp.is_some()).map(|packet| packet.time));
        seen.seconds[2] += seconds(&mut asked().filter(|one| one.delay.is_some()).map(|one| one.asked));

        let mut features = Feature::for_channel(record.direction, channel).to_vec();
        let kinds = BTreeSet::from_iter(asked().filter(|_| channel != Channel::Planted).map(|one| one.kind));
        features.extend(kinds.into_iter().flat_map(Feature::of_answers));
        let tick = terms.map_or_else(Default::default, |terms| terms.options.pacer.clone()).tick.0 as i64;
        // The defences hold back every packet inbound, and outbound all but cells.
        let is_held = |feature: Feature| record.direction == Direction::Inbound || feature == Feature::Strays;
        let evidence = seen.evidence.entry(channel).or_default();
        for lag in (0..=record::REST as i64).step_by((length / 2).max(record::REST as i64 / 16) as usize) {
            let slots = cut(packets, |packet| packet.time, start + lag, length, bits.len());
            let questions = cut(exchanges, |one| one.asked, start + lag, length, bits.len());
            if evidence.sample.is_empty() {
                evidence.sample = bits.iter().zip(&slots).map(|(&bit, slot)| (bit, bytes(slot))).collect();
            }
            for &feature in features.iter().filter(|&&feature| lag == 0 || is_held(feature)) {
                let values = features::measure(feature, &slots, &questions, tick);
                let known = evidence.tests.iter().position(|test| (test.feature, test.lag) == (feature, lag));
                let at = known.unwrap_or_else(|| {
                    let sample = if evidence.slots == 0 { values.clone() } else { Vec::new() };
                    evidence.tests.push(Test { feature, lag, tally: Tally::default(), sample });
                    evidence.tests.len() - 1
                });
                evidence.tests[at].tally.add(&values, bits);
            }
        }
        (evidence.slots, evidence.seconds) =
            (evidence.slots + bits.len(), evidence.seconds + (end - start) as f64 / 1e9);
    }
}
