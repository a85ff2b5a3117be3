//! Stands between podman and crun. It changes nothing in a container that is in no tenant.
//!
//! At `create`, it puts a container with a lease in the empty namespace. podman writes its /etc/hosts and
//! /etc/resolv.conf only after that, so at `start` it takes from those what the user has asked for.

use super::{complaint, etc, handler::option, hook, hook::MAX_JSON, hook::Plan};
use crate::leases::{self, Lease};
use crate::{kernel::cgroup, kernel::namespace, messages::Request, requests::upstream, values::EtcFile};
use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;
use std::os::{fd::AsFd, unix::process::CommandExt};
use std::{ffi::OsString, fs, fs::File, path::Path, process::Command, thread};
use vpnguard_options::read;

/// The first that exists.
const CRUN: [&str; 2] = ["/etc/vpnguard/crun", "/usr/bin/crun"];

/// The one that crun has made for it. At `podman restart`, crun still lists the one that has ended.
pub(super) fn process(id: &str) -> Option<u32> {
    let status: Value = hook::read_json(fs::read(format!("/run/crun/{id}/status")), "crun's state").ok()?;
    let pid = status["pid"].as_u64()?.try_into().ok()?;
    (cgroup::started(pid)? == status["process-start-time"].as_u64()?).then_some(pid)
}

/// Whether podman has put another network's interface in the namespace that it made.
fn has_interface(path: &str) -> Result<bool> {
    let namespace = File::open(path).with_context(|| format!("cannot open {path}"))?;
    let look = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(fs::read_to_string("/proc/thread-self/net/dev")?
            .lines()
            .any(|line| line.trim_start().starts_with("eth")))
    };
    thread::spawn(look).join().expect("a panic ends the process")
}

fn create(bundle: &Path) -> Result<()> {
    let file = bundle.join("config.json");
    let mut config: Value = hook::read_json(read::regular_file(&file, MAX_JSON), "its config.json")?;
    let namespaces = config.pointer_mut("/linux/namespaces").and_then(Value::as_array_mut);
    let network = namespaces
        .and_then(|all| all.iter_mut().find(|one| one["type"] == "network"))
        .context("it has no network")?;
    let made = network["path"].as_str().context("podman has made no network for it")?;
    ensure!(!has_interface(made)?, "it is on a second network; give it only the tenant's");
    network["path"] = namespace::PATH.into();
    let is_hooked = config["hooks"]["createRuntime"]
        .as_array()
        .is_some_and(|all| all.iter().any(|one| one["path"].to_string().contains("vpnguard")));
    ensure!(is_hooked, "podman does not call vpnguard's OCI hook; put its file in podman's hooks_dir");
    fs::write(&file, config.to_string()).with_context(|| format!("cannot write {}", file.display()))
}

fn start(runtime: &Path, id: &str, folder: &Path, Plan { started, files }: Plan) -> Result<()> {
    let text = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    for (file, podmans) in files {
        let (path, podmans) = (folder.join(file.to_string()), text(&podmans));
        let merged = if file == EtcFile::Hosts {
            etc::hosts(
                &text(&path),
                &podmans,
                &text(Path::new("/etc/hosts")),
                started.gateway,
                upstream::is_local,
            )
        } else {
            let subnets =
                [IpNet::new(started.addresses[0], started.prefix)?, IpNet::new(started.addresses[1], 64)?];
            let hosts = upstream::hosts_file();
            let (merged, servers) = etc::resolver(&text(&path), &podmans, &hosts, &subnets);
            if !servers.is_empty() {
                hook::ask::<()>(runtime, &Request::Nameservers(id.into(), servers))?;
            }
            merged
        };
        // In place, since the container has it mounted.
        fs::write(&path, merged)?;
    }
    Ok(())
}

fn prepare(runtime: &Path, words: &[String]) -> Result<()> {
    let Some((id, before)) = words.split_last() else { return Ok(()) };
    if let Some(bundle) = option(words, &["--bundle", "-b"]) {
        return if Lease::path(&leases::folder(runtime), id).exists() {
            create(Path::new(bundle))
        } else {
            Ok(())
        };
    }
    if before.last().is_none_or(|word| word != "start") {
        return Ok(());
    }
    let folder = hook::etc_folder(runtime, id);
    let Ok(plan) = fs::read(folder.join(hook::PLAN)) else { return Ok(()) };
    start(runtime, id, &folder, serde_json::from_slice(&plan)?)?;
    Ok(fs::remove_dir_all(folder)?)
}

pub fn run(runtime: &Path, arguments: &[OsString]) -> Result<String> {
    let words = Vec::from_iter(arguments.iter().map(|word| word.to_string_lossy().into_owned()));
    prepare(runtime, &words).context(hook::REFUSED).inspect_err(|error| {
        option(&words, &["--log"]).and_then(|log| complaint::log_error(log, &format!("{error:#}")));
    })?;
    let crun = CRUN.into_iter().find(|path| Path::new(path).exists()).unwrap_or(CRUN[0]);
    Err(Command::new(crun).args(arguments).exec())
        .with_context(|| format!("cannot run {crun}; link crun there"))
}
