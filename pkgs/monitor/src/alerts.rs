//! `vpnguard alerts`: Suricata's alerts, and the findings of gateways and filters.

use crate::{
    eve::Event, eve::Follower, eve::Reader, eve::Rule, logs, logs::Log, logs::LogDir, show::end, show::time,
};
use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{ErrorKind, Write, stdout};
use std::{cmp::Reverse, net::IpAddr, thread, time::Duration};
use vpnguard_options::{Span, argument};
use vpnguard_service::{log, text::printable};

const LOGS: [&str; 2] = [logs::ALERTS, logs::FINDINGS];

#[derive(clap::Args)]
pub struct Arguments {
    /// How many of the newest to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50, conflicts_with = "summary")]
    count: usize,
    /// Go on printing new ones
    #[arg(long, short, conflicts_with = "summary")]
    follow: bool,
    /// Count them by rule
    #[arg(long, short)]
    summary: bool,
    /// Only those of the last TIME, such as 24h
    #[arg(long, value_name = "TIME", value_parser = argument::<Span>)]
    since: Option<Span>,
    /// Only those this grave or graver; 1 is the gravest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    severity: Option<i64>,
    /// Print JSON: Suricata's own records, one a line, or the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    logs: LogDir,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Total {
    #[serde(flatten)]
    rule: Rule,
    count: u64,
    last: String,
    sources: usize,
    top_source: Option<IpAddr>,
}

impl Arguments {
    fn filter(&self) -> impl Fn(&Event) -> bool {
        let start = self.since.map(|span| Timestamp::now() - SignedDuration::from_nanos(span.0 as i64));
        move |event| {
            self.severity.is_none_or(|least| event.alert.severity <= least)
                && start.is_none_or(|start| event.time() >= Some(start))
        }
    }

    fn line(&self, event: &Event, record: &str) -> String {
        if self.json {
            return format!("{record}\n");
        }
        let (from, to) = (end(event.src_ip, event.src_port), end(event.dest_ip, event.dest_port));
        let ends = if event.finding.is_some() { from } else { format!("{} {from} -> {to}", event.proto) };
        printable(&format!("{}  {}  {ends}", time(&event.timestamp), event.title())) + "\n"
    }

    /// For each log, with its newest file first.
    fn readers(&self) -> Result<[Vec<Reader>; 2]> {
        let folder = &self.logs.logs;
        let [alerts, findings] = LOGS.map(|name| {
            let files = Log::new(folder, name)
                .open()
                .context("run this on the monitor, with sudo, or give --log-dir");
            files.map(|files| Vec::from_iter(files.into_iter().map(Reader::new)))
        });
        let readers = [alerts?, findings?];
        ensure!(
            self.follow || readers.iter().any(|log| !log.is_empty()),
            "{} has no eve.json; start suricata.service, or give --log-dir",
            folder.display()
        );
        Ok(readers)
    }

    fn newest_of(&self, readers: &mut [Reader]) -> Result<VecDeque<(Option<Timestamp>, String)>> {
        let (is_wanted, mut lines) = (self.filter(), VecDeque::new());
        for reader in readers {
            let (room, mut older) = (self.count - lines.len(), VecDeque::new());
            reader.read(&mut |event, record| {
                older.extend(is_wanted(&event).then(|| (event.time(), self.line(&event, record))));
                older.drain(..older.len().saturating_sub(room));
            })?;
            older.append(&mut lines);
            lines = older;
            if lines.len() == self.count {
                break;
            }
        }
        Ok(lines)
    }

    fn newest(&self, [alerts, findings]: &mut [Vec<Reader>; 2]) -> Result<String> {
        let mut lines = Vec::from_iter(self.newest_of(alerts)?.into_iter().chain(self.newest_of(findings)?));
        lines.sort_by_key(|(time, _)| *time);
        Ok(lines.drain(lines.len().saturating_sub(self.count)..).map(|(_, line)| line).collect())
    }

    fn totals(&self, readers: &mut [Vec<Reader>]) -> Result<Vec<Total>> {
        let (is_wanted, mut rules) = (self.filter(), BTreeMap::new());
        for reader in readers.iter_mut().flatten().rev() {
            reader.read(&mut |event, _| {
                if is_wanted(&event) {
                    let (last, sources) =
                        rules.entry(event.alert.signature_id).or_insert((None, HashMap::new()));
                    *sources.entry(event.src_ip).or_insert(0) += 1;
                    *last = Some(event);
                }
            })?;
        }
        let total = |(last, sources): (Option<Event>, HashMap<Option<IpAddr>, u64>)| {
            let (last, top) = (last?, sources.iter().max_by_key(|(source, count)| (**count, **source))?);
            Some(Total {
                rule: last.alert,
                count: sources.values().sum(),
                last: last.timestamp,
                sources: sources.len(),
                top_source: *top.0,
            })
        };
        let mut totals = Vec::from_iter(rules.into_values().filter_map(total));
        totals.sort_by_key(|total| (total.rule.severity, Reverse(total.count)));
        Ok(totals)
    }

    fn summarise(&self, readers: &mut [Vec<Reader>]) -> Result<String> {
        let totals = self.totals(readers)?;
        if self.json {
            return Ok(format!("{:#}\n", serde_json::json!(totals)));
        }
        let row = |Total { rule, count, last, sources, top_source }: &Total| {
            let from = end(*top_source, None)
                + &if *sources > 1 { format!(" and {} more", sources - 1) } else { String::new() };
            format!(
                "{count:7} {:8}  {}  {} ({}), from {from}\n",
                rule.severity,
                time(last),
                printable(&rule.signature),
                rule.signature_id
            )
        };
        let header = (!totals.is_empty()).then(|| format!(" alerts severity  {:19}  rule\n", "last"));
        Ok(header.into_iter().chain(totals.iter().map(row)).collect())
    }
}

/// Returns what to print.
pub fn run(arguments: Arguments) -> Result<String> {
    let mut readers = arguments.readers()?;
    let mut out =
        if arguments.summary { arguments.summarise(&mut readers) } else { arguments.newest(&mut readers) }?;
    match readers.iter().flatten().map(Reader::damaged).sum::<u64>() {
        0 => {}
        damaged => log!(
            "warning: {damaged} line(s) were skipped, since they are not records as Suricata writes them"
        ),
    }
    if !arguments.follow {
        return Ok(if out.is_empty() && !arguments.json { "no alerts\n".into() } else { out });
    }
    let follow = |(name, readers): (_, Vec<_>)| {
        Follower::after(Log::new(&arguments.logs.logs, name), readers.into_iter().next())
    };
    let (mut followers, is_wanted) =
        (Vec::from_iter(LOGS.into_iter().zip(readers).map(follow)), arguments.filter());
    loop {
        match stdout().write_all(std::mem::take(&mut out).as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(out),
            written => written?,
        }
        thread::sleep(Duration::from_millis(200));
        for follower in &mut followers {
            follower.read(|event, record| {
                out.extend(is_wanted(&event).then(|| arguments.line(&event, record)))
            })?;
        }
    }
}
