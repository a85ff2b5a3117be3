//! Loading the filter around the tables that an earlier load has pinned.

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use std::{collections::HashMap, fs, mem::MaybeUninit, os::fd::AsFd, os::fd::OwnedFd};
use std::{os::unix::fs::PermissionsExt, path::Path, path::PathBuf};
use types::{ban, client, listing, network, settings, source, tally};
use vpnguard_bpf::{Table, skeleton, tunnels::Tunnels, walk};

/// Of the pinned tables' layouts.
const VERSION: u32 = 1;
const PINNED: [&str; 11] = [
    "bans", "clients", "sources", "prefixes", "flows", "services", "visits", "blocks", "tunnels", "counters",
    "cookies",
];

/// Each load has its own. They are pinned only for a daemon that starts without their files.
const LISTS: [&str; 2] = ["trusted", "denied"];

skeleton!(ban, client, listing, network, source, tally);

pub struct Tables {
    pub bans: Table<u64, ban>,
    pub blocks: Table<network, ban>,
    pub clients: Table<u64, client>,
    pub sources: Table<u64, source>,
    pub counters: Table<u32, tally>,
    pub cookies: Table<u32, u64>,
    pub tunnels: Tunnels,
    pub trusted: Table<network, listing>,
    pub denied: Table<network, listing>,
}

/// Loaded, but attached nowhere.
pub struct Program {
    pub ingress: OwnedFd,
    pub egress: OwnedFd,
    pub redeemer: OwnedFd,
    pub tables: Tables,
    maps: Vec<MapHandle>,
    /// Pinned tables of another size, which those of the same name in `maps` replace.
    outgrown: Vec<MapHandle>,
    /// For each of those, its entries as they were last copied.
    copied: Vec<HashMap<Vec<u8>, Vec<u8>>>,
}

fn pin_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}-v{VERSION}"))
}

/// The bans and the clients that an earlier load left, if any.
pub fn pinned_records(folder: &Path) -> Option<(Table<u64, ban>, Table<u64, client>)> {
    Table::open(&pin_path(folder, "bans")).ok().zip(Table::open(&pin_path(folder, "clients")).ok())
}

/// The entries of an earlier load's lists.
pub fn pinned_lists(folder: &Path) -> Result<Vec<(network, listing)>> {
    let mut all = Vec::new();
    for path in LISTS.map(|name| pin_path(folder, name)).iter().filter(|path| path.exists()) {
        all.extend(Table::<network, listing>::open(path)?.entries()?);
    }
    Ok(all)
}

impl Program {
    /// `sizes` has the entries of each table that takes a size, by name.
    pub fn load(folder: &Path, settings: settings, sizes: &[(&str, u32)]) -> Result<Self> {
        let (mut storage, mut outgrown) = (MaybeUninit::uninit(), Vec::new());
        let mut open = skeleton::FilterSkelBuilder::default().open(&mut storage)?;
        open.maps.rodata_data.as_mut().context("the filter has no settings")?.settings = settings;
        for mut map in open.open_object_mut().maps_mut() {
            let name = map.name().to_string_lossy();
            if let Some(&(_, size)) = sizes.iter().find(|(sized, _)| *sized == name) {
                map.set_max_entries(size.max(1))?;
            }
            let path = pin_path(folder, &name);
            if PINNED.contains(&&*name) && path.exists() {
                let old = MapHandle::from_pinned_path(&path)?;
                if old.max_entries() == map.max_entries() {
                    map.reuse_fd(old.as_fd())?
                } else {
                    outgrown.push(old)
                }
            }
        }
        let loaded = open.load().context("the kernel refused the filter; it needs Linux 6.12 with BTF, CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN, and memory for filter.tables")?;
        macro_rules! tables {
            ($($name:ident),*) => { Tables { $($name: Table::new((&loaded.maps.$name).try_into()?)?),* } };
        }
        Ok(Self {
            ingress: loaded.progs.vpnguard_filter.as_fd().try_clone_to_owned()?,
            egress: loaded.progs.vpnguard_learn.as_fd().try_clone_to_owned()?,
            redeemer: loaded.progs.vpnguard_redeem.as_fd().try_clone_to_owned()?,
            tables: tables!(bans, blocks, clients, sources, counters, cookies, tunnels, trusted, denied),
            maps: loaded.object().maps().map(|map| MapHandle::try_from(&map)).collect::<Result<_, _>>()?,
            copied: vec![HashMap::new(); outgrown.len()],
            outgrown,
        })
    }

    /// Copies what has changed in the outgrown tables. Call it just before this replaces the old programs.
    pub fn inherit(&mut self) -> Result<()> {
        for (old, copied) in self.outgrown.iter().zip(&mut self.copied) {
            let new =
                self.maps.iter().find(|new| new.name() == old.name()).context("a table has no successor")?;
            walk(old, |key, value| {
                let before = copied.insert(key.into(), value.into());
                // What the new programs have written is newer still.
                if before.as_deref() != Some(value)
                    && new.lookup(key, MapFlags::ANY).is_ok_and(|now| now == before)
                {
                    // It evicts another, or the caller has checked that there is room.
                    let _ = new.update(key, value, MapFlags::ANY);
                }
            })?;
        }
        Ok(())
    }

    /// Once it has replaced the old programs: takes over what they wrote meanwhile, and pins the tables.
    pub fn commit(&mut self, folder: &Path) -> Result<()> {
        self.inherit()?;
        for map in &mut self.maps {
            let name = map.name().to_string_lossy().into_owned();
            let (path, draft) = (pin_path(folder, &name), folder.join("draft"));
            let is_new = !path.exists() || self.outgrown.iter().any(|old| old.name() == map.name());
            if PINNED.contains(&&*name) && is_new || LISTS.contains(&&*name) {
                let _ = fs::remove_file(&draft);
                map.pin(&draft)?;
                fs::rename(draft, path)?;
            }
        }
        // The one thing here that a gateway may open, by the group that the folder gives it.
        fs::set_permissions(folder.join(vpnguard_bpf::tunnels::PIN), fs::Permissions::from_mode(0o660))?;
        (self.outgrown, self.copied) = Default::default();
        Ok(())
    }

    /// The bytes that the kernel has taken for all tables.
    pub fn memory(&self) -> u64 {
        self.maps.iter().filter_map(|map| map.query_fdinfo().ok()?.memlock).sum()
    }
}
