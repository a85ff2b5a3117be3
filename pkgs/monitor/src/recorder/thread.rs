//! Reads the frames that Suricata sees, follows its alerts, and writes packets and findings.

use super::flows::{Ends, Flow, Flows};
use super::memory::{Limits, Memory, Packet};
use crate::logs::{ALERTS, FINDINGS, Log, PACKETS, Room};
use crate::{eve::Follower, findings::Findings, options::Monitor, options::SENSOR, status};
use anyhow::{Context, Result};
use jiff::Timestamp;
use std::io::{BufWriter, ErrorKind, Write};
use std::{cmp::Reverse, fs::File, net::IpAddr, os::fd::AsFd, os::unix::fs::OpenOptionsExt, path::Path};
use std::{sync::Mutex, thread, time::Duration};
use vpnguard_options::{MILLISECOND, Nanos, SECOND};
use vpnguard_service::{findings::Finding, lifecycle::lock, links, pcapng};
use vpnguard_sys::{listener::Listener, now, wait};

const LOOK_EVERY: Nanos = 200 * MILLISECOND;
const SWEEP_EVERY: Nanos = 10 * SECOND;
const BATCH: usize = 512;
const MOST_TOLD: usize = 5000;

/// What the daemon shares with the thread.
#[derive(Default)]
pub struct Recorder {
    pub options: Monitor,
    pub room: Room,
    pub fault: Option<String>,
    flows: Flows,
    memory: Memory,
    saved: u64,
    dropped: u64,
}

impl Recorder {
    pub fn flows_of(&self, host: IpAddr) -> Vec<Flow> {
        let mut flows = Vec::from_iter(self.flows.of(host).copied());
        flows.sort_unstable_by_key(|flow| Reverse(flow.last));
        flows.truncate(MOST_TOLD);
        flows
    }

    pub fn counts(&self) -> status::Packets {
        status::Packets { saved: self.saved, dropped: self.dropped, alerts_without: self.memory.unwatched }
    }
}

struct Files {
    alerts: [Follower; 2],
    findings: Findings,
    log: Log,
    writer: Option<pcapng::Writer<BufWriter<File>>>,
    unsaved: Vec<Packet>,
}

impl Files {
    fn follow(&mut self, Recorder { options, memory, .. }: &mut Recorder) -> Result<()> {
        let packets = &options.history.packets;
        memory.limits = Limits { before: packets.before.0, after: packets.after.0, bytes: packets.memory.0 };
        for follower in &mut self.alerts {
            follower.read(|event, _| {
                let ends = Vec::from_iter(event.src_ip.into_iter().chain(event.dest_ip));
                let is_home = |host: &IpAddr| options.home_networks.iter().any(|home| home.0.contains(host));
                let home = Vec::from_iter(ends.iter().copied().filter(is_home));
                let (hosts, time) =
                    (if home.is_empty() { &ends } else { &home }, event.time().unwrap_or_default());
                memory.alert(ends[..].try_into().ok(), hosts, time.as_nanosecond().max(0) as Nanos);
            })?;
        }
        memory.settle(Timestamp::now().as_nanosecond() as Nanos, |packet| self.unsaved.push(packet));
        Ok(())
    }

    /// After a failure or a restart it begins a new file, since the last may end in half a packet.
    fn save(&mut self, room: Room) -> Result<()> {
        let (mut packets, old) = (std::mem::take(&mut self.unsaved), self.writer.take());
        let is_done = old.is_none() && !packets.is_empty();
        let mut writer = match (self.log.rotate(room, is_done)?, old) {
            (false, Some(writer)) => writer,
            _ if packets.is_empty() => return Ok(()),
            _ => {
                let file = File::options().write(true).create_new(true).mode(0o640).open(self.log.path(0))?;
                let mut writer = pcapng::Writer::new(BufWriter::with_capacity(1 << 16, file))?;
                writer.introduce(0, SENSOR)?;
                writer
            }
        };
        packets.sort_by_key(|packet| packet.time);
        for &Packet { time, length, tag, ref frame, .. } in &packets {
            writer.packet(pcapng::Packet { interface: 0, time, length, is_egress: None, tag, frame })?;
        }
        writer.out.flush()?;
        self.writer = Some(writer);
        Ok(())
    }

    fn receive(&mut self, listener: &Listener, buffer: &mut [u8], recorder: &mut Recorder) -> Result<()> {
        for _ in 0..BATCH {
            let heard = match listener.receive(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                heard => heard.with_context(|| format!("cannot read {SENSOR}"))?,
            };
            let (frame, history) = (&buffer[..heard.length.min(buffer.len())], &recorder.options.history);
            if let Some(finding) = Finding::of_frame(frame) {
                self.findings.write(finding, heard.time)?;
            } else if let Some(ends) = history.enable.then(|| Ends::of(frame)).flatten() {
                let (time, length) = (heard.time, heard.length as u32);
                let (is_bulk, hosts) =
                    (recorder.flows.count(ends, length.into(), time), ends.0.map(|end| end.0));
                if history.packets.enable {
                    let packet = Packet { time, hosts, is_bulk, length, tag: heard.tag, frame: frame.into() };
                    self.unsaved.extend(recorder.memory.take(packet));
                }
            }
        }
        Ok(())
    }

    /// Returns when the sensor's device has been replaced.
    fn record(&mut self, shared: &Mutex<Recorder>) -> Result<()> {
        let sensor = links::index_of(SENSOR).with_context(|| format!("there is no {SENSOR}"))?;
        let listener = Listener::open(sensor)
            .with_context(|| format!("cannot listen on {SENSOR}; it takes CAP_NET_RAW"))?;
        let (mut buffer, mut swept) = (vec![0; 1 << 16], now());
        while links::index_of(SENSOR) == Some(sensor) {
            let until = now() + LOOK_EVERY;
            while now() < until {
                wait::readable([Some(listener.as_fd())], Some(until.saturating_sub(now())));
                self.receive(&listener, &mut buffer, &mut lock(shared))?;
            }
            let mut recorder = lock(shared);
            self.follow(&mut recorder)?;
            if now() >= swept + SWEEP_EVERY {
                recorder.flows.sweep(Timestamp::now().as_nanosecond() as Nanos);
                swept = now();
            }
            recorder.dropped += u64::from(listener.dropped()?);
            let room = recorder.room;
            let count = if room.bytes > 0 { self.unsaved.len() as u64 } else { 0 };
            drop(recorder);
            if room.bytes > 0 {
                self.save(room).with_context(|| format!("cannot write {}", self.log.path(0).display()))?;
            }
            let mut recorder = lock(shared);
            (recorder.saved, recorder.fault) = (recorder.saved + count, None);
        }
        Ok(())
    }
}

pub fn run(shared: &Mutex<Recorder>, folder: &Path) {
    let mut files = Files {
        alerts: [ALERTS, FINDINGS].map(|name| Follower::from_now(Log::new(folder, name))),
        findings: Findings::open(Log::new(folder, FINDINGS)),
        log: Log::new(folder, PACKETS),
        writer: None,
        unsaved: Vec::new(),
    };
    loop {
        if let Err(error) = files.record(shared) {
            lock(shared).fault = Some(format!("packets and findings are not kept: {error:#}"));
            thread::sleep(Duration::from_secs(1));
        }
    }
}
