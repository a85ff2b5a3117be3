//! Running `nft`, `ip`, `bridge`, `conntrack`, `wg`, `age`, `sqlite3`, `nix` and `ssh`.

use anyhow::{Context, Result, ensure};
use std::{io::Write, path::PathBuf, process::Command, process::Stdio};

/// The package's own copy, which lies beside charon, or else the one on PATH.
/// A wrapper that set PATH would rename the process and slow down every container's start.
fn find(program: &str) -> PathBuf {
    let carried = std::env::current_exe().map(|own| own.with_file_name("../libexec/vpnguard").join(program));
    carried.ok().filter(|path| path.exists()).unwrap_or_else(|| program.into())
}

/// Returns what the command printed. `input` must be read whole before much is printed.
pub fn run(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new(find(program));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program}; put it on PATH"))?;
    // If it stops reading, its own message says why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
