//! Cores, priorities and privileges.

use crate::checked;
use rustix::process::{self, Resource, Rlimit, Signal};
use rustix::thread::{self, CapabilitySet, CpuSet};
use std::{collections::BTreeSet, io, os::unix::process::CommandExt, process::Command};

pub use rustix::process::Pid;

/// The cores that a thread may run on.
pub fn cores(thread: Pid) -> io::Result<BTreeSet<u16>> {
    let set = thread::sched_getaffinity(Some(thread))?;
    Ok((0..CpuSet::MAX_CPU as u16).filter(|&core| set.is_set(core.into())).collect())
}

/// Those that this process could use, whatever its parent has left it.
pub fn allowed_cores() -> io::Result<BTreeSet<u16>> {
    let (own, all) = (thread::gettid(), (0..CpuSet::MAX_CPU as u16).collect());
    let before = cores(own)?;
    let allowed = set_cores(own, &all).and_then(|()| cores(own));
    set_cores(own, &before).and(allowed)
}

pub fn set_cores(thread: Pid, cores: &BTreeSet<u16>) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core.into()));
    Ok(thread::sched_setaffinity(Some(thread), &set)?)
}

/// Puts a thread ahead of all ordinary work, or with a priority of 0 makes it ordinary.
/// Threaded interrupts have 50.
pub fn set_priority(thread: Pid, priority: i32) -> io::Result<()> {
    schedule(thread, if priority == 0 { libc::SCHED_OTHER } else { libc::SCHED_FIFO }, priority)
}

/// Puts a thread behind all other work.
pub fn give_way(thread: Pid) -> io::Result<()> {
    schedule(thread, libc::SCHED_IDLE, 0)
}

fn schedule(thread: Pid, policy: i32, priority: i32) -> io::Result<()> {
    // SAFETY: the parameter is live for the call.
    checked(unsafe {
        libc::sched_setscheduler(thread.as_raw_pid(), policy, &libc::sched_param { sched_priority: priority })
    })
    .map(drop)
}

pub fn is_realtime(thread: Pid) -> bool {
    // SAFETY: it takes no pointer.
    unsafe { libc::sched_getscheduler(thread.as_raw_pid()) == libc::SCHED_FIFO }
}

/// If this thread has real-time priority, the child gets the next higher one. Call it before `disarm`.
pub fn promote(command: &mut Command) -> &mut Command {
    let in_child = || {
        let mut own = libc::sched_param { sched_priority: 0 };
        // SAFETY: the parameter is live for the call.
        checked(unsafe { libc::sched_getparam(0, &mut own) })?;
        if own.sched_priority == 0 { Ok(()) } else { set_priority(thread::gettid(), own.sched_priority + 1) }
    };
    // SAFETY: the closure makes system calls only.
    unsafe { command.pre_exec(in_child) }
}

/// Makes the child run with no capabilities and no core dumps, and die with the calling thread.
pub fn disarm(command: &mut Command) -> &mut Command {
    let in_child = || {
        // Only root can shrink the bounding set, and only root would regain it on exec.
        for bit in 0..64 {
            let _ = thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit));
        }
        thread::clear_ambient_capability_set()?;
        thread::set_no_new_privs(true)?;
        process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure makes system calls only, and neither allocates nor locks.
    unsafe { command.pre_exec(in_child) }
}

/// The child is asked to end when the thread that started it does.
pub fn tether(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(process::set_parent_process_death_signal(Some(Signal::TERM))?)) }
}
