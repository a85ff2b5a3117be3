//! The port lock's eBPF programs, and the tables through which the daemon speaks to them.

use super::routes::INSIDE_MARK;
use crate::options::sets::Gateway;
use anyhow::{Context, Result};
use ipnet::IpNet;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, RingBuffer, RingBufferBuilder};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{collections::BTreeSet, mem::MaybeUninit, sync::Mutex};
use types::{caller, cap, demand, draft, host, lan_link, link_header, load, prefix, role, settings, tally};
use vpnguard_bpf::{Plain, Table, bytes, skeleton, value, words};
use vpnguard_options::Nanos;
use vpnguard_service::{lifecycle::lock, links, links::Device};
use vpnguard_sys::socket_cookie;

skeleton!(caller, cap, demand, draft, host, lan_link, load, prefix, role, settings, tally);

const REFUSED: &str =
    "the kernel refused the port lock; it needs Linux 6.12, CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN";

pub struct Programs {
    pub wan: OwnedFd,
    pub lan: OwnedFd,
    pub tun: OwnedFd,
    settings: Mutex<(settings, Table<u32, settings>)>,
    roles: Table<u64, role>,
    guests: Table<u32, u32>,
    lans: Table<u32, lan_link>,
    callers: Table<prefix, caller>,
    dhcp_servers: Table<u32, u32>,
    loads: Table<u32, load>,
    refusals: Table<u32, u64>,
    drafts: MapHandle,
    pub guarded: Mutex<Guarded>,
    pub owners: Table<prefix, u32>,
    pub tallies: Table<host, tally>,
    pub demands: Table<demand, u64>,
    pub caps: Table<host, cap>,
}

/// The LAN's ports, as they were last locked.
#[derive(Default)]
pub struct Guarded {
    pub ports: Vec<(String, Option<u32>)>,
    pub since: Nanos,
}

impl Guarded {
    /// Whether no port had a LAN link's name and no lock. Through one, a host could choose whom we look up on the WAN.
    pub fn covers(&self, time: Nanos) -> bool {
        time > self.since
            && self
                .ports
                .iter()
                .all(|(name, locked)| links::index_of(name).is_none_or(|index| Some(index) == *locked))
    }
}

pub fn key(net: &IpNet) -> prefix {
    let (length, ipv6) = (32 + u32::from(net.prefix_len()), net.addr().is_ipv6().into());
    prefix { length, ipv6, address: words(net.network()) }
}

/// Leaves a table with just these entries.
fn fill<K: Plain, V: Plain>(table: &Table<K, V>, wanted: Vec<(K, V)>) -> Result<()> {
    let kept = BTreeSet::from_iter(wanted.iter().map(|(key, _)| bytes(key)));
    table
        .keys()
        .iter()
        .filter(|key| !kept.contains(bytes(*key)))
        .try_for_each(|key| table.remove(key).map(drop))?;
    wanted.iter().try_for_each(|(key, value)| table.set(key, value))
}

impl Programs {
    pub fn load() -> Result<Self> {
        let mut storage = MaybeUninit::uninit();
        let loaded = skeleton::LockSkelBuilder::default().open(&mut storage)?.load().context(REFUSED)?;
        let (programs, maps) = (&loaded.progs, &loaded.maps);
        let first = settings { admitted: u32::MAX, ..settings::default() };
        Ok(Self {
            wan: programs.vpnguard_wan.as_fd().try_clone_to_owned()?,
            lan: programs.vpnguard_lan.as_fd().try_clone_to_owned()?,
            tun: programs.vpnguard_tun.as_fd().try_clone_to_owned()?,
            settings: Mutex::new((first, Table::new(own(&maps.settings)?)?)),
            roles: Table::new(own(&maps.roles)?)?,
            guests: Table::new(own(&maps.guests)?)?,
            lans: Table::new(own(&maps.lans)?)?,
            callers: Table::new(own(&maps.callers)?)?,
            dhcp_servers: Table::new(own(&maps.dhcp_servers)?)?,
            loads: Table::new(own(&maps.loads)?)?,
            refusals: Table::new(own(&maps.refusals)?)?,
            drafts: own(&maps.drafts)?,
            guarded: Mutex::default(),
            owners: Table::new(own(&maps.owners)?)?,
            tallies: Table::new(own(&maps.tallies)?)?,
            demands: Table::new(own(&maps.demands)?)?,
            caps: Table::new(own(&maps.caps)?)?,
        })
    }

    pub fn change(&self, change: impl FnOnce(&mut settings)) -> Result<()> {
        let (settings, table) = &mut *lock(&self.settings);
        change(settings);
        table.set(&0, settings)
    }

    /// These sockets alone have the role from now on.
    pub fn enrol<'a>(&self, given: role, sockets: impl Iterator<Item = BorrowedFd<'a>>) -> Result<()> {
        let cookies = sockets.map(socket_cookie).collect::<Result<Vec<_>, _>>()?;
        cookies.iter().try_for_each(|cookie| self.roles.set(cookie, &given))?;
        let mut stale =
            self.roles.entries()?.filter(|(cookie, has)| *has == given && !cookies.contains(cookie));
        stale.try_for_each(|(cookie, _)| self.roles.remove(&cookie).map(drop))
    }

    pub fn set_guests(&self, interfaces: impl Iterator<Item = u32>) -> Result<()> {
        fill(&self.guests, interfaces.map(|index| (index, 0)).collect())
    }

    /// Tells the programs what the options say of these interfaces, and of who may speak to the gateway itself.
    pub fn describe<'a>(
        &self,
        gateway: &Gateway,
        [wan, backup]: [Option<&Device>; 2],
        lans: impl Iterator<Item = &'a Device>,
        tun: Option<&Device>,
    ) -> Result<()> {
        self.change(|settings| {
            (settings.tun, settings.mark) = (tun.map_or(0, |device| device.index), INSIDE_MARK);
            (settings.relay, settings.shared) = (gateway.relay.into(), gateway.wan.is_shared().into());
            settings.link_header = match gateway.wan.pppoe {
                Some(_) => link_header::PPPOE.0,
                None if wan.is_none_or(Device::is_ethernet) => link_header::ETHERNET.0,
                None => 0,
            };
            settings.backup = backup.map_or(0, |device| device.index);
            settings.backup_header =
                if backup.is_some_and(Device::is_ethernet) { link_header::ETHERNET.0 } else { 0 };
        })?;
        let link = |device: &Device| {
            let has_dhcp =
                gateway.lan.all().any(|link| link.name.as_str() == device.name && link.dhcp.is_on());
            (device.index, lan_link { is_ethernet: device.is_ethernet().into(), has_dhcp: has_dhcp.into() })
        };
        fill(&self.lans, lans.map(link).collect())?;
        let management = &gateway.management;
        let admins = management.admins.iter().map(|admins| (key(&admins.0), caller::ADMIN));
        let gateways = management.sites.values().filter(|site| !management.is_admin(site.0));
        fill(
            &self.callers,
            admins.chain(gateways.map(|site| (key(&site.0.into()), caller::GATEWAY))).collect(),
        )?;
        fill(&self.dhcp_servers, gateway.dhcp_servers().map(|server| (words(server)[0], 0)).collect())
    }

    /// What has come from the LAN and the tunnels.
    pub fn load_inside(&self) -> load {
        self.loads.get_all(&0).into_iter().flatten().fold(load::default(), |sum, one| load {
            packets: sum.packets + one.packets,
            refused: sum.refused + one.refused,
            shed: sum.shed + one.shed,
        })
    }

    /// How many frames were kept off the WAN.
    pub fn refusals(&self) -> u64 {
        self.refusals.get_all(&0).into_iter().flatten().sum()
    }

    /// `take` gets each draft and its frame, and says whether it wants more for now.
    pub fn drafts<'a>(&self, mut take: impl FnMut(draft, &[u8]) -> bool + 'a) -> Result<RingBuffer<'a>> {
        let mut builder = RingBufferBuilder::new();
        builder.add(&self.drafts, move |bytes| {
            let draft: draft = value(bytes);
            if take(draft, &bytes[size_of::<draft>()..][..draft.length as usize]) { 0 } else { -1 }
        })?;
        Ok(builder.build()?)
    }

    /// It is readable while drafts wait.
    pub fn drafts_fd(&self) -> BorrowedFd<'_> {
        self.drafts.as_fd()
    }
}

fn own(map: &libbpf_rs::MapMut) -> Result<MapHandle> {
    Ok(map.try_into()?)
}
