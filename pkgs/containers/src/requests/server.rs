//! Serving netlink and DNS to containers, which take turns.
//!
//! Nothing that a caller sends says who it is. The hooks record each netlink port's container, and the
//! guard lets a packet have only its sender's address.

use super::{dns, dns::Outcome, fair::Fair, forward, forward::Workers, netlink};
use crate::generated::{MAX_REQUEST, SLOT_BITS};
use crate::kernel::records::{self, NETLINK_PORT};
use crate::{generated::types::caller, kernel::programs::Tables, state::Shared, subnets::Subnets};
use anyhow::{Context, Result};
use rustix::net::netlink::{SocketAddrNetlink, USERSOCK};
use rustix::net::{RecvFlags, SendFlags, recvfrom, sendto, sockopt};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::{os::fd::AsFd, os::fd::OwnedFd, sync::Arc, sync::atomic::Ordering::Relaxed};
use vpnguard_service::lifecycle::spawn;
use vpnguard_sys::wait;

/// Requests that one container may have waiting.
const DEPTH: usize = 256;
/// Reading is cheap and comes first, so that no request waits behind a flood in the socket.
const READS_PER_ANSWER: usize = 64;
const BUFFER: usize = 16 << 20;

enum Origin {
    /// With its real port.
    Netlink(u32, caller),
    /// With the index of the socket.
    Dns(usize, SocketAddr),
}

struct Server {
    shared: Arc<Shared>,
    tables: Tables,
    pool: Subnets,
    netlink: OwnedFd,
    dns: [UdpSocket; 2],
    workers: Workers,
}

impl Server {
    fn slot_at(&self, from: SocketAddr) -> Option<u32> {
        self.pool.number(from.ip()).filter(|&slot| slot != 0)
    }

    /// With the container's share of the workers.
    fn resolve(&self, slot: u32, query: &[u8], is_stream: bool) -> Option<(Outcome, (u64, u32))> {
        self.shared.dns_requests.fetch_add(1, Relaxed);
        let roster = self.shared.roster();
        let asker = roster.entry(slot)?;
        Some((dns::answer(&roster, asker, query, is_stream)?, (asker.network, slot)))
    }

    fn answer_datagram(self: &Arc<Self>, slot: u32, socket: usize, from: SocketAddr, query: Vec<u8>) {
        match self.resolve(slot, &query, false) {
            None => {}
            Some((Outcome::Reply(reply), _)) => drop(self.dns[socket].send_to(&reply, from)),
            Some((Outcome::Forward(onward), share)) => {
                let server = self.clone();
                self.shared.count_dropped(self.workers.start(share, move || {
                    let answer = forward::ask(&onward.servers, &onward.query, forward::over_udp);
                    let _ = server.dns[socket].send_to(&onward.finish(answer), from);
                }));
            }
        }
    }

    fn answer_stream(&self, slot: u32, stream: &TcpStream) -> Option<()> {
        // Only connections are counted against the container's limit.
        const MAX_QUERIES: usize = 16;
        forward::be_patient(stream).ok()?;
        (0..MAX_QUERIES).try_for_each(|_| {
            let query = forward::read_message(stream).ok()?;
            let reply = match self.resolve(slot, &query, true)?.0 {
                Outcome::Reply(reply) => reply,
                Outcome::Forward(onward) => {
                    let answer = forward::ask(&onward.servers, &onward.query, forward::over_tcp);
                    onward.finish(answer)
                }
            };
            forward::write_message(stream, &reply).ok()
        })
    }

    fn take_stream(self: &Arc<Self>, stream: TcpStream) -> Option<()> {
        let slot = self.slot_at(stream.peer_addr().ok()?)?;
        let (network, server) = (self.shared.roster().entry(slot)?.network, self.clone());
        let work = move || server.answer_stream(slot, &stream).unwrap_or_default();
        self.shared.count_dropped(self.workers.start((network, slot), work));
        Some(())
    }

    fn answer_netlink(&self, slot: u32, port: u32, caller: caller, request: &[u8]) -> Option<()> {
        self.shared.netlink_requests.fetch_add(1, Relaxed);
        let record = self.tables.containers.get(&slot).ok()?.filter(|record| record.zone == caller.zone)?;
        let traffic = [0, 1].map(|at| (record.received[at], record.sent[at]));
        let view = netlink::View {
            subnets: records::subnets(&record),
            number: record.number,
            mtu: self.shared.roster().options().mtu.0 as u32,
            traffic: traffic
                .map(|(received, sent)| [received.packets, sent.packets, received.bytes, sent.bytes]),
        };
        // A caller that does not read loses its answers, as it would the kernel's.
        super::netlink::answer(&view, caller.protocol, caller.port, request).iter().try_for_each(|reply| {
            sendto(&self.netlink, reply, SendFlags::empty(), &SocketAddrNetlink::new(port, 0)).map(drop).ok()
        })
    }

    /// The outer `None` means that the socket is empty.
    fn read(&self, source: usize, buffer: &mut [u8]) -> Option<Option<(u32, Origin, usize)>> {
        let Some(socket) = self.dns.get(source) else {
            let (length, _, from) = recvfrom(&self.netlink, buffer, RecvFlags::empty()).ok()?;
            let port = SocketAddrNetlink::try_from(from?).ok()?.pid();
            let caller = self.tables.callers.get(&port).ok().flatten();
            return Some(
                caller.map(|caller| (caller.zone % (1 << SLOT_BITS), Origin::Netlink(port, caller), length)),
            );
        };
        let (length, from) = socket.recv_from(buffer).ok()?;
        Some(self.slot_at(from).map(|slot| (slot, Origin::Dns(source, from), length)))
    }

    fn serve(self: &Arc<Self>) {
        let (mut queue, mut buffer) = (Fair::new(DEPTH), [0; MAX_REQUEST]);
        loop {
            let sockets = [self.dns[0].as_fd(), self.dns[1].as_fd(), self.netlink.as_fd()];
            let ready = wait::readable(sockets.map(Some), (!queue.is_empty()).then_some(0));
            for source in (0..ready.len()).filter(|&source| ready[source]) {
                for _ in 0..READS_PER_ANSWER {
                    let Some(read) = self.read(source, &mut buffer) else { break };
                    let queued = read
                        .map(|(slot, origin, length)| queue.push(slot, (origin, buffer[..length].to_vec())));
                    self.shared.count_dropped(queued == Some(true));
                }
            }
            match queue.pop() {
                Some((slot, (Origin::Netlink(port, caller), request))) => {
                    self.shared.count_dropped(self.answer_netlink(slot, port, caller, &request).is_some())
                }
                Some((slot, (Origin::Dns(socket, from), query))) => {
                    self.answer_datagram(slot, socket, from, query)
                }
                None => {}
            }
        }
    }
}

pub fn start(shared: Arc<Shared>, tables: Tables) -> Result<()> {
    let pool = shared.roster().options().pool.addresses();
    let port = shared.roster().options().dns.port;
    let taken =
        || format!("services.vpnguard.containers.dns.port = {port}: cannot listen there; choose another");
    let [ipv4, ipv6] = pool.both(0).map(|gateway| UdpSocket::bind((gateway, port)).with_context(taken));
    let (netlink, dns) = (
        vpnguard_service::watch::netlink(Some(USERSOCK), NETLINK_PORT, 0)
            .context("cannot take the netlink server's port")?,
        [ipv4?, ipv6?],
    );
    dns.iter().try_for_each(|socket| socket.set_nonblocking(true))?;
    for socket in [netlink.as_fd(), dns[0].as_fd(), dns[1].as_fd()] {
        sockopt::set_socket_recv_buffer_size_force(socket, BUFFER)?;
        sockopt::set_socket_send_buffer_size_force(socket, BUFFER)?;
    }
    let server = Arc::new(Server { shared, tables, pool, netlink, dns, workers: Workers::default() });
    for gateway in pool.both(0) {
        let (listener, server) = (TcpListener::bind((gateway, port)).with_context(taken)?, server.clone());
        spawn("dns", move || {
            listener.incoming().flatten().for_each(|stream| server.take_stream(stream).unwrap_or_default())
        });
    }
    spawn("requests", move || server.serve());
    Ok(())
}
