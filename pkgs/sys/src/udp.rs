//! WAN sockets: they receive in batches, and send with every outer header field fixed.

use crate::checked;
use libc::{c_int, cmsghdr, iovec, mmsghdr};
use socket2::{Domain, MsgHdr, Protocol, SockAddr, Socket, Type};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::{io, mem::zeroed, time::SystemTime};

const BATCH: usize = 16;
const BUFFER: c_int = 8 << 20;

/// Room for packet info, a segment size, a time, a drop count and a traffic class.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Control([u8; 160]);

impl Default for Control {
    fn default() -> Self {
        Self([0; _])
    }
}

pub struct Udp {
    socket: Socket,
    port: u16,
}

impl AsFd for Udp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Udp {
    /// Listens on the loopback device only, until `attach` names the WAN.
    pub fn bind(ipv6: bool, port: u16) -> io::Result<Self> {
        let udp = Self::new(ipv6, port)?;
        // Bound first, so that the port conflicts with another IKE daemon's on any device.
        udp.take_port(ipv6)?;
        udp.attach("lo")?;
        Ok(udp)
    }

    /// Another socket on this one's port, for another interface.
    pub fn sibling(&self) -> io::Result<Self> {
        let ipv6 = self.socket.local_addr()?.is_ipv6();
        let udp = Self::new(ipv6, self.port)?;
        let share = |on: c_int| {
            [self, &udp].iter().try_for_each(|one| one.set(libc::SOL_SOCKET, libc::SO_REUSEADDR, on))
        };
        udp.attach("lo")
            .and_then(|()| share(1))
            .and_then(|()| udp.take_port(ipv6))
            .and_then(|()| share(0))?;
        Ok(udp)
    }

    /// One of a group that shares the port. `attach` would take it out of the group.
    pub fn bind_shared(ipv6: bool, port: u16, interface: &str) -> io::Result<Self> {
        let udp = Self::new(ipv6, port)?;
        udp.set(libc::SOL_SOCKET, libc::SO_REUSEPORT, 1)?;
        udp.attach(interface)?;
        udp.take_port(ipv6)?;
        Ok(udp)
    }

    /// Gives a datagram that starts with one of these words to the group's socket of that index, and others to the first.
    pub fn steer(&self, words: impl Iterator<Item = (u32, u32)>) -> io::Result<()> {
        use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
        let step = |code: u32, jt: usize, k| libc::sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
        let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
        let mut words = Vec::from_iter(words.filter(|&(_, index)| index != 0));
        words.sort_by_key(|&(_, index)| index);
        // A program has 4096 steps at most, so as many words as a jump can span share one answer.
        for run in words.chunk_by(|one, next| one.1 == next.1).flat_map(|same| same.chunks(u8::MAX.into())) {
            steps.extend(
                run.iter().enumerate().map(|(at, (word, _))| step(BPF_JMP | BPF_JEQ, run.len() - at, *word)),
            );
            steps.extend([step(BPF_JMP | BPF_JA, 0, 1), step(BPF_RET, 0, run[0].1)]);
        }
        steps.push(step(BPF_RET, 0, 0));
        let len = steps.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
        self.set(
            libc::SOL_SOCKET,
            libc::SO_ATTACH_REUSEPORT_CBPF,
            libc::sock_fprog { len, filter: steps.as_mut_ptr() },
        )
    }

    pub fn is_on(&self, interface: &str) -> bool {
        self.socket.device().is_ok_and(|name| name.as_deref() == Some(interface.as_bytes()))
    }

    /// Becomes the other socket, in one step, so that a thread that sends needs no lock.
    pub fn replace(&self, other: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are ours, and this one stays open.
        checked(unsafe { libc::dup3(other.socket.as_raw_fd(), self.socket.as_raw_fd(), libc::O_CLOEXEC) })
            .map(drop)
    }

    fn take_port(&self, ipv6: bool) -> io::Result<()> {
        let any: IpAddr = if ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        self.socket.bind(&SocketAddr::new(any, self.port).into())
    }

    fn new(ipv6: bool, port: u16) -> io::Result<Self> {
        let socket =
            Socket::new(if ipv6 { Domain::IPV6 } else { Domain::IPV4 }, Type::DGRAM.nonblocking(), None)?;
        let udp = Self { socket, port };
        // "Probe" ignores path MTU reports, and sets DF. With DF, an unconnected socket's IP ID is 0,
        // where it would otherwise come from a counter that LAN traffic can advance.
        let fixed: &[_] = if ipv6 {
            &[
                (libc::IPV6_V6ONLY, 1),
                (libc::IPV6_RECVPKTINFO, 1),
                (libc::IPV6_RECVTCLASS, 1),
                (libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE),
                (libc::IPV6_DONTFRAG, 1),
                (libc::IPV6_UNICAST_HOPS, 64),
                (libc::IPV6_AUTOFLOWLABEL, 0),
            ]
        } else {
            &[
                (libc::IP_PKTINFO, 1),
                (libc::IP_RECVTOS, 1),
                (libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE),
                (libc::IP_TTL, 64),
            ]
        };
        for &(name, value) in fixed {
            udp.set(if ipv6 { libc::SOL_IPV6 } else { libc::SOL_IP }, name, value)?;
        }
        udp.set(libc::SOL_UDP, libc::UDP_GRO, 1)?;
        udp.set(libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 1)?;
        udp.set(libc::SOL_SOCKET, libc::SO_RXQ_OVFL, 1)?;
        udp.set(libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, BUFFER)?;
        Ok(udp)
    }

    /// A raw socket for "packet too big" messages. The UDP sockets' own error queues would let any such
    /// message fail the next send.
    pub fn for_icmp(ipv6: bool) -> io::Result<Self> {
        /// `ICMP_FILTER` and `ICMPV6_FILTER`. A set bit blocks a type.
        const FILTER: c_int = 1;
        let (domain, protocol) =
            if ipv6 { (Domain::IPV6, Protocol::ICMPV6) } else { (Domain::IPV4, Protocol::ICMPV4) };
        let raw = Self { socket: Socket::new(domain, Type::RAW.nonblocking(), Some(protocol))?, port: 0 };
        if ipv6 {
            raw.set(libc::SOL_ICMPV6, FILTER, [!(1_u32 << 2), !0, !0, !0, !0, !0, !0, !0])?;
        } else {
            raw.set(libc::SOL_RAW, FILTER, !(1_u32 << 3))?;
        }
        raw.set(libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 1)?;
        raw.attach("lo")?;
        Ok(raw)
    }

    /// Sends and receives on this interface alone, whatever the routes say.
    pub fn attach(&self, interface: &str) -> io::Result<()> {
        self.socket.bind_device(Some(interface.as_bytes()))
    }

    fn set<T>(&self, level: c_int, name: c_int, value: T) -> io::Result<()> {
        crate::set_option(self.as_fd(), level, name, value)
    }

    pub fn send(&self, from: IpAddr, to: SocketAddr, bytes: &[u8]) -> io::Result<()> {
        let (mut control, mut used) = (Control::default(), 0);
        match from {
            IpAddr::V4(address) => {
                let ipi_spec_dst = libc::in_addr { s_addr: u32::from_ne_bytes(address.octets()) };
                let info =
                    libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: libc::in_addr { s_addr: 0 } };
                control.push(&mut used, libc::SOL_IP, libc::IP_PKTINFO, info);
            }
            IpAddr::V6(address) => {
                let info = libc::in6_pktinfo {
                    ipi6_addr: libc::in6_addr { s6_addr: address.octets() },
                    ipi6_ifindex: 0,
                };
                control.push(&mut used, libc::SOL_IPV6, libc::IPV6_PKTINFO, info);
            }
        }
        let (to, parts) = (SockAddr::from(to), [io::IoSlice::new(bytes)]);
        let message = MsgHdr::new().with_addr(&to).with_buffers(&parts).with_control(&control.0[..used]);
        self.socket.sendmsg(&message, 0).map(drop)
    }

    /// Whether so much waits that the kernel may soon drop datagrams. Its count of drops includes bad checksums.
    pub fn is_crowded(&self) -> bool {
        let (mut usage, mut size) = ([0_u32; 2], 8);
        // SAFETY: the pointer and the length are those of `usage`, which gets the bytes in use and the limit.
        unsafe {
            libc::getsockopt(
                self.socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_MEMINFO,
                usage.as_mut_ptr().cast(),
                &mut size,
            )
        };
        usage[0] > usage[1] / 2
    }

    /// Fills the batch with what has arrived, without waiting, and returns whether there may be more.
    /// None of it arrived before `since`, which bounds the harm of a step in the wall clock.
    pub fn receive(&self, batch: &mut Batch, since: u64) -> bool {
        // SAFETY: zeroes are valid for all three.
        let (mut names, mut parts, mut messages): (
            [libc::sockaddr_in6; BATCH],
            [iovec; BATCH],
            [mmsghdr; BATCH],
        ) = unsafe { zeroed() };
        let mut controls = [Control::default(); BATCH];
        let buffers =
            names.iter_mut().zip(&mut parts).zip(&mut controls).zip(batch.storage.chunks_mut(MESSAGE));
        for (message, (((name, part), control), buffer)) in messages.iter_mut().zip(buffers) {
            *part = iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
            let header = &mut message.msg_hdr;
            (header.msg_namelen, header.msg_name) = (size_of_val(name) as _, std::ptr::from_mut(name).cast());
            (header.msg_iov, header.msg_iovlen) = (part, 1);
            (header.msg_controllen, header.msg_control) =
                (size_of::<Control>() as _, std::ptr::from_mut(control).cast());
        }
        let fd = self.socket.as_raw_fd();
        // SAFETY: each message points at buffers of the stated sizes that outlive the call.
        let count = unsafe { libc::recvmmsg(fd, messages.as_mut_ptr(), BATCH as _, 0, std::ptr::null_mut()) };
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let now = crate::now();
        batch.datagrams.clear();
        for (message, name) in messages.iter().zip(&names).take(count.max(0) as usize) {
            let group = self.describe(message, name);
            let arrived = now.saturating_sub(wall.saturating_sub(group.arrived)).max(since);
            batch.datagrams.push(Datagrams { arrived, ..group });
        }
        batch.datagrams.len() == BATCH
    }

    /// The time of arrival is left on the wall clock.
    fn describe(&self, message: &mmsghdr, name: &libc::sockaddr_in6) -> Datagrams {
        let port = u16::from_be(name.sin6_port);
        let source = match c_int::from(name.sin6_family) {
            // In a sockaddr_in, the address sits where the flow label does here.
            libc::AF_INET => SocketAddr::new(name.sin6_flowinfo.to_ne_bytes().into(), port),
            _ => SocketAddrV6::new(name.sin6_addr.s6_addr.into(), port, 0, 0).into(),
        };
        let length = message.msg_len as usize;
        let destination = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), self.port);
        let mut group = Datagrams {
            source,
            destination,
            segment: length.max(1),
            length,
            arrived: u64::MAX,
            drops: 0,
            class: 0,
        };
        // SAFETY: the kernel has filled the control buffer, and each message holds the type that it names.
        unsafe {
            let mut next = libc::CMSG_FIRSTHDR(&message.msg_hdr);
            while let Some(control) = next.as_ref() {
                let data = libc::CMSG_DATA(next);
                match (control.cmsg_level, control.cmsg_type) {
                    (libc::SOL_UDP, libc::UDP_GRO) => {
                        group.segment = data.cast::<c_int>().read().max(1) as usize
                    }
                    (libc::SOL_IP, libc::IP_PKTINFO) => {
                        let info = data.cast::<libc::in_pktinfo>().read();
                        group.destination.set_ip(info.ipi_addr.s_addr.to_ne_bytes().into());
                    }
                    (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                        group
                            .destination
                            .set_ip(data.cast::<libc::in6_pktinfo>().read().ipi6_addr.s6_addr.into());
                    }
                    (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                        let time = data.cast::<libc::timespec>().read();
                        group.arrived = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
                    }
                    (libc::SOL_SOCKET, libc::SO_RXQ_OVFL) => group.drops = data.cast::<u32>().read(),
                    (libc::SOL_IP, libc::IP_TOS) => group.class = data.read(),
                    (libc::SOL_IPV6, libc::IPV6_TCLASS) => group.class = data.cast::<c_int>().read() as u8,
                    _ => {}
                }
                next = libc::CMSG_NXTHDR(&message.msg_hdr, next);
            }
        }
        group
    }
}

impl Control {
    pub(crate) fn push<T>(&mut self, used: &mut usize, level: c_int, kind: c_int, value: T) {
        // SAFETY: the slice is bounds-checked to hold the header and the value, and it is aligned
        // because the buffer is and each message takes a whole number of words.
        unsafe {
            let space = libc::CMSG_SPACE(size_of::<T>() as _) as usize;
            let header = self.0[*used..*used + space].as_mut_ptr().cast::<cmsghdr>();
            ((*header).cmsg_level, (*header).cmsg_type) = (level, kind);
            (*header).cmsg_len = libc::CMSG_LEN(size_of::<T>() as _) as _;
            libc::CMSG_DATA(header).cast::<T>().write(value);
            *used += space;
        }
    }
}

const MESSAGE: usize = 1 << 16;

/// Datagrams from one source that arrived back to back. All but the last have `segment` bytes.
pub struct Datagrams {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub segment: usize,
    /// When the kernel took it in, on the monotonic clock.
    pub arrived: u64,
    /// How many datagrams the socket had dropped by then.
    pub drops: u32,
    /// DS and ECN.
    pub class: u8,
    length: usize,
}

pub struct Batch {
    storage: Vec<u8>,
    datagrams: Vec<Datagrams>,
}

impl Default for Batch {
    fn default() -> Self {
        Self { storage: vec![0; BATCH * MESSAGE], datagrams: Vec::with_capacity(BATCH) }
    }
}

impl Batch {
    pub fn datagrams(&mut self) -> impl Iterator<Item = (&Datagrams, &mut [u8])> {
        self.datagrams
            .iter()
            .zip(self.storage.chunks_mut(MESSAGE))
            .map(|(group, buffer)| (group, &mut buffer[..group.length]))
    }
}
