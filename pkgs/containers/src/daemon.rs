//! The agent. Containers are isolated whether or not it runs, but only it lets new ones start.

use crate::kernel::programs::{Program, Tables, load};
use crate::kernel::{namespace, policies, records, records::Records};
use crate::kubernetes::follower::{self, Follower};
use crate::options::host::{Containers, MAX_TENANTS};
use crate::{agent::Agent, cluster::member::Member, cluster::node, kernel::host, kernel::nat, survey};
use crate::{kernel::cgroup::top_of, kernel::links::Links, kernel::views::Views};
use crate::{kubernetes::watch::Watcher, messages::Request, options::reload, requests::server};
use crate::{leases, leases::Leases, letting, requests::upstream};
use crate::{roster::Roster, runtime::oci::ANNOTATION, state::Shared, state::State, status::Status};
use crate::{teardown::claim_pool, values::Verdict};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{path::Path, path::PathBuf, sync::Arc, sync::Mutex};
use vpnguard_options::{Checked, Problem};
use vpnguard_service::lifecycle::{self, lock};
use vpnguard_service::{daemon::CHECK_EVERY, daemon::Service, log};
use vpnguard_sys::now;

pub struct Daemon {
    config: PathBuf,
    folder: PathBuf,
    agent: Agent,
    views: Views,
    warnings: Vec<Problem>,
    follower: Option<Follower>,
    /// Why the overlay or the namespace cannot be set up.
    problems: Vec<String>,
}

impl AsMut<State> for Daemon {
    fn as_mut(&mut self) -> &mut State {
        &mut self.agent.state
    }
}

fn load_programs(folder: &Path, options: &Containers) -> Result<Vec<Program>> {
    load(folder, records::settings(options)?, MAX_TENANTS as u32 + options.pool.slots())
}

impl Daemon {
    pub fn start(
        config: PathBuf,
        runtime: &Path,
        folder: PathBuf,
        Checked { options, warnings }: Checked<Containers>,
    ) -> Result<Self> {
        let member = options.cluster().map(|_| Member::new(&options)).transpose()?;
        let follower = options.kubernetes().map(Watcher::new).transpose()?.map(Follower::new);
        claim_pool(&folder, &options)?;
        let programs = load_programs(&folder, &options)?;
        let mut roster = Roster::new(options.clone(), records::slots(&folder)?, now());
        roster.leases = Leases::read(&leases::folder(runtime))?;
        let state = State { records: Records::open(&folder, &mut roster)?, shared: Shared::new(roster) };
        let views = Views::build(&folder, &programs, &options)?;
        let agent = Agent::new(state, Links::new(folder.clone(), programs), member, leases::folder(runtime));
        let mut daemon = Self { config, folder, agent, views, warnings, follower, problems: Vec::new() };
        daemon.install(&options)?;
        host::require_lsm(&options.pool)?;
        server::start(daemon.agent.state.shared.clone(), Tables::open(&daemon.folder)?)?;
        Ok(daemon)
    }

    /// Returns the warnings.
    fn install(&mut self, options: &Containers) -> Result<Vec<String>> {
        policies::set_rules(&self.agent.state.records.tables, options)?;
        policies::set_published(&self.agent.state.records.tables, &self.agent.state.roster())?;
        // It is tried again, and until then the addresses only rest longer.
        self.agent.reclaim().unwrap_or_else(|error| log!("warning: {error:#}"));
        self.follow_links()?;
        self.follow_api()?;
        let status = self.status()?;
        let warnings = [status.problems, status.warnings].concat();
        warnings.iter().for_each(|warning| log!("warning: {warning}"));
        Ok(warnings)
    }

    fn follow_api(&mut self) -> Result<()> {
        let Some(follower) = &mut self.follower else { return Ok(()) };
        follower.follow(&mut self.agent.state)?;
        let rules = nat::ruleset(&self.agent.state.roster());
        self.agent.translation.set(rules)
    }

    fn prepare_reload(&self) -> Result<(Checked<Containers>, Option<Vec<Program>>)> {
        let (new, old) = (Checked::read(&self.config)?, self.agent.state.roster().options().clone());
        let programs = reload::vet(&old, &new.options)?.then(|| load_programs(&self.folder, &new.options));
        Ok((new, programs.transpose()?))
    }

    fn count_start<T>(&mut self, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.agent.totals.starts += 1,
            Err(error) => {
                self.agent.totals.refused_starts += 1;
                log!("a container was refused: {error:#}");
            }
        }
        result
    }
}

impl Service for Daemon {
    type Status = Status;

    fn status(&self) -> Result<Status> {
        let warnings = self.warnings.iter().map(Problem::to_string).chain(self.views.warnings.clone());
        survey::status(&self.agent, self.follower.as_ref(), self.problems.clone(), warnings)
    }

    fn answer(&mut self, request: Value) -> Result<Value> {
        Ok(match serde_json::from_value(request)? {
            Request::List => json!(survey::list(&self.agent.state, self.follower.as_ref())?),
            Request::Unlabelled => match self.agent.state.shared.clone().roster().options().unlabelled {
                Verdict::Allow => Value::Null,
                refuse => {
                    let remedy = format!(
                        "it would have the host's network; run it with --network=ns:{} and annotate it with {ANNOTATION}=TENANT/NAME",
                        crate::kernel::namespace::PATH
                    );
                    self.count_start(Err(Problem::new("containers.unlabelled", &refuse, remedy).into()))?
                }
            },
            Request::Refused(reason) => {
                self.count_start(Err(anyhow::anyhow!(reason.replace(char::is_control, " "))))?
            }
            Request::Start(start) => {
                if !self.agent.ended.is_empty() {
                    letting::tidy(&mut self.agent)?;
                }
                let admitted = self.agent.admit(*start);
                json!(self.count_start(admitted)?)
            }
            Request::Pod(pod, has_waited) => {
                if !has_waited && self.follower.as_ref().is_some_and(|follower| !follower.knows(&pod)) {
                    return Ok(Value::Null);
                }
                let off = Problem::new("containers.kubernetes.enable", &false, "set it to true to run pods");
                let admitted = self
                    .follower
                    .as_ref()
                    .ok_or(off.into())
                    .and_then(|follower| follower.identify(*pod))
                    .and_then(|start| self.agent.admit(start))
                    // It has no network until its NetworkPolicies are in place.
                    .and_then(|started| self.follow_api().map(|()| started));
                json!(self.count_start(admitted)?)
            }
            Request::Lease(lease, address) => match letting::grant(&mut self.agent, *lease, address) {
                Ok(started) => json!(started),
                Err(error) => self.count_start(Err(error))?,
            },
            Request::Release(lease) => json!(letting::release(&mut self.agent, &lease)?),
            Request::Share(cgroups, guest, above) => {
                let shared = letting::share(&mut self.agent, &cgroups, guest, &above);
                json!(self.count_start(shared)?)
            }
            Request::Nameservers(id, servers) => {
                json!(letting::set_nameservers(&mut self.agent, &id, servers)?)
            }
            Request::Join(cgroups) => json!(self.agent.confirm_pod_by_cgroup(&cgroups)?),
            Request::Check(id) => json!(self.agent.confirm_pod_by_id(&id)?),
            Request::Stop(id) => json!(self.agent.stop(&id)?),
            Request::Forget(number) => {
                let member = self.agent.member.as_ref().context("this host is in no cluster")?;
                json!(node::forget(&self.agent.state, member, number)?)
            }
        })
    }

    fn reload(&mut self) -> Result<Vec<String>> {
        let (Checked { options, warnings }, programs) = self.prepare_reload().map_err(lifecycle::refused)?;
        if let Some(programs) = programs {
            self.agent.links.programs = programs;
        }
        self.warnings = warnings;
        self.views = Views::build(&self.folder, &self.agent.links.programs, &options)?;
        self.agent.state.change(|roster| roster.adopt(options.clone(), now()))?;
        self.install(&options)
    }

    fn follow_links(&mut self) -> Result<()> {
        let (nameservers, mut roster) = (upstream::of_host(), self.agent.state.roster());
        roster.hosts_nameservers = nameservers;
        let runs = roster.entries().filter_map(|(_, entry)| Some(&entry.run.as_ref()?.cgroup_path));
        let guests = roster.leases.all().flat_map(|lease| &lease.guests).map(|guest| &guest.cgroup_path);
        let tops = Vec::from_iter(runs.chain(guests).map(|path| top_of(path)));
        let (pool, rules) = (roster.options().pool.clone(), nat::ruleset(&roster));
        let has_pods = roster.options().kubernetes.enable;
        drop(roster);
        // The DaemonSet's pod cannot make it, and the runtime handler will.
        let made = namespace::ensure().or_else(|error| if has_pods { Ok(()) } else { Err(error) });
        let (inode, room) = (namespace::inode().unwrap_or(0) as u32, policies::room()?);
        self.agent.state.records.tables.note(|facts| (facts.empty_netns, facts.room) = (inode, room))?;
        // The guard comes first, since the routes make the pool reachable.
        self.agent.links.converge(tops.into_iter(), &self.agent.state.records.tables)?;
        host::converge_routes(Some(&pool))?;
        self.agent.translation.mend(rules)?;
        // Its address may have yet to come up.
        let overlay = self
            .agent
            .member
            .as_ref()
            .map_or(Ok(()), |member| node::converge_overlay(&self.agent.state, member));
        let errors = [made, overlay].into_iter().filter_map(Result::err);
        self.problems = errors.map(|error| format!("{error:#}")).collect();
        Ok(())
    }

    fn begin(daemon: &Arc<Mutex<Self>>) {
        if let Some(member) = lock(daemon).agent.member.clone() {
            node::start(daemon.clone(), member);
        }
        if let Some(Follower { watcher, .. }) = &lock(daemon).follower {
            let daemon = daemon.clone();
            follower::start(watcher.clone(), move || lock(&daemon).follow_api());
        }
    }

    fn tick(&mut self, second: u64) -> Result<()> {
        if second.is_multiple_of(CHECK_EVERY) {
            self.views.refresh()?;
            self.agent.reclaim()?;
            letting::tidy(&mut self.agent)?;
        }
        Ok(())
    }
}
