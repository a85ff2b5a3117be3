//! `vpnguard gateway pppoe` becomes pppd. Its frames are drafts, like all others that are no cells.

use crate::options::links::{PPP, Pppoe};
use crate::options::sets::Gateway;
use anyhow::{Context, Result};
use std::{io::Write, os::unix::process::CommandExt, path::Path, process::Command};
use vpnguard_options::{Problem, secret};
use zeroize::Zeroizing;

/// It never dials on demand or hangs up when idle. It compresses nothing, so the port lock can read each packet.
const ALWAYS: &str = "nodetach noauth hide-password persist maxfail 0 holdoff 1 lcp-echo-interval 2 lcp-echo-failure 5 \
                      noipdefault defaultroute defaultroute-metric 0 +ipv6 noccp novj nopcomp noaccomp";

/// With `copies`, it is read from the file there that is named after its option.
pub fn password(pppoe: &Pppoe, copies: Option<&Path>) -> Result<Zeroizing<String>, Problem> {
    const OPTION: &str = "wan.pppoe.passwordFile";
    let parse = |bytes: &[u8]| match secret::text(bytes)?.trim() {
        word if word.is_empty() || word.len() > 255 || word.contains(['\r', '\n']) => {
            Err("write the password alone, on one line of up to 255 characters".into())
        }
        word => Ok(Zeroizing::new(word.to_string())),
    };
    secret::read_option((OPTION, &pppoe.password_file), copies, secret::MAX_FILE, parse)
        .map_err(|remedy| Problem::new(&format!("gateway.{OPTION}"), &pppoe.password_file, remedy))
}

pub fn run(gateway: &Gateway, copies: Option<&Path>) -> Result<String> {
    let pppoe =
        gateway.wan.pppoe.as_ref().ok_or_else(|| Problem::at("gateway.wan.pppoe", "set it to use PPPoE"))?;
    let quoted = password(pppoe, copies)?.replace('\\', "\\\\").replace('"', "\\\"");
    // Through a pipe, since anyone can read a command line.
    let (reader, mut writer) = std::io::pipe()?;
    writeln!(writer, "password \"{quoted}\"")?;
    drop(writer);
    let mut command = Command::new("pppd");
    command.args(["plugin", "pppoe.so", &format!("nic-{}", gateway.wan.interface), "ifname", PPP]);
    command.args(["user", pppoe.user.as_str(), "file", "/proc/self/fd/0"]).args(ALWAYS.split_whitespace());
    command.args(pppoe.service.iter().flat_map(|service| ["pppoe-service", service.as_str()]));
    Err(command.stdin(reader).exec()).context("cannot run pppd; put it on PATH")
}
