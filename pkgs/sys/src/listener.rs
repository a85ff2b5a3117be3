//! A socket that gets a copy of each frame that passes an interface.

use crate::{checked, set_option};
use socket2::{Domain, Socket, Type};
use std::{io, io::IoSliceMut, mem::zeroed, os::fd::AsFd, os::fd::AsRawFd, os::fd::BorrowedFd};

const BUFFER: libc::c_int = 32 << 20;

pub struct Listener(Socket);

#[derive(Default)]
pub struct Heard {
    /// It may be more than the buffer took.
    pub length: usize,
    /// In nanoseconds since 1970.
    pub time: u64,
    /// A VLAN tag that the kernel held beside the frame: its type, and then its value.
    pub tag: u32,
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    pub fn open(interface: u32) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, BUFFER)?;
        set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 1)?;
        set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_AUXDATA, 1)?;
        // SAFETY: zeroes are valid for it.
        let mut at: libc::sockaddr_ll = unsafe { zeroed() };
        (at.sll_family, at.sll_protocol, at.sll_ifindex) =
            (libc::AF_PACKET as _, (libc::ETH_P_ALL as u16).to_be(), interface as _);
        // SAFETY: the pointer and the length are those of `at`.
        checked(unsafe { libc::bind(socket.as_raw_fd(), (&raw const at).cast(), size_of_val(&at) as _) })?;
        Ok(Self(socket))
    }

    /// It never waits.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<Heard> {
        let (mut control, mut part, mut heard) = ([0_u64; 16], IoSliceMut::new(buffer), Heard::default());
        // SAFETY: the message points at memory that outlives the call, and an IoSliceMut is an iovec. The kernel has
        // written each header that the macros find, and a value of the type that the header names.
        unsafe {
            let mut message: libc::msghdr = zeroed();
            (message.msg_iov, message.msg_iovlen) = ((&raw mut part).cast(), 1);
            (message.msg_control, message.msg_controllen) =
                ((&raw mut control).cast(), size_of_val(&control) as _);
            heard.length =
                checked(libc::recvmsg(self.0.as_raw_fd(), &mut message, libc::MSG_TRUNC))? as usize;
            let mut header = libc::CMSG_FIRSTHDR(&message);
            while !header.is_null() {
                match ((*header).cmsg_level, (*header).cmsg_type) {
                    (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                        let time = libc::CMSG_DATA(header).cast::<libc::timespec>().read_unaligned();
                        heard.time = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
                    }
                    (libc::SOL_PACKET, libc::PACKET_AUXDATA) => {
                        let more = libc::CMSG_DATA(header).cast::<libc::tpacket_auxdata>().read_unaligned();
                        heard.tag = u32::from(more.tp_vlan_tpid) << 16 | u32::from(more.tp_vlan_tci);
                    }
                    _ => {}
                }
                header = libc::CMSG_NXTHDR(&message, header);
            }
        }
        Ok(heard)
    }

    /// The frames that found no room, since the last call.
    pub fn dropped(&self) -> io::Result<u32> {
        let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let (socket, mut size) = (self.0.as_raw_fd(), size_of_val(&counts) as libc::socklen_t);
        // SAFETY: the pointer and the length are those of `counts`.
        checked(unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_PACKET,
                libc::PACKET_STATISTICS,
                (&raw mut counts).cast(),
                &mut size,
            )
        })?;
        Ok(counts.tp_drops)
    }
}
