//! What an observer can compute from the packets of one slot.

use crate::{capture::Seen, marks::Mark, questions::Kind, record::Channel, record::Direction};
use std::{collections::BTreeMap, f64::consts::TAU, ops::Range};

/// Gaps of one order of size. Those between ticks are far wider, and would drown what these say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Band {
    Short,
    Medium,
    Long,
}

impl Band {
    fn nanos(self) -> Range<i64> {
        match self {
            Self::Short => 0..2_000,
            Self::Medium => 2_000..30_000,
            Self::Long => 30_000..300_000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Packets,
    Size,
    FirstSize,
    Ds,
    Ecn,
    Flags,
    Id,
    IdStep,
    Ttl,
    FlowLabel,
    Port,
    Destination,
    Gaps,
    Inversions,
    Strays,
    Spread,
    Jitter,
    Scatter,
    Lateness,
    Gap(Band),
    Unevenness(Band),
    ShortestGap,
    ShortGaps,
    Planted,
    /// Of the questions that were asked in the slot.
    Delay(Kind),
    GapBefore(Kind),
    Answered(Kind),
}

/// A question, and how long its answer took.
#[derive(Clone, Copy)]
pub struct Exchange {
    pub kind: Kind,
    pub asked: i64,
    pub delay: Option<i64>,
    /// From the gateway's last frame to the answer.
    pub gap: Option<i64>,
}

impl Feature {
    /// Outbound, any feature may betray any channel. Inbound, each channel has a bound of its own.
    pub fn for_channel(direction: Direction, channel: Channel) -> &'static [Self] {
        use Feature::*;
        match (direction, channel) {
            (Direction::Outbound, Channel::Planted) => &[Planted],
            (Direction::Outbound, _) => &[
                Size,
                Packets,
                FirstSize,
                Ds,
                Ecn,
                Flags,
                Id,
                IdStep,
                Ttl,
                FlowLabel,
                Port,
                Destination,
                Gaps,
                Inversions,
                Strays,
                Spread,
                Jitter,
                Scatter,
                Lateness,
                Gap(Band::Short),
                Gap(Band::Medium),
                Gap(Band::Long),
                Unevenness(Band::Short),
                Unevenness(Band::Medium),
                Unevenness(Band::Long),
                ShortestGap,
                ShortGaps,
            ],
            (_, Channel::Ds) => &[Ds],
            (_, Channel::Ecn) => &[Ecn],
            (_, Channel::Order) => &[Inversions],
            (_, Channel::Pmtu) => &[Size, Flags, Strays],
            (_, Channel::Drops | Channel::Planted) => &[Gaps, Packets],
            _ => &[Spread, Packets],
        }
    }

    pub fn of_answers(kind: Kind) -> [Self; 3] {
        [Self::Delay(kind), Self::GapBefore(kind), Self::Answered(kind)]
    }

    /// Whether a change of mode can move it.
    pub fn follows_mode(self) -> bool {
        use Feature::*;
        !matches!(
            self,
            Ds | Ecn
                | Flags
                | Ttl
                | FlowLabel
                | Port
                | Gaps
                | Inversions
                | Strays
                | Delay(_)
                | GapBefore(_)
                | Answered(_)
        )
    }

    pub fn name(self) -> String {
        let name = match self {
            Self::Delay(kind) => return format!("delay of answers to {}, us", kind.name()),
            Self::GapBefore(kind) => return format!("gap before answers to {}, us", kind.name()),
            Self::Answered(kind) => return format!("share of answers to {}", kind.name()),
            Self::ShortestGap => "shortest gap, us",
            Self::ShortGaps => "shortest tenth of gaps, us",
            Self::Planted => "planted pings",
            Self::Packets => "packets",
            Self::Size => "mean size",
            Self::FirstSize => "first size",
            Self::Ds => "DS",
            Self::Ecn => "ECN",
            Self::Flags => "flags",
            Self::Id => "IP ID",
            Self::IdStep => "IP ID step",
            Self::Ttl => "TTL",
            Self::FlowLabel => "flow label",
            Self::Port => "source port",
            Self::Destination => "destination",
            Self::Gaps => "sequence gaps",
            Self::Inversions => "inversions",
            Self::Strays => "other packets",
            Self::Spread => "spread of gaps, us",
            Self::Jitter => "jitter of gaps, us",
            Self::Scatter => "scatter about the tick",
            Self::Lateness => "lateness, us",
            Self::Gap(Band::Short) => "gaps under 2 us",
            Self::Gap(Band::Medium) => "gaps of 2 to 30 us",
            Self::Gap(Band::Long) => "gaps of 30 to 300 us",
            Self::Unevenness(Band::Short) => "spread of gaps under 2 us",
            Self::Unevenness(Band::Medium) => "spread of gaps of 2 to 30 us",
            Self::Unevenness(Band::Long) => "spread of gaps of 30 to 300 us",
        };
        name.into()
    }
}

/// With nothing to average, it is NaN.
fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// The standard deviation of some gaps, in microseconds.
fn spread(gaps: impl Iterator<Item = i64> + Clone) -> f64 {
    let middle = mean(gaps.clone().map(|gap| gap as f64));
    mean(gaps.map(|gap| (gap as f64 - middle).powi(2))).sqrt() / 1e3
}

/// The mean of their middle half: as steady as the median, but finer than the capture's clock.
fn typical(gaps: impl Iterator<Item = i64>) -> f64 {
    let mut gaps = Vec::from_iter(gaps);
    gaps.sort_unstable();
    let quarter = gaps.len() / 4;
    mean(gaps[quarter..gaps.len() - quarter].iter().map(|&gap| gap as f64)) / 1e3
}

/// How far each sequence number is past the highest before it, in its own SA.
fn steps(slot: &[Seen]) -> impl Iterator<Item = i32> {
    let mut highest = BTreeMap::new();
    slot.iter().filter_map(move |packet| {
        let (spi, sequence) = packet.esp?;
        let before = highest.entry((packet.destination, spi)).or_insert(sequence);
        let step = sequence.wrapping_sub(*before) as i32;
        *before = if step > 0 { sequence } else { *before };
        Some(step)
    })
}

/// Where in the tick the packets fall, as the mean of points on a circle.
fn phase(slot: &[Seen], tick: i64) -> (f64, f64) {
    let points = slot.iter().map(|packet| (TAU * (packet.time % tick) as f64 / tick as f64).sin_cos());
    let (y, x) = points.fold((0.0, 0.0), |(y, x), (sin, cos)| (y + sin, x + cos));
    (y / slot.len().max(1) as f64, x / slot.len().max(1) as f64)
}

/// Each slot's phase against that of its neighbours, which takes out the drift between two clocks.
fn lateness(slots: &[&[Seen]], tick: i64) -> Vec<f64> {
    const REACH: usize = 8;
    let phases = Vec::from_iter(slots.iter().map(|slot| phase(slot, tick)));
    let against = |(at, &(y, x)): (usize, &(f64, f64))| {
        let near = &phases[at.saturating_sub(REACH)..phases.len().min(at + REACH + 1)];
        let (v, u) = near.iter().fold((-y, -x), |(v, u), (y, x)| (v + y, u + x));
        (y * u - x * v).atan2(x * u + y * v) / TAU * tick as f64 / 1e3
    };
    phases.iter().enumerate().map(against).collect()
}

/// The gap that this share of them is shorter than, in microseconds.
fn quantile(gaps: impl Iterator<Item = i64>, share: f64) -> f64 {
    let mut gaps = Vec::from_iter(gaps);
    let at = (gaps.len() as f64 * share) as usize;
    if gaps.is_empty() { f64::NAN } else { *gaps.select_nth_unstable(at).1 as f64 / 1e3 }
}

/// The feature's value in each slot, given its packets and its questions. `tick` is the step of the pacer's grid.
pub fn measure(feature: Feature, slots: &[&[Seen]], questions: &[&[Exchange]], tick: i64) -> Vec<f64> {
    let first = slots.iter().find_map(|slot| slot.first()).map(|packet| packet.destination);
    let of_slot = |(slot, questions): (&&[Seen], &&[Exchange])| {
        let of = |kind| questions.iter().filter(move |one| one.kind == kind);
        let delays = |kind| of(kind).map(|one| one.delay);
        let field = |field: &dyn Fn(&Seen) -> u32| mean(slot.iter().map(|packet| field(packet).into()));
        let gaps = || slot.windows(2).map(|pair| pair[1].time - pair[0].time);
        match feature {
            Feature::Packets => slot.len() as f64,
            Feature::Size => field(&|packet| packet.size),
            Feature::FirstSize => slot.first().map_or(f64::NAN, |packet| packet.size.into()),
            Feature::Ds => field(&|packet| (packet.class >> 2).into()),
            Feature::Ecn => field(&|packet| (packet.class & 3).into()),
            Feature::Flags => field(&|packet| packet.flags.into()),
            Feature::Id => field(&|packet| packet.id.into()),
            Feature::IdStep => mean(slot.windows(2).map(|pair| pair[1].id.wrapping_sub(pair[0].id).into())),
            Feature::Ttl => field(&|packet| packet.ttl.into()),
            Feature::FlowLabel => field(&|packet| packet.flow_label),
            Feature::Port => field(&|packet| packet.source_port.into()),
            Feature::Destination => field(&|packet| (Some(packet.destination) == first).into()),
            Feature::Gaps => steps(slot).filter(|&step| step > 1).count() as f64,
            Feature::Inversions => steps(slot).filter(|&step| step < 0).count() as f64,
            Feature::Strays => slot.iter().filter(|packet| packet.esp.is_none()).count() as f64,
            Feature::Planted => slot.iter().filter(|packet| packet.mark == Mark::Planted).count() as f64,
            Feature::Delay(kind) => mean(delays(kind).flatten().map(|delay| delay as f64 / 1e3)),
            Feature::GapBefore(kind) => quantile(of(kind).filter_map(|one| one.gap), 0.5),
            Feature::Answered(kind) => mean(delays(kind).map(|delay| u8::from(delay.is_some()).into())),
            Feature::ShortestGap => quantile(gaps(), 0.0),
            Feature::ShortGaps => quantile(gaps(), 0.1),
            Feature::Spread => spread(gaps()),
            Feature::Gap(band) => typical(gaps().filter(|gap| band.nanos().contains(gap))),
            Feature::Unevenness(band) => spread(gaps().filter(|gap| band.nanos().contains(gap))),
            Feature::Jitter => {
                let mut errors = Vec::from_iter(gaps().map(|gap| (gap % tick).min(tick - gap % tick)));
                errors.sort_unstable();
                // A rare stall must not drown the rest.
                mean(errors.iter().take((errors.len() * 9).div_ceil(10)).map(|&error| error as f64)) / 1e3
            }
            Feature::Scatter | Feature::Lateness => {
                let (y, x) = phase(slot, tick);
                1.0 - y.hypot(x)
            }
        }
    };
    if feature == Feature::Lateness {
        lateness(slots, tick)
    } else {
        slots.iter().zip(questions).map(of_slot).collect()
    }
}
