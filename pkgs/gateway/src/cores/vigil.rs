//! Keeps a pacer's virtual core from halting while the pacer sleeps.
//!
//! A hypervisor gives a halted core to other work, and is slower to give it back while the LAN loads our other cores.

use super::placement::Cores;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, sync::Arc, thread};
use vpnguard_service::lifecycle;
use vpnguard_sys::{process, process::Pid};

pub const NAME: &str = "vigil";

/// A thread that spins on a core, and yields to everything. The pacer cannot, since the kernel would throttle it.
pub struct Vigil {
    is_wanted: Arc<AtomicBool>,
    thread: thread::Thread,
    task: Pid,
}

/// Only x86 says so. A real core wakes in time, since `isolate` keeps it from deep sleep.
fn is_real_machine() -> bool {
    let cores = fs::read_to_string("/proc/cpuinfo");
    cfg!(target_arch = "x86_64") && cores.is_ok_and(|cores| !cores.contains(" hypervisor"))
}

impl Vigil {
    pub fn start() -> Self {
        let (is_wanted, (tell, started)) = (Arc::new(AtomicBool::new(false)), flume::unbounded());
        let wanted = is_wanted.clone();
        let thread = lifecycle::spawn(NAME, move || {
            let _ = tell.send(rustix::thread::gettid());
            loop {
                // No `spin_loop` hint: a hypervisor may take it as leave to run something else.
                while wanted.load(Relaxed) {}
                thread::park();
            }
        });
        Self { is_wanted, thread: thread.thread().clone(), task: started.recv().expect("the thread starts") }
    }

    /// Without a core, it rests.
    pub fn keep(&self, core: Option<u16>) {
        let take = |core| {
            process::set_cores(self.task, &Cores::from([core])).and_then(|()| process::give_way(self.task))
        };
        self.is_wanted.store(core.is_some_and(|core| !is_real_machine() && take(core).is_ok()), Relaxed);
        self.thread.unpark();
    }
}
