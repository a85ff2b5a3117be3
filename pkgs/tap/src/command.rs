//! `vpnguard tap`.

use crate::{PART, capture, daemon, options::Tap};
use anyhow::Result;
use vpnguard_options::Checked;
use vpnguard_service::arguments::{BpfDir, ConfigFile, RuntimeDir};
use vpnguard_service::{links::Devices, socket};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write what a session selects as pcapng, to a file or to Wireshark
    Capture(capture::Arguments),
    /// Load the tap, and run its daemon in the foreground. The tap stays when this exits
    Run {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        runtime: RuntimeDir,
        #[command(flatten)]
        pins: BpfDir,
    },
    /// Make the daemon read its configuration again
    Reload {
        #[command(flatten)]
        runtime: RuntimeDir,
    },
    /// Take the tap out of the kernel. Stop the daemon first
    Remove {
        #[command(flatten)]
        runtime: RuntimeDir,
        #[command(flatten)]
        pins: BpfDir,
    },
}

/// Returns what to print.
pub fn run(command: Command) -> Result<String> {
    match command {
        Command::Capture(arguments) => capture::run(arguments).map(|()| String::new()),
        Command::Run { config, runtime, pins } => {
            let (checked, folder) = (Checked::<Tap>::read(&config.file)?, pins.of(PART));
            let start = || daemon::Daemon::start(config.file, &runtime.dir, folder.clone(), checked);
            vpnguard_service::daemon::run(&runtime.dir, PART, &folder, start).map(|()| String::new())
        }
        Command::Reload { runtime } => socket::reload(&runtime.dir, PART),
        Command::Remove { runtime, pins } => {
            let folder = pins.of(PART);
            vpnguard_service::daemon::remove(&runtime.dir, PART, &folder, || {
                daemon::keep_only(&folder, &Default::default(), &Devices::read()?)
            })
        }
    }
}
