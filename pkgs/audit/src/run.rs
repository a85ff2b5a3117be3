//! What the two signalling commands share: their options, their slots and their record.

use crate::record::{Channel, Direction, MAX_SLOTS, MIN_SLOTS, PLANTED_BITS, Record, SLOT_RANGE};
use crate::{report::figure, statistics::seconds_for};
use anyhow::{Context, Result, bail, ensure};
use rand::{SeedableRng, rngs::StdRng};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, path::PathBuf, thread, time::Duration, time::SystemTime};
use vpnguard_options::{Nanos, SECOND, Span};
use vpnguard_service::{lifecycle, log};
use vpnguard_sys::now;

/// How often a long channel says how far it is.
const PROGRESS: Nanos = 30 * SECOND;

#[derive(clap::Args)]
pub struct Options {
    /// Where to write what was sent, for `analyse`
    #[arg(long, value_name = "FILE", required_unless_present = "dry_run")]
    record: Option<PathBuf>,
    /// Only these, such as size,load [default: every channel]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    channels: Vec<String>,
    /// Run for long enough to show that no more than this leaks, such as 0.01
    #[arg(long, value_name = "BIT/S", conflicts_with = "slots")]
    limit: Option<f64>,
    /// Slots for each channel, with one bit in each [default: 200, and 800 for load and all]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,
    /// The length of a slot
    #[arg(long, value_name = "TIME", default_value = "40ms", value_parser = vpnguard_options::argument::<Span>)]
    slot: Span,
    /// How long to wait before the first slot
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = vpnguard_options::argument::<Span>)]
    wait: Span,
    /// Say how long the run would take, and send nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// One bit. Its times are on the monotonic clock.
pub struct Slot<'a> {
    pub channel: Channel,
    pub bit: bool,
    pub start: Nanos,
    pub length: Nanos,
    /// The phase's number, if this is its first bit.
    pub opens: Option<u32>,
    /// When the run's first slot starts.
    pub origin: Nanos,
    pub stop: &'a AtomicBool,
}

pub fn sleep_until(time: Nanos) {
    thread::sleep(Duration::from_nanos(time.saturating_sub(now())));
}

pub fn clock(nanos: Nanos) -> String {
    match nanos.div_ceil(SECOND) {
        seconds @ ..600 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds.div_ceil(60)),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}

pub fn length(record: &Record) -> String {
    let goal =
        record.sender.limit.map(|limit| format!(", to show that no more than {} bit/s leaks", figure(limit)));
    format!("the run takes {}{}", clock(record.duration()), goal.unwrap_or_default())
}

impl Options {
    fn slots(&self, channel: Channel, direction: Direction) -> usize {
        let usual = if matches!(channel, Channel::Load | Channel::All) { 800 } else { 200 };
        // `all` stands for the others, unless the operator has named them.
        let is_held = channel == Channel::All || !self.channels.is_empty() || direction == Direction::Inbound;
        let needed =
            self.limit.filter(|_| is_held).map(|limit| (seconds_for(limit) / self.slot.seconds()).ceil());
        self.slots.unwrap_or(needed.map_or(usual, |slots| (slots as usize).clamp(usual, MAX_SLOTS + 1)))
    }

    /// `obstacle` says why a channel cannot be used, if it cannot. `attack` is how long `modes` lasts.
    pub fn plan(
        &self,
        direction: Direction,
        attack: Nanos,
        obstacle: impl Fn(Channel) -> Option<&'static str>,
    ) -> Result<Record> {
        let (shortest, longest) = (SLOT_RANGE.start(), SLOT_RANGE.end());
        ensure!(SLOT_RANGE.contains(&self.slot), "--slot {}: choose from {shortest} to {longest}", self.slot);
        if let Some(slots) = self.slots.filter(|slots| !(MIN_SLOTS..=MAX_SLOTS).contains(slots)) {
            bail!("--slots {slots}: choose from {MIN_SLOTS} to {MAX_SLOTS}");
        }
        if let Some(limit) = self.limit.filter(|limit| !limit.is_normal() || *limit < 0.0) {
            bail!("--limit {limit}: write a number of bit/s above 0, such as 0.01");
        }
        let all = direction.channels();
        let is_named =
            |channel: Channel, name: &String| name.trim().eq_ignore_ascii_case(&channel.to_string());
        if let Some(name) =
            self.channels.iter().find(|name| !all.iter().any(|&channel| is_named(channel, name)))
        {
            bail!(
                "--channels {name:?}: choose from {}",
                Vec::from_iter(all.iter().map(Channel::to_string)).join(",")
            );
        }
        let (mut chosen, mut untried) = (Vec::new(), Vec::new());
        for &channel in all {
            let slots = match channel {
                Channel::Modes => attack.div_ceil(self.slot.0) as usize,
                Channel::Clear => (2 * SECOND).div_ceil(self.slot.0) as usize,
                _ => self.slots(channel, direction),
            };
            match (self.channels.iter().any(|name| is_named(channel, name)), obstacle(channel)) {
                (true, Some(obstacle)) => bail!("--channels {channel}: it {obstacle}"),
                (false, _) if !self.channels.is_empty() => {}
                (_, Some(obstacle)) => untried.push(format!("{channel}, which {obstacle}")),
                (_, None) => chosen.push((channel, slots)),
            }
        }
        ensure!(
            chosen.iter().map(|(_, slots)| slots).sum::<usize>() <= MAX_SLOTS,
            "the run would have over {MAX_SLOTS} slots; give a longer --slot, a higher --limit or fewer --channels"
        );
        match direction {
            Direction::Outbound => chosen.insert(0, (Channel::Planted, PLANTED_BITS)),
            // Drops always get through, so they are the leak that must be found.
            _ if chosen.iter().any(|(channel, _)| *channel == Channel::Drops) => {}
            _ => chosen.push((Channel::Planted, 100)),
        }
        let mut record = Record::plan(direction, self.slot, &chosen, &mut StdRng::from_os_rng());
        let sender = &mut record.sender;
        (sender.untried, sender.limit, sender.is_partial) = (untried, self.limit, !self.channels.is_empty());
        sender.unplayed = record.phases.len();
        Ok(record)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let file = self.record.clone().unwrap_or_default();
        fs::write(&file, format!("{:#}\n", serde_json::json!(record)))
            .with_context(|| format!("--record {}: cannot write it", file.display()))
    }

    /// Calls `play` for each slot in turn, ahead of its start. The record always says how far it has got.
    pub fn perform(&self, mut record: Record, mut play: impl FnMut(&Slot) -> Result<()>) -> Result<()> {
        let (stop, origin) = (&*lifecycle::interruption()?, now() + self.wait.0);
        record.start_micros = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64 + self.wait.0 / 1000;
        self.save(&record)?;
        log!("{}", length(&record));
        record.sender.untried.iter().for_each(|what| log!("not tried: {what}"));
        let (end, mut said) = (origin + record.duration(), (None, 0));
        for (number, phase) in (0..).zip(record.phases.clone()) {
            if said.0 != Some(phase.channel) || now() >= said.1 + PROGRESS {
                log!("{}; {} to go", phase.channel, clock(end.saturating_sub(now().max(origin))));
                said = (Some(phase.channel), now());
            }
            let length = record.slot.0 * u64::from(phase.stretch);
            for (at, bit) in (0..).zip(phase.bits()) {
                let start = origin + u64::from(phase.first_slot) * record.slot.0 + at * length;
                record.sender.late += usize::from(now() > start + length / 2);
                play(&Slot {
                    channel: phase.channel,
                    bit,
                    start,
                    length,
                    opens: (at == 0).then_some(number),
                    origin,
                    stop,
                })?;
                if stop.load(Ordering::Relaxed) {
                    log!(
                        "interrupted; `vpnguard audit analyse` can report on the first {}",
                        clock(now().saturating_sub(origin))
                    );
                    return Ok(());
                }
            }
            record.sender.unplayed -= 1;
            self.save(&record)?;
        }
        log!("done; stop the capture, and give it to `vpnguard audit analyse` with the record");
        Ok(())
    }
}
