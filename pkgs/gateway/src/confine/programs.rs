//! The port lock's eBPF programs, and the tables through which the daemon speaks to them.

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, RingBuffer, RingBufferBuilder};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{mem::MaybeUninit, sync::Mutex};
use types::{cap, demand, draft, host, load, prefix, role, settings, tally};
use vpnguard_bpf::{Table, skeleton, value};
use vpnguard_options::Nanos;
use vpnguard_service::{lifecycle::lock, links};
use vpnguard_sys::socket_cookie;

skeleton!(cap, demand, draft, host, load, prefix, role, settings, tally);

const REFUSED: &str =
    "the kernel refused the port lock; it needs Linux 6.12, CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN";

pub struct Programs {
    pub wan: OwnedFd,
    pub lan: OwnedFd,
    pub tun: OwnedFd,
    settings: Mutex<(settings, Table<u32, settings>)>,
    roles: Table<u64, role>,
    guests: Table<u32, u32>,
    loads: Table<u32, load>,
    refusals: Table<u32, u64>,
    drafts: MapHandle,
    pub guarded: Mutex<Guarded>,
    pub owners: Table<prefix, u32>,
    pub tallies: Table<host, tally>,
    pub demands: Table<demand, u64>,
    pub caps: Table<host, cap>,
}

/// The LAN's port, as it was last locked.
#[derive(Default)]
pub struct Guarded {
    pub name: String,
    pub index: Option<u32>,
    pub since: Nanos,
}

impl Guarded {
    /// Whether no port had the LAN's name and no lock. Through one, a host could choose whom we look up on the WAN.
    pub fn covers(&self, time: Nanos) -> bool {
        time > self.since && links::index_of(&self.name).is_none_or(|index| Some(index) == self.index)
    }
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

    pub fn set_guests(&self, interfaces: &[u32]) -> Result<()> {
        let mut stale = self.guests.keys().into_iter().filter(|index| !interfaces.contains(index));
        stale.try_for_each(|index| self.guests.remove(&index).map(drop))?;
        interfaces.iter().try_for_each(|index| self.guests.set(index, &0))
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
