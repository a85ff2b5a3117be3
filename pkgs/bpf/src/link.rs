//! A program's attachment. Pinned, it outlives the process.

use libbpf_rs::libbpf_sys as sys;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{ffi::CString, io, os::unix::ffi::OsStrExt, path::Path};

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Native,
    Generic,
    Ingress,
    Egress,
    /// Behind the programs that only watch: they see what this one drops, and cannot delay what it passes.
    IngressLast,
    EgressLast,
}

/// What the kernel says is on an interface's XDP hook.
pub struct Xdp {
    pub program: u32,
    pub native: bool,
}

pub struct Link(OwnedFd);

/// libbpf returns a negative errno.
pub(crate) fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

pub fn program_id(program: BorrowedFd) -> Option<u32> {
    libbpf_rs::Program::id_from_fd(program).ok()
}

impl Xdp {
    pub fn on(interface: u32) -> Option<Self> {
        let mut found =
            sys::bpf_xdp_query_opts { sz: size_of::<sys::bpf_xdp_query_opts>() as _, ..Default::default() };
        // SAFETY: the options are live, and state their own size.
        checked(unsafe { sys::bpf_xdp_query(interface as _, 0, &mut found) }).ok()?;
        let program =
            [found.drv_prog_id, found.skb_prog_id, found.hw_prog_id].into_iter().find(|&id| id != 0)?;
        Some(Self { program, native: found.skb_prog_id == 0 })
    }
}

impl Link {
    /// It fails rather than replace another XDP program.
    pub fn attach(program: BorrowedFd, interface: u32, hook: Hook) -> io::Result<Self> {
        let (kind, flags) = match hook {
            Hook::Native => (sys::BPF_XDP, sys::XDP_FLAGS_DRV_MODE),
            Hook::Generic => (sys::BPF_XDP, sys::XDP_FLAGS_SKB_MODE),
            // First, since a later program may end the chain.
            Hook::Ingress => (sys::BPF_TCX_INGRESS, sys::BPF_F_BEFORE),
            Hook::Egress => (sys::BPF_TCX_EGRESS, sys::BPF_F_BEFORE),
            Hook::EgressLast => (sys::BPF_TCX_EGRESS, sys::BPF_F_AFTER),
            Hook::IngressLast => (sys::BPF_TCX_INGRESS, sys::BPF_F_AFTER),
        };
        Self::create(program, interface as _, kind, sys::bpf_link_create_opts { flags, ..Default::default() })
    }

    /// To a cgroup or a network namespace, or with no target to the whole kernel.
    pub fn on(program: BorrowedFd, target: Option<BorrowedFd>, kind: u32) -> io::Result<Self> {
        Self::create(program, target.map_or(0, |fd| fd.as_raw_fd()), kind, Default::default())
    }

    pub fn netfilter(program: BorrowedFd, family: u32, hook: u32, priority: i32) -> io::Result<Self> {
        let mut options = sys::bpf_link_create_opts::default();
        let place = &mut options.__bindgen_anon_1;
        (place.netfilter.pf, place.netfilter.hooknum, place.netfilter.priority) = (family, hook, priority);
        Self::create(program, 0, sys::BPF_NETFILTER, options)
    }

    pub fn iterator(program: BorrowedFd, map: Option<BorrowedFd>) -> io::Result<Self> {
        let (mut options, mut source) =
            (sys::bpf_link_create_opts::default(), sys::bpf_iter_link_info::default());
        if let Some(map) = map {
            source.map.map_fd = map.as_raw_fd() as _;
            (options.iter_info, options.iter_info_len) = (&raw mut source, size_of_val(&source) as _);
        }
        Self::create(program, 0, sys::BPF_TRACE_ITER, options)
    }

    /// Any pointer in `options` must be live.
    fn create(
        program: BorrowedFd,
        target: i32,
        kind: u32,
        mut options: sys::bpf_link_create_opts,
    ) -> io::Result<Self> {
        options.sz = size_of_val(&options) as _;
        // SAFETY: the options are live and state their own size, and the descriptor is new.
        unsafe {
            let link = checked(sys::bpf_link_create(program.as_raw_fd(), target, kind, &options))?;
            Ok(Self(OwnedFd::from_raw_fd(link)))
        }
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path is a live C string, and the descriptor is new.
        unsafe { Ok(Self(OwnedFd::from_raw_fd(checked(sys::bpf_obj_get(path.as_ptr()))?))) }
    }

    pub fn pin(&self, path: &Path) -> io::Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path is a live C string.
        checked(unsafe { sys::bpf_obj_pin(self.0.as_raw_fd(), path.as_ptr()) }).map(drop)
    }

    /// Each packet meets either the old program or the new one.
    pub fn replace(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: null asks for the default options.
        checked(unsafe { sys::bpf_link_update(self.0.as_raw_fd(), program.as_raw_fd(), std::ptr::null()) })
            .map(drop)
    }

    /// At once. Removing the pin alone would leave that to a kernel worker.
    pub fn detach(&self) {
        // SAFETY: it takes no pointer.
        unsafe { sys::bpf_link_detach(self.0.as_raw_fd()) };
    }

    /// The program's id, unless the link is detached or its target has gone.
    pub fn program(&self) -> Option<u32> {
        let (mut info, mut size) = (sys::bpf_link_info::default(), size_of::<sys::bpf_link_info>() as u32);
        // SAFETY: the size is that of `info`. Each kind of link has its target first in the union.
        unsafe {
            checked(sys::bpf_link_get_info_by_fd(self.0.as_raw_fd(), &mut info, &mut size)).ok()?;
            (info.__bindgen_anon_1.xdp.ifindex != 0).then_some(info.prog_id)
        }
    }
}

/// Runs a tc program once, on this frame.
pub fn run_on(program: BorrowedFd, frame: &[u8]) -> io::Result<()> {
    let mut options = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>() as _,
        data_in: frame.as_ptr().cast(),
        data_size_in: frame.len() as u32,
        ..Default::default()
    };
    // SAFETY: the options and the frame are live, and the frame is only read.
    checked(unsafe { sys::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) }).map(drop)
}
