//! The pacers' threads, and the cores and priorities that they and the others have.

use crate::confine::programs::{Programs, types::role};
use crate::{
    cores::placement::Cores, cores::placement::Placement, cores::vigil, cores::vigil::Vigil, status,
};
use anyhow::{Context, Result};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::hash::{BuildHasher, RandomState};
use std::{fs, os::fd::AsFd, sync::Arc, thread, time::Duration};
use vpnguard_options::{MICROSECOND, Nanos, Rate};
use vpnguard_service::lifecycle;
use vpnguard_sys::{ENETUNREACH, frames::Frames, now, process, process::Pid};
use vpnguard_tunnel::counters::{Lateness, Strain};
use vpnguard_tunnel::outbound::pacer::{Chute, Command, Handle, Pacer, Wire};
use vpnguard_tunnel::wire::{offload, outer::Frame, outer::LONGEST_PREFIX};
use vpnguard_tunnel::{outbound::stream::Burst, outbound::turns::Timing, selectors::PeerId, terms::Terms};

/// Twice what the way from the system call to the port lock takes with cold caches.
const LEAD: Nanos = 30 * MICROSECOND;
/// Well above what it takes to deliver a cell over a virtual cable, and wake its reader.
const CELL: Nanos = 70 * MICROSECOND;
/// Above threaded interrupts. One that keeps no time yields to one that does, where both share a machine.
const PRIORITY: i32 = 60;

/// Of a thread, by its name. Whatever the WAN waits for outranks the LAN's work.
fn priority(name: &str) -> i32 {
    match name {
        "voice" | "snapshot" => 30,
        "wan" => 20,
        "control" | "plugin" | "keepalived" => 15,
        "charon" => 10,
        // A charon that it starts gets one more.
        "ike" => 9,
        _ => 0,
    }
}

struct RealWire {
    socket: Frames,
    key: RandomState,
    /// All readings of the clock so far, hashed. No second run from a snapshot reads the same.
    readings: u64,
}

impl Wire for RealWire {
    fn now(&mut self) -> Nanos {
        let now = now();
        self.readings = self.readings.rotate_left(11).wrapping_add(now);
        now
    }

    /// Parks, so that under `unshaped` a packet can wake it. Nothing else ever does.
    fn sleep_until(&mut self, time: Nanos) {
        thread::park_timeout(Duration::from_nanos(time.saturating_sub(self.now())));
    }

    // No `spin_loop` hint: a hypervisor may take it as leave to run something else.
    fn spin_until(&mut self, time: Nanos) {
        while now() < time {}
    }

    fn send(&mut self, Burst { header, segment, bytes }: Burst, at: Nanos) -> Result<(), i32> {
        let mut room = [0; LONGEST_PREFIX];
        let mut sends = bytes.chunks(if header.offloads() { bytes.len() } else { segment });
        let sent = sends.try_for_each(|cells| {
            self.socket.send(
                header.port.interface,
                header.protocol(),
                [header.prefix(&mut room, cells, segment), cells],
                at,
            )
        });
        sent.map_err(|error| error.raw_os_error().unwrap_or(ENETUNREACH))
    }

    fn send_frame(&mut self, frame: &Frame, at: Nanos) {
        // Whoever made it tries again.
        let _ = self.socket.send(
            frame.port.interface,
            frame.protocol(),
            [&[0; offload::HEADER], &frame.bytes],
            at,
        );
    }

    fn noise(&mut self) -> u32 {
        self.key.hash_one((self.readings, now())) as u32
    }
}

struct Running {
    handle: Handle,
    thread: thread::Thread,
    task: Pid,
    vigil: Vigil,
}

/// A peer stays with one pacer, since two that sealed under one key would repeat its nonces.
pub struct Pacers(Vec<Running>);

pub fn timing(terms: &Terms, lacks_card: bool) -> Timing {
    let (pacer, decision) = (&terms.options.pacer, terms.options.leakage.decision_interval.0);
    let (lead, turn) = if terms.keeps_time() { (LEAD, pacer.turn.0) } else { (0, 0) };
    let cell = if terms.keeps_time() && lacks_card { CELL } else { 0 };
    Timing { cell, spin: pacer.spin.0, jitter: pacer.jitter().0, turn, lead, decision }
}

fn run(terms: &Terms, socket: Frames) -> (Running, Chute) {
    let (mut pacer, handle, chute) = Pacer::new(timing(terms, false), now(), StdRng::from_os_rng().random());
    let (tell, started) = flume::unbounded();
    let thread = lifecycle::spawn("pacer", move || {
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
        let _ = tell.send(rustix::thread::gettid());
        let mut wire = RealWire { socket, key: RandomState::new(), readings: 0 };
        loop {
            pacer.step(&mut wire);
        }
    });
    let task = started.recv().expect("the pacer starts");
    (Running { handle, thread: thread.thread().clone(), task, vigil: Vigil::start() }, chute)
}

impl Pacers {
    /// With the way to the first, which also sends the frames that are no cells.
    pub fn start(terms: &Terms, programs: &Programs) -> Result<(Self, Chute)> {
        let sockets =
            (0..=terms.options.pacer.more_cpus.len()).map(|_| Frames::open()).collect::<Result<Vec<_>, _>>();
        let sockets = sockets.context("cannot open a packet socket; run as root, or grant CAP_NET_RAW")?;
        programs.enrol(role::PACER, sockets.iter().map(Frames::as_fd))?;
        let (running, mut chutes): (_, Vec<_>) = sockets.into_iter().map(|socket| run(terms, socket)).unzip();
        Ok((Self(running), chutes.swap_remove(0)))
    }

    fn of(&mut self, peer_id: PeerId) -> &mut Running {
        let index = peer_id as usize % self.0.len();
        &mut self.0[index]
    }

    pub fn thread_of(&mut self, peer_id: PeerId) -> thread::Thread {
        self.of(peer_id).thread.clone()
    }

    pub fn send(&mut self, command: Command) {
        let mut each =
            |command: &dyn Fn() -> Command| self.0.iter_mut().for_each(|one| one.handle.send(command()));
        let peer_id = match command {
            Command::Timing(timing) => return each(&|| Command::Timing(timing)),
            Command::Limit(limit) => return each(&|| Command::Limit(limit)),
            Command::Add(ref stream) => stream.peer_id,
            Command::Remove(peer_id)
            | Command::Key(peer_id, _)
            | Command::Header(peer_id, _)
            | Command::Line(peer_id, _)
            | Command::Mode(peer_id, ..) => peer_id,
        };
        self.of(peer_id).handle.send(command);
    }

    pub fn flush(&mut self) {
        self.0.iter_mut().for_each(|one| one.handle.flush());
    }

    pub fn ticks(&self) -> Vec<u64> {
        self.0.iter().map(|one| one.handle.lateness.ticks.get()).collect()
    }

    /// The lowest that any of them holds its peers to.
    pub fn limit(&self) -> Option<Rate> {
        self.0.iter().filter_map(|one| one.handle.limit()).min()
    }

    pub fn strains(&self) -> Vec<Arc<Strain>> {
        self.0.iter().map(|one| one.handle.strain.clone()).collect()
    }

    pub fn status(&self) -> status::Pacer {
        let lateness = Lateness::default();
        self.0.iter().for_each(|one| lateness.include(&one.handle.lateness));
        let cpus = self.0.iter().flat_map(|one| process::cores(one.task).unwrap_or_default()).collect();
        let realtime = self.0.iter().all(|one| process::is_realtime(one.task));
        status::Pacer { cpus, threads: self.0.len(), realtime, lateness }
    }

    /// Whether they still have the priority and the cores that `place` gave them.
    pub fn flaw(&self, placement: &Placement) -> Option<String> {
        let status = self.status();
        if !status.realtime {
            Some("the pacer has no real-time priority; grant CAP_SYS_NICE, and reload".into())
        } else {
            (status.cpus != placement.pacers)
                .then(|| "something has moved the pacer off its core; reload".into())
        }
    }

    /// Gives each pacer its core, and every other thread of ours and of charon's those of `others`.
    pub fn place(&self, placement: &Placement, others: &Cores, keeps_time: bool, charon: Option<u32>) {
        for pid in std::iter::once(std::process::id()).chain(charon) {
            for folder in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let Some(task) = folder.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?))
                else {
                    continue;
                };
                let name = fs::read_to_string(folder.path().join("comm")).unwrap_or_default();
                if keeps_time && name.trim() == vigil::NAME {
                    continue;
                }
                let pacer = self.0.iter().position(|one| one.task == task);
                let own =
                    pacer.and_then(|index| placement.pacers.get(index)).map(|&core| Cores::from([core]));
                let priority = match (pacer, keeps_time) {
                    (Some(_), _) => PRIORITY - i32::from(!keeps_time),
                    (None, true) => priority(if Some(pid) == charon { "charon" } else { name.trim() }),
                    (None, false) => 0,
                };
                // A thread may have ended meanwhile. `flaw` tells how the pacers really run.
                let _ = (
                    process::set_cores(task, own.as_ref().unwrap_or(others)),
                    process::set_priority(task, priority),
                );
            }
        }
        for (index, one) in self.0.iter().enumerate() {
            one.vigil.keep(placement.pacers.get(index).copied().filter(|_| keeps_time));
        }
    }
}
