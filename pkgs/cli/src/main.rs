#![forbid(unsafe_code)]

mod check;
mod manual;
mod metrics;
mod parts;
mod ports;
mod status;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use std::{env, os::unix::process::CommandExt, path::PathBuf, process, process::ExitCode};
use vpnguard_audit::plan::command;
use vpnguard_gateway::change::switch;
use vpnguard_gateway_console::{check::terms, keygen, preview, sites, time, top};
use vpnguard_monitor::{alerts, history};
use vpnguard_service::arguments::{ConfigFile, RuntimeDir};

/// A VPN gateway whose WAN traffic leaks a stated number of bits.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Validate a configuration, and print its leakage bound and monthly traffic
    Check {
        #[command(flatten)]
        config: ConfigFile,
        /// Also read the key and list files, which must exist on this machine
        #[arg(long)]
        keys: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Replay a LAN capture under each policy, and recommend a setting
    Plan(command::Arguments),
    /// Show every running part
    Status {
        #[command(flatten)]
        runtime: RuntimeDir,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show every site's tunnels, version, bound, tokens, padding and certificate
    Sites(sites::Arguments),
    /// Show what a change would do to each site's tunnels, bound and monthly traffic
    Preview(preview::Arguments),
    /// Keep the last switch or reload, which would otherwise undo itself
    Confirm(switch::Confirm),
    /// Watch each tunnel's rate, padding, delay and tokens
    Top {
        #[command(flatten)]
        runtime: RuntimeDir,
        /// Print this many readings as plain text, and exit
        #[arg(long, value_name = "N")]
        count: Option<u32>,
    },
    /// Print the status as Prometheus metrics
    Metrics {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        runtime: RuntimeDir,
        /// Keep this file current instead, at metrics.interval
        #[arg(long, value_name = "FILE")]
        write: Option<PathBuf>,
    },
    /// Measure what leaks through a gateway, on your own equipment
    #[command(subcommand)]
    Audit(vpnguard_audit::command::Command),
    /// Make pre-shared keys, a certificate authority or certificates
    #[command(subcommand)]
    Keygen(keygen::Command),
    /// Say which of this machine's ports is the WAN, the LAN and so on
    Ports(ports::Arguments),
    /// Keep a gateway's clock right from a server behind a tunnel, in a way that the WAN cannot see
    Time(time::Arguments),
    /// Write man pages and shell completions below a share folder
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// Run and control the gateway
    #[command(subcommand)]
    Gateway(vpnguard_gateway::command::Command),
    /// Run and control the flood and scan filter
    Filter(vpnguard_filter::command::Arguments),
    /// Run and control the tap, or capture what it copies
    #[command(subcommand)]
    Tap(vpnguard_tap::command::Command),
    /// Run and control the monitor, which feeds Suricata
    #[command(subcommand)]
    Monitor(vpnguard_monitor::command::Command),
    /// List, follow or summarise the monitor's alerts
    Alerts(alerts::Arguments),
    /// List what one host did between two times, or export its packets
    History(history::command::Arguments),
    /// List and inspect containers, or run their agent
    Containers(vpnguard_containers::command::Arguments),
}

/// Returns what to print. `status` is the exit status, unless there is an error.
fn run(command: Command, status: &mut ExitCode) -> Result<String> {
    match command {
        Command::Audit(command) => vpnguard_audit::command::run(command, terms, status),
        Command::Check { config, keys, json } => check::run(&config.file, keys, json),
        Command::Plan(arguments) => command::run(&arguments, terms),
        Command::Status { runtime, json } => status::run(&runtime.dir, json),
        Command::Time(arguments) => time::run(arguments),
        Command::Sites(arguments) => sites::run(arguments, status),
        Command::Preview(arguments) => preview::run(arguments, status),
        Command::Confirm(arguments) => switch::confirm(arguments),
        Command::Top { runtime, count } => top::run(&runtime.dir, count).map(|()| String::new()),
        Command::Metrics { config, runtime, write: None } => Ok(metrics::read(&config.file, &runtime.dir)),
        Command::Metrics { config, runtime, write: Some(file) } => {
            metrics::keep_current(&config.file, &runtime.dir, &file)
        }
        Command::Filter(arguments) => vpnguard_filter::command::run(arguments),
        Command::Tap(command) => vpnguard_tap::command::run(command),
        Command::Monitor(command) => vpnguard_monitor::command::run(command),
        Command::Alerts(arguments) => alerts::run(arguments),
        Command::History(arguments) => history::command::run(arguments),
        Command::Containers(arguments) => vpnguard_containers::command::run(arguments, status),
        Command::Ports(arguments) => ports::run(&arguments),
        Command::Keygen(command) => keygen::run(command),
        Command::Manual { share } => {
            manual::write(<Cli as clap::CommandFactory>::command(), &share).map(|()| String::new())
        }
        Command::Gateway(_) => become_gateway(),
    }
}

/// The gateway is a program of its own, so that nothing else is in the process that holds the keys.
fn become_gateway() -> Result<String> {
    let program = env::current_exe()?.with_file_name("../libexec/vpnguard-gateway");
    let error = process::Command::new(&program).arg0("vpnguard gateway").args(env::args_os().skip(2)).exec();
    Err(error).with_context(|| format!("cannot run {}; install it with this program", program.display()))
}

fn main() -> ExitCode {
    vpnguard_service::lifecycle::main(|status| run(Cli::parse().command, status))
}
