//! The gateway daemon: starts its threads, and loads and reloads its configuration.
//!
//! ```text
//! TUN ----> lan --ring--> pacer -> WAN     control: SAs, modes, deadlines, status
//! drafts -> voice -------^                 ike:     charon and its connections
//! TUN <---- wan <----------------- UDP     network: the locks, and the machine's flaws
//!                                          hosts:   who on the LAN does what
//!                                          trial:   undoes a reload that has not proved itself
//! ```

use crate::change::{reload::Loaded, reload::Reloads, trial::Verdict};
use crate::confine::{programs::types::role, routes};
use crate::control::{Change, Event, Machine, Parts};
use crate::cores::{interrupts, placement, placement::Cores, placement::Placement};
use crate::failover::keepalived;
use crate::hosts::census::{self, Census, Note};
use crate::{
    PART, confine::confinement::Confinement, confine::host, control::Control, health, keys::Keys, peer_pages,
    snapshot, store,
};
use crate::{certificates::clock::Clock, certificates::life, status::Cause, status::Trouble};
use crate::{datapath::sockets, ike::supervisor, options::sets::Gateway, status::Request, status::Status};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use std::{path::PathBuf, sync::Arc, sync::Mutex, thread, time::Duration};
use vpnguard_options::{Nanos, Problem, SECOND, refusal};
use vpnguard_service::lifecycle::{self, lock, spawn};
use vpnguard_service::{log, socket, socket::Answers, watch::Watch};
use vpnguard_sys::{memory, now, process};
use vpnguard_tunnel::{REVIEW_INTERVAL, voice::rounds};

/// How often the port lock is looked at, since the kernel announces no change to it.
const PATROL: Nanos = SECOND / 5;
/// `vpnguard gateway isolate` mends a flaw within this time.
const TOLERATED: Nanos = 2 * SECOND;
/// How long a reload waits for an interface that it names for the first time.
const NEW_LINK: Nanos = 5 * SECOND;

pub struct Paths {
    pub config: PathBuf,
    pub runtime: PathBuf,
    pub state: PathBuf,
    pub charon: PathBuf,
    pub keys: Option<PathBuf>,
    /// Where a NixOS switch has its trial.
    pub trial: PathBuf,
    /// Each part has a folder here.
    pub pins: PathBuf,
}

struct Daemon {
    config: PathBuf,
    copies: Option<PathBuf>,
    control: flume::Sender<Event>,
    ike: supervisor::Handle,
    keepalived: keepalived::Handle,
    ports: Arc<sockets::Ports>,
    /// Those that the daemon could use, and those that it was started on.
    cores: [Cores; 2],
    reloads: Reloads,
    /// The file in force. It is held while that changes.
    loaded: Mutex<Loaded>,
    confinement: Mutex<Confinement>,
    /// These are of the options in force.
    placement: Mutex<Placement>,
    warnings: Mutex<Vec<String>>,
    digest: Mutex<String>,
    keys: Mutex<Keys>,
    census: (Arc<Mutex<Census>>, flume::Sender<Note>),
    /// What the daemon was not allowed to do for its keys.
    exposures: Vec<String>,
}

pub fn run(paths: Paths) -> Result<()> {
    memory::hide()?;
    memory::map_large_blocks();
    let signals = lifecycle::Signals::new()?;
    let file = Loaded::read(&paths.config)?;
    let _lock = lifecycle::claim(&paths.runtime, PART)?;
    let reloads = Reloads::new(&paths.state, &paths.trial);
    let loaded = reloads.resume(file);
    let checked = &loaded.checked;
    let ports = Arc::new(sockets::Ports::bind(checked.options.workers)?);
    let watch = Watch::new()?;
    // First, so that a gateway with a missing key is still sealed.
    let confinement = Confinement::impose(&checked.options, paths.pins.join(PART.name), true)?;

    let cores = [process::allowed_cores()?, process::cores(rustix::thread::gettid())?];
    let (control, events) = flume::unbounded();
    let from_ike = control.clone();
    let tell = Arc::new(move |event| drop(from_ike.send(Event::Ike(event))));
    let (folder, clock) = (PART.folder(&paths.runtime).join("charon"), Clock::open(&paths.state));
    let ike = supervisor::start(paths.charon, folder, &checked.options, clock, tell);
    let of_pair = control.clone();
    let folder = PART.folder(&paths.runtime).join("keepalived");
    let keepalived = keepalived::start(folder, move |news| drop(of_pair.send(Event::Pair(news))));
    let store = store::Store::open(&paths.state)?;
    let (programs, filter) = (confinement.ports.programs.clone(), paths.pins.join("filter"));
    let (census, (notes, inbox)) =
        (Arc::new(Mutex::new(Census::open(programs.clone(), &paths.state)?)), flume::unbounded());
    let counted = census.clone();
    spawn("hosts", move || census::run(&counted, &inbox));
    let (counted, runtime) = (census.clone(), paths.runtime.clone());
    spawn("findings", move || crate::hosts::findings::run(&counted, &runtime));
    let parts = Parts {
        ports: ports.clone(),
        programs,
        store,
        ike: ike.clone(),
        keepalived: keepalived.clone(),
        filter,
        events: control.clone(),
        census: notes.clone(),
    };
    let state = Control::start(&checked.options, parts)?;
    spawn("control", move || state.run(&events));

    let unwatched = snapshot::watch().err().map(|error| format!("{error:#}"));
    let unlocked = memory::lock().err().map(|error| {
        format!("keys may be swapped out, since memory cannot be locked ({error}); lift the limit on locked memory")
    });

    let daemon = Arc::new(Daemon {
        exposures: unlocked.into_iter().chain(unwatched).collect(),
        config: paths.config,
        copies: paths.keys,
        keys: Mutex::default(),
        control,
        ike,
        keepalived,
        ports,
        cores,
        reloads,
        loaded: Mutex::new(loaded.clone()),
        confinement: Mutex::new(confinement),
        placement: Mutex::default(),
        warnings: Mutex::default(),
        digest: Mutex::default(),
        census: (census, notes),
    });
    daemon.apply(&loaded, false)?;
    socket::serve(&paths.runtime, PART, &daemon)?;
    let mender = daemon.clone();
    spawn("network", move || mender.keep_confined(&watch));
    let judge = daemon.clone();
    spawn("trial", move || judge.judge_changes());
    let (mut patience, watched) = (0, daemon.clone());
    if sd_notify::watchdog_enabled(false, &mut patience) {
        spawn("watchdog", move || watched.feed_watchdog(Duration::from_micros(patience / 4)));
    }
    signals.serve(|| drop(daemon.reload()));
    daemon.keepalived.stop();
    daemon.ike.stop();
    // charon's goodbyes wait for their round.
    let keeps_time = lock(&daemon.confinement).gateway().terms().keeps_time();
    thread::sleep(Duration::from_nanos(if keeps_time { 4 * rounds::ROUND } else { 3 * REVIEW_INTERVAL }));
    Ok(())
}

impl Answers for Daemon {
    type Status = Status;

    fn status(&self) -> Result<Status> {
        let mut gateway = self.gather();
        (gateway.hosts, gateway.config_sha256) =
            (lock(&self.census.0).status(false), lock(&self.digest).clone());
        let confinement = lock(&self.confinement);
        let keys = lock(&self.keys);
        let ports = confinement.ports.faults.iter().map(|fault| Trouble::new(Cause::Interface, fault));
        gateway.problems.splice(
            ..0,
            host::survey(confinement.gateway()).into_iter().chain(ports).chain(health::of_keys(&keys)),
        );
        for name in confinement.gateway().peers.keys() {
            if let Some((peer, problem)) = gateway.peers.get_mut(name.as_str()).zip(keys.of(name).err()) {
                peer.cause = Some(problem.to_string());
            }
        }
        gateway.certificate = keys.own().and_then(|own| life::first_to_end(&own.chain));
        gateway.revocation_list = keys.own().and_then(|own| own.trust.next_list());
        let locks = &mut gateway.locks;
        (locks.firewall, locks.ports) = (confinement.firewall_holds(), confinement.ports.holds());
        (locks.restored, gateway.confined) = (confinement.restored, locks.firewall && locks.ports);
        if !gateway.confined {
            (gateway.bound, gateway.site_bound, gateway.unbounded) =
                (None, None, Some("a lock is missing".into()));
        }
        gateway.healthy &= gateway.confined && gateway.problems.is_empty();
        gateway.warnings.splice(..0, lock(&self.warnings).clone());
        gateway.warnings.extend(keys.notices().into_iter().chain(self.exposures.clone()));
        gateway.change = self.reloads.status();
        gateway.warnings.extend(gateway.problems.iter().map(|problem| problem.text.clone()));
        Ok(gateway)
    }

    fn reload(&self) -> Result<Vec<String>> {
        let mut loaded = lock(&self.loaded);
        let new = Loaded::read(&self.config).map_err(lifecycle::refused)?;
        let apply = || {
            self.await_links(&new.checked.options, &loaded.checked.options)
                .and_then(|()| self.apply(&new, true))
        };
        let warnings =
            self.reloads.try_out((&loaded, &new), &self.gather(), apply).map_err(lifecycle::refused)?;
        *loaded = new;
        Ok(warnings)
    }

    fn answer(&self, request: Value) -> Result<Value> {
        Ok(match serde_json::from_value(request)? {
            Request::Hosts => json!(lock(&self.census.0).status(true)),
            Request::Config => json!(String::from_utf8_lossy(&lock(&self.loaded).bytes)),
            Request::Limit(host, bits_per_second) => {
                json!(lock(&self.census.0).limit(&host, bits_per_second)?)
            }
            Request::Confirm(force) => json!(self.reloads.docket.confirm(force)?),
        })
    }
}

impl Daemon {
    fn ask<T>(&self, event: impl FnOnce(flume::Sender<T>) -> Event) -> T {
        let (reply, answer) = flume::unbounded();
        let _ = self.control.send(event(reply));
        answer.recv().expect("the control thread answers")
    }

    fn gather(&self) -> Status {
        peer_pages::complete(self.ask(Event::Status), |after| self.ask(|reply| Event::Peers(after, reply)))
    }

    /// Whatever makes a new VLAN or bond may have been told to only just now.
    fn await_links(&self, new: &Gateway, old: &Gateway) -> Result<()> {
        let deadline = now() + NEW_LINK;
        while host::unknown_link(new, old).is_some() && now() < deadline {
            thread::sleep(Duration::from_nanos(PATROL));
        }
        host::unknown_link(new, old).map_or(Ok(()), |problem| Err(problem.into()))
    }

    fn judge_changes(&self) {
        loop {
            thread::sleep(Duration::from_nanos(SECOND / 2));
            let mut loaded = lock(&self.loaded);
            if !self.reloads.docket.read().is_some_and(|record| record.is_pending()) {
                continue;
            }
            let status = Status { config_sha256: loaded.digest.clone(), ..self.gather() };
            let mut undo = |why| {
                log!("warning: undoing the last change, since {why}");
                let previous = self.reloads.previous()?;
                // As at a start, a key that has gone meanwhile costs only its peer.
                self.apply(&previous, false).map(|_| *loaded = previous)
            };
            let outcome = self.reloads.docket.judge(Some(&status), now());
            let outcome = outcome
                .and_then(|verdict| if let Some(Verdict::Undo(why)) = verdict { undo(why) } else { Ok(()) });
            if let Err(error) = outcome {
                log!("error: the last change: {error:#}");
            }
        }
    }

    fn vet_threads(&self, new: &Gateway, old: &Gateway) -> Result<(), Problem> {
        const RESTART: &str = "the number of threads is fixed at the start; restart the gateway";
        let (pacer, cores) = (&new.pacer, &self.cores[0]);
        let remedy =
            format!("the gateway may use cores {cores:?}; pick one, and leave another for other work");
        if let Some(cpu) = pacer.cpu.filter(|cpu| !cores.contains(cpu) || cores.len() < 2) {
            Err(Problem::new("gateway.pacer.cpu", &cpu, remedy))
        } else if pacer.more_cpus.len() != old.pacer.more_cpus.len() {
            Err(Problem::new("gateway.pacer.moreCpus", &pacer.more_cpus, RESTART))
        } else if pacer.cpus().any(|cpu| !cores.contains(&cpu)) {
            let remedy = format!("the gateway may use cores {cores:?}; pick among those");
            Err(Problem::new("gateway.pacer.moreCpus", &pacer.more_cpus, remedy))
        } else if new.workers != old.workers {
            Err(Problem::new("gateway.workers", &new.workers, RESTART))
        } else {
            Ok(())
        }
    }

    fn attach(&self, confinement: &Confinement) -> Result<()> {
        self.ports.attach(&confinement.gateway().wan.devices());
        // A worker may be waiting on a socket that has been replaced.
        self.ask(Event::Pulse);
        confinement.ports.programs.enrol(role::IKE_SOCKET, self.ports.workers[0].senders())
    }

    fn machine(&self, confinement: &Confinement, placement: &Placement) -> Machine {
        let (gateway, devices) = (confinement.gateway(), &confinement.devices);
        let mut flaws = Vec::from_iter(placement.flaw());
        if flaws.is_empty() {
            flaws = interrupts::flaws(gateway, devices, &placement.reserved);
        }
        flaws.extend(host::flaws(gateway, devices));
        flaws.extend(
            (!confinement.ports.holds()).then(|| "the port lock cannot be put back; see the log".into()),
        );
        Machine {
            flaws,
            addresses: routes::own(gateway, devices).collect(),
            uplinks: host::uplink_addresses(gateway, devices),
            is_unpaired: gateway.standby.iter().any(|standby| host::unpaired(standby, devices).is_some()),
            lacks_card: host::lacks_card(gateway, devices),
            lost: host::lost_by_card(gateway, devices),
        }
    }

    fn placement(&self, gateway: &Gateway) -> Placement {
        Placement::choose(&gateway.terms(), &self.cores[0], placement::siblings)
    }

    /// Everything that can fail comes before anything changes. Returns the warnings.
    fn apply(&self, Loaded { checked, digest, .. }: &Loaded, is_reload: bool) -> Result<Vec<String>> {
        let mut confinement = lock(&self.confinement);
        let gateway = &checked.options;
        self.vet_threads(gateway, confinement.gateway())?;
        // At the start there is nothing to keep running, and the status says why the LAN is not carried.
        if is_reload
            && gateway.terms().keeps_time()
            && let Some(problem) = host::shared_port(gateway, &confinement.devices)
        {
            return Err(problem.into());
        }
        let mut keys = Keys::read(gateway, self.copies.as_deref());
        self.ike.vet(gateway, &mut keys)?;
        // A start goes ahead for the peers that it can serve. With none, systemd fetches the keys again.
        let faults = match is_reload {
            true => keys.new_faults(&lock(&self.keys)),
            false if gateway.peers.keys().any(|name| keys.of(name).is_ok()) => Vec::new(),
            false => keys.faults(),
        };
        ensure!(faults.is_empty(), refusal(&faults));
        confinement.replace(gateway)?;
        self.attach(&confinement)?;
        *lock(&self.keys) = keys.clone();

        log!("running policy {} with {} peer(s)", gateway.leakage.policy, gateway.peers.len());
        let mut warnings: Vec<String> = checked.warnings.iter().map(Problem::to_string).collect();
        (*lock(&self.warnings), *lock(&self.digest)) = (warnings.clone(), digest.clone());
        warnings.extend(
            host::survey(gateway).into_iter().chain(health::of_keys(&keys)).map(|trouble| trouble.text),
        );
        warnings.extend(keys.notices());
        warnings.iter().for_each(|warning| log!("warning: {warning}"));
        let placement = self.placement(gateway);
        // Those that are left of the cores that it was started on, as far as any are.
        let choices = [&self.cores[1] & &placement.others, placement.others.clone(), self.cores[0].clone()];
        let others = choices.into_iter().find(|cores| !cores.is_empty()).unwrap_or_default();
        let machine = self.machine(&confinement, &placement);
        let change = Change { gateway: gateway.clone(), keys, placement: placement.clone(), others, machine };
        *lock(&self.placement) = placement;
        self.ask(|done| Event::Apply(Box::new(change), done));
        Ok(warnings)
    }

    /// Falls silent if the control thread, a worker or a pacer hangs.
    fn feed_watchdog(&self, pause: Duration) {
        let mut last = Vec::new();
        loop {
            let (ticks, workers) = self.ask(Event::Pulse);
            // It is closed once all workers have dropped their end.
            let _ = workers.recv();
            if ticks.iter().zip(&last).all(|(now, before)| now != before) {
                lifecycle::feed_watchdog();
            }
            last = ticks;
            thread::sleep(pause);
        }
    }

    /// Puts back what others remove, follows interfaces that come and go, and looks for flaws.
    fn keep_confined(&self, watch: &Watch) {
        let (mut surveyed, mut sound) = (now(), 0);
        loop {
            let has_changed = watch.changed(Some(PATROL));
            let mut confinement = lock(&self.confinement);
            let needs_mending = has_changed || !confinement.ports.holds();
            if needs_mending && let Err(error) = confinement.mend().and(self.attach(&confinement)) {
                log!("error: {error:#}");
            }
            if needs_mending || now() >= surveyed + SECOND {
                let mut machine = self.machine(&confinement, &lock(&self.placement));
                surveyed = now();
                if machine.flaws.is_empty() {
                    sound = surveyed;
                } else if surveyed < sound + TOLERATED {
                    machine.flaws.clear();
                }
                let _ = self.control.send(Event::Machine(machine));
            }
            drop(confinement);
            if needs_mending {
                self.keepalived.mend();
                let _ = self.census.1.send(Note::Devices);
                // A flapping link must not keep this thread busy.
                thread::sleep(Duration::from_millis(500));
            }
        }
    }
}
