//! A change on trial. Its record is on disk, so that no crash or power cut lets a bad change stay.
//!
//! - The tunnels that were up before it, and are still wanted, must each be seen up again, on the new options.
//! - If the options ask for it, an administrator must also confirm it.
//! - When both have happened, the record goes. When the time is up first, its owner undoes the change.
//! - A further change during a trial starts it afresh, with the same way back.

use crate::{options::sets::Gateway, status, status::State, status::Status, store};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::BTreeMap, collections::BTreeSet, fs, path::Path, path::PathBuf};
use vpnguard_options::{Nanos, SECOND, Span};

/// A tunnel that a change has cut off looks up for 3 s more.
pub const SETTLE: Nanos = 5 * SECOND;
/// A change that keeps ending its watcher never reaches its time limit.
const MOST_STARTS: u32 = 3;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Of the configuration file that is on trial.
    pub digest: String,
    /// Those that were up, each with how many subnets its tunnel carried.
    peers: BTreeMap<String, u64>,
    /// A change that removes the administrators needs confirming as much as any.
    administered: bool,
    awaited: BTreeSet<String>,
    needs_confirmation: bool,
    timeout: Span,
    /// On the monotonic clock.
    started: Option<Nanos>,
    starts: u32,
    pub undone: Option<String>,
}

pub enum Verdict {
    Pending,
    Kept,
    Undo(String),
}

/// IKE leaves out a mistyped subnet, and agrees on the rest.
fn is_back(peer: &status::Peer, carried: u64) -> bool {
    let has_lost_subnets = peer.subnets_missing > 0 && (peer.subnets_carried as u64) < carried;
    peer.state == State::Up && !peer.outdated && !has_lost_subnets
}

impl Record {
    /// `before` is the status before the change, which another release may have given. `earlier` is the record that
    /// this replaces.
    pub fn new(gateway: &Gateway, digest: &str, before: &Value, earlier: Option<&Self>) -> Self {
        let up = before["peers"].as_object().into_iter().flatten().filter(|(_, peer)| peer["state"] == "up");
        let carried = |peer: &Value| peer["subnetsCarried"].as_u64().unwrap_or(0);
        let mut peers = BTreeMap::from_iter(up.map(|(name, peer)| (name.clone(), carried(peer))));
        let earlier = earlier.filter(|one| one.is_pending());
        peers.extend(earlier.into_iter().flat_map(|one| one.peers.clone()));
        let awaited =
            gateway.peers.keys().map(ToString::to_string).filter(|name| peers.contains_key(name)).collect();
        let administered = !gateway.management.admins.is_empty()
            || before["administered"] == true
            || earlier.is_some_and(|one| one.administered);
        let (needs_confirmation, timeout) =
            (gateway.rollback.confirm.unwrap_or(administered), gateway.rollback.timeout);
        Self {
            digest: digest.into(),
            peers,
            administered,
            awaited,
            needs_confirmation,
            timeout,
            started: None,
            starts: 0,
            undone: None,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.undone.is_none()
    }

    /// The time runs from here. A restart gives it again, since the tunnels must then return again.
    pub fn start(&mut self, now: Nanos) {
        (self.started, self.starts) = (Some(now), self.starts + 1);
    }

    /// Whether a switch, or its undoing, is still under way.
    pub fn is_busy(&self) -> bool {
        self.is_pending() || self.started.is_some()
    }

    /// The change has been undone.
    pub fn close(&mut self) {
        self.started = None;
    }

    pub fn gives_up(&self) -> Option<String> {
        (self.starts > MOST_STARTS).then(|| "the gateway kept starting again".into())
    }

    pub fn confirm(&mut self) {
        self.needs_confirmation = false;
    }

    /// `status` is `None` while the gateway does not answer.
    pub fn judge(&mut self, status: Option<&Status>, now: Nanos) -> Verdict {
        let Some(age) = self.started.map(|started| now.saturating_sub(started)) else {
            return Verdict::Pending;
        };
        if let Some(status) = status.filter(|status| age >= SETTLE && status.config_sha256 == self.digest) {
            self.awaited
                .retain(|name| !status.peers.get(name).is_some_and(|peer| is_back(peer, self.peers[name])));
            if self.awaited.is_empty() && !self.needs_confirmation {
                return Verdict::Kept;
            }
        }
        if let Some(why) = self.gives_up() {
            return Verdict::Undo(why);
        }
        let timeout = self.timeout;
        Verdict::Undo(match status {
            _ if age < timeout.0 => return Verdict::Pending,
            None => format!("the gateway did not run within {timeout}"),
            Some(status) if status.config_sha256 != self.digest => {
                "the gateway refused the new options".into()
            }
            Some(_) if self.awaited.is_empty() => format!("nobody confirmed it within {timeout}"),
            Some(_) => format!("{} did not return within {timeout}", self.status(now).tunnels()),
        })
    }

    pub fn status(&self, now: Nanos) -> status::Change {
        let left = |started: Nanos| {
            (started + self.timeout.0).saturating_sub(now).min(self.timeout.0).div_ceil(SECOND)
        };
        status::Change {
            undone: self.undone.clone(),
            seconds_left: self.started.filter(|_| self.is_pending()).map(left),
            needs_confirmation: self.needs_confirmation && self.is_pending(),
            awaited: self.awaited.iter().filter(|_| self.is_pending()).cloned().collect(),
        }
    }
}

/// Where a record is kept.
#[derive(Clone)]
pub struct Docket(PathBuf);

impl Docket {
    pub fn new(folder: &Path) -> Self {
        Self(folder.join("trial.json"))
    }

    pub fn read(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    /// Another process may be at it too. Only a change is written.
    pub fn change<T>(&self, change: impl FnOnce(&mut Option<Record>) -> T) -> Result<T> {
        let folder = self.0.with_file_name(".");
        let turn = fs::File::open(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
        turn.lock()?;
        let (old, mut new) = (self.read(), self.read());
        let outcome = change(&mut new);
        match new {
            _ if new == old => {}
            Some(new) => store::write(&self.0, serde_json::to_vec(&new)?)?,
            None => fs::remove_file(&self.0)
                .and_then(|()| turn.sync_all())
                .with_context(|| format!("cannot remove {}", self.0.display()))?,
        }
        Ok(outcome)
    }

    /// `None` if nothing is on trial. An undone change is marked so at once, since undoing it may be cut short.
    pub fn judge(&self, status: Option<&Status>, now: Nanos) -> Result<Option<Verdict>> {
        self.change(|record| {
            let pending = record.as_mut().filter(|one| one.is_pending())?;
            let verdict = pending.judge(status, now);
            match &verdict {
                Verdict::Pending => {}
                Verdict::Kept => *record = None,
                Verdict::Undo(why) => pending.undone = Some(why.clone()),
            }
            Some(verdict)
        })
    }

    /// With `force`, the change is kept whatever becomes of the tunnels.
    pub fn confirm(&self, force: bool) -> Result<()> {
        self.change(|record| {
            record.take_if(|one| force && one.is_pending());
            record.iter_mut().for_each(Record::confirm);
        })
    }
}
