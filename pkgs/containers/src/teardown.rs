//! Taking the agent's work out of the kernel.

use crate::kernel::host::{self, Translation};
use crate::kernel::{cgroup, links, records};
use crate::{cluster::overlay, cluster::tunnel, options::host::Containers, roster::Run, subnets::stable_id};
use anyhow::{Context, Result, bail};
use std::{fs, path::Path};

/// Undoes all that the agent has done, but for its pins.
pub fn dismantle(folder: &Path) -> Result<()> {
    let entries = records::slots(folder)?.into_iter().filter_map(|slot| slot.entry);
    // Another host's has no cgroup.
    let lives = |run: &Run| run.cgroup != 0 && !cgroup::has_ended(run);
    let running = Vec::from_iter(entries.filter(|entry| entry.run.as_ref().is_some_and(lives)));
    if let Some(first) = running.first() {
        let (count, name) = (running.len(), format!("{}/{}", first.tenant, first.name));
        bail!(
            "{count} running container(s), such as {name}, would keep sockets on the host's network; stop them first"
        );
    }
    Translation::remove()?;
    overlay::remove()?;
    tunnel::remove()?;
    host::converge_routes(None)?;
    links::detach_all(folder)
}

/// The pins fit one pool, and one place in a cluster. A folder's name says which.
pub fn claim_pool(folder: &Path, options: &Containers) -> Result<()> {
    let place = options.cluster().map(|cluster| {
        let (slots, ports) = (options.own_slots(), cluster.ports());
        format!(" {} {} {} {} {}", cluster.etcd.name, slots.start, slots.end, ports.start, ports.end)
    });
    let shape = format!("{} {}{}", options.pool.ipv4, options.pool.ipv6, place.unwrap_or_default());
    let mark = folder.join(format!("pool-{:x}", stable_id(&shape)));
    if !mark.exists() && fs::read_dir(folder)?.next().is_some() {
        dismantle(folder).context("services.vpnguard.containers.pool or cluster has changed")?;
        vpnguard_bpf::unpin_all(folder)?;
    }
    Ok(fs::create_dir_all(mark)?)
}
