//! `vpnguard containers`.

use crate::runtime::{cni, handler, hook};
use crate::{PART, daemon, kernel::programs::require_hooks, messages::Request, show, teardown};
use crate::{options::host::Containers, status::Container};
use anyhow::{Result, anyhow};
use std::{path::PathBuf, process::ExitCode};
use vpnguard_options::Checked;
use vpnguard_service::arguments::{BpfDir, ConfigFile, RuntimeDir};
use vpnguard_service::socket;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    runtime: RuntimeDir,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the containers. This is the default
    List,
    /// Show one container's addresses, ports, rules and counters
    Inspect {
        /// TENANT/NAME, a name, a pod's NAMESPACE/NAME, or the start of an id
        container: String,
    },
    /// Load the programs, and run the agent in the foreground. Containers stay isolated when this exits
    Run {
        #[command(flatten)]
        config: ConfigFile,
        #[command(flatten)]
        pins: BpfDir,
    },
    /// Make the agent read its configuration again
    Reload,
    /// Free the number and the addresses of a host that has left the cluster for good
    Forget {
        /// Its cluster.node
        node: u32,
    },
    /// Take the programs out of the kernel. Stop the containers and the agent first
    Remove {
        #[command(flatten)]
        pins: BpfDir,
    },
    /// Check that the running kernel has this release's patches
    Probe,
    /// The OCI hook, for the createRuntime and poststop stages
    Hook {
        #[command(flatten)]
        pins: BpfDir,
        /// The container must be in a pod that the CNI plugin has enrolled
        #[arg(long)]
        pod: bool,
    },
    /// The CNI plugin of Kubernetes' pods
    Cni,
    /// containerd's runtime handler for Kubernetes' pods
    Runtime {
        #[command(flatten)]
        pins: BpfDir,
        /// The path of crun
        program: PathBuf,
        /// Its arguments
        #[arg(last = true)]
        arguments: Vec<String>,
    },
}

fn pick(all: Vec<Container>, wanted: &str) -> Result<Container> {
    let (named, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| {
        [&one.full_name(), &one.name]
            .into_iter()
            .chain(&one.pod)
            .any(|name| name.eq_ignore_ascii_case(wanted))
    });
    let by_id = others.into_iter().filter(|one| one.id.as_ref().is_some_and(|id| id.starts_with(wanted)));
    let mut found = if named.is_empty() { by_id.collect() } else { named };
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => Err(anyhow!("there is no container {wanted:?}; `vpnguard containers` lists them")),
        count => Err(anyhow!(
            "{count} containers match {wanted:?}; write TENANT/NAME, such as {}",
            found[0].full_name()
        )),
    }
}

/// Returns what to print.
pub fn run(Arguments { command, runtime, json }: Arguments, status: &mut ExitCode) -> Result<String> {
    let list = || socket::ask::<Vec<Container>>(&runtime.dir, PART, &Request::List);
    match command.unwrap_or(Command::List) {
        Command::List if json => Ok(serde_json::to_string_pretty(&list()?)? + "\n"),
        Command::List => Ok(show::list(&list()?)),
        Command::Inspect { container } => {
            let one = pick(list()?, &container)?;
            Ok(if json { serde_json::to_string_pretty(&one)? + "\n" } else { show::container(&one) })
        }
        Command::Run { config, pins } => {
            let (checked, folder) = (Checked::<Containers>::read(&config.file)?, pins.of(PART));
            require_hooks()?;
            let start = || daemon::Daemon::start(config.file, &runtime.dir, folder.clone(), checked);
            vpnguard_service::daemon::run(&runtime.dir, PART, &folder, start).map(|()| String::new())
        }
        Command::Reload => socket::reload(&runtime.dir, PART),
        Command::Forget { node } => {
            socket::ask(&runtime.dir, PART, &Request::Forget(node)).map(|()| String::new())
        }
        Command::Remove { pins } => {
            let folder = pins.of(PART);
            vpnguard_service::daemon::remove(&runtime.dir, PART, &folder, || teardown::dismantle(&folder))
        }
        Command::Hook { pins, pod } => hook::run(&runtime.dir, &pins.of(PART), pod).map(|()| String::new()),
        Command::Probe => require_hooks().map(|()| "the running kernel has this release's patches\n".into()),
        Command::Cni => Ok(cni::run(&runtime.dir, status)),
        Command::Runtime { pins, program, arguments } => {
            *status = handler::run(&program, &arguments, &runtime.dir, &pins.pins)?;
            Ok(String::new())
        }
    }
}
