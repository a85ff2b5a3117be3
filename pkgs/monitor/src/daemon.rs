//! The monitor's daemon. Copies reach Suricata whether or not it runs.

use crate::forward::{link::Siem, thread as forwarding, thread::Forwarder};
use crate::logs::{ALERTS, FINDINGS, Log, RECORDS};
use crate::recorder::{thread as recording, thread::Recorder};
use crate::{
    disk, eve::Follower, intake::Intake, options::Monitor, rules::health::Health, status, suricata::Suricata,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::{path::PathBuf, sync::Arc, sync::Mutex};
use vpnguard_options::{Checked, Problem};
use vpnguard_service::lifecycle::{self, lock, spawn};
use vpnguard_service::{daemon::CHECK_EVERY, daemon::Service, log};

/// Rules may name any severity. Those past this count as this.
const SEVERITIES: usize = 4;

pub struct Paths {
    pub config: PathBuf,
    pub pins: PathBuf,
    pub logs: PathBuf,
    pub suricata: PathBuf,
}

pub struct Daemon {
    paths: Paths,
    checked: Checked<Monitor>,
    intake: Intake,
    followers: [Follower; 2],
    alerts: [u64; SEVERITIES],
    rooms: disk::Rooms,
    rules: Mutex<Health>,
    recorder: Arc<Mutex<Recorder>>,
    forwarder: Arc<Mutex<Forwarder>>,
    /// Why the logs are not being read or rotated.
    log_fault: Option<String>,
    /// The faults that are in the journal.
    logged: Vec<String>,
}

impl Daemon {
    pub fn start(paths: Paths, checked: Checked<Monitor>) -> Result<Self> {
        let followers = [ALERTS, FINDINGS].map(|name| Follower::from_now(Log::new(&paths.logs, name)));
        let (intake, alerts, rooms, rules, recorder, forwarder, log_fault, logged) = Default::default();
        let mut daemon = Self {
            paths,
            checked,
            intake,
            followers,
            alerts,
            rooms,
            rules,
            recorder,
            forwarder,
            log_fault,
            logged,
        };
        daemon.follow_links()?;
        daemon.checked.warnings.iter().for_each(|warning| log!("warning: {warning}"));
        lock(&daemon.recorder).options = daemon.checked.options.clone();
        daemon.forward(Siem::new(&daemon.checked.options.forward));
        let (recorder, folder) = (daemon.recorder.clone(), daemon.paths.logs.clone());
        spawn("recorder", move || recording::run(&recorder, &folder));
        let (forwarder, folder) = (daemon.forwarder.clone(), daemon.paths.logs.clone());
        spawn("forwarder", move || forwarding::run(&forwarder, &folder));
        Ok(daemon)
    }

    /// A missing certificate must not leave the sensor without its feeds.
    fn forward(&self, siem: Result<Siem>) {
        let (mut forwarder, options) = (lock(&self.forwarder), &self.checked.options.forward);
        let configured = forwarder.configure(&self.paths.logs, options, siem.as_ref().ok().cloned());
        if let Err(error) = siem.and(configured) {
            forwarder.fault = Some(format!("records wait: {error:#}"));
        }
    }

    fn log(&self, name: &'static str) -> Log {
        Log::new(&self.paths.logs, name)
    }

    fn tend_logs(&mut self) -> Result<()> {
        self.rooms = disk::rooms(&self.paths.logs, &self.checked.options)?;
        let disk::Rooms { alerts, findings, records, packets } = self.rooms;
        lock(&self.recorder).room = packets;
        for (name, room) in [(ALERTS, alerts), (FINDINGS, findings), (RECORDS, records)] {
            self.log(name).rotate(room, false)?;
        }
        // Suricata makes the new file with its next record. If it is not running, it holds none open.
        if [ALERTS, RECORDS]
            .iter()
            .any(|name| !self.log(name).path(0).exists() && self.log(name).path(1).exists())
        {
            let _ = Suricata::connect(&self.paths.suricata).and_then(|mut suricata| suricata.reopen_logs());
        }
        for follower in &mut self.followers {
            follower.read(|event, _| {
                self.alerts[event.alert.severity.clamp(1, SEVERITIES as i64) as usize - 1] += 1
            })?;
        }
        Ok(())
    }

    fn sensor(&self) -> Result<(status::Sensor, Vec<String>)> {
        let mut suricata = Suricata::connect(&self.paths.suricata)?;
        let sensor = suricata.describe()?;
        let problems = lock(&self.rules).problems(&mut suricata, &sensor)?;
        Ok((sensor, problems))
    }
}

impl Service for Daemon {
    type Status = status::Status;

    fn status(&self) -> Result<status::Status> {
        let (feeds, unknown_vni) = self.intake.describe()?;
        let (sensor, mut problems) = match self.sensor() {
            Ok((sensor, problems)) => (Some(sensor), problems),
            Err(error) => (None, vec![format!("Suricata does not answer ({error:#}); see suricata.service")]),
        };
        let (forward, recorder) = (lock(&self.forwarder).status(&self.paths.logs), lock(&self.recorder));
        problems.extend(self.log_fault.iter().chain(&recorder.fault).cloned());
        Ok(status::Status {
            pid: std::process::id(),
            healthy: problems.is_empty()
                && feeds.values().all(|feed| !feed.silent && feed.problem.is_none())
                && forward.iter().all(|forward| forward.problem.is_none()),
            feeds,
            unknown_vni,
            sensor,
            alerts: (1..).zip(self.alerts).map(|(severity, count)| (severity.to_string(), count)).collect(),
            log_bytes: self.log(ALERTS).bytes() + self.log(FINDINGS).bytes(),
            history: status::History {
                bytes: disk::history_bytes(&self.paths.logs),
                room_bytes: self.rooms.records.bytes + self.rooms.packets.bytes,
                packets: recorder.counts(),
            },
            forward,
            problems,
            warnings: self.checked.warnings.iter().map(Problem::to_string).collect(),
        })
    }

    /// The one request is a host's address, and the answer has its recent flows.
    fn answer(&mut self, request: Value) -> Result<Value> {
        Ok(json!((&self.paths.logs, lock(&self.recorder).flows_of(serde_json::from_value(request)?))))
    }

    fn reload(&mut self) -> Result<Vec<String>> {
        let checked = Checked::<Monitor>::read(&self.paths.config).map_err(lifecycle::refused)?;
        let siem = Siem::new(&checked.options.forward).map_err(lifecycle::refused)?;
        self.intake.converge(&checked.options, &self.paths.pins).map_err(lifecycle::refused)?;
        lock(&self.recorder).options = checked.options.clone();
        self.checked = checked;
        self.forward(Ok(siem));
        let faults = self
            .intake
            .describe()?
            .0
            .into_iter()
            .filter_map(|(name, feed)| Some(format!("feed {name}: {}", feed.problem?)));
        Ok(faults.chain(self.checked.warnings.iter().map(Problem::to_string)).collect())
    }

    fn follow_links(&mut self) -> Result<()> {
        self.intake.converge(&self.checked.options, &self.paths.pins)
    }

    fn tick(&mut self, second: u64) -> Result<()> {
        self.log_fault = self.tend_logs().err().map(|error| format!("the logs are not tended: {error:#}"));
        if second.is_multiple_of(CHECK_EVERY) {
            // Status tells if Suricata does not answer.
            let _ =
                Suricata::connect(&self.paths.suricata).and_then(|mut suricata| suricata.size_to_machine());
            if !lock(&self.forwarder).is_ready() {
                self.forward(Siem::new(&self.checked.options.forward));
            }
        }
        let faults =
            [self.log_fault.clone(), lock(&self.recorder).fault.clone(), lock(&self.forwarder).fault.clone()];
        let faults = Vec::from_iter(faults.into_iter().flatten());
        faults.iter().filter(|fault| !self.logged.contains(fault)).for_each(|fault| log!("error: {fault}"));
        self.logged = faults;
        Ok(())
    }
}
