//! The state file. A thread of its own writes it, since a slow disk must hold up no answer.

use anyhow::{Context, Result};
use std::{fs, io::ErrorKind, io::Write, path::Path, sync::mpsc};
use vpnguard_options::{Nanos, read};
use vpnguard_service::{lifecycle, log};
use vpnguard_tunnel::leakage::{bucket::Bucket, state::State};

const MAX_FILE: usize = 4 << 20;

/// Answers once the state would survive a power cut, or with why it would not.
pub type Receipt = mpsc::Receiver<Result<(), String>>;

pub struct Store {
    writer: mpsc::Sender<(String, mpsc::Sender<Result<(), String>>)>,
    pub state: State,
    /// Since when missed deadlines cannot have been paid for without the file showing it.
    complete_since: Nanos,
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
        let (writer, orders) = mpsc::channel();
        let mut store = Self { writer, state, complete_since };
        if let Err(error) =
            lifecycle::private_folder(folder).and_then(|()| write(&file, &store.state.encode()))
        {
            log!("warning: {error:#}; adaptive modes are frozen until it can be written");
            (store.complete_since, store.state.deadlines) = (vpnguard_sys::now(), None);
        }
        lifecycle::spawn("store", move || {
            while let Ok(first) = orders.recv() {
                let (mut states, replies): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(orders.try_iter()).unzip();
                let outcome =
                    write(&file, &states.pop().unwrap_or_default()).map_err(|error| format!("{error:#}"));
                replies.iter().for_each(|reply| drop(reply.send(outcome.clone())));
            }
        });
        Ok(store)
    }

    /// With none saved, the bucket for missed deadlines was empty at boot.
    pub fn deadlines(&self) -> Bucket {
        self.state.deadlines.unwrap_or(Bucket { tokens: 0.0, at: self.complete_since })
    }

    pub fn save(&self) -> Receipt {
        let (reply, receipt) = mpsc::channel();
        let _ = self.writer.send((self.state.encode(), reply));
        receipt
    }
}

/// Returns only once the text would survive a power cut.
pub fn write(file: &Path, state: &str) -> Result<()> {
    let write = || {
        let name = file.with_added_extension("new");
        let mut draft = fs::File::create(&name)?;
        draft.write_all(state.as_bytes())?;
        draft.sync_all()?;
        fs::rename(name, file)?;
        fs::File::open(file.with_file_name("."))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
