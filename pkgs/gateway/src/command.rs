//! `vpnguard gateway`.

use crate::change::switch::{self, TrialDir};
use crate::helpers::{dhcp, pppoe};
use crate::status::{Host, Request};
use crate::{PART, confine::confinement::Confinement, confine::firewall, daemon, daemon::Paths};
use crate::{confine::ports::PortLock, cores::isolate, options::sets::Gateway};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use vpnguard_options::{Checked, Rate};
use vpnguard_service::arguments::{BpfDir, ConfigFile, RuntimeDir};
use vpnguard_service::{links::Devices, socket, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the gateway and its strongSwan in the foreground
    Run {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        runtime: RuntimeDir,
        /// Where the token buckets are kept
        #[arg(long, value_name = "DIR", env = "VPNGUARD_STATE_DIR", default_value = "/var/lib/vpnguard")]
        state_dir: PathBuf,
        /// A charon with the vpnguard plugin [default: ../libexec/vpnguard/charon from this program]
        #[arg(long, value_name = "FILE", env = "VPNGUARD_CHARON")]
        charon: Option<PathBuf>,
        /// Read each key from the file here that is named after its option, such as peers.b.pskFile
        #[arg(long, value_name = "DIR")]
        keys_dir: Option<PathBuf>,
        #[command(flatten)]
        pins: BpfDir,
        #[command(flatten)]
        trial: TrialDir,
    },
    /// Serve or relay DHCP on the LAN's links, by running dnsmasq
    Dhcp {
        #[command(flatten)]
        config: ConfigFile,
        /// Where the leases are kept
        #[arg(long, value_name = "DIR", env = "VPNGUARD_STATE_DIR", default_value = "/var/lib/vpnguard")]
        state_dir: PathBuf,
    },
    /// Keep the WAN's PPPoE session up, by running pppd
    Pppoe {
        #[command(flatten)]
        config: ConfigFile,
        /// Read the password from wan.pppoe.passwordFile in this folder
        #[arg(long, value_name = "DIR")]
        keys_dir: Option<PathBuf>,
    },
    #[command(hide = true)]
    Trial {
        #[command(subcommand)]
        step: switch::Step,
        #[command(flatten)]
        runtime: RuntimeDir,
        #[command(flatten)]
        trial: TrialDir,
    },
    /// Load the firewall, the port lock and the routes that confine the LAN; they stay when this exits
    Confine {
        #[command(flatten)]
        config: ConfigFile,
        /// Print the nftables rules and change nothing
        #[arg(long)]
        print: bool,
        /// Only lock the ports, as when one has just appeared
        #[arg(long, conflicts_with = "print")]
        ports: bool,
        #[command(flatten)]
        pins: BpfDir,
    },
    /// Move all other processes and interrupts off the pacer's core, until the next boot
    Isolate {
        #[command(flatten)]
        config: ConfigFile,
        /// Keep running, and move what comes back
        #[arg(long)]
        watch: bool,
    },
    /// Make the running gateway read its configuration and keys again
    Reload {
        #[command(flatten)]
        runtime: RuntimeDir,
    },
    /// List the LAN's hosts, with the tokens that each has spent and what was refused of it
    Hosts {
        #[command(flatten)]
        runtime: RuntimeDir,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Hold one LAN host to a rate, until it is released
    Cap {
        #[command(flatten)]
        target: Target,
        /// Such as 1Mbit
        #[arg(value_parser = vpnguard_options::argument::<Rate>)]
        rate: Rate,
    },
    /// Drop all that one LAN host sends, until it is released
    Cut(Target),
    /// Lift a host's cap, or end its cut
    Release(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// Its IP or MAC address
    host: String,
    #[command(flatten)]
    runtime: RuntimeDir,
}

fn limit(Target { host, runtime }: Target, bits_per_second: Option<u64>) -> Result<String> {
    let host: Host = socket::ask(&runtime.dir, PART, &Request::Limit(host, bits_per_second))?;
    let is_unseen = host.packets == 0 && bits_per_second.is_some();
    let doubt =
        if is_unseen { ", but no such host has been seen; check `vpnguard gateway hosts`" } else { "" };
    Ok(format!("{} is {}{doubt}\n", host.label(), host.limit().unwrap_or("released".into())))
}

fn list(hosts: &[Host]) -> String {
    let line = |host: &Host| {
        let words = [vec![format!("{} sent", text::bytes(host.bytes))], host.deeds()].concat();
        format!("{}: {}\n", host.label(), words.join(", "))
    };
    if hosts.is_empty() { "no host has sent anything yet\n".into() } else { hosts.iter().map(line).collect() }
}

/// Returns what to print.
pub fn run(command: Command) -> Result<String> {
    match command {
        Command::Run { config, runtime, state_dir, charon, keys_dir, pins, trial } => {
            let charon = match charon {
                Some(charon) => charon,
                None => std::env::current_exe()?.with_file_name("../libexec/vpnguard/charon"),
            };
            let charon = charon.canonicalize().with_context(|| {
                format!("cannot find charon at {}; run `make`, or give --charon", charon.display())
            })?;
            let (config, runtime) = (config.file, runtime.dir);
            daemon::run(Paths {
                config,
                runtime,
                state: state_dir,
                charon,
                keys: keys_dir,
                pins: pins.pins,
                trial: trial.folder,
            })?;
            Ok(String::new())
        }
        Command::Confine { config, print, ports, pins } => {
            let Checked { options: gateway, warnings } = Checked::<Gateway>::read(&config.file)?;
            warnings.iter().for_each(|warning| vpnguard_service::log!("warning: {warning}"));
            if print {
                return Ok(firewall::ruleset(&gateway));
            }
            let pins = pins.pins.join(PART.name);
            match ports {
                true => PortLock::load(pins, false)?.converge(&gateway, &Devices::read()?)?,
                false => drop(Confinement::impose(&gateway, pins, false)?),
            }
            Ok(String::new())
        }
        Command::Dhcp { config, state_dir } => dhcp::run(&Checked::read(&config.file)?.options, &state_dir),
        Command::Pppoe { config, keys_dir } => {
            pppoe::run(&Checked::read(&config.file)?.options, keys_dir.as_deref())
        }
        Command::Trial { step, runtime, trial } => switch::run(step, &trial.folder, &runtime.dir),
        Command::Isolate { config, watch: false } => isolate::once(&config.file),
        Command::Isolate { config, watch: true } => isolate::keep(&config.file),
        Command::Reload { runtime } => socket::reload(&runtime.dir, PART),
        Command::Hosts { runtime, json } => {
            let hosts: Vec<Host> = socket::ask(&runtime.dir, PART, &Request::Hosts)?;
            Ok(if json { format!("{:#}\n", serde_json::json!(hosts)) } else { list(&hosts) })
        }
        Command::Cap { target, rate } => {
            ensure!(
                rate.0 >= 8000,
                "the rate {rate} is under 8kbit; use `vpnguard gateway cut` to stop a host"
            );
            limit(target, Some(rate.0))
        }
        Command::Cut(target) => limit(target, Some(0)),
        Command::Release(target) => limit(target, None),
    }
}
