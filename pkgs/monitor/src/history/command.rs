//! `vpnguard history`.

use super::{export::export, record::Kind, record::Record};
use crate::logs::{ALERTS, FINDINGS, Log, LogDir, PACKETS, RECORDS};
use crate::{PART, eve::LONGEST_LINE, recorder::flows::End, recorder::flows::Flow};
use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp, civil, tz::TimeZone};
use std::io::{BufRead, BufReader, BufWriter, IsTerminal, Read, stdout};
use std::{cmp::Reverse, collections::BinaryHeap, collections::HashMap, fs::File, net::IpAddr};
use std::{os::unix::fs::OpenOptionsExt, path::Path, path::PathBuf};
use vpnguard_options::{Span, Text, read};
use vpnguard_service::{arguments::RuntimeDir, log, socket};

#[derive(clap::Args)]
pub struct Arguments {
    /// Its IP address
    host: IpAddr,
    /// A time such as "2027-01-02 14:30" or 14:30, or how long ago, such as 10min
    #[arg(long, alias = "since", value_name = "TIME", default_value = "24h", value_parser = moment)]
    from: Timestamp,
    /// Likewise, and a date alone means its end. Without it, now
    #[arg(long, value_name = "TIME", value_parser = last_moment)]
    to: Option<Timestamp>,
    /// Only these kinds of record
    #[arg(long, value_delimiter = ',', ignore_case = true, conflicts_with = "pcapng")]
    kind: Vec<Kind>,
    /// How many of the newest to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1000, conflicts_with = "pcapng")]
    count: usize,
    /// Print Suricata's own records, one a line
    #[arg(long, conflicts_with = "pcapng")]
    json: bool,
    /// Write its packets to this new file instead, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pcapng: Option<PathBuf>,
    #[command(flatten)]
    logs: LogDir,
    #[command(flatten)]
    runtime: RuntimeDir,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let (text, zone, now) = (text.trim(), TimeZone::system(), Timestamp::now());
    let today = |time: civil::Time| zone.to_datetime(now).date().to_datetime(time);
    // A bare 10 is more likely minutes without their unit than ten o'clock.
    let clock = || text.parse().ok().filter(|_| text.contains(':')).map(today);
    let local = || zone.to_timestamp(text.parse().ok().or_else(clock)?).ok();
    let ago = Span::parse(text).map(|span| now - SignedDuration::from_nanos(span.0 as i64));
    ago.or(text.parse().ok())
        .or_else(local)
        .ok_or("write a time such as \"2027-01-02 14:30\" or 14:30, or how long ago, in s, min or h")
}

fn last_moment(text: &str) -> Result<Timestamp, &'static str> {
    let is_date = !text.contains(':') && text.trim().parse::<civil::Date>().is_ok();
    if is_date { moment(&format!("{} 23:59:59.999999999", text.trim())) } else { moment(text) }
}

/// As it may stand in a record. Suricata writes every digit of an IPv6 address, unless told not to.
fn spellings(host: IpAddr) -> Vec<String> {
    let long = match host {
        IpAddr::V6(host) => Some(host.segments().map(|group| format!("{group:04x}")).join(":")),
        IpAddr::V4(_) => None,
    };
    long.into_iter().chain([host.to_string()]).map(|text| format!("\"{text}\"")).collect()
}

/// The newest lines so far.
struct Listing<'a> {
    asked: &'a Arguments,
    zone: TimeZone,
    lines: BinaryHeap<Reverse<(Timestamp, String)>>,
    found: usize,
    /// Those that Suricata has not recorded yet.
    open: HashMap<[Option<End>; 2], Flow>,
}

fn sorted(mut ends: [Option<End>; 2]) -> [Option<End>; 2] {
    ends.sort_unstable();
    ends
}

impl Listing<'_> {
    fn offer(&mut self, record: &Record, raw: &str) {
        let (asked, ends) = (self.asked, sorted(record.ends()));
        let Some((kind, times)) = record.kind().zip(record.times()) else { return };
        let is_recorded = |flow: &Flow| flow.last as i128 <= times[1].as_nanosecond() + 1_000_000_000;
        if kind == Kind::Flow && self.open.get(&ends).is_some_and(is_recorded) {
            self.open.remove(&ends);
        }
        if ends.iter().flatten().any(|end| end.0 == asked.host)
            && (asked.kind.is_empty() || asked.kind.contains(&kind))
            && times[1] >= asked.from
            && asked.to.is_none_or(|to| times[0] <= to)
        {
            let line = if asked.json { raw.into() } else { record.line(kind, times, &self.zone) };
            self.lines.push(Reverse((times[0], line)));
            self.found += 1;
            if self.lines.len() > asked.count {
                self.lines.pop();
            }
        }
    }

    fn read(&mut self, file: File) -> Result<()> {
        let (length, spellings) = (file.metadata()?.len(), spellings(self.asked.host));
        let (mut reader, mut bytes) = (BufReader::with_capacity(1 << 20, file.take(length)), Vec::new());
        while (&mut reader).take(LONGEST_LINE as u64).read_until(b'\n', &mut bytes)? > 0 {
            let line = read::text(&bytes);
            if spellings.iter().any(|host| line.contains(host))
                && let Ok(record) = serde_json::from_str(&line)
            {
                self.offer(&Record(record), line.trim());
            }
            bytes.clear();
        }
        Ok(())
    }
}

impl Arguments {
    /// Those that were written to since `from`, and whether there are any at all.
    fn files(&self, name: &'static str) -> Result<(Vec<File>, bool)> {
        let files = Log::new(&self.logs.logs, name).open();
        let mut files = files.context("run this on the monitor, with sudo, or give --log-dir")?;
        let has_any = !files.is_empty();
        // The file system's clock is coarse.
        let from = std::time::SystemTime::try_from(self.from - SignedDuration::from_secs(2))?;
        files
            .retain(|file| file.metadata().and_then(|about| about.modified()).is_ok_and(|time| time >= from));
        Ok((files, has_any))
    }

    fn open_flows(&self) -> Vec<Flow> {
        match socket::ask::<(PathBuf, Vec<Flow>)>(&self.runtime.dir, PART, &self.host) {
            Ok((folder, flows)) if folder.canonicalize().ok() == self.logs.logs.canonicalize().ok() => flows,
            Ok(_) => Vec::new(),
            Err(error) => {
                log!("warning: flows of the last minutes may be missing, since {error:#}");
                Vec::new()
            }
        }
    }

    fn list(&self) -> Result<String> {
        let (records, has_any) = self.files(RECORDS)?;
        if !has_any {
            log!(
                "warning: {} has no {RECORDS}; set monitor.history.enable, and start suricata.service",
                self.logs.logs.display()
            );
        }
        let open = self.open_flows().into_iter().map(|flow| (sorted(flow.ends.0.map(Some)), flow)).collect();
        let mut listing =
            Listing { asked: self, zone: TimeZone::system(), lines: BinaryHeap::new(), found: 0, open };
        for file in records.into_iter().chain(self.files(ALERTS)?.0).chain(self.files(FINDINGS)?.0) {
            listing.read(file)?;
        }
        for record in std::mem::take(&mut listing.open).values().map(Record::of_open) {
            listing.offer(&record, &record.0.to_string());
        }
        if listing.found > self.count {
            log!(
                "warning: these are the newest {} of {}; narrow the times or --kind, or raise -n",
                self.count,
                listing.found
            );
        }
        if listing.found == 0 && !self.json {
            return Ok(format!("no records of {} in that time\n", self.host));
        }
        Ok(listing.lines.into_sorted_vec().into_iter().rev().map(|Reverse((_, line))| line + "\n").collect())
    }

    fn write(&self, path: &Path) -> Result<String> {
        let (files, times) = (
            self.files(PACKETS)?.0,
            self.from.as_nanosecond()..=self.to.unwrap_or(Timestamp::MAX).as_nanosecond(),
        );
        let count = if path == "-" {
            ensure!(
                !stdout().is_terminal(),
                "--pcapng -: a terminal cannot show packets; name a file, or use a pipe"
            );
            export(&files, self.host, times, BufWriter::new(stdout().lock()))?
        } else {
            let file = File::options().write(true).create_new(true).mode(0o600).open(path);
            let file = file.with_context(|| {
                format!("--pcapng {}: name a new file in a folder that exists", path.display())
            })?;
            export(&files, self.host, times, BufWriter::new(file))?
        };
        log!(
            "{count} packets of {}{}",
            self.host,
            if count == 0 { "; they are kept only around an alert" } else { "" }
        );
        Ok(String::new())
    }
}

/// Returns what to print.
pub fn run(arguments: Arguments) -> Result<String> {
    let (from, to) = (arguments.from, arguments.to.unwrap_or_else(Timestamp::now));
    let local = |time| TimeZone::system().to_datetime(time).strftime("%F %T").to_string();
    ensure!(from <= to, "--from {} is after the end, {}; give an earlier --from", local(from), local(to));
    arguments.pcapng.as_ref().map_or_else(|| arguments.list(), |path| arguments.write(path))
}
