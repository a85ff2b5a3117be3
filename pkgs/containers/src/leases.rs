//! What podman has asked for a container, beyond the options. It lasts for one run.
//!
//! Each lease is a file, named after the container's id, so that it outlasts the agent and the hook can read it.

use crate::{options::tenant::Published, values::Label};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::{fs, net::IpAddr, path::Path, path::PathBuf};

/// A container that has joined another's network, as those of a podman pod do.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Guest {
    pub id: String,
    pub cgroup: u64,
    pub cgroup_path: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Lease {
    pub id: String,
    pub tenant: Label,
    pub name: Label,
    /// The id of podman's network, within which the aliases hold.
    pub network: String,
    pub aliases: Vec<String>,
    pub publish: Vec<Published>,
    pub nameservers: Vec<IpAddr>,
    pub guests: Vec<Guest>,
}

pub fn folder(runtime: &Path) -> PathBuf {
    crate::PART.folder(runtime).join("leases")
}

impl Lease {
    pub fn new(id: String, tenant: Label, name: Label) -> Self {
        let (network, aliases, publish, nameservers, guests) = Default::default();
        Self { id, tenant, name, network, aliases, publish, nameservers, guests }
    }

    pub fn path(folder: &Path, id: &str) -> PathBuf {
        folder.join(format!("{}.json", id.replace('/', "%")))
    }

    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let (draft, text) = (folder.join("draft"), serde_json::to_vec(self)?);
        let written = fs::write(&draft, text).and_then(|()| fs::rename(draft, Self::path(folder, &self.id)));
        written.with_context(|| format!("cannot write in {}", folder.display()))
    }
}

#[derive(Default)]
pub struct Leases {
    by_name: BTreeMap<(Label, Label), Lease>,
    /// The tenant, the network, an alias, and the name of a container that has it.
    aliases: BTreeSet<(Label, String, String, Label)>,
}

fn aliases(lease: &Lease) -> impl Iterator<Item = (Label, String, String, Label)> {
    lease
        .aliases
        .iter()
        .map(|alias| (lease.tenant.clone(), lease.network.clone(), alias.clone(), lease.name.clone()))
}

impl Leases {
    pub fn read(folder: &Path) -> Result<Self> {
        vpnguard_service::lifecycle::private_folder(folder)?;
        let mut leases = Self::default();
        let files =
            fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(|path| !path.ends_with("draft"));
        files.filter_map(|path| Lease::read(&path)).for_each(|lease| leases.insert(lease));
        Ok(leases)
    }

    pub fn get(&self, tenant: &Label, name: &Label) -> Option<&Lease> {
        self.by_name.get(&(tenant.clone(), name.clone()))
    }

    pub fn all(&self) -> impl Iterator<Item = &Lease> {
        self.by_name.values()
    }

    pub fn insert(&mut self, lease: Lease) {
        self.remove(&lease.tenant, &lease.name);
        self.aliases.extend(aliases(&lease));
        self.by_name.insert((lease.tenant.clone(), lease.name.clone()), lease);
    }

    pub fn remove(&mut self, tenant: &Label, name: &Label) -> Option<Lease> {
        let lease = self.by_name.remove(&(tenant.clone(), name.clone()))?;
        aliases(&lease).for_each(|alias| _ = self.aliases.remove(&alias));
        Some(lease)
    }

    /// Those on the asker's network that go by this alias.
    pub fn called<'a>(&'a self, asker: &'a Lease, alias: &'a str) -> impl Iterator<Item = &'a Label> {
        let first = (asker.tenant.clone(), asker.network.clone(), alias.to_string(), Label::least());
        let is_match = move |one: &&(Label, String, String, Label)| {
            (&one.0, &one.1, &*one.2) == (&asker.tenant, &asker.network, alias)
        };
        self.aliases.range(first..).take_while(is_match).map(|(.., name)| name)
    }
}
