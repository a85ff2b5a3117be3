//! The thread that keeps keepalived running for a gateway of a pair. It settles who leads, and moves the shared addresses.
//!
//! It is the daemon's child, so that a daemon which has died never keeps the lead.

use crate::{confine::access, confine::host, options::failover::Standby, options::sets::Gateway};
use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use std::os::{fd::AsFd, unix::process::CommandExt};
use std::{
    fs, path::Path, path::PathBuf, process::Child, process::Command, process::Stdio, thread, time::Duration,
};
use std::{io::BufRead, io::BufReader, net::IpAddr};
use vpnguard_options::{Host, MILLISECOND, Nanos, SECOND};
use vpnguard_service::{lifecycle, links::Devices, log, tool};
use vpnguard_sys::{now, process, wait};
use vpnguard_tunnel::failover::standing::Claim;

const PATROL: Nanos = 50 * MILLISECOND;
/// A daemon that starts this soon after a boot waits this long for the partner's cable.
const BOOT: Nanos = 300 * SECOND;
const CARRIER: Nanos = 10 * SECOND;

enum Order {
    /// With whether there are rules.
    Configure(Option<Standby>, bool),
    Claim(Claim),
    /// Links or addresses have changed.
    Mend,
    Stop(flume::Sender<()>),
}

/// Whether this gateway leads, or why keepalived does not run.
pub type News = Result<bool, String>;

#[derive(Clone)]
pub struct Handle(flume::Sender<Order>);

impl Handle {
    pub fn configure(&self, gateway: &Gateway) {
        let _ = self.0.send(Order::Configure(gateway.standby.clone(), !gateway.rules.is_empty()));
    }

    pub fn claim(&self, claim: Claim) {
        let _ = self.0.send(Order::Claim(claim));
    }

    pub fn mend(&self) {
        let _ = self.0.send(Order::Mend);
    }

    /// Returns once the partner has been told.
    pub fn stop(&self) {
        let (done, stopped) = flume::unbounded();
        let _ = self.0.send(Order::Stop(done));
        let _ = stopped.recv();
    }
}

struct Keepalived {
    child: Child,
    states: BufReader<fs::File>,
}

fn write_configuration(folder: &Path, standby: &Standby) -> Result<()> {
    let line = |(link, address): (_, &Host)| format!("\t\t{} dev {link} no_track\n", IpNet::from(address.0));
    let shared = standby.shared.iter().flat_map(|(link, all)| all.iter().map(move |address| (link, address)));
    let Standby { interface, address, partner, .. } = standby;
    let text = format!(
        include_str!("keepalived.conf"),
        folder = folder.canonicalize()?.display(),
        interface = interface,
        address = address,
        partner = partner,
        shared = String::from_iter(shared.map(line)),
    );
    Ok(fs::write(folder.join("keepalived.conf"), text)?)
}

/// What is added to the priority. The last is its word for a fault.
fn write_claim(folder: &Path, claim: Claim) -> Result<()> {
    Ok(fs::write(folder.join("claim"), ["0\n", "-50\n", "-254\n"][claim as usize])?)
}

/// A port takes seconds to get its carrier. Until then, a partner that leads would seem dead.
fn is_too_early(standby: &Standby, since: Nanos) -> bool {
    let has_carrier = |devices: Devices| {
        devices.named(standby.interface.as_str()).is_some_and(|link| link.has_flag("LOWER_UP"))
    };
    since < BOOT && now() < since + CARRIER && !Devices::read().is_ok_and(has_carrier)
}

impl Keepalived {
    fn start(folder: &Path, standby: &Standby, claim: Claim) -> Result<Self> {
        host::unpaired(standby, &Devices::read()?).map_or(Ok(()), Err)?;
        lifecycle::private_folder(folder)?;
        let folder = &folder.canonicalize()?;
        let is_plain = folder
            .to_str()
            .is_some_and(|name| vpnguard_options::made_of(name.trim_start_matches('/'), 200, "-_./"));
        ensure!(
            is_plain,
            "keepalived cannot take the name {}; choose a plain --runtime-dir",
            folder.display()
        );
        write_configuration(folder, standby).and_then(|()| write_claim(folder, claim))?;
        let fifo = folder.join("states");
        let _ = fs::remove_file(&fifo);
        rustix::fs::mknodat(CWD, &fifo, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        let states =
            rustix::fs::open(&fifo, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        let mut command = Command::new("keepalived");
        command.env_remove("NOTIFY_SOCKET");
        command.args(["--vrrp", "--dont-fork", "--dont-respawn", "--log-console", "--no-syslog"]);
        for (flag, file) in [("--use-file", "keepalived.conf"), ("--pid", "pid"), ("--vrrp_pid", "vrrp.pid")]
        {
            command.arg(flag).arg(folder.join(file));
        }
        let child = process::tether(&mut command).process_group(0).stdin(Stdio::null()).spawn();
        Ok(Self {
            child: child.context("cannot run keepalived; put it on PATH")?,
            states: BufReader::new(states.into()),
        })
    }

    /// Waits a moment for word of who leads.
    fn listen(&mut self) -> Result<Option<bool>> {
        wait::readable([Some(self.states.get_ref().as_fd())], Some(PATROL));
        if self.child.try_wait()?.is_some() {
            bail!("keepalived has ended; see the log");
        }
        let state = |line: String| match line.split_whitespace().nth(2)? {
            "MASTER" => Some(true),
            "BACKUP" | "FAULT" | "STOP" => Some(false),
            _ => None,
        };
        Ok((&mut self.states).lines().map_while(Result::ok).filter_map(state).last())
    }

    fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }
}

impl Drop for Keepalived {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal(Signal::TERM);
        }
        let _ = self.child.wait();
    }
}

struct Supervisor<T> {
    folder: PathBuf,
    tell: T,
    standby: Option<Standby>,
    has_rules: bool,
    claim: Claim,
    running: Option<Keepalived>,
    leads: bool,
    started: Nanos,
}

impl<T: Fn(News)> Supervisor<T> {
    fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Configure(new, has_rules) => {
                let old = std::mem::replace(&mut self.standby, new);
                self.has_rules = has_rules;
                match (&self.standby, &self.running) {
                    (Some(new), Some(running)) if old.as_ref() != Some(new) => {
                        write_configuration(&self.folder, new)?;
                        running.signal(Signal::HUP);
                    }
                    (Some(_), _) => {}
                    (None, _) => self.running = None,
                }
            }
            Order::Claim(claim) => {
                self.claim = claim;
                self.running.iter().try_for_each(|_| write_claim(&self.folder, claim))?;
            }
            Order::Mend => self.mend(),
            Order::Stop(done) => {
                self.standby.take().iter().for_each(|_| (self.tell)(Ok(false)));
                self.running = None;
                drop(done);
            }
        }
        Ok(())
    }

    /// keepalived does not put back an untracked address that networkd has deleted, or whose link has come late.
    fn mend(&self) {
        let Some((standby, devices)) =
            self.standby.as_ref().and_then(|one| Some((one, Devices::read().ok()?)))
        else {
            return;
        };
        for (link, addresses) in
            standby.shared.iter().filter(|(link, _)| devices.named(link.as_str()).is_some())
        {
            let has = |address: &&Host| devices.addresses(link.as_str()).any(|own| own == address.0);
            // `Devices` leaves link-local addresses out.
            let is_listed =
                |address: &&Host| !matches!(address.0, IpAddr::V6(own) if own.is_unicast_link_local());
            for address in addresses.iter().filter(|address| is_listed(address) && has(address) != self.leads)
            {
                let (verb, net) =
                    (if self.leads { "replace" } else { "delete" }, IpNet::from(address.0).to_string());
                let quick = (self.leads && address.0.is_ipv6()).then_some("nodad");
                let words =
                    Vec::from_iter(["address", verb, &net, "dev", link.as_str()].into_iter().chain(quick));
                // keepalived may have come first.
                let _ = tool::run("ip", &words, "");
            }
        }
    }

    fn watch(&mut self) -> Result<()> {
        let Some(standby) = &self.standby else { return Ok(()) };
        let running = match &mut self.running {
            Some(running) => running,
            None if is_too_early(standby, self.started) => {
                thread::sleep(Duration::from_nanos(4 * PATROL));
                return Ok(());
            }
            none => none.insert(Keepalived::start(&self.folder, standby, self.claim)?),
        };
        let Some(leads) = running.listen()? else { return Ok(()) };
        (self.tell)(Ok(leads));
        self.leads = leads;
        self.mend();
        if leads
            && self.has_rules
            && let Err(error) = tool::run("nft", &["-f", "-"], &access::admit_unseen())
        {
            log!("warning: open connections may stall: {error:#}");
        }
        Ok(())
    }
}

pub fn start(folder: PathBuf, tell: impl Fn(News) + Send + 'static) -> Handle {
    let (orders, inbox) = flume::unbounded();
    lifecycle::spawn("keepalived", move || {
        let mut own = Supervisor {
            folder,
            tell,
            standby: None,
            has_rules: false,
            claim: Claim::Weak,
            running: None,
            leads: false,
            started: now(),
        };
        loop {
            let order = if own.standby.is_some() { inbox.try_recv().ok() } else { inbox.recv().ok() };
            if let Err(error) = match order {
                Some(order) => own.obey(order),
                None => own.watch(),
            } {
                (own.running, own.leads) = (None, false);
                own.mend();
                (own.tell)(Err(format!("{error:#}")));
                thread::sleep(Duration::from_millis(500));
            }
        }
    });
    Handle(orders)
}
