//! What goes to the journal. It is read from the tables, so no flood can make the kernel log.

use crate::program::types::verdict as Verdict;
use crate::{bans, options::Filter as Options, program::Tables, survey};
use anyhow::Result;
use vpnguard_options::{MILLISECOND, Nanos, SECOND, Span};
use vpnguard_service::log;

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
}

impl Events {
    pub fn new(tables: &Tables, now: Nanos) -> Self {
        let count = |verdict| survey::tally(tables, verdict).unwrap_or_default().packets;
        let news = NEWS.map(|(verdict, _)| (count(verdict), None));
        Self { seen: now - LAG, made: [count(Verdict::BAN_MADE); 2], news, minute_ends: 0, lines: 0 }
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
            (self.minute_ends, self.lines) = (now + 60 * SECOND, 0);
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
            for (_, ban) in bans::list(tables, window.start)?
                .iter()
                .rev()
                .filter(|(since, ban)| window.contains(since) && ban.reason != "manual")
            {
                tell(&format!(
                    "banned {} for {}: {}, offence {}",
                    ban.source,
                    Span(ban.seconds * SECOND),
                    ban.reason,
                    ban.offences
                ));
            }
        }
        (self.seen, self.made) = (window.end, [self.made[1], made]);
        Ok(())
    }
}
