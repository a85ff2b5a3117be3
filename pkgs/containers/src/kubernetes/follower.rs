//! What the agent does for Kubernetes' pods.

use super::services::{ANY_NODE, Backends, Frontend, Services};
use super::{api::Api, api::Kind, api::pod_name, fences::Fences, watch::Watcher};
use crate::generated::types::{backend, backends, service};
use crate::kernel::policies;
use crate::{messages::Pod, messages::Start, state::State, status::KubernetesStatus};
use anyhow::{Context, Error, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::{net::SocketAddrV4, sync::Arc, thread, time::Duration};
use vpnguard_options::Problem;
use vpnguard_service::{lifecycle::spawn, log};
use vpnguard_sys::now;

/// Changes that come within this time are taken together.
const PAUSE: Duration = Duration::from_millis(100);
const TCP: u16 = 6;
const UDP: u16 = 17;

pub struct Follower {
    pub watcher: Arc<Watcher>,
    /// The kernel's Services. `None` until those of an earlier agent have been looked through.
    written: Option<BTreeMap<Frontend, Backends>>,
    ports: usize,
    fences: Fences,
    pub warnings: Vec<String>,
}

fn word(address: &SocketAddrV4) -> u32 {
    address.ip().to_bits().to_be()
}

fn key(Frontend { network, address, is_tcp }: &Frontend) -> service {
    let protocol = if *is_tcp { TCP } else { UDP };
    service { network: *network, address: word(address), port: address.port(), protocol }
}

fn frontend(key: service) -> Frontend {
    let address = SocketAddrV4::new(u32::from_be(key.address).into(), key.port);
    Frontend { network: key.network, address, is_tcp: key.protocol == TCP }
}

fn value(Backends { list, is_sticky }: &Backends) -> backends {
    let mut value =
        backends { count: list.len() as u32, is_sticky: (*is_sticky).into(), ..Default::default() };
    for (place, one) in value.list.iter_mut().zip(list) {
        *place = backend { address: word(one), port: one.port().into() };
    }
    value
}

impl Follower {
    pub fn new(watcher: Arc<Watcher>) -> Self {
        Self { watcher, written: None, ports: 0, fences: Fences::default(), warnings: Vec::new() }
    }

    pub fn status(&self, problems: &mut Vec<String>) -> KubernetesStatus {
        let state = self.watcher.state();
        problems.extend(BTreeSet::from_iter(state.errors.values().cloned()));
        if state.errors.is_empty() && !state.api.is_whole() {
            problems.push("Kubernetes has yet to answer".into());
        }
        let following = state.errors.is_empty() && state.api.is_whole();
        KubernetesStatus { node: self.watcher.node.to_string(), following, service_ports: self.ports }
    }

    pub fn knows(&self, Pod { namespace, name, uid, .. }: &Pod) -> bool {
        let api = &self.watcher.state().api;
        api.is_whole() && api.has_pod(namespace, name, uid) && api.tenant(namespace).is_ok()
    }

    /// The runtime says only which pod it is. The API says whose.
    pub fn identify(&self, Pod { namespace, name, uid, run, above }: Pod) -> Result<Start> {
        let (watcher, state) = (&self.watcher, self.watcher.state());
        let pod = state.api.get(Kind::Pods, &namespace, &name);
        if let Some(why) = pod.and_then(|pod| pod.unreadable.as_ref()) {
            bail!("the pod cannot be read: {why}");
        }
        let mut ports = pod
            .iter()
            .flat_map(|pod| pod.spec.containers.iter().chain(&pod.spec.init_containers))
            .flat_map(|one| &one.ports);
        if let Some(port) = ports.find(|port| port.host_port != 0) {
            bail!(
                "a tenant's pod can have no hostPort; remove {}, and use a NodePort Service",
                port.host_port
            );
        }
        if !(state.api.is_whole() && state.api.has_pod(&namespace, &name, &uid)) {
            state.errors.values().next().map_or(Ok(()), |error| Err(Error::msg(error.clone())))?;
            ensure!(state.api.is_whole(), "Kubernetes has yet to answer");
            let remedy =
                format!("Kubernetes has no pod {namespace}/{name} on it; set it to the kubelet's name");
            bail!(Problem::new("containers.kubernetes.node", &watcher.node, remedy));
        }
        let tenant = state.api.tenant(&namespace).map_err(Error::msg)?;
        Ok(Start { tenant, name: pod_name(&name, &uid).context("no pod can have that name")?, run, above })
    }

    /// Cuts off the pods whose namespace is no longer their tenant's.
    fn evict(agent: &mut State, api: &Api) -> Result<()> {
        let pods = api.local_pods();
        agent.change(|roster| {
            let strays = roster.entries().filter(|(_, entry)| {
                let tenant = pods.get(&entry.name).map(|pod| api.tenant(&pod.metadata.namespace));
                entry.number != 0 && tenant.is_some_and(|tenant| tenant.as_ref() != Ok(&entry.tenant))
            });
            for slot in Vec::from_iter(strays.map(|(slot, _)| slot)) {
                roster.retire(slot, now());
            }
        })
    }

    /// Tells the kernel what the API says. Until that has answered, the kernel keeps what it has.
    pub fn follow(&mut self, agent: &mut State) -> Result<()> {
        let watcher = &self.watcher;
        let state = watcher.state();
        if !state.api.is_whole() {
            return Ok(());
        }
        Self::evict(agent, &state.api)?;
        let options = agent.roster().options().clone();
        let mut services = Services::of(&state.api, &options);
        services.warnings.extend(self.fences.follow(agent, &state.api)?);
        drop(state);
        let taken = HashSet::<_>::from_iter(
            agent.roster().published().map(|(.., one)| (one.protocol.number(), one.port)),
        );
        let clashes =
            services.node_ports.extract_if(.., |one| taken.contains(&(one.protocol.number(), one.port)));
        services.warnings.extend(clashes.map(|one| format!("the node port {} of tenant {} is not served here, since a container publishes that port; choose another", one.port, one.tenant)));
        services.table.retain(|one, _| {
            *one.address.ip() != ANY_NODE || !taken.contains(&(key(one).protocol as u8, one.address.port()))
        });
        policies::set_node_ports(&agent.records.tables, &services.node_ports)?;
        let mut roster = agent.roster();
        (roster.service_names, roster.node_ports) = (Some(services.names), services.node_ports);
        drop(roster);

        let table = &agent.records.tables.services;
        let written = self.written.take();
        let known: Vec<Frontend> = match &written {
            Some(written) => written.keys().copied().collect(),
            None => table.keys().into_iter().map(frontend).collect(),
        };
        for gone in known.iter().filter(|one| !services.table.contains_key(one)) {
            table.remove(&key(gone))?;
        }
        for (frontend, backends) in &services.table {
            if written.as_ref().and_then(|written| written.get(frontend)) != Some(backends) {
                table.set(&key(frontend), &value(backends))?;
            }
        }
        let known = HashSet::<&String>::from_iter(&self.warnings);
        services.warnings.iter().filter(|one| !known.contains(one)).for_each(|one| log!("warning: {one}"));
        (self.written, self.ports, self.warnings) = (Some(services.table), services.ports, services.warnings);
        Ok(())
    }
}

/// Calls `follow` whenever the API has said something new.
pub fn start(watcher: Arc<Watcher>, follow: impl Fn() -> Result<()> + Send + 'static) {
    watcher.start();
    spawn("services", move || {
        let mut followed = 0;
        loop {
            let version = watcher.wait_until(|api| api.version != followed).api.version;
            if version != followed {
                match follow() {
                    Ok(()) => followed = version,
                    Err(error) => log!("warning: {error:#}"),
                }
                thread::sleep(if followed == version { PAUSE } else { 10 * PAUSE });
            }
        }
    });
}
