//! containerd's runtime handler: an OCI runtime, with the empty network namespace and the hook put in.

use super::{complaint, hook, hook::MAX_JSON, pod};
use anyhow::{Context, Error, Result};
use serde_json::Value;
use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command, process::ExitCode};
use vpnguard_options::read;

/// containerd passes a container's own command in a file, so no word here is a user's.
pub(super) fn option<'a>(arguments: &'a [String], names: &[&str]) -> Option<&'a str> {
    arguments.iter().enumerate().find_map(|(at, word)| match word.split_once('=') {
        Some((name, value)) => names.contains(&name).then_some(value),
        None => arguments.get(at + 1).filter(|_| names.contains(&&**word)).map(|value| &**value),
    })
}

fn adapt(bundle: &Path, runtime: &Path, pins: &Path) -> Result<()> {
    let (file, own) = (bundle.join("config.json"), env::current_exe()?);
    let mut config: Value = hook::read_json(read::regular_file(&file, MAX_JSON), "its config.json")?;
    let [own, runtime, pins] = [&own, runtime, pins].map(Path::to_string_lossy);
    let hook = [&own, "containers", "hook", "--pod", "--runtime-dir", &runtime, "--bpf-dir", &pins];
    pod::adapt(&mut config, &hook).map_err(Error::msg)?;
    crate::kernel::namespace::ensure()?;
    fs::write(&file, config.to_string()).with_context(|| format!("cannot write {}", file.display()))
}

/// containerd shows only the log's last error, and the runtime's own says no more than that a hook failed.
fn repeat_reason(log: &str) -> Option<()> {
    let text = fs::read_to_string(log).ok()?;
    let mut entries = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let reason = entries
        .find_map(|entry| Some(entry["msg"].as_str()?.strip_prefix(complaint::SIGNED)?.to_string()))?;
    complaint::log_error(log, &reason)
}

pub fn run(program: &Path, arguments: &[String], runtime: &Path, pins: &Path) -> Result<ExitCode> {
    let (mut command, failure) = (Command::new(program), || format!("cannot run {}", program.display()));
    command.args(arguments);
    let Some(bundle) = option(arguments, &["--bundle", "-b"]) else {
        return Err(command.exec()).with_context(failure);
    };
    let log = option(arguments, &["--log"]);
    let status = adapt(Path::new(bundle), runtime, pins)
        .context(hook::REFUSED)
        .and_then(|()| command.status().with_context(failure))
        .inspect_err(|error| {
            log.and_then(|log| complaint::log_error(log, &format!("{error:#}"))).unwrap_or_default()
        })?;
    if !status.success() {
        log.and_then(repeat_reason);
    }
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
