//! The OCI hook. It runs when the container's process is in its cgroup, and has yet to run its program.

use super::oci::{ANNOTATION, Shared, Spec, State};
use super::{complaint::tell_runtime, compose, etc, mounts::Mount, mounts::furnish};
use crate::messages::{Request, Start, Started};
use crate::{PART, generated::MAX_ID, kernel::cgroup, kernel::views, leases, leases::Guest, leases::Lease};
use crate::{kernel::namespace as empty, roster::Run, values::EtcFile};
use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::{fs, fs::File, io::Read, io::Write, path::Path, path::PathBuf, process::Command};
use vpnguard_options::read;
use vpnguard_service::{lifecycle, socket, socket::NotRunning};
use vpnguard_sys::mount;

pub const REFUSED: &str = "the container cannot be isolated, and will not start";
pub const MAX_JSON: usize = 16 << 20;

pub fn read_json<T: DeserializeOwned>(bytes: std::io::Result<impl AsRef<[u8]>>, what: &str) -> Result<T> {
    let bytes = bytes.with_context(|| format!("cannot read {what}"))?;
    ensure!(bytes.as_ref().len() <= MAX_JSON, "{what} is over {} MiB", MAX_JSON >> 20);
    serde_json::from_slice(bytes.as_ref()).with_context(|| format!("{what} is not as specified"))
}

pub fn read_input<T: DeserializeOwned>(what: &str) -> Result<T> {
    let mut input = Vec::new();
    let read = std::io::stdin().take(MAX_JSON as u64 + 1).read_to_end(&mut input);
    read_json(read.map(|_| input), &format!("{what}, on standard input,"))
}

pub fn check_id(id: &str) -> Result<()> {
    ensure!(id.len() <= MAX_ID, "keep its id to {MAX_ID} bytes");
    Ok(())
}

/// Why the kernel will not do. The larger program knows.
fn probe() -> Option<Error> {
    let program = std::env::current_exe().ok()?.with_file_name("../bin/vpnguard");
    let probed = Command::new(program)
        .args(["containers", "probe"])
        .output()
        .ok()
        .filter(|done| !done.status.success())?;
    Some(anyhow!("{}", String::from_utf8_lossy(&probed.stderr).trim().trim_start_matches("error: ")))
}

pub fn ask<T: DeserializeOwned>(runtime: &Path, request: &Request) -> Result<T> {
    let cause = |error: Error| if error.is::<NotRunning>() { probe().unwrap_or(error) } else { error };
    socket::ask(runtime, PART, request).map_err(cause)
}

/// Has the agent count and log a refusal that was not its own.
fn report(runtime: &Path) -> impl Fn(&Error) {
    move |error| drop(socket::ask::<()>(runtime, PART, &Request::Refused(format!("{error:#}"))))
}

fn namespace(process: impl std::fmt::Display, kind: &str) -> Result<u64> {
    let path = format!("/proc/{process}/ns/{kind}");
    Ok(fs::metadata(&path).with_context(|| format!("cannot read {path}"))?.ino())
}

fn shares(pid: u32, kind: &str) -> Result<bool> {
    Ok(namespace(pid, kind)? == namespace("self", kind)?)
}

/// Returns its path, and the ids of the cgroups from the top down to it.
fn own_cgroup(pid: u32) -> Result<(String, Vec<u64>)> {
    let (path, remedy) = (cgroup::of_process(pid)?, "run it with cgroups enabled");
    let folder = cgroup::folder(&path);
    let has_children = fs::metadata(&folder)?.nlink() > 2;
    // A threaded cgroup has no such list, and is part of another's.
    let is_alone = !has_children
        && fs::read_to_string(folder.join("cgroup.procs")).is_ok_and(|all| all == format!("{pid}\n"));
    ensure!(is_alone, "it shares the cgroup {path} with other processes; {remedy}");
    let ids = cgroup::lineage(&path)?;
    Ok((path, ids))
}

/// What is left for podman's `start`, beside the files that have been mounted.
#[derive(Deserialize, Serialize)]
pub(super) struct Plan {
    pub started: Started,
    /// With podman's own.
    pub files: Vec<(EtcFile, PathBuf)>,
}

pub(super) const PLAN: &str = "plan.json";

pub(super) fn etc_folder(runtime: &Path, id: &str) -> PathBuf {
    runtime.join(format!("etc-{}", id.replace('/', "%")))
}

/// Writes its files, and mounts them and the views.
fn equip(
    state: &State,
    spec: &Spec,
    (runtime, pins): (&Path, &Path),
    started: Started,
    (hostname, is_named): (&str, bool),
) -> Result<()> {
    let name_file = (!is_named).then_some((views::HOSTNAME, "/proc/sys/kernel/hostname"));
    let (mut mounts, folder) =
        (trees(pins, views::MOUNTS.into_iter().chain(name_file))?, etc_folder(runtime, &state.id));
    let _ = fs::remove_dir_all(&folder);
    lifecycle::private_folder(&folder)?;
    let mut files = Vec::new();
    for &file in started.files.iter().filter(|&&file| !state.is_podmans() || spec.podmans(file).is_some()) {
        let path = folder.join(file.to_string());
        let mut written = File::create(&path)?;
        written.write_all(etc::text(file, hostname, &started).as_bytes())?;
        written.set_permissions(fs::Permissions::from_mode(0o644))?;
        mounts.push((mount::detached(&path, true)?, format!("/etc/{file}")));
        files.extend(
            spec.podmans(file).filter(|_| file != EtcFile::Hostname).map(|theirs| (file, theirs.clone())),
        );
    }
    let is_done = files.is_empty();
    if !is_done {
        fs::write(folder.join(PLAN), serde_json::to_vec(&Plan { started, files })?)?;
    }
    let furnished = furnish(state.pid, &state.bundle.join(&spec.root.path), mounts);
    // The files live on in the container's mounts.
    if is_done || furnished.is_err() {
        let _ = fs::remove_dir_all(folder);
    }
    furnished
}

fn is_in_empty_namespace(pid: u32) -> Result<bool> {
    Ok(Some(namespace(pid, "net")?) == empty::inode())
}

fn spec(state: &State) -> Result<Spec> {
    read_json(read::regular_file(&state.bundle.join("config.json"), MAX_JSON), "its config.json")
}

fn checked_spec(state: &State) -> Result<Spec> {
    // Only whoever calls the runtime can choose this, so no annotation of a pod or an image is enough.
    ensure!(
        is_in_empty_namespace(state.pid)?,
        "it is not in the containers' empty network namespace; run it with --network=ns:{}",
        empty::PATH
    );
    ensure!(
        !empty::has_addresses(state.pid),
        "something has brought a link up in {}; take it down, as with `ip -n vpnguard link set lo down`",
        empty::PATH
    );
    let spec = spec(state)?;
    let [mounts, pids, users, cgroups] = ["mnt", "pid", "user", "cgroup"].map(|kind| shares(state.pid, kind));
    spec.check(Shared { mounts: mounts?, pids: pids?, users: users?, cgroups: cgroups? })
        .map_err(Error::msg)?;
    Ok(spec)
}

/// Each view, with the path that it is to cover.
fn trees<'a>(pins: &Path, views: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Vec<Mount>> {
    let tree = |(view, path): (&str, &str)| {
        let view = pins.join(views::FOLDER).join(view);
        Ok((
            mount::detached(&view, false).with_context(|| format!("cannot mount {}", view.display()))?,
            path.into(),
        ))
    };
    views.into_iter().map(tree).collect()
}

fn isolate(state: &State, runtime: &Path, pins: &Path) -> Result<()> {
    let (pid, identity) = (state.pid, state.identity().map_err(Error::msg).inspect_err(report(runtime))?);
    let refuse = |reason: String| Err(anyhow!(reason)).inspect_err(report(runtime));
    let lease = Lease::read(&Lease::path(&leases::folder(runtime), &state.id))
        .filter(|lease| !lease.network.is_empty());
    let (tenant, name) = match (identity, lease) {
        (Some(_), Some(_)) => {
            return refuse(format!("its network names its tenant; remove the annotation {ANNOTATION}"));
        }
        (None, Some(_)) if !is_in_empty_namespace(pid)? => {
            return refuse(
                "podman has not run it by vpnguard's crun; name that as the runtime in containers.conf"
                    .into(),
            );
        }
        (None, Some(lease)) => (lease.tenant, lease.name),
        (Some(identity), None) => identity,
        (None, None) if shares(pid, "net")? => return ask(runtime, &Request::Unlabelled),
        (None, None) if is_in_empty_namespace(pid)? => return share(state, runtime, pins),
        (None, None) if state.is_podmans() => {
            return compose::check(state, &spec(state)?).inspect_err(report(runtime));
        }
        (None, None) => return Ok(()),
    };
    let spec = check_id(&state.id).and_then(|()| checked_spec(state)).inspect_err(report(runtime))?;

    // podman names a container after its id, and others may pass on the host's name.
    let (has_uts, hosts_name) =
        (!shares(pid, "uts")?, fs::read_to_string("/proc/sys/kernel/hostname")?.trim_end().to_string());
    let given = if spec.hostname.is_empty() { &hosts_name } else { &spec.hostname };
    let is_named = has_uts && *given != hosts_name && state.id.get(..12) != Some(given);
    let hostname = if is_named { spec.hostname.clone() } else { name.to_string() };
    let (cgroup_path, mut above) = own_cgroup(pid).inspect_err(report(runtime))?;
    let run = Run {
        id: state.id.clone(),
        pid,
        pid_started: cgroup::started(pid).context("its process has ended")?,
        cgroup: above.pop().context("it is in the root cgroup; run it with cgroups enabled")?,
        cgroup_path,
        uts: if is_named { 0 } else { namespace(pid, "uts")? as u32 },
        hostname: hostname.clone(),
        hidden_name: if has_uts { given.clone() } else { String::new() },
    };
    let started: Started = ask(runtime, &Request::Start(Box::new(Start { tenant, name, run, above })))?;
    equip(state, &spec, (runtime, pins), started, (&hostname, is_named))
}

/// For a container in a podman pod, or with `--network=container:`.
fn share(state: &State, runtime: &Path, pins: &Path) -> Result<()> {
    let spec = checked_spec(state).inspect_err(report(runtime))?;
    let other =
        spec.joins().ok_or_else(|| anyhow!("it has no tenant; annotate it with {ANNOTATION}=TENANT/NAME"));
    let theirs = cgroup::lineage(&cgroup::of_process(other.inspect_err(report(runtime))?)?)?;
    let (cgroup_path, mut above) = own_cgroup(state.pid).inspect_err(report(runtime))?;
    let cgroup = above.pop().context("it is in the root cgroup; run it with cgroups enabled")?;
    let guest = Guest { id: state.id.clone(), cgroup, cgroup_path };
    let started: Started = ask(runtime, &Request::Share(theirs, guest, above))?;
    let hostname = if spec.hostname.is_empty() { started.name.to_string() } else { spec.hostname.clone() };
    equip(state, &spec, (runtime, pins), started, (&hostname, true))
}

/// A pod has been enrolled already, and its kubelet writes the files in /etc.
fn join_pod(state: &State, runtime: &Path, pins: &Path) -> Result<()> {
    let spec = checked_spec(state).inspect_err(report(runtime))?;
    ask::<()>(runtime, &Request::Join(own_cgroup(state.pid)?.1))?;
    furnish(state.pid, &state.bundle.join(&spec.root.path), trees(pins, views::MOUNTS)?)
}

pub fn run(runtime: &Path, pins: &Path, is_in_pod: bool) -> Result<()> {
    let state: State = read_input("the container's state")?;
    if state.status == "stopped" {
        let _ = fs::remove_dir_all(etc_folder(runtime, &state.id));
        // An agent that is down finds out when it is back.
        let _ = socket::ask::<()>(runtime, PART, &Request::Stop(state.id));
        return Ok(());
    }
    let work = if is_in_pod { join_pod } else { isolate };
    work(&state, runtime, pins).context(REFUSED).inspect_err(tell_runtime)
}
