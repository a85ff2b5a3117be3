//! The filter's daemon. Packets are judged whether or not it runs.

use crate::program::types::{cookie_event, verdict as Verdict};
use crate::status::{self, Status, Usage};
use crate::{PART, attach, bans, events::Events, lists::Lists, load, show, survey};
use crate::{options::Filter as Options, options::XdpMode, program::Program, routers::Routers};
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path, path::PathBuf, thread, time::Duration};
use vpnguard_bpf::tunnels::types::{tunnel_key, tunnel_kind};
use vpnguard_options::{Checked, Interface, Network, Problem, Span};
use vpnguard_service::daemon::{self, CHECK_EVERY, Service};
use vpnguard_service::{lifecycle, links::Devices, log};
use vpnguard_sys::now;

struct Daemon {
    config: PathBuf,
    folder: PathBuf,
    checked: Checked<Options>,
    lists: Lists,
    filter: Program,
    failures: BTreeMap<Interface, String>,
    events: Events,
    routers: Routers,
    /// Why a list file could not be read when it was last tried.
    unread: Option<String>,
}

/// With the reason, if they are not whole.
fn read_lists(options: &Options, folder: &Path) -> (Lists, Result<()>) {
    let mut lists = Lists::of(options);
    let read = lists.read_files(options, |_| true).and_then(|()| lists.check_blanks(folder));
    (lists, read)
}

fn stale(error: &anyhow::Error) -> String {
    format!("{error}; the lists are incomplete or old until then")
}

pub fn run(config: PathBuf, runtime: &Path, folder: PathBuf) -> Result<()> {
    let checked = Checked::read(&config)?;
    daemon::run(runtime, PART, &folder, || start(config, runtime, folder.clone(), checked))
}

fn start(config: PathBuf, runtime: &Path, folder: PathBuf, checked: Checked<Options>) -> Result<Daemon> {
    let (mut lists, read) = read_lists(&checked.options, &folder);
    // A missing list must neither be forgotten, nor leave the machine with no filter.
    let unread = read.as_ref().err().map(stale);
    if let Some(unread) = &unread {
        log!("error: {unread}");
        lists.keep_old(&folder)?;
    }
    let filter = load::load(&checked.options, &lists, &folder)?;
    let events = Events::new(&filter.tables, runtime, now());
    let mut daemon = Daemon {
        config,
        folder,
        checked,
        lists,
        filter,
        failures: BTreeMap::new(),
        events,
        routers: Routers::default(),
        unread,
    };
    daemon.install()?;
    Ok(daemon)
}

impl Daemon {
    /// Puts the loaded programs in force.
    fn install(&mut self) -> Result<()> {
        self.routers = Routers::default();
        self.routers.follow(&self.filter.tables, &self.checked.options, &self.lists.deny)?;
        attach::replace(&self.folder, &self.filter)?;
        self.filter.commit(&self.folder)?;
        self.await_gateway();
        self.follow_links()?;
        bans::tidy(&self.filter.tables, self.checked.options.bans.forget, now())?;
        let status = self.status()?;
        show::interfaces(&status).for_each(|line| log!("{line}"));
        self.checked.warnings.iter().for_each(|warning| log!("warning: {warning}"));
        Ok(())
    }

    fn knows_tunnels(&self) -> bool {
        let ready = tunnel_key { kind: tunnel_kind::READY, unused: 0, value: 0 };
        !self.checked.options.has_tunnels || matches!(self.filter.tables.tunnels.get(&ready), Ok(Some(_)))
    }

    /// A running gateway finds a new table within a moment. Until then its cells would be limited.
    fn await_gateway(&self) {
        (0..10).take_while(|_| !self.knows_tunnels()).for_each(|_| thread::sleep(Duration::from_millis(50)));
    }
}

impl Service for Daemon {
    type Status = Status;

    fn status(&self) -> Result<Status> {
        let (Self { checked, folder, .. }, tables, links, now) =
            (self, &self.filter.tables, Devices::read()?, now());
        let describe = |name: &Interface| {
            (name.to_string(), attach::describe(folder, links.named(name.as_str()), self.failures.get(name)))
        };
        let interfaces = BTreeMap::from_iter(checked.options.interfaces.iter().map(describe));
        let mut warnings =
            Vec::from_iter(checked.warnings.iter().map(Problem::to_string).chain(self.unread.clone()));
        let wanted = checked.options.mode;
        for (name, _) in interfaces
            .iter()
            .filter(|(_, found)| wanted != XdpMode::Auto && found.mode.is_some_and(|mode| mode != wanted))
        {
            warnings.push(format!("{name} keeps its mode, since a change would leave a gap; reboot, or use `vpnguard filter remove`"));
        }
        if !self.knows_tunnels() {
            warnings.push("the gateway has not named its tunnels, so cells are limited like any packet; start it, with the same --bpf-dir".into());
        }
        if let Some(name) = load::cookie_obstacle().filter(|_| checked.options.wants_cookies()) {
            warnings.push(format!(
                "SYN cookies need net.ipv4.{name}; turn it on and reload, or set filter.synCookies = false"
            ));
        }
        let cookies = |event: cookie_event| tables.cookies.get_all(&event.0).map(|cpus| cpus.iter().sum());
        let count = |verdict| survey::tally(tables, verdict).map(|tally| tally.packets);
        let clients = tables.clients.entries()?.filter(|(_, client)| client.until > now).count();
        let lists = [
            ("allow", self.lists.allow.len()),
            ("protect", checked.options.protect.len()),
            ("deny", self.lists.deny.len()),
        ];
        Ok(Status {
            pid: std::process::id(),
            healthy: self.unread.is_none() && interfaces.values().all(|interface| interface.mode.is_some()),
            monitor_only: checked.options.monitor_only,
            interfaces,
            passed: survey::tallies(tables, &survey::PASSES)?,
            dropped: survey::tallies(tables, &survey::DROPS)?,
            bans_made: count(Verdict::BAN_MADE)?,
            cookies: status::Cookies {
                sent: cookies(cookie_event::COOKIE_SENT)?,
                returned: cookies(cookie_event::COOKIE_RETURNED)?,
            },
            bans: Usage {
                entries: bans::list(tables, now)?.len(),
                capacity: tables.bans.capacity(),
                refused: count(Verdict::BANS_FULL)?,
            },
            clients: Usage {
                entries: clients,
                capacity: tables.clients.capacity(),
                refused: count(Verdict::CLIENTS_FULL)?,
            },
            lists: lists.map(|(name, entries)| (name.into(), entries)).into(),
            memory_bytes: self.filter.memory(),
            warnings,
        })
    }

    fn follow_links(&mut self) -> Result<()> {
        let mut attached = attach::extend(&self.folder, &self.filter, &self.checked.options)?;
        attached.pin()?;
        let new =
            attached.failures.iter().filter(|(name, failure)| self.failures.get(*name) != Some(failure));
        new.for_each(|(_, failure)| log!("error: {failure}"));
        self.failures = attached.failures;
        self.routers.follow(&self.filter.tables, &self.checked.options, &self.lists.deny)?;
        attach::keep_only(&self.folder, &self.checked.options.interfaces)
    }

    fn reload(&mut self) -> Result<Vec<String>> {
        let mut prepare = || {
            let checked = Checked::<Options>::read(&self.config)?;
            let (lists, read) = read_lists(&checked.options, &self.folder);
            // Whoever updates a list may never see the refusal.
            let files = |options: &Options| [options.allow_files.clone(), options.deny_files.clone()];
            if files(&checked.options) == files(&self.checked.options) {
                self.unread = read.as_ref().err().map(stale).or(self.unread.take());
            }
            read?;
            let filter = load::load(&checked.options, &lists, &self.folder)?;
            let mut attached = attach::extend(&self.folder, &filter, &checked.options)?;
            match attached.failures.iter().find(|(name, _)| !self.failures.contains_key(*name)) {
                Some((_, failure)) => Err(anyhow!("{failure}")),
                None => attached.pin().map(|()| (checked, lists, filter)),
            }
        };
        (self.checked, self.lists, self.filter) = prepare().map_err(lifecycle::refused)?;
        self.unread = None;
        self.install()?;
        Ok(self.status()?.warnings)
    }

    fn tick(&mut self, second: u64) -> Result<()> {
        bans::tidy_blocks(&self.filter.tables, now())?;
        self.events.poll(&self.filter.tables, &self.checked.options, now())?;
        if second.is_multiple_of(CHECK_EVERY) {
            bans::tidy(&self.filter.tables, self.checked.options.bans.forget, now())?;
            let is_whole = |checked: Checked<Options>| read_lists(&checked.options, &self.folder).1.is_ok();
            if self.unread.is_some() && Checked::read(&self.config).is_ok_and(is_whole) {
                self.reload()?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, request: Value) -> Result<Value> {
        let (tables, options) = (&self.filter.tables, &self.checked.options);
        let logged = |done: String| {
            log!("by hand: {}", done.trim());
            json!(if options.monitor_only {
                done + "filter.monitorOnly is set, so no ban is enforced\n"
            } else {
                done
            })
        };
        Ok(match serde_json::from_value(request)? {
            Request::Top(count) => json!(survey::top(tables, count)?),
            Request::Bans => {
                let bans = bans::list(tables, now())?.into_iter();
                json!(Vec::from_iter(
                    bans.map(|(_, ban)| status::Ban { enforced: !options.monitor_only, ..ban })
                ))
            }
            Request::Ban(source, time) => {
                let done = bans::ban(tables, source, time.unwrap_or(options.bans.time), now())?;
                self.events.tell_monitor(source, format!("{}, by hand", done.trim()), options);
                logged(done)
            }
            Request::Unban(source) => logged(bans::unban(tables, source, now())?),
        })
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Top(usize),
    Bans,
    Ban(Network, Option<Span>),
    Unban(Network),
}
