//! Sockets for the audit, which sets the header fields that a gateway must hide.

use crate::{checked, set_option};
use socket2::{Domain, SockFilter, Socket, Type};
use std::{io, net::UdpSocket, os::fd::AsFd, os::fd::AsRawFd};

/// What each frame of a `port` starts with: its offload state, where zeroes mean none.
pub const FRAME_PREFIX: usize = 10;

#[derive(Clone, Copy)]
pub struct Fields {
    /// DS and ECN.
    pub class: u8,
    pub ttl: u8,
    pub dont_fragment: bool,
    pub flow_label: bool,
}

pub fn set_fields(socket: &UdpSocket, fields: Fields) -> io::Result<()> {
    let (class, ttl) = (fields.class.into(), fields.ttl.into());
    let discover = if fields.dont_fragment { libc::IP_PMTUDISC_DO } else { libc::IP_PMTUDISC_DONT };
    let (level, options): (_, &[(_, libc::c_int)]) = if socket.local_addr()?.is_ipv6() {
        let label = (libc::IPV6_AUTOFLOWLABEL, fields.flow_label.into());
        (libc::SOL_IPV6, &[(libc::IPV6_TCLASS, class), (libc::IPV6_UNICAST_HOPS, ttl), label])
    } else {
        (libc::SOL_IP, &[(libc::IP_TOS, class), (libc::IP_TTL, ttl), (libc::IP_MTU_DISCOVER, discover)])
    };
    options.iter().try_for_each(|&(name, value)| set_option(socket.as_fd(), level, name, value))
}

/// Reads every frame that comes in on an interface, and writes frames to it.
pub fn port(interface: &str) -> io::Result<Socket> {
    const PACKET_VNET_HDR: libc::c_int = 15;
    let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
    let index = rustix::net::netdevice::name_to_index(&socket, interface)? as libc::c_int;
    let (mr_type, mr_address) = (libc::PACKET_MR_PROMISC as _, [0; 8]);
    let everything = libc::packet_mreq { mr_ifindex: index, mr_type, mr_alen: 0, mr_address };
    set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, everything)?;
    set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, 1)?;
    set_option(socket.as_fd(), libc::SOL_PACKET, PACKET_VNET_HDR, 1)?;
    set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, 8 << 20)?;
    bind(socket, interface, libc::ETH_P_ALL as u16)
}

/// Writes frames to an interface, and reads none.
pub fn outlet(interface: &str) -> io::Result<Socket> {
    bind(Socket::new(Domain::PACKET, Type::RAW, None)?, interface, 0)
}

/// Reads the start of each UDP datagram that leaves by an interface, with its IP header, unless the 32 bits at
/// `at` in its payload are 0.
pub fn departures(interface: &str, at: u32) -> io::Result<Socket> {
    use libc::{
        BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_RET, BPF_W,
    };
    let (equals, kind) = (BPF_JMP | BPF_JEQ, (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32);
    // Each has the instructions to skip if it holds, and if not. Bit 0x20 of the first byte tells IPv6 from IPv4.
    let program = [
        (BPF_LD | BPF_W | BPF_ABS, 0, 0, kind),
        (equals, 0, 13, libc::PACKET_OUTGOING.into()),
        (BPF_LD | BPF_B | BPF_ABS, 0, 0, 0),
        (BPF_JMP | BPF_JSET, 5, 0, 0x20),
        // A later fragment has no UDP header.
        (BPF_LD | BPF_H | BPF_ABS, 0, 0, 6),
        (BPF_JMP | BPF_JSET, 9, 0, 0x1fff),
        (BPF_LDX | BPF_IMM, 0, 0, 20),
        (BPF_LD | BPF_B | BPF_ABS, 0, 0, 9),
        (BPF_JMP, 0, 0, 2),
        (BPF_LDX | BPF_IMM, 0, 0, 40),
        (BPF_LD | BPF_B | BPF_ABS, 0, 0, 6),
        (equals, 0, 3, libc::IPPROTO_UDP as u32),
        (BPF_LD | BPF_W | BPF_IND, 0, 0, 8 + at),
        (equals, 1, 0, 0),
        (BPF_RET, 0, 0, 128),
        (BPF_RET, 0, 0, 0),
    ];
    let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
    socket
        .attach_filter(&program.map(|(code, yes, no, value)| SockFilter::new(code as u16, yes, no, value)))?;
    bind(socket, interface, libc::ETH_P_ALL as u16)
}

fn bind(socket: Socket, interface: &str, protocol: u16) -> io::Result<Socket> {
    let index = rustix::net::netdevice::name_to_index(&socket, interface)? as libc::c_int;
    // SAFETY: zeroes are a valid address, and the pointer and the length are its own.
    unsafe {
        let mut address: libc::sockaddr_ll = std::mem::zeroed();
        (address.sll_family, address.sll_ifindex) = (libc::AF_PACKET as _, index);
        address.sll_protocol = protocol.to_be();
        checked(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _))?;
    }
    Ok(socket)
}
