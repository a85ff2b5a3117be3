//! `vpnguard monitor`.

use crate::{PART, daemon, intake, logs::LogDir, options::Monitor, rules, suricata::CommandSocket};
use anyhow::Result;
use vpnguard_options::Checked;
use vpnguard_service::arguments::{BpfDir, ConfigFile, RuntimeDir};
use vpnguard_service::socket;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install a set of rules, or go back to the one before
    Rules(rules::command::Arguments),
    /// Attach to the feeds, and run the daemon in the foreground. Copies reach Suricata when this exits too
    Run {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        runtime: RuntimeDir,
        #[command(flatten)]
        pins: BpfDir,
        #[command(flatten)]
        logs: LogDir,
        #[command(flatten)]
        suricata: CommandSocket,
    },
    /// Make the daemon read its configuration again
    Reload {
        #[command(flatten)]
        runtime: RuntimeDir,
    },
    /// Take the monitor's programs and devices out of the kernel. Stop the daemon first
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
        Command::Run { config, runtime, pins, logs, suricata } => {
            let (checked, folder) = (Checked::<Monitor>::read(&config.file)?, pins.of(PART));
            let paths = daemon::Paths {
                config: config.file,
                pins: folder.clone(),
                logs: logs.logs,
                suricata: suricata.path,
            };
            vpnguard_service::daemon::run(&runtime.dir, PART, &folder, || {
                daemon::Daemon::start(paths, checked)
            })
            .map(|()| String::new())
        }
        Command::Rules(arguments) => rules::command::run(arguments),
        Command::Reload { runtime } => socket::reload(&runtime.dir, PART),
        Command::Remove { runtime, pins } => {
            let folder = pins.of(PART);
            vpnguard_service::daemon::remove(&runtime.dir, PART, &folder, || intake::remove(&folder))
        }
    }
}
