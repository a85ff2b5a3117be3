//! What goes to the journal, and to a monitor. It is read from the tables, so no flood can make the kernel log.

use crate::program::types::verdict as Verdict;
use crate::{bans, options::Filter as Options, program::Tables, survey};
use anyhow::Result;
use std::path::{Path, PathBuf};
use vpnguard_options::{MILLISECOND, Nanos, Network, SECOND, Span};
use vpnguard_service::{findings, findings::Finding, findings::Kind, log};

/// In a minute. Forged scans must not fill a monitor's log.
const MOST_FINDINGS: usize = 120;
/// The kernel's cheap clock may be this far behind ours.
const LAG: Nanos = 50 * MILLISECOND;
const NEWS: [(Verdict, &str); 4] = [
    (
        Verdict::DROP_UNKNOWN_LIMIT,
        "unknown sources are over limits.unknown; known clients go on, and callers must prove themselves",
    ),
    (Verdict::DROP_SCAN, "a scan is being dropped without a ban; `vpnguard filter top` shows its source"),
    (Verdict::BANS_FULL, "the table of bans is full, so new offenders are only limited; raise tables.bans"),
    (Verdict::CLIENTS_FULL, "the table of clients is full, so new ones stay unknown; raise tables.clients"),
];

pub struct Events {
    /// Bans that began until then have been seen.
    seen: Nanos,
    /// The count of bans at the last two polls.
    made: [u64; 2],
    /// Each count at the last poll, and when it was last told.
    news: [(u64, Option<Nanos>); NEWS.len()],
    minute_ends: Nanos,
    lines: u32,
    runtime: PathBuf,
    /// Bans of this minute.
    found: usize,
}

fn finding(source: Network, text: String, options: &Options) -> Finding {
    Finding::new(
        Kind::Banned,
        Some(source.0.addr()),
        text + if options.monitor_only { " (monitor only)" } else { "" },
    )
}

impl Events {
    pub fn new(tables: &Tables, runtime: &Path, now: Nanos) -> Self {
        let count = |verdict| survey::tally(tables, verdict).unwrap_or_default().packets;
        let news = NEWS.map(|(verdict, _)| (count(verdict), None));
        Self {
            seen: now - LAG,
            made: [count(Verdict::BAN_MADE); 2],
            news,
            minute_ends: 0,
            lines: 0,
            runtime: runtime.into(),
            found: 0,
        }
    }

    pub fn tell_monitor(&self, source: Network, text: String, options: &Options) {
        findings::tell(&self.runtime, &[finding(source, text, options)]);
    }

    pub fn poll(&mut self, tables: &Tables, options: &Options, now: Nanos) -> Result<()> {
        let most = options.events_per_minute;
        if now >= self.minute_ends {
            if self.lines > most && most > 0 {
                log!(
                    "{} more events were not logged; `vpnguard filter bans` lists every ban",
                    self.lines - most
                );
            }
            if self.found > MOST_FINDINGS {
                let text = format!("{} more sources were banned in a minute", self.found - MOST_FINDINGS);
                findings::tell(&self.runtime, &[Finding::new(Kind::Banned, None, text)]);
            }
            (self.minute_ends, self.lines, self.found) = (now + 60 * SECOND, 0, 0);
        }
        let mut tell = |line: &str| {
            self.lines += 1;
            if self.lines <= most {
                log!("{line}{}", if options.monitor_only { " (monitor only)" } else { "" });
            }
        };
        for ((verdict, line), (count, told)) in NEWS.iter().zip(&mut self.news) {
            let new = survey::tally(tables, *verdict)?.packets;
            if std::mem::replace(count, new) != new && told.is_none_or(|told| now >= told + 60 * SECOND) {
                *told = Some(now);
                tell(line);
            }
        }
        let (made, window) = (survey::tally(tables, Verdict::BAN_MADE)?.packets, self.seen..now - LAG);
        if made != self.made[0] {
            let mut found = Vec::new();
            for (_, ban) in bans::list(tables, window.start)?
                .iter()
                .rev()
                .filter(|(since, ban)| window.contains(since) && ban.reason != "manual")
            {
                let time = Span(ban.seconds * SECOND);
                let text =
                    format!("banned {} for {time}: {}, offence {}", ban.source, ban.reason, ban.offences);
                tell(&text);
                self.found += 1;
                found.extend((self.found <= MOST_FINDINGS).then(|| finding(ban.source, text, options)));
            }
            findings::tell(&self.runtime, &found);
        }
        (self.seen, self.made) = (window.end, [self.made[1], made]);
        Ok(())
    }
}
