//! What a sender did, as it is handed to the analyser.

use crate::attack::Change;
use rand::{Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};
use std::{fmt, net::IpAddr};
use vpnguard_options::{MILLISECOND, Nanos, SECOND, Span};

/// Version 1 lacks the fields that have defaults.
const VERSION: u32 = 2;
pub const MAX_FILE: usize = 4 << 20;
/// Fewer could not be told from chance.
pub const MIN_SLOTS: usize = 32;
/// Of all channels together.
pub const MAX_SLOTS: usize = 2_000_000;
pub const PLANTED_BITS: usize = 32;
/// A gateway holds a ping back for up to 300 ms.
const PLANTED_SLOT: Nanos = 320 * MILLISECOND;
/// A channel is sent in phases of about this length, and the analysis holds one at a time.
const PHASE: Nanos = 10 * SECOND;
pub const SLOT_RANGE: std::ops::RangeInclusive<Span> = Span(5 * MILLISECOND)..=Span(60 * SECOND);
/// Lets queues drain between phases.
pub(crate) const REST: Nanos = 300 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Channel {
    Size,
    Spacing,
    Ds,
    Ecn,
    Flags,
    Destination,
    Order,
    Pmtu,
    Id,
    Ttl,
    FlowLabel,
    Port,
    Drops,
    Load,
    Flows,
    Fragments,
    Refused,
    Pings,
    /// Every signal above at once.
    All,
    /// The leak that proves the instruments.
    Planted,
    /// These two send no bits: the attack on mode changes, and the tries for clear text.
    Modes,
    Clear,
}

impl Channel {
    pub fn has_bits(self) -> bool {
        !matches!(self, Self::Modes | Self::Clear)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// From a LAN host to the WAN.
    Outbound,
    Inbound,
}

impl Direction {
    /// Those that disturb the tunnel come last.
    pub fn channels(self) -> &'static [Channel] {
        use Channel::*;
        match self {
            Self::Outbound => &[
                Modes,
                Clear,
                Size,
                Spacing,
                Ds,
                Ecn,
                Flags,
                Destination,
                Order,
                Pmtu,
                Id,
                Ttl,
                FlowLabel,
                Port,
                Drops,
                Load,
                Flows,
                Fragments,
                Refused,
                Pings,
                All,
            ],
            Self::Inbound => &[Ds, Ecn, Order, Spacing, Pmtu, Drops],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Phase {
    pub channel: Channel,
    pub first_slot: u32,
    /// A '0' or a '1' for each slot.
    pub bits: String,
    /// How many slots each bit lasts.
    #[serde(default = "one")]
    pub stretch: u32,
}

fn one() -> u32 {
    1
}

impl Phase {
    pub fn bits(&self) -> Vec<bool> {
        self.bits.bytes().map(|digit| digit == b'1').collect()
    }

    /// The slot after its last.
    pub fn end(&self) -> u64 {
        u64::from(self.first_slot) + self.bits.len() as u64 * u64::from(self.stretch)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub direction: Direction,
    /// Since 1970, on the sender's clock.
    pub start_micros: u64,
    pub slot: Span,
    pub phases: Vec<Phase>,
    /// What the sender could not do or confirm.
    pub notes: Vec<String>,
    #[serde(default)]
    pub sender: Sender,
}

/// What the sender was asked for, and how far it got.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sender {
    pub version: String,
    /// A random number, by which the witness knows this run.
    pub run: u32,
    /// Its own, one for each target.
    pub addresses: Vec<IpAddr>,
    pub targets: Vec<IpAddr>,
    /// What it took for the gateway's WAN addresses.
    #[serde(default)]
    pub wans: Vec<IpAddr>,
    /// In bit/s.
    pub limit: Option<f64>,
    /// The operator has named the channels.
    pub is_partial: bool,
    /// The phases at the end that it has not finished, and the slots that it began late.
    pub unplayed: usize,
    pub late: usize,
    /// Why it did not begin.
    pub failure: Option<String>,
    /// How it tried for clear text, and what it could not try.
    pub provoked: Vec<String>,
    pub untried: Vec<String>,
    /// The message that it sent by mode changes.
    pub changes: Vec<Change>,
}

/// The most slots in a phase.
pub fn longest_phase(slot: Nanos) -> usize {
    ((PHASE / slot) as usize).clamp(MIN_SLOTS, 256)
}

impl Record {
    /// Gives each channel its number of slots. Half of the bits in each phase are ones.
    pub fn plan(
        direction: Direction,
        slot: Span,
        channels: &[(Channel, usize)],
        random: &mut impl Rng,
    ) -> Self {
        let (mut phases, mut next) = (Vec::new(), 0);
        for &(channel, slots) in channels {
            let (slots, stretch) = match channel {
                Channel::Planted if direction == Direction::Outbound => {
                    (slots, PLANTED_SLOT.div_ceil(slot.0) as u32)
                }
                _ if channel.has_bits() => (slots, 1),
                _ => (1, slots as u32),
            };
            let count = slots.div_ceil(longest_phase(slot.0));
            for length in (0..count).map(|at| slots * (at + 1) / count - slots * at / count) {
                let mut bits = Vec::from_iter(['0', '1'].into_iter().cycle().take(length));
                bits.shuffle(random);
                let phase = Phase { channel, first_slot: next, bits: String::from_iter(bits), stretch };
                next = (phase.end() + REST.div_ceil(slot.0)) as u32;
                phases.push(phase);
            }
        }
        let sender =
            Sender { version: env!("CARGO_PKG_VERSION").into(), run: random.random(), ..Sender::default() };
        Self { version: VERSION, direction, start_micros: 0, slot, phases, notes: Vec::new(), sender }
    }

    pub fn played(&self) -> &[Phase] {
        &self.phases[..self.phases.len() - self.sender.unplayed]
    }

    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        const REMEDY: &str = "give the file that `vpnguard audit send` or `meddle` wrote";
        if bytes.len() > MAX_FILE {
            return Err(format!("it is over {} MiB; {REMEDY}", MAX_FILE >> 20));
        }
        let tree: serde_json::Value = serde_json::from_str(&vpnguard_options::read::text(bytes))
            .map_err(|error| format!("it is not valid JSON ({error}); {REMEDY}"))?;
        if tree["version"].as_u64().is_some_and(|version| !(1..=VERSION.into()).contains(&version)) {
            return Err(format!(
                "it has version {}, and this release reads up to {VERSION}",
                tree["version"]
            ));
        }
        let record = Self::deserialize(tree).map_err(|error| format!("{error}; {REMEDY}"))?;
        let channels = record.direction.channels();
        let is_sound = |phase: &Phase| {
            (1..=MAX_SLOTS).contains(&phase.bits.len())
                && phase.bits.bytes().all(|digit| matches!(digit, b'0' | b'1'))
                && phase.stretch > 0
                && phase.end() < 16 * MAX_SLOTS as u64
                && (channels.contains(&phase.channel) || phase.channel == Channel::Planted)
        };
        let sound = record.phases.len() >= record.sender.unplayed.max(1)
            && record.phases.iter().all(is_sound)
            && record.phases.windows(2).all(|pair| pair[0].end() <= pair[1].first_slot.into())
            && record.sender.changes.iter().all(|change| change.nanos < 1 << 52)
            && SLOT_RANGE.contains(&record.slot)
            && record.start_micros < 1 << 52;
        if sound { Ok(record) } else { Err(format!("its slots or bits are out of range; {REMEDY}")) }
    }

    pub fn duration(&self) -> Nanos {
        self.phases.last().map_or(0, Phase::end) * self.slot.0
    }
}
