//! Reading alerts from Suricata's log, while it grows and is rotated.

use crate::logs::Log;
use anyhow::Result;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::{collections::HashMap, fs::File, net::IpAddr, os::unix::fs::MetadataExt};
use vpnguard_service::findings::Finding;

pub const LONGEST_LINE: usize = 4 << 20;

#[derive(Deserialize)]
pub struct Event {
    pub timestamp: String,
    pub src_ip: Option<IpAddr>,
    pub src_port: Option<u16>,
    pub dest_ip: Option<IpAddr>,
    pub dest_port: Option<u16>,
    #[serde(default)]
    pub proto: String,
    pub alert: Rule,
    pub finding: Option<Finding>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all(serialize = "camelCase"))]
pub struct Rule {
    pub signature_id: u64,
    pub signature: String,
    /// 1 is the gravest.
    pub severity: i64,
}

impl Event {
    pub fn time(&self) -> Option<jiff::Timestamp> {
        self.timestamp.parse().ok()
    }

    /// Its rule, and what a gateway or a filter had to say.
    pub fn title(&self) -> String {
        let Rule { signature_id, signature, severity } = &self.alert;
        let more = self.finding.iter().map(|finding| format!(": {}, on {}", finding.text, finding.machine));
        format!("[{severity}] {signature} ({signature_id}){}", String::from_iter(more))
    }
}

pub struct Reader {
    file: BufReader<File>,
    /// A line that is still being written.
    line: Vec<u8>,
    /// Lines that were no record, or too long.
    damaged: u64,
}

impl Reader {
    pub fn new(file: File) -> Self {
        Self { file: BufReader::with_capacity(1 << 16, file), line: Vec::new(), damaged: 0 }
    }

    /// Hands over each further alert, with its line.
    pub fn read(&mut self, take: &mut impl FnMut(Event, &str)) -> Result<()> {
        // Only so far, since Suricata may write faster than we read.
        let length = self.file.get_ref().metadata()?.len();
        if length < self.file.stream_position()? {
            self.file.rewind()?;
        }
        let mut left = length.saturating_sub(self.file.stream_position()?);
        while left > 0 {
            let read = (&mut self.file).take(LONGEST_LINE as u64).read_until(b'\n', &mut self.line)?;
            left = if read == 0 { 0 } else { left.saturating_sub(read as u64) };
            if self.line.ends_with(b"\n") || self.line.len() >= LONGEST_LINE {
                self.damaged += u64::from(!self.finish_line(take));
                self.line.clear();
            }
        }
        // A saved file may lack its last newline. Half a line waits for the rest.
        if self.finish_line(take) {
            self.line.clear();
        }
        Ok(())
    }

    /// Lines that end in a bare CR look like one that is unfinished.
    pub fn damaged(&self) -> u64 {
        self.damaged + u64::from(self.line.contains(&b'\r'))
    }

    /// Returns whether the line is sound.
    fn finish_line(&self, take: &mut impl FnMut(Event, &str)) -> bool {
        let line = vpnguard_options::read::text(&self.line);
        let line = line.trim();
        match serde_json::from_str(line) {
            Ok(event) => take(event, line),
            // Suricata can log other events there too.
            Err(_) => {
                return line.is_empty()
                    || serde_json::from_str::<HashMap<String, IgnoredAny>>(line)
                        .is_ok_and(|other| !other.contains_key("alert"));
            }
        }
        true
    }
}

fn inode(file: &File) -> Option<u64> {
    Some(file.metadata().ok()?.ino())
}

pub struct Follower {
    log: Log,
    reader: Option<Reader>,
}

impl Follower {
    /// It goes on where a reader of the newest file has stopped.
    pub fn after(log: Log, reader: Option<Reader>) -> Self {
        Self { log, reader }
    }

    pub fn from_now(log: Log) -> Self {
        let mut reader = log.open_until(|_| true).unwrap_or_default().pop().map(Reader::new);
        let _ = reader.as_mut().map(|reader| reader.file.seek(SeekFrom::End(0)));
        Self::after(log, reader)
    }

    pub fn read(&mut self, mut take: impl FnMut(Event, &str)) -> Result<()> {
        // Opened first: once a newer file exists, Suricata has finished with ours.
        let ours = self.reader.as_ref().and_then(|reader| inode(reader.file.get_ref()));
        let mut newer = self.log.open_until(|file| inode(file) == ours)?;
        newer.retain(|file| inode(file) != ours);
        loop {
            self.reader.as_mut().map(|reader| reader.read(&mut take)).transpose()?;
            let Some(next) = newer.pop() else { return Ok(()) };
            self.reader = Some(Reader::new(next));
        }
    }
}
