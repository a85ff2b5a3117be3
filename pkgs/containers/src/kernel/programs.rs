//! Loading the container host's programs. Each one's section says where it goes.

use crate::generated::skeleton;
use crate::generated::types::{
    address, backends, caller, container, facts, fence, membership, node, page, peer, ports, publication,
    rules, service, settings, talks,
};
use anyhow::{Context, Result, bail};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapHandle, MapType, libbpf_sys as sys};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fs::File, io, io::ErrorKind, mem::MaybeUninit, path::Path};
use vpnguard_bpf::{Link, Table};

/// The layout of the pinned maps.
const VERSION: &str = "v1";
/// From include/uapi/linux/bpf_cgroup_syscall.h, in kernel/patches.
const PROGRAM_TYPE: u32 = 62;
const FIRST_HOOK: u32 = 0x1000;
/// Of `netns` in the context of `socket`, which the last patch adds.
const NEWEST_FIELD: i16 = 52;
#[rustfmt::skip]
const CALLS: [&str; 20] = [
    "socket", "socketpair", "bind", "listen", "connect", "accept", "getsockname", "getpeername", "sendmsg", "recvmsg",
    "ioctl", "uname", "sethostname", "setdomainname", "open", "source", "setsockopt", "getsockopt", "cmsg", "alias",
];

const FOR_CLUSTERS: [&str; 5] =
    ["vg_bound", "vg_datagram", "vg_guard_through", "vg_shortcut4", "vg_shortcut6"];

fn system_call_hook(section: &str) -> Option<u32> {
    let (call, phase) = section.strip_prefix("cgroup_syscall/")?.split_once('/')?;
    Some(FIRST_HOOK + 2 * CALLS.iter().position(|&name| name == call)? as u32 + u32::from(phase == "exit"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Cgroup(u32),
    /// With its kind of attachment.
    Kernel(u32),
    Lookup,
    Netfilter {
        family: u32,
        hook: u32,
    },
    Iterator,
}

pub struct Program {
    /// Its section, and for netfilter the family.
    pub hook: String,
    /// Unique, and fit for a pin.
    pub name: String,
    pub target: Target,
    pub fd: OwnedFd,
}

impl Program {
    /// `on` is the cgroup, or for an iterator its map if it has one.
    pub fn attach(&self, on: Option<BorrowedFd>) -> io::Result<Link> {
        let program = self.fd.as_fd();
        match self.target {
            Target::Cgroup(kind) => Link::on(program, on, kind),
            Target::Kernel(kind) => Link::on(program, None, kind),
            Target::Lookup => {
                Link::on(program, Some(File::open("/proc/self/ns/net")?.as_fd()), sys::BPF_SK_LOOKUP)
            }
            // Between connection tracking and translation. The link that this replaces holds one priority.
            Target::Netfilter { family, hook } => {
                let mut attempts =
                    (-140..-130).map(|priority| Link::netfilter(program, family, hook, priority));
                let is_busy = |error: &io::Error| error.kind() == ErrorKind::ResourceBusy;
                attempts
                    .find(|link| !link.as_ref().is_err_and(is_busy))
                    .unwrap_or(Err(ErrorKind::ResourceBusy.into()))
            }
            Target::Iterator => Link::iterator(program, on),
        }
    }

    /// Whether its link can take another program.
    pub fn is_replaceable(&self) -> bool {
        matches!(self.target, Target::Cgroup(_) | Target::Lookup)
    }
}

fn targets(section: &str) -> Vec<(&'static str, Target)> {
    let both = |hook: i32| {
        let families = [("4", libc::NFPROTO_IPV4), ("6", libc::NFPROTO_IPV6)];
        families
            .map(|(suffix, family)| (suffix, Target::Netfilter { family: family as _, hook: hook as _ }))
            .into()
    };
    let only = match section {
        "netfilter/in" => return both(libc::NF_INET_LOCAL_IN),
        "netfilter/out" => return both(libc::NF_INET_LOCAL_OUT),
        "netfilter/after" => return both(libc::NF_INET_POST_ROUTING),
        "netfilter/forward" => return both(libc::NF_INET_FORWARD),
        "cgroup/connect4" => Target::Cgroup(sys::BPF_CGROUP_INET4_CONNECT),
        "cgroup/connect6" => Target::Cgroup(sys::BPF_CGROUP_INET6_CONNECT),
        "cgroup/bind4" => Target::Cgroup(sys::BPF_CGROUP_INET4_BIND),
        "cgroup/bind6" => Target::Cgroup(sys::BPF_CGROUP_INET6_BIND),
        "sk_lookup" => Target::Lookup,
        _ if section.starts_with("lsm/") => Target::Kernel(sys::BPF_LSM_MAC),
        _ if section.starts_with("fentry/") => Target::Kernel(sys::BPF_TRACE_FENTRY),
        _ => system_call_hook(section).map_or(Target::Iterator, Target::Cgroup),
    };
    vec![("", only)]
}

pub struct Tables {
    pub containers: Table<u32, container>,
    pub cgroups: Table<u64, u32>,
    pub members: Table<membership, u32>,
    pub policies: Table<u64, rules>,
    pub callers: Table<u32, caller>,
    pub nodes: Table<u32, node>,
    pub node_numbers: Table<address, u32>,
    pub ports: Table<u32, ports>,
    pub services: Table<service, backends>,
    pub facts: Table<u32, facts>,
    pub published: Table<publication, u32>,
    pub node_ports: Table<u32, u64>,
    pub accounts: Table<u64, u64>,
    pub fences: Table<u32, fence>,
    pub talks: Table<u32, talks>,
    pub peers: Table<peer, u32>,
}

fn pin(folder: &Path, name: &str) -> std::path::PathBuf {
    folder.join(format!("{name}-{VERSION}"))
}

impl Tables {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            containers: Self::records(folder)?.context("the containers' records are not pinned")?,
            cgroups: Table::open(&pin(folder, "cgroups"))?,
            members: Table::open(&pin(folder, "members"))?,
            policies: Table::open(&pin(folder, "policies"))?,
            callers: Table::open(&pin(folder, "callers"))?,
            nodes: Table::open(&pin(folder, "nodes"))?,
            node_numbers: Table::open(&pin(folder, "node_numbers"))?,
            ports: Table::open(&pin(folder, "ports"))?,
            services: Table::open(&pin(folder, "services"))?,
            facts: Table::open(&pin(folder, "facts"))?,
            published: Table::open(&pin(folder, "published"))?,
            node_ports: Table::open(&pin(folder, "node_ports"))?,
            accounts: Table::open(&pin(folder, "accounts"))?,
            fences: Table::open(&pin(folder, "fences"))?,
            talks: Table::open(&pin(folder, "talks"))?,
            peers: Table::open(&pin(folder, "peers"))?,
        })
    }

    pub fn note(&self, change: impl FnOnce(&mut facts)) -> Result<()> {
        let mut known = self.facts.get(&0)?.unwrap_or_default();
        change(&mut known);
        self.facts.set(&0, &known)
    }

    /// What an earlier agent has left.
    pub fn records(folder: &Path) -> Result<Option<Table<u32, container>>> {
        let path = pin(folder, "containers");
        path.exists().then(|| Table::open(&path)).transpose()
    }
}

/// Goes on with the maps that are pinned in `folder`, and pins those that are not.
pub fn load(folder: &Path, settings: settings, policies: u32) -> Result<Vec<Program>> {
    let mut storage = MaybeUninit::uninit();
    let mut open = skeleton::ContainersSkelBuilder::default().open(&mut storage)?;
    open.maps.rodata_data.as_mut().context("the programs have no settings")?.settings = settings;
    let maps = &mut open.maps;
    maps.containers.set_max_entries(settings.slots)?;
    maps.members.set_max_entries(settings.slots)?;
    maps.cgroups.set_max_entries(2 * settings.slots)?;
    maps.policies.set_max_entries(policies)?;
    maps.fences.set_max_entries(settings.slots)?;
    maps.talks.set_max_entries(settings.slots)?;
    let (nodes, shared_slots) =
        if settings.node == 0 { (1, 1) } else { (settings.slots >> settings.node_bits, settings.slots) };
    maps.nodes.set_max_entries(nodes)?;
    maps.node_numbers.set_max_entries(4 * nodes)?;
    maps.ports.set_max_entries(shared_slots)?;
    maps.heard.set_max_entries(4 * shared_slots)?;
    maps.nodes.set_pin_path(pin(folder, "nodes"))?;
    maps.node_numbers.set_pin_path(pin(folder, "node_numbers"))?;
    maps.ports.set_pin_path(pin(folder, "ports"))?;
    maps.heard.set_pin_path(pin(folder, "heard"))?;
    maps.containers.set_pin_path(pin(folder, "containers"))?;
    maps.members.set_pin_path(pin(folder, "members"))?;
    maps.cgroups.set_pin_path(pin(folder, "cgroups"))?;
    maps.policies.set_pin_path(pin(folder, "policies"))?;
    maps.callers.set_pin_path(pin(folder, "callers"))?;
    maps.services.set_pin_path(pin(folder, "services"))?;
    maps.dials.set_pin_path(pin(folder, "dials"))?;
    maps.notes.set_pin_path(pin(folder, "notes"))?;
    maps.serial.set_pin_path(pin(folder, "serial"))?;
    maps.facts.set_pin_path(pin(folder, "facts"))?;
    maps.published.set_pin_path(pin(folder, "published"))?;
    maps.node_ports.set_pin_path(pin(folder, "node_ports"))?;
    maps.affinities.set_max_entries(if settings.has_pods == 0 { 1 } else { 1 << 16 })?;
    if settings.has_pods != 0 {
        maps.affinities.set_pin_path(pin(folder, "affinities"))?;
    }
    maps.accounts.set_pin_path(pin(folder, "accounts"))?;
    maps.tracked.set_pin_path(pin(folder, "tracked"))?;
    maps.fences.set_pin_path(pin(folder, "fences"))?;
    maps.talks.set_pin_path(pin(folder, "talks"))?;
    maps.peers.set_pin_path(pin(folder, "peers"))?;
    for mut program in open.open_object_mut().progs_mut() {
        program.set_autoload(settings.node != 0 || !FOR_CLUSTERS.iter().any(|name| program.name() == *name));
        let section = program.section().to_string_lossy();
        let (kind, hook) = match system_call_hook(&section) {
            Some(hook) => (PROGRAM_TYPE, hook),
            None if section.starts_with("netfilter/") => (sys::BPF_PROG_TYPE_NETFILTER, sys::BPF_NETFILTER),
            None => continue,
        };
        vpnguard_bpf::set_kind(&mut program, kind, hook);
    }
    let loaded =
        open.load().context("the kernel refused the programs; it needs the options in kernel/config")?;
    let mut programs = Vec::new();
    for program in loaded.object().progs().filter(|program| program.autoload()) {
        let (name, section) = (program.name().to_string_lossy(), program.section().to_string_lossy());
        for (suffix, target) in targets(&section) {
            let fd = program.as_fd().try_clone_to_owned()?;
            programs.push(Program {
                hook: format!("{section}{suffix}"),
                name: format!("{name}{suffix}"),
                target,
                fd,
            });
        }
    }
    Ok(programs)
}

/// A map for one file of the view.
pub fn new_page() -> Result<Table<u32, page>> {
    let options =
        sys::bpf_map_create_opts { sz: size_of::<sys::bpf_map_create_opts>() as _, ..Default::default() };
    Table::new(MapHandle::create(MapType::Array, Some("vg_page"), 4, size_of::<page>() as _, 1, &options)?)
}

/// Other failures are left for the loader to explain.
pub fn require_hooks() -> Result<()> {
    // A caller with no privilege gets EPERM.
    let error = vpnguard_bpf::probe(PROGRAM_TYPE, FIRST_HOOK, NEWEST_FIELD).err();
    match error.and_then(|error| error.raw_os_error()) {
        Some(libc::EINVAL) => bail!(
            "this kernel lacks vpnguard's system call hooks; boot vpnguard-kernel, or one with all of kernel/patches"
        ),
        Some(libc::EACCES) => {
            bail!("this kernel has an earlier release's patches; reboot into this release's")
        }
        _ => Ok(()),
    }
}
