//! `vpnguard top`: the difference between one status and the next, once a second.

use crate::show;
use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::{cursor, execute, queue, style::Print, terminal};
use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal, Write, stdout};
use std::{path::Path, thread, time::Duration, time::Instant};
use vpnguard_gateway::{PART, status::Host, status::Peer, status::Status};
use vpnguard_service::socket;

const PAUSE: Duration = Duration::from_secs(1);
const HISTORY: usize = 30;

struct Meter<'a> {
    runtime: &'a Path,
    last: (Instant, Status),
    /// How full each tunnel has been, as bars.
    history: BTreeMap<String, VecDeque<char>>,
}

fn read(runtime: &Path) -> Result<(Instant, Status)> {
    socket::status::<Status>(runtime, PART).map(|status| (Instant::now(), status))
}

fn dropped(peer: &Peer) -> u64 {
    show::drop_reasons(&peer.queued)
        .iter()
        .chain(&show::drop_reasons(&peer.received))
        .map(|(_, count)| count)
        .sum()
}

fn hosts(hosts: &[Host], before: &[Host], seconds: f64) -> Vec<String> {
    let width = hosts.iter().map(|host| host.label().len()).fold(4, usize::max);
    let row = |host: &Host| {
        let old = before.iter().find(|old| old.host == host.host).unwrap_or(host);
        let rate = |count: fn(&Host) -> u64| count(host).saturating_sub(count(old)) as f64 / seconds;
        let refused =
            rate(|h| h.refused.forged + h.refused.outside + h.refused.wan_address + h.refused.limited);
        let (label, out, spent) =
            (host.label(), rate(|h| h.bytes) * 8.0 / 1e6, host.tokens + host.missed_deadlines);
        let note = host.limit().or(host.rationed.then(|| "rationed".into())).unwrap_or_default();
        format!("{label:width$} {out:8.2} {refused:9.0} {spent:5} {note}").trim_end().to_string()
    };
    let heading = [String::new(), format!("{:width$}      OUT REFUSED/s SPENT", "HOST")];
    heading.into_iter().filter(|_| !hosts.is_empty()).chain(hosts.iter().map(row)).collect()
}

impl Meter<'_> {
    fn lines(&mut self) -> Result<Vec<String>> {
        let (then, before) = std::mem::replace(&mut self.last, read(self.runtime)?);
        let (seconds, gateway) = ((self.last.0 - then).as_secs_f64(), &self.last.1);
        let width = gateway.peers.keys().map(String::len).fold(4, usize::max);
        let health = if gateway.healthy { "healthy" } else { "NOT healthy" };
        let mut lines = vec![
            format!("gateway: {health}, policy {}; rates in Mbit/s", crate::show::policy(gateway)),
            format!("leakage: {}", show::leakage(gateway.bound, gateway.unbounded.as_deref())),
            String::new(),
            format!(
                "{:width$} STATE       WAN      OUT       IN PADDING    QUEUE DROPS/s TOKENS LOAD",
                "PEER"
            ),
        ];
        for (name, peer) in &gateway.peers {
            let old = before.peers.get(name).unwrap_or(peer);
            // A daemon that restarted counts from zero.
            let rate = |count: fn(&Peer) -> u64| count(peer).saturating_sub(count(old)) as f64 / seconds;
            let (wan, out, padding) = (
                rate(|p| p.sent.bytes.get()),
                rate(|p| p.sent.data_bytes.get()),
                rate(|p| p.sent.padding_bytes.get()),
            );
            let bars = self.history.entry(name.clone()).or_default();
            bars.push_front(
                ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((out / wan.max(1.0) * 8.0) as usize).min(7)],
            );
            bars.truncate(HISTORY);
            let [wan_rate, out_rate, in_rate] =
                [wan, out, rate(|p| p.received.data_bytes.get())].map(|bytes| bytes * 8.0 / 1e6);
            lines.push(format!(
                "{name:width$} {:6} {wan_rate:8.2} {out_rate:8.2} {in_rate:8.2} {:6.0}% {:6.1}ms {:7.0} {:>6} {}",
                peer.state.word(),
                100.0 * padding / wan.max(1.0),
                peer.queued.delay_nanos.get() as f64 / 1e6,
                rate(dropped),
                peer.tokens.map_or("-".into(), |tokens| format!("{tokens:.1}")),
                String::from_iter(bars.iter()),
            ));
        }
        lines.extend(
            gateway.peers.iter().filter_map(|(name, peer)| Some(format!("{name}: {}", peer.cause.as_ref()?))),
        );
        lines.extend(hosts(&gateway.hosts, &before.hosts, seconds));
        Ok(lines)
    }

    /// Until q, Esc or Ctrl-C.
    fn watch(&mut self) -> Result<()> {
        let mut lines = vec!["measuring".into()];
        loop {
            let (mut screen, rows) = (stdout().lock(), terminal::size()?.1);
            lines
                .extend([String::new(), "q quits. LOAD is the share of data in cells, newest first.".into()]);
            for (row, line) in (0..rows.max(1)).zip(&lines) {
                queue!(
                    screen,
                    cursor::MoveTo(0, row),
                    terminal::Clear(terminal::ClearType::FromCursorDown),
                    Print(line)
                )?;
            }
            screen.flush()?;
            let next = Instant::now() + PAUSE;
            while event::poll(next.saturating_duration_since(Instant::now()))? {
                if let Event::Key(key) = event::read()?
                    && matches!(
                        (key.code, key.modifiers),
                        (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)
                    )
                {
                    return Ok(());
                }
            }
            lines = self.lines().unwrap_or_else(|error| vec![format!("{error:#}")]);
        }
    }
}

pub fn run(runtime: &Path, count: Option<u32>) -> Result<()> {
    let mut meter = Meter { runtime, last: read(runtime)?, history: BTreeMap::new() };
    if count.is_some() || !stdout().is_terminal() {
        for _ in 0..count.unwrap_or(1) {
            thread::sleep(PAUSE);
            if writeln!(stdout(), "{}\n", meter.lines()?.join("\n")).is_err() {
                break;
            }
        }
        return Ok(());
    }
    terminal::enable_raw_mode()?;
    let watched = execute!(stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)
        .map_err(Into::into)
        .and_then(|()| meter.watch());
    let _ = execute!(stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
    terminal::disable_raw_mode()?;
    watched
}
