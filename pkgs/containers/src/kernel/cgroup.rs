//! What the kernel says of cgroups and of the processes in them.

use crate::{generated::MAX_LEVELS, generated::MAX_PATH, roster::Run};
use anyhow::{Context, Result, ensure};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::{collections::BTreeMap, fs, io, path::Path, path::PathBuf};

pub const ROOT: &str = "/sys/fs/cgroup";

pub fn folder(path: &str) -> PathBuf {
    Path::new(ROOT).join(path.trim_start_matches('/'))
}

/// The root's children, by id.
pub fn top() -> Result<BTreeMap<u64, String>> {
    let entries =
        fs::read_dir(ROOT)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(entries.map(|entry| (entry.ino(), format!("/{}", entry.file_name().display()))).collect())
}

pub fn of_process(pid: impl std::fmt::Display) -> Result<String> {
    let all = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    let only = all
        .strip_prefix("0::")
        .context("this machine has cgroups of version 1; boot it with version 2 alone")?;
    Ok(only.trim_end_matches('\n').into())
}

/// The ids of the cgroups from the top down to this one.
pub fn lineage(path: &str) -> Result<Vec<u64>> {
    let folder = folder(path);
    let below_root = folder.ancestors().take_while(|folder| *folder != Path::new(ROOT));
    let ids: io::Result<Vec<u64>> = below_root.map(|folder| Ok(fs::metadata(folder)?.ino())).collect();
    let mut ids = ids.with_context(|| format!("cannot find the cgroup {path}"))?;
    ensure!(
        ids.len() <= MAX_LEVELS && path.len() <= MAX_PATH,
        "keep its cgroup {path} to {MAX_LEVELS} levels and {MAX_PATH} bytes"
    );
    ids.reverse();
    Ok(ids)
}

/// When a living process began.
pub fn started(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command's name comes before these, and may hold anything.
    let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    fields.next().filter(|&state| state != "Z" && state != "X")?;
    fields.nth(18)?.parse().ok()
}

pub fn is_gone(id: u64, path: &str) -> bool {
    match fs::metadata(folder(path)) {
        Err(error) => error.kind() == io::ErrorKind::NotFound,
        Ok(found) => found.ino() != id,
    }
}

/// With no word from its runtime. A pod's cgroup is also empty before it starts.
pub fn has_crashed(run: &Run) -> bool {
    if run.pid == 0 { is_gone(run.cgroup, &run.cgroup_path) } else { has_ended(run) }
}

/// A process that is left would keep its sockets, so any doubt counts as life.
pub fn has_ended(run: &Run) -> bool {
    let events = || fs::read_to_string(folder(&run.cgroup_path).join("cgroup.events"));
    let is_empty =
        is_gone(run.cgroup, &run.cgroup_path) || events().is_ok_and(|events| events.contains("populated 0"));
    is_empty && started(run.pid) != Some(run.pid_started)
}

/// Where its first process is, if that is outside its cgroup.
pub fn strayed_to(run: &Run) -> Option<String> {
    let now = of_process(run.pid).ok()?;
    (!Path::new(&now).starts_with(&run.cgroup_path) && started(run.pid) == Some(run.pid_started))
        .then_some(now)
}

/// The child of the root cgroup that a path leads through.
pub fn top_of(path: &str) -> String {
    format!("/{}", path.split('/').nth(1).unwrap_or_default())
}
