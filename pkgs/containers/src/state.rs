//! The roster, and its copy in the kernel.

use crate::{kernel::records::Records, roster::Roster};
use anyhow::Result;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{sync::atomic::AtomicU64, sync::atomic::Ordering::Relaxed};

/// What the agent's threads share.
pub struct Shared {
    roster: Mutex<Roster>,
    pub netlink_requests: AtomicU64,
    pub dns_requests: AtomicU64,
    pub dropped_requests: AtomicU64,
}

impl Shared {
    pub fn new(roster: Roster) -> Arc<Self> {
        let [netlink_requests, dns_requests, dropped_requests] = Default::default();
        Arc::new(Self { roster: Mutex::new(roster), netlink_requests, dns_requests, dropped_requests })
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().expect("a panic ends the process")
    }

    pub fn count_dropped(&self, was_taken: bool) {
        self.dropped_requests.fetch_add((!was_taken).into(), Relaxed);
    }
}

pub struct State {
    pub shared: Arc<Shared>,
    pub records: Records,
}

impl State {
    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        self.shared.roster()
    }

    /// Changes the roster, and tells the kernel.
    pub fn change<T>(&mut self, change: impl FnOnce(&mut Roster) -> T) -> Result<T> {
        let mut roster = self.shared.roster();
        let result = change(&mut roster);
        self.records.store(&mut roster).map(|()| result)
    }
}
