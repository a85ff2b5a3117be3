//! System calls behind safe types. Whatever rustix does not cover is the only `unsafe` code, besides libbpf's.
#![deny(clippy::undocumented_unsafe_blocks)]

pub mod craft;
pub mod features;
pub mod frames;
pub mod listener;
pub mod memory;
pub mod mount;
pub mod process;
pub mod tun;
pub mod udp;
pub mod wait;

pub use libc::{EMSGSIZE, ENETUNREACH};

use std::{io, os::fd::AsRawFd, os::fd::BorrowedFd};

/// Turns a negative result into the error in `errno`.
fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn set_option<T>(socket: BorrowedFd, level: libc::c_int, name: libc::c_int, value: T) -> io::Result<()> {
    let (pointer, length) = ((&raw const value).cast(), size_of::<T>() as _);
    // SAFETY: the pointer and the length are those of `value`.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) }).map(drop)
}

/// Nanoseconds on `CLOCK_MONOTONIC`, which all processes of one boot share.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The number by which eBPF programs know a socket's network namespace.
pub fn network_cookie(socket: BorrowedFd) -> io::Result<u64> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (socket, mut cookie, mut size) = (socket.as_raw_fd(), 0_u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: the pointer and the length are those of `cookie`.
    checked(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, (&raw mut cookie).cast(), &mut size)
    })?;
    Ok(cookie)
}

/// The number by which eBPF programs know a socket.
pub fn socket_cookie(socket: BorrowedFd) -> io::Result<u64> {
    Ok(rustix::net::sockopt::socket_cookie(socket)?)
}

/// The bytes written to a TCP socket that its peer has yet to acknowledge.
pub fn unacknowledged(socket: BorrowedFd) -> io::Result<libc::c_int> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one int.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes)
}
