//! The OCI hook. It runs when the container's process is in its cgroup, and has yet to run its program.

use super::oci::{ANNOTATION, Shared, Spec, State};
use super::{complaint::tell_runtime, mounts::Mount, mounts::furnish};
use crate::messages::{Request, Start, Started};
use crate::{PART, generated::MAX_ID, kernel::cgroup, kernel::programs::require_hooks, kernel::views};
use crate::{kernel::namespace as empty, roster::Run, values::EtcFile, values::Label};
use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::{fs, fs::File, io::Read, io::Write, path::Path, path::PathBuf};
use vpnguard_options::read;
use vpnguard_service::socket::{self, NotRunning};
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

pub fn ask<T: DeserializeOwned>(runtime: &Path, request: &Request) -> Result<T> {
    let cause =
        |error: Error| if error.is::<NotRunning>() { require_hooks().err().unwrap_or(error) } else { error };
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

fn etc_file(file: EtcFile, hostname: &str, name: &Label, started: &Started) -> String {
    let Started { addresses, gateway, domain, .. } = started;
    match file {
        EtcFile::Hostname => format!("{hostname}\n"),
        EtcFile::Resolver => format!("nameserver {gateway}\nsearch {domain}\n"),
        EtcFile::Hosts => {
            let is_plain = hostname.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            let alias =
                if is_plain && hostname != name.as_str() { format!(" {hostname}") } else { String::new() };
            let own = addresses.map(|address| format!("{address}\t{name}.{domain} {name}{alias}\n"));
            format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{}", own.concat())
        }
    }
}

/// Removes the file, which lives on in the container's mount.
struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn is_in_empty_namespace(pid: u32) -> Result<bool> {
    Ok(Some(namespace(pid, "net")?) == empty::inode())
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
    let spec: Spec =
        read_json(read::regular_file(&state.bundle.join("config.json"), MAX_JSON), "its config.json")?;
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
    let (tenant, name) = match identity {
        Some(identity) => identity,
        None if shares(pid, "net")? => return ask(runtime, &Request::Unlabelled),
        None if is_in_empty_namespace(pid)? => {
            return Err(anyhow!("it has no tenant; annotate it with {ANNOTATION}=TENANT/NAME"))
                .inspect_err(report(runtime));
        }
        None => return Ok(()),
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
    let started: Started =
        ask(runtime, &Request::Start(Box::new(Start { tenant, name: name.clone(), run, above })))?;

    let name_file = (!is_named).then_some((views::HOSTNAME, "/proc/sys/kernel/hostname"));
    let (mut mounts, mut drafts) = (trees(pins, views::MOUNTS.into_iter().chain(name_file))?, Vec::new());
    for &file in &started.files {
        let draft = Draft(runtime.join(format!("{pid}-{file}")));
        let mut written = File::create(&draft.0)?;
        written.write_all(etc_file(file, &hostname, &name, &started).as_bytes())?;
        written.set_permissions(fs::Permissions::from_mode(0o644))?;
        mounts.push((mount::detached(&draft.0, true)?, format!("/etc/{file}")));
        drafts.push(draft);
    }
    furnish(pid, &state.bundle.join(&spec.root.path), mounts)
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
        // An agent that is down finds out when it is back.
        let _ = socket::ask::<()>(runtime, PART, &Request::Stop(state.id));
        return Ok(());
    }
    let work = if is_in_pod { join_pod } else { isolate };
    work(&state, runtime, pins).context(REFUSED).inspect_err(tell_runtime)
}
