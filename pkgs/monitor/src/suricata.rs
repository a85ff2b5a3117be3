//! Suricata's command socket: a line of JSON each way.

use crate::{options::SENSOR, status::Sensor};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{BufRead, BufReader, Read, Write};
use std::{os::unix::net::UnixStream, path::Path, path::PathBuf, time::Duration};

const PATIENCE: Duration = Duration::from_secs(2);

/// Rules are compiled in this time, even a large set on a slow machine.
const RELOADING: Duration = Duration::from_secs(1800);
/// The limits on memory in suricata.json, in MiB. They suit a machine with `SMALL` MiB.
const MEMCAPS: [(&str, u64); 6] =
    [("stream", 64), ("stream-reassembly", 256), ("flow", 128), ("defrag", 32), ("host", 32), ("ippair", 32)];
const SMALL: u64 = 2048;

#[derive(clap::Args)]
pub struct CommandSocket {
    /// Suricata's command socket
    #[arg(
        long = "suricata-socket",
        value_name = "FILE",
        env = "VPNGUARD_SURICATA_SOCKET",
        default_value = "/run/suricata/suricata-command.socket"
    )]
    pub path: PathBuf,
}

pub struct Suricata(BufReader<UnixStream>);

/// Unlike the standard call, it gives up on a listener that has stopped accepting.
fn connect(path: &Path) -> std::io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(socket.into())
}

impl Suricata {
    pub fn connect(socket: &Path) -> Result<Self> {
        let stream = connect(socket).with_context(|| socket.display().to_string())?;
        let mut suricata = Self(BufReader::new(stream));
        suricata.exchange(json!({ "version": "0.2" }))?;
        Ok(suricata)
    }

    fn exchange(&mut self, request: Value) -> Result<Value> {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        (&mut self.0).take(1 << 20).read_line(&mut line)?;
        let mut answer: Value = serde_json::from_str(&line)?;
        ensure!(answer["return"] == "OK", "it answers {request} with {}", answer["message"]);
        Ok(answer["message"].take())
    }

    pub fn reopen_logs(&mut self) -> Result<()> {
        self.exchange(json!({ "command": "reopen-log-files" })).map(drop)
    }

    /// Fails if it refuses a rule in the file of this name.
    pub fn reload_rules(&mut self, name: &str) -> Result<()> {
        self.0.get_ref().set_read_timeout(Some(RELOADING))?;
        let before = self.exchange(json!({ "command": "ruleset-reload-time" }))?;
        self.exchange(json!({ "command": "reload-rules" }))?;
        // It says "done" even if it has kept the old rules.
        ensure!(self.exchange(json!({ "command": "ruleset-reload-time" }))? != before, "it has not reloaded");
        let mut failed = self.failed_rules()?;
        failed.retain(|place| place.contains(&format!("/{name} line ")));
        ensure!(failed.is_empty(), "it refuses {}", failed.join(", "));
        Ok(())
    }

    fn setting(&mut self, name: &str) -> Option<PathBuf> {
        let value =
            self.exchange(json!({ "command": "conf-get", "arguments": { "variable": name } })).ok()?;
        value.as_str().map(PathBuf::from)
    }

    pub fn rule_files(&mut self) -> Result<Vec<PathBuf>> {
        let folder = self.setting("default-rule-path").unwrap_or_default();
        let files = (0..).map_while(|number| self.setting(&format!("rule-files.{number}")));
        Ok(files.map(|file| folder.join(file)).collect())
    }

    /// The places of the first twenty.
    pub fn failed_rules(&mut self) -> Result<Vec<String>> {
        let failed = self.exchange(json!({ "command": "ruleset-failed-rules" }))?;
        let place =
            |rule: &Value| format!("{} line {}", rule["filename"].as_str().unwrap_or_default(), rule["line"]);
        Ok(failed.as_array().into_iter().flatten().map(place).collect())
    }

    /// Raises the limits on memory with the machine's. One that the operator has changed stays.
    pub fn size_to_machine(&mut self) -> Result<()> {
        let machine = rustix::system::sysinfo();
        let (mebibytes, all) = (
            (machine.totalram * u64::from(machine.mem_unit)) >> 20,
            self.exchange(json!({ "command": "memcap-list" }))?,
        );
        for (name, least) in MEMCAPS {
            let (size, usual) =
                (least * mebibytes / SMALL, json!({ "name": name, "value": format!("{least}mb") }));
            if size > least && all.as_array().is_some_and(|all| all.contains(&usual)) {
                self.exchange(json!({ "command": "memcap-set", "arguments": { "config": name, "memcap": format!("{size}mb") } }))?;
            }
        }
        Ok(())
    }

    pub fn describe(&mut self) -> Result<Sensor> {
        let version = self.exchange(json!({ "command": "version" }))?;
        let link = self.exchange(json!({ "command": "iface-stat", "arguments": { "iface": SENSOR } }))?;
        let rules = self.exchange(json!({ "command": "ruleset-stats" }))?;
        let count = |value: &Value| value.as_u64().context("its answer lacks a count");
        Ok(Sensor {
            version: version
                .as_str()
                .and_then(|text| text.split(' ').next())
                .unwrap_or_default()
                .escape_debug()
                .to_string(),
            packets: count(&link["pkts"])?,
            dropped: count(&link["drop"])?,
            rules: count(&rules[0]["rules_loaded"])?,
            rules_failed: count(&rules[0]["rules_failed"])?,
            rules_skipped: count(&rules[0]["rules_skipped"])?,
        })
    }
}
