//! The trial of a reload. The way back is a copy of the last file that was kept.
//!
//! Keys are read afresh on the way back, so undoing a change never brings back a replaced key or an old revocation list.

use super::trial::{Docket, Record};
use crate::{options::sets::Gateway, status, status::Status, store};
use anyhow::Result;
use std::path::{Path, PathBuf};
use vpnguard_options::{Checked, File};
use vpnguard_service::log;
use vpnguard_sys::now;

/// A configuration file, read and checked.
#[derive(Clone)]
pub struct Loaded {
    pub checked: Checked<Gateway>,
    /// Its SHA-256.
    pub digest: String,
    pub bytes: Vec<u8>,
}

impl Loaded {
    pub fn read(config: &Path) -> Result<Self> {
        let file = File::read(config)?;
        let digest = hex::encode(ring::digest::digest(&ring::digest::SHA256, &file.1));
        Ok(Self { checked: Checked::of(&file)?, digest, bytes: file.1 })
    }
}

pub struct Reloads {
    pub docket: Docket,
    /// That of a NixOS switch, which takes the reload that it causes with it.
    switch: Docket,
    previous: PathBuf,
}

impl Reloads {
    pub fn new(state: &Path, switch: &Path) -> Self {
        Self {
            docket: Docket::new(state),
            switch: Docket::new(switch),
            previous: state.join("previous.json"),
        }
    }

    pub fn previous(&self) -> Result<Loaded> {
        Loaded::read(&self.previous)
    }

    /// What a daemon that starts on this file must run.
    pub fn resume(&self, file: Loaded) -> Loaded {
        let resume = |record: &mut Option<Record>| {
            record.take_if(|one| one.digest != file.digest);
            let record = record.as_mut()?;
            if record.is_pending() {
                record.start(now());
                record.undone = record.gives_up();
            }
            record.undone.clone()
        };
        let undone = self.docket.read().and_then(|_| self.docket.change(resume).ok().flatten());
        let Some(why) = undone else { return file };
        log!(
            "warning: this configuration was undone, since {why}; running the one before it, until the next reload"
        );
        self.previous().inspect_err(|error| log!("error: {error:#}")).unwrap_or(file)
    }

    /// Puts `new` on trial around `apply`, which may refuse it. A state folder that is full must not keep a peer from
    /// being removed, so that is only a warning.
    pub fn try_out(
        &self,
        (old, new): (&Loaded, &Loaded),
        before: &Status,
        apply: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let (earlier, gateway) = (self.docket.read(), &new.checked.options);
        let is_pending = earlier.as_ref().is_some_and(Record::is_pending);
        if new.digest == old.digest && (is_pending || earlier.is_none()) {
            return apply();
        }
        let is_way_back = new.digest == old.digest
            || is_pending && self.previous().is_ok_and(|one| one.digest == new.digest);
        let is_tried =
            gateway.rollback.enable && !is_way_back && self.switch.read().is_none_or(|one| !one.is_busy());
        let record =
            is_tried.then(|| Record::new(gateway, &new.digest, &serde_json::json!(before), earlier.as_ref()));
        let set = |wanted: Option<Record>| self.docket.change(|record| *record = wanted);
        // First, in case the new options end the daemon.
        let saved = if is_tried && !is_pending { store::write(&self.previous, &old.bytes) } else { Ok(()) };
        let saved = saved.and_then(|()| set(record.clone()));
        let mut warnings = apply().inspect_err(|_| drop(set(earlier)))?;
        let Some(mut record) = record else { return Ok(warnings) };
        record.start(now());
        let change = record.status(now());
        match saved.and_then(|()| set(Some(record))) {
            Ok(()) => warnings.extend(change.needs_confirmation.then(|| change.text())),
            Err(error) => warnings.push(format!("this change cannot be undone: {error:#}")),
        }
        Ok(warnings)
    }

    pub fn status(&self) -> Option<status::Change> {
        let (own, switch) = (self.docket.read(), self.switch.read());
        own.into_iter()
            .chain(switch)
            .min_by_key(|record| !record.is_pending())
            .map(|record| record.status(now()))
    }
}
