//! This host's membership: its copy of etcd's keys, and the lease on its number.

use super::mirror::{self, Change, Key, Mirror, Node};
use super::{etcd::Etcd, tunnel::Tunnel};
use crate::{https::PATIENCE, options::host::Containers};
use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::{fs, thread, time::Duration};
use vpnguard_options::Problem;
use vpnguard_service::{lifecycle::spawn, log};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct State {
    pub mirror: Mirror,
    /// Why the watch fails, and why the lease does.
    errors: [Option<String>; 2],
    /// How often all has been read.
    pub resyncs: u64,
}

pub struct Member {
    etcd: Etcd,
    state: Mutex<State>,
    changed: Condvar,
    pub number: u32,
    pub node: Node,
    pub tunnel: Mutex<Tunnel>,
    settings: Value,
    boot: Value,
    lease: Duration,
}

impl Member {
    /// Reads the keys, but calls nobody yet.
    pub fn new(options: &Containers) -> Result<Arc<Self>> {
        let [name, boot] =
            ["hostname", "random/boot_id"].map(|file| fs::read_to_string(format!("/proc/sys/kernel/{file}")));
        Ok(Arc::new(Self {
            etcd: Etcd::new(&options.cluster.etcd)?,
            state: Mutex::default(),
            changed: Condvar::new(),
            number: options.cluster.node,
            node: Node {
                name: name?.trim().into(),
                addresses: options.cluster.addresses.clone(),
                encryption: None,
            },
            tunnel: Mutex::default(),
            settings: mirror::settings(options),
            boot: json!(boot?.trim()),
            lease: Duration::from_nanos(options.cluster.etcd.lease.0),
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// Returns false if the copy is still at `revision` after that time.
    pub fn wait_past(&self, revision: u64, time: Duration) -> bool {
        let waited =
            self.changed.wait_timeout_while(self.state(), time, |state| state.mirror.revision <= revision);
        waited.is_ok_and(|(_, result)| !result.timed_out())
    }

    /// Returns whether it was made. Either way, the copy then holds what decided that.
    pub fn commit(&self, change: &Change) -> Result<bool> {
        self.commit_under(change, 0)
    }

    fn commit_under(&self, change: &Change, lease: u64) -> Result<bool> {
        let made = self.etcd.commit(change, lease)?;
        let has_arrived = self.wait_past(made.map_or(change.revision, |revision| revision - 1), PATIENCE);
        ensure!(has_arrived, "etcd's watch has fallen behind; try again");
        Ok(made.is_some())
    }

    /// A host that differs in these would misread every other's slots and ports.
    pub fn agrees(&self, mirror: &Mirror) -> Result<()> {
        let Some(theirs) = mirror.get(&Key::Settings) else { bail!("this host has yet to join the cluster") };
        match self.settings.as_object().into_iter().flatten().find(|(option, ours)| theirs[option] != **ours)
        {
            None => Ok(()),
            Some((option, ours)) => {
                let remedy = format!(
                    "the cluster has {}; set that, or choose another cluster.etcd.name",
                    theirs[option]
                );
                Err(Problem::new(&format!("containers.{option}"), ours, remedy).into())
            }
        }
    }

    fn may_join(&self, mirror: &Mirror) -> Result<()> {
        self.agrees(mirror)?;
        let (number, Node { name, addresses, .. }) = (self.number, &self.node);
        let problem = |remedy: String| Err(Problem::new("containers.cluster.node", &number, remedy).into());
        for (other, node) in mirror.nodes().filter_map(|(other, node)| Some((other, node?))) {
            if other == number && node.name != *name {
                let forget = format!("run `vpnguard containers forget {number}` on another host");
                return problem(format!("it is {:?}'s; choose another, or {forget}", node.name));
            }
            if other != number && node.addresses.iter().any(|address| addresses.contains(address)) {
                let remedy = format!("node {other} has one of them; correct them, or forget that node");
                bail!(Problem::new("containers.cluster.addresses", addresses, remedy));
            }
        }
        match mirror.get(&Key::Alive(number)) {
            Some(boot) if *boot != self.boot => problem(
                "another host has it, or this one had before it rebooted; wait for the lease to end".into(),
            ),
            _ => Ok(()),
        }
    }

    /// Whether this host may write.
    pub fn standing(&self, state: &State) -> Result<()> {
        if let Some(error) = state.errors.iter().flatten().next() {
            bail!("{error}");
        }
        self.may_join(&state.mirror)?;
        state
            .mirror
            .get(&Key::Alive(self.number))
            .map(drop)
            .ok_or(anyhow!("this host has yet to join the cluster"))
    }

    /// For a container that starts just after the agent.
    pub fn wait_to_join(&self) {
        let is_joining = |state: &mut State| state.errors == [None, None] && self.standing(state).is_err();
        drop(self.changed.wait_timeout_while(self.state(), PATIENCE, is_joining));
    }

    fn report(&self, task: usize, result: Result<()>) {
        let (mut state, error) = (self.state(), result.err().map(|error| format!("{error:#}")));
        if !state.errors.contains(&error) {
            error.as_ref().inspect(|error| log!("warning: {error}"));
        }
        state.errors[task] = error;
        self.changed.notify_all();
    }

    /// Reading it all is also the answer to a compaction.
    fn follow(&self) -> Result<()> {
        let (revision, values) = self.etcd.read_all()?;
        let mut state = self.state();
        state.mirror.replace(revision, values);
        state.resyncs += 1;
        drop(state);
        self.report(0, Ok(()));
        loop {
            // A silent member may be dead, so the watch is then made anew.
            let revision = self.state().mirror.revision;
            self.etcd.watch(revision, self.lease, |events, passed| {
                let mirror = &mut self.state().mirror;
                events.into_iter().for_each(|(revision, key, value)| mirror.apply(revision, key, value));
                // So that the compaction of others' writes does not end the next watch.
                mirror.revision = mirror.revision.max(passed);
                self.changed.notify_all();
            })?;
        }
    }

    /// Writes one key, unless somebody has since the copy was judged.
    pub fn put(&self, revision: u64, key: Key, value: Value, lease: u64) -> Result<bool> {
        let unchanged = vec![key.to_string()];
        self.commit_under(&Change { revision, unchanged, writes: [(key, Some(value))].into() }, lease)
    }

    /// Returns whether there is nothing more to do.
    fn keep_lease(&self, lease: &mut u64) -> Result<bool> {
        let (state, alive) = (self.state(), Key::Alive(self.number));
        let (mirror, revision) = (&state.mirror, state.mirror.revision);
        let (is_new, may_join, is_held) =
            (mirror.get(&Key::Settings).is_none(), self.may_join(mirror), mirror.get(&alive).is_some());
        drop(state);
        if is_new {
            return self.put(revision, Key::Settings, self.settings.clone(), 0).map(|_| false);
        }
        may_join?;
        if is_held && *lease != 0 && self.etcd.renew(*lease)? {
            return Ok(true);
        }
        let granted = self.etcd.grant(self.lease)?;
        let is_ours = self.put(revision, alive, self.boot.clone(), granted)?;
        *lease = if is_ours { granted } else { 0 };
        Ok(is_ours)
    }

    pub fn start(self: &Arc<Self>) {
        let [watcher, keeper] = [self.clone(), self.clone()];
        spawn("etcd", move || {
            loop {
                watcher.report(0, watcher.follow());
                thread::sleep(RETRY);
            }
        });
        spawn("lease", move || {
            let mut lease = 0;
            while !keeper.wait_past(0, RETRY) {}
            loop {
                let done = keeper.keep_lease(&mut lease);
                let pause =
                    done.as_ref().map_or(RETRY, |&done| if done { keeper.lease / 3 } else { Duration::ZERO });
                keeper.report(1, done.map(drop));
                thread::sleep(pause);
            }
        });
    }
}
