//! The pacer's thread, and the cores that it and the others run on.

use super::sockets::Sockets;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::sync::{Arc, mpsc};
use std::{fs, thread, time::Duration};
use vpnguard_core::config::Gateway;
use vpnguard_core::pacer::{Handle, Pacer, Timing, Wire};
use vpnguard_core::{Nanos, stream::Burst};
use vpnguard_sys::now;
use vpnguard_sys::process::{self, Task};

struct RealWire(Arc<Sockets>);

impl Wire for RealWire {
    fn now(&mut self) -> Nanos {
        now()
    }

    /// Parks, so that under `unshaped` a packet can wake it. Nothing else ever does.
    fn sleep_until(&mut self, time: Nanos) {
        thread::park_timeout(Duration::from_nanos(time.saturating_sub(now())));
    }

    // No `spin_loop` hint: a hypervisor may take it as leave to run something else.
    fn spin_until(&mut self, time: Nanos) {
        while now() < time {}
    }

    fn send(&mut self, burst: Burst) -> Result<(), i32> {
        self.0.send(burst)
    }
}

pub struct Pace {
    pub handle: Handle,
    pub thread: thread::Thread,
    pub task: Task,
}

pub fn timing(gateway: &Gateway) -> Timing {
    let pacer = &gateway.pacer;
    Timing { spin: pacer.spin.0, jitter: pacer.jitter().0, decision: gateway.leakage.decision_interval.0 }
}

impl Pace {
    pub fn start(gateway: &Gateway, sockets: Arc<Sockets>) -> Self {
        let (mut pacer, handle) = Pacer::new(timing(gateway), now(), StdRng::from_os_rng().random());
        let (tell, started) = mpsc::channel();
        let thread = super::spawn("pacer", move || {
            // Status warns if this is refused.
            let _ = process::become_realtime();
            let _ = tell.send(process::this_thread());
            let mut wire = RealWire(sockets);
            loop {
                pacer.step(&mut wire);
            }
        });
        Self { handle, thread: thread.thread().clone(), task: started.recv().expect("the pacer starts") }
    }

    /// Gives the pacer `cpu`, and keeps every other thread of ours and of charon's off it.
    pub fn place(&self, cpu: Option<u16>, cores: &[u16], charon: Option<u32>) {
        let (own, others): (Vec<u16>, Vec<u16>) = cores.iter().partition(|&&core| Some(core) == cpu);
        let processes = std::iter::once(std::process::id()).chain(charon);
        let tasks = processes.filter_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).ok()).flatten();
        for task in tasks.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<Task>().ok()) {
            // A thread may have ended meanwhile. Status shows where the pacer really runs.
            let _ = process::set_cores(task, if task == self.task && cpu.is_some() { &own } else { &others });
        }
    }
}
