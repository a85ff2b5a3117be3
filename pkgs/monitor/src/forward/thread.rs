//! Keeps the connection, and the record of what has arrived.

use super::{link::Siem, place::Place};
use crate::logs::{ALERTS, FINDINGS, Log, RECORDS};
use crate::{options::Forward, status};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, collections::VecDeque, fs, path::Path, path::PathBuf, sync::Mutex};
use std::{thread::sleep, time::Duration};
use vpnguard_options::{Nanos, SECOND};
use vpnguard_service::{lifecycle::lock, log};
use vpnguard_sys::now;

const STATE: &str = "forwarded.state";
/// A SIEM that dies loses what it has not read. So a record counts as arrived only if the connection outlives it by this.
const SETTLE: Nanos = 3 * SECOND;
const LONGEST_PAUSE: u64 = 16;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct State {
    version: u32,
    places: BTreeMap<String, Place>,
}

/// What the daemon shares with the thread.
#[derive(Default)]
pub struct Forwarder {
    options: Forward,
    siem: Option<Siem>,
    state: Option<State>,
    is_connected: bool,
    sent: u64,
    gaps: u64,
    pub fault: Option<String>,
}

fn logs(folder: &Path, options: &Forward) -> Vec<Log> {
    [FINDINGS, ALERTS]
        .into_iter()
        .chain(options.records.then_some(RECORDS))
        .map(|name| Log::new(folder, name))
        .collect()
}

fn save(folder: &Path, state: &State) -> Result<()> {
    let (path, draft): (PathBuf, _) = (folder.join(STATE), folder.join("forwarded.draft"));
    fs::write(&draft, serde_json::to_vec(state)?)
        .and_then(|()| fs::rename(draft, &path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A log that was not sent before starts at its end.
fn load(folder: &Path, options: &Forward) -> Result<State> {
    let saved = fs::read(folder.join(STATE)).ok().map(|bytes| serde_json::from_slice::<State>(&bytes));
    let place = |log: &Log| match &saved {
        Some(Ok(state)) if state.places.contains_key(log.name) => Ok(state.places[log.name].clone()),
        // Sending all again loses nothing.
        Some(Err(_)) => Ok(Place::default()),
        _ => Place::end_of(log),
    };
    let places = logs(folder, options).into_iter().map(|log| Ok((log.name.into(), place(&log)?)));
    let state = State { version: 1, places: places.collect::<Result<_>>()? };
    save(folder, &state).map(|()| state)
}

impl Forwarder {
    /// Without `siem`, records wait.
    pub fn configure(&mut self, folder: &Path, options: &Forward, siem: Option<Siem>) -> Result<()> {
        (self.options, self.siem) = (options.clone(), siem);
        if options.to.is_none() {
            *self = Self::default();
            let _ = fs::remove_file(folder.join(STATE));
        } else {
            self.state = Some(load(folder, options)?);
        }
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        self.options.to.is_none() || self.siem.is_some() && self.state.is_some()
    }

    pub fn status(&self, folder: &Path) -> Option<status::Forward> {
        let waiting = |log: &Log| Some(self.state.as_ref()?.places.get(log.name)?.waiting(log));
        Some(status::Forward {
            to: format!("{} port {}", self.options.to.as_ref()?, self.options.port),
            connected: self.is_connected,
            sent: self.sent,
            waiting_bytes: logs(folder, &self.options).iter().filter_map(waiting).sum(),
            gaps: self.gaps,
            problem: self.fault.clone(),
        })
    }
}

/// Returns when the options have changed. `pause` starts afresh once the connection has proved itself.
fn serve(
    shared: &Mutex<Forwarder>,
    folder: &Path,
    siem: &Siem,
    mut state: State,
    pause: &mut u64,
) -> Result<()> {
    let (mut link, logs, mut unsettled) = (siem.connect()?, logs(folder, &siem.options), VecDeque::new());
    loop {
        let (mut sent, mut gaps) = (0, 0);
        for log in &logs {
            let place = state.places.entry(log.name.into()).or_default();
            place.read(log, &mut gaps, |line| sent += u64::from(link.queue(line)))?;
        }
        link.flush()?;
        unsettled.push_back((now(), state.clone(), sent, gaps));
        let mut forwarder = lock(shared);
        if forwarder.options != siem.options {
            return Ok(());
        }
        let mut arrived = None;
        while unsettled.front().is_some_and(|(at, ..)| now() >= at + SETTLE)
            && let Some((_, state, sent, gaps)) = unsettled.pop_front()
        {
            (forwarder.sent, forwarder.gaps, arrived) =
                (forwarder.sent + sent, forwarder.gaps + gaps, Some(state));
            (forwarder.is_connected, forwarder.fault, *pause) = (true, None, 1);
            if gaps > 0 {
                log!("error: records were removed before the SIEM had them; give the logs more room");
            }
        }
        if let Some(arrived) = arrived.filter(|arrived| Some(arrived) != forwarder.state.as_ref()) {
            // A full disk must not stop the sending.
            forwarder.fault = save(folder, &arrived).err().map(|error| format!("{error:#}"));
            forwarder.state = Some(arrived);
        }
        drop(forwarder);
        if sent == 0 {
            sleep(Duration::from_millis(200));
        }
    }
}

pub fn run(shared: &Mutex<Forwarder>, folder: &Path) {
    let mut pause = 1;
    loop {
        let forwarder = lock(shared);
        let (options, work) =
            (forwarder.options.clone(), forwarder.siem.clone().zip(forwarder.state.clone()));
        drop(forwarder);
        let failure = work.and_then(|(siem, state)| serve(shared, folder, &siem, state, &mut pause).err());
        let mut forwarder = lock(shared);
        forwarder.is_connected = false;
        match failure.filter(|_| forwarder.options == options) {
            Some(error) => {
                forwarder.fault = Some(format!("records wait for the SIEM at forward.to: {error:#}"))
            }
            None => pause = 1,
        }
        drop(forwarder);
        for _ in (0..pause).take_while(|_| lock(shared).options == options) {
            sleep(Duration::from_secs(1));
        }
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
