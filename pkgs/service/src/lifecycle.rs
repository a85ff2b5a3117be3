//! What each daemon does alike: its lock, its signals, and talking to systemd.

use crate::{log, part::Part};
use anyhow::{Context, Error, Result, anyhow};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::{fs, io::ErrorKind, io::Write, os::unix::fs::DirBuilderExt, path::Path, thread};
use std::{process::ExitCode, sync::Arc, sync::Mutex, sync::MutexGuard, sync::atomic::AtomicBool};

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    thread::Builder::new().name(name.into()).spawn(work).expect("a thread can be started")
}

pub fn private_folder(folder: &Path) -> Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {}", folder.display()))
}

/// Keeps other daemons of this part out of its folder while the returned file lives.
pub fn claim(runtime: &Path, part: Part) -> Result<fs::File> {
    let (folder, name) = (part.folder(runtime), part.noun);
    private_folder(&folder)?;
    let lock = fs::File::open(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
    lock.try_lock().map_err(|_| anyhow!("a running {name} is using {}; stop it first", folder.display()))?;
    Ok(lock)
}

pub fn refused(error: Error) -> Error {
    let error = anyhow!("{error:#}\nthe reload was refused; the old configuration keeps running");
    log!("{error}");
    error
}

/// Without systemd there is nobody to tell.
pub fn feed_watchdog() {
    let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
}

pub fn ready() {
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
}

/// Made first, so that an early signal waits.
pub struct Signals(signal_hook::iterator::Signals);

impl Signals {
    pub fn new() -> Result<Self> {
        Ok(Self(signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM])?))
    }

    /// Says that the daemon is ready, and returns when it must stop.
    pub fn serve(mut self, reload: impl Fn()) {
        ready();
        self.0.forever().take_while(|&signal| signal == SIGHUP).for_each(|_| reload());
    }
}

/// For a command that has work to hand in. A signal to stop sets the flag, and a second Ctrl-C ends it.
pub fn interruption() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    // Not for the others, since timeout(1) sends its signal twice.
    signal_hook::flag::register_conditional_default(SIGINT, flag.clone())?;
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

pub fn lock<T>(daemon: &Mutex<T>) -> MutexGuard<'_, T> {
    daemon.lock().expect("a panic ends the process")
}

/// Runs a command that returns what to print, and may set the exit status.
pub fn main(run: impl FnOnce(&mut ExitCode) -> Result<String>) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    let printed = run(&mut status).and_then(|text| match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    });
    let Err(error) = printed else { return status };
    format!("{error:#}").lines().for_each(|line| log!("error: {line}"));
    ExitCode::FAILURE
}
