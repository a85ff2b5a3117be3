//! Writes the findings of gateways and filters as alerts, in Suricata's format.

use crate::{eve::Reader, logs::Log, show::stamp};
use anyhow::{Context, Result};
use serde_json::json;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::{collections::HashSet, collections::VecDeque, fs::File, io::Write};
use vpnguard_service::findings::{Finding, Kind};

/// A tap sends each finding three times in a minute, and by each session.
const REMEMBERED: usize = 16_384;

fn rule(kind: Kind) -> (u64, u8, &'static str) {
    match kind {
        Kind::Forged => (9_347_101, 2, "gateway: a host forges its source address"),
        Kind::WanAddress => (9_347_102, 1, "gateway: a host aims at the WAN address"),
        Kind::Rationed => (9_347_103, 2, "gateway: a host has spent its share of tokens"),
        Kind::Flooded => (9_347_104, 2, "gateway: a deadline was missed under a host's flood"),
        Kind::Limited => (9_347_105, 3, "gateway: a host has a limit"),
        Kind::Banned => (9_347_111, 3, "filter: a source was banned"),
    }
}

pub struct Findings {
    log: Log,
    known: (HashSet<Finding>, VecDeque<Finding>),
}

impl Findings {
    pub fn open(log: Log) -> Self {
        let newest = log.open_until(|_| true).unwrap_or_default().pop();
        let mut findings = Self { log, known: Default::default() };
        let mut note =
            |event: crate::eve::Event, _: &str| event.finding.iter().for_each(|old| findings.remember(old));
        // At worst a finding is written twice.
        let _ = newest.map(|file| Reader::new(file).read(&mut note));
        findings
    }

    fn remember(&mut self, finding: &Finding) {
        let (set, order) = &mut self.known;
        let is_new = set.insert(finding.clone());
        order.extend(is_new.then(|| finding.clone()));
        order.drain(..order.len().saturating_sub(REMEMBERED)).for_each(|old| _ = set.remove(&old));
    }

    /// `time` is when it came, so that it lines up with the packets.
    pub fn write(&mut self, finding: Finding, time: u64) -> Result<()> {
        if self.known.0.contains(&finding) {
            return Ok(());
        }
        let ((id, severity, signature), path) = (rule(finding.kind), self.log.path(0));
        let alert = json!({
            "action": "allowed", "gid": 1, "signature_id": id, "rev": 1, "signature": signature,
            "category": "", "severity": severity,
        });
        let rest =
            json!({ "event_type": "alert", "src_ip": finding.address, "alert": alert, "finding": finding });
        // The time comes first, as in Suricata's records, since a file is known by its start.
        let line = format!("{{\"timestamp\":\"{}\",{}\n", stamp(time), &rest.to_string()[1..]);
        let append = || {
            let (mut file, mut last) =
                (File::options().read(true).append(true).create(true).mode(0o640).open(&path)?, *b"\n");
            // A full disk may have left half a line.
            file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
            file.write_all([if last == *b"\n" { "" } else { "\n" }, &line].concat().as_bytes())
        };
        append().with_context(|| format!("cannot write {}", path.display()))?;
        self.remember(&finding);
        Ok(())
    }
}
