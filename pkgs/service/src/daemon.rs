//! The daemon of a part that works in the kernel, and needs only to be kept attached.

use crate::lifecycle::{self, lock, spawn};
use crate::{log, part::Part, socket, watch::Watch};
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use std::{path::Path, sync::Arc, sync::Mutex, thread, time::Duration};

/// In seconds. No message tells of a link that something else has detached.
pub const CHECK_EVERY: u64 = 10;

pub trait Service: Sized + Send + 'static {
    type Status: Serialize;

    fn status(&self) -> Result<Self::Status>;
    /// Returns the warnings.
    fn reload(&mut self) -> Result<Vec<String>>;
    fn follow_links(&mut self) -> Result<()>;
    /// A request of the part's own.
    fn answer(&mut self, request: Value) -> Result<Value> {
        anyhow::bail!("there is no request {request}")
    }
    /// Starts the threads of its own that need the daemon.
    fn begin(_daemon: &Arc<Mutex<Self>>) {}
    /// Called each second, with their count.
    fn tick(&mut self, _second: u64) -> Result<()> {
        Ok(())
    }
}

impl<T: Service> socket::Answers for Mutex<T> {
    type Status = T::Status;

    fn status(&self) -> Result<T::Status> {
        lock(self).status()
    }

    fn reload(&self) -> Result<Vec<String>> {
        lock(self).reload()
    }

    fn answer(&self, request: Value) -> Result<Value> {
        lock(self).answer(request)
    }
}

fn complain(result: Result<()>) {
    if let Err(error) = result {
        log!("error: {error:#}");
    }
}

pub fn run<T: Service>(
    runtime: &Path,
    part: Part,
    folder: &Path,
    start: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let signals = lifecycle::Signals::new()?;
    let _lock = lifecycle::claim(runtime, part)?;
    vpnguard_bpf::pin_folder(folder)?;
    let watch = Watch::new()?;
    let daemon = Arc::new(Mutex::new(start()?));
    T::begin(&daemon);
    socket::serve(runtime, part, &daemon)?;
    let (follower, ticker) = (daemon.clone(), daemon.clone());
    spawn("network", move || {
        loop {
            watch.wait();
            complain(lock(&follower).follow_links());
            // A flapping link must not keep this thread busy.
            thread::sleep(Duration::from_millis(50));
        }
    });
    spawn("tick", move || {
        for second in 1_u64.. {
            thread::sleep(Duration::from_secs(1));
            complain(lock(&ticker).tick(second));
            if second.is_multiple_of(CHECK_EVERY) {
                complain(lock(&ticker).follow_links());
            }
            lifecycle::feed_watchdog();
        }
    });
    signals.serve(|| drop(lock(&daemon).reload()));
    // Not in the middle of a reload.
    std::mem::forget(lock(&daemon));
    Ok(())
}

/// Has `detach` take a stopped part out of the kernel, and removes its pins.
pub fn remove(
    runtime: &Path,
    part: Part,
    folder: &Path,
    detach: impl FnOnce() -> Result<()>,
) -> Result<String> {
    let _lock = lifecycle::claim(runtime, part)?;
    if folder.exists() {
        vpnguard_bpf::pin_folder(folder)?;
        detach()?;
        vpnguard_bpf::unpin_all(folder)?;
    }
    Ok(String::new())
}
