//! The state file. A thread of its own writes it, since a slow disk must hold up no answer.

use anyhow::{Context, Result};
use std::{fs, io::ErrorKind, io::Write, path::Path, sync::Arc, sync::Mutex, time::Duration};
use vpnguard_options::{Nanos, read};
use vpnguard_service::{lifecycle, lifecycle::lock, log};
use vpnguard_tunnel::leakage::{bucket::Bucket, state::State};

const MAX_FILE: usize = 4 << 20;
/// How often the folder is looked at while there is nothing to save.
const PATROL: Duration = Duration::from_secs(1);

/// Answers once the state would survive a power cut, or with why it would not.
pub type Receipt = flume::Receiver<Result<(), String>>;

pub struct Store {
    writer: flume::Sender<(String, flume::Sender<Result<(), String>>)>,
    pub state: State,
    /// Since when missed deadlines cannot have been paid for without the file showing it.
    complete_since: Nanos,
    /// Why the last write failed, or the next one would.
    failure: Arc<Mutex<Option<String>>>,
}

/// It writes only to learn whether a failure is over, so that an idle gateway wears no flash.
fn probe(file: &Path, has_failed: bool) -> Result<()> {
    let (folder, trial) = (file.with_file_name("."), file.with_extension("trial"));
    if !has_failed && rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).is_ok() {
        return Ok(());
    }
    lifecycle::private_folder(&folder)?;
    write(&trial, "trial").and_then(|()| Ok(fs::remove_file(&trial)?))
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let file = folder.join("gateway.state");
        let boot =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
        let boot = boot.trim();
        let mut complete_since = 0;
        let state = match read::read_up_to(&file, MAX_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => State::new(boot),
            read => {
                let bytes = read.with_context(|| format!("cannot read {}", file.display()))?;
                State::decode(&bytes, boot, vpnguard_sys::now()).unwrap_or_else(|why| {
                    let copy = file.with_extension("state.unusable");
                    log!(
                        "warning: {}: {why}; the buckets start empty, and a copy is in {}",
                        file.display(),
                        copy.display()
                    );
                    let _ = fs::copy(&file, copy);
                    complete_since = vpnguard_sys::now();
                    State::new(boot)
                })
            }
        };
        let (writer, orders) = flume::unbounded();
        let failure = Arc::<Mutex<Option<String>>>::default();
        let mut store = Self { writer, state, complete_since, failure: failure.clone() };
        if let Err(error) =
            lifecycle::private_folder(folder).and_then(|()| write(&file, store.state.encode()))
        {
            log!("warning: {error:#}; adaptive modes are frozen until it can be written");
            (store.complete_since, store.state.deadlines) = (vpnguard_sys::now(), None);
            *lock(&failure) = Some(format!("{error:#}"));
        }
        lifecycle::spawn("store", move || {
            loop {
                let first = match orders.recv_timeout(PATROL) {
                    Ok(first) => first,
                    Err(flume::RecvTimeoutError::Disconnected) => return,
                    Err(flume::RecvTimeoutError::Timeout) => {
                        let has_failed = lock(&failure).is_some();
                        let outcome = probe(&file, has_failed);
                        *lock(&failure) = outcome.err().map(|error| format!("{error:#}"));
                        continue;
                    }
                };
                let (mut states, replies): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(orders.try_iter()).unzip();
                let outcome =
                    write(&file, states.pop().unwrap_or_default()).map_err(|error| format!("{error:#}"));
                *lock(&failure) = outcome.clone().err();
                replies.iter().for_each(|reply| drop(reply.send(outcome.clone())));
            }
        });
        Ok(store)
    }

    pub fn trouble(&self) -> Option<String> {
        let remedy =
            "no token can be spent, so rates are frozen; make the state folder writable, or free some space";
        lock(&self.failure).as_ref().map(|failure| format!("{failure}; {remedy}"))
    }

    /// With none saved, the bucket for missed deadlines was empty at boot.
    pub fn deadlines(&self) -> Bucket {
        self.state.deadlines.unwrap_or(Bucket { tokens: 0.0, at: self.complete_since })
    }

    pub fn save(&self) -> Receipt {
        let (reply, receipt) = flume::unbounded();
        let _ = self.writer.send((self.state.encode(), reply));
        receipt
    }
}

/// Returns only once the text would survive a power cut.
pub fn write(file: &Path, state: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let name = file.with_added_extension("new");
        let mut draft = fs::File::create(&name)?;
        draft.write_all(state.as_ref())?;
        draft.sync_all()?;
        fs::rename(name, file)?;
        fs::File::open(file.with_file_name("."))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
