//! The thread that reads the WAN: cells are opened and delivered, IKE is passed to charon.

use super::mailbox::Inbox;
use super::sockets::{IKE_PORT, Sockets};
use std::{collections::BTreeMap, fs::File, io::Write, net::SocketAddr, sync::Arc};
use vpnguard_core::inbound::{Inbound, Verdict};
use vpnguard_core::plugin::{self, SaId};
use vpnguard_core::{
    Nanos, counters::WanStrays, ip::Packet, offload::Joiner, sas::Arrivals, selectors::Owners,
};
use vpnguard_sys::process::{self, Socket};
use vpnguard_sys::udp::{Batch, Train};
use vpnguard_sys::{now, wait};

/// What a NAT keepalive holds (RFC 3948).
const KEEPALIVE: &[u8] = &[0xff];

pub enum Command {
    Add(u32, Box<Inbound>, Arc<Arrivals>),
    Remove(u32),
    Owners(Owners),
    Pulse(std::sync::mpsc::Sender<()>),
    Charon(Option<Arc<Socket>>),
}

struct Sa {
    inbound: Inbound,
    arrivals: Arc<Arrivals>,
    source: Option<SocketAddr>,
}

struct Delivery {
    tun: Arc<File>,
    joiner: Joiner,
    strays: Arc<WanStrays>,
}

impl Delivery {
    /// `None` flushes.
    fn push(&mut self, packet: Option<Packet>) {
        let mut write =
            |frame: &[u8]| self.strays.dropped_undeliverable.add((&*self.tun).write(frame).is_err().into());
        match packet {
            Some(packet) => self.joiner.push(packet, &mut write),
            None => self.joiner.flush(&mut write),
        }
    }
}

struct Receiver {
    sas: BTreeMap<u32, Sa>,
    owners: Owners,
    charon: Option<Arc<Socket>>,
    delivery: Delivery,
    /// For charon. It is reused, so that an IKE flood allocates nothing.
    message: Vec<u8>,
}

pub fn run(tun: Arc<File>, sockets: Arc<Sockets>, inbox: Inbox<Command>, strays: Arc<WanStrays>) {
    let delivery = Delivery { tun, joiner: Joiner::default(), strays };
    let mut receiver = Receiver {
        sas: BTreeMap::new(),
        owners: Owners::default(),
        charon: None,
        delivery,
        message: Vec::new(),
    };
    let (mut batch, mut timeout) = (Batch::default(), None);
    loop {
        let fds = [Some(inbox.fd()), sockets.fd(0), sockets.fd(1), sockets.fd(2), sockets.fd(3)];
        let [rang, ready @ ..] = wait::readable(fds, timeout);
        inbox.take(rang).for_each(|command| receiver.obey(command));
        // Read first: cells that waited in the socket must not count as having been missing.
        let woke = now();
        for socket in
            sockets.0.iter().zip(ready).filter_map(|(socket, ready)| socket.as_ref().filter(|_| ready))
        {
            socket.receive(&mut batch);
            // An SA is announced before its first cell can arrive, but perhaps after we woke.
            inbox.take(false).for_each(|command| receiver.obey(command));
            let arrived = now();
            for (train, bytes) in batch.trains() {
                bytes.chunks_mut(train.segment).for_each(|datagram| receiver.take(train, datagram, arrived));
            }
        }
        timeout = receiver.expire(woke).map(|deadline| deadline.saturating_sub(now()));
        receiver.delivery.push(None);
    }
}

impl Receiver {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Add(spi, inbound, arrivals) => {
                drop(self.sas.insert(spi, Sa { inbound: *inbound, arrivals, source: None }))
            }
            Command::Remove(spi) => drop(self.sas.remove(&spi)),
            Command::Owners(owners) => self.owners = owners,
            Command::Pulse(pulse) => drop(pulse),
            Command::Charon(link) => self.charon = link,
        }
    }

    fn take(&mut self, train: &Train, datagram: &mut [u8], now: Nanos) {
        let strays = &self.delivery.strays;
        let spi = match datagram.first_chunk() {
            Some(spi) => u32::from_be_bytes(*spi),
            None => return strays.dropped_truncated.add(usize::from(datagram != KEEPALIVE)),
        };
        if spi == 0 || train.destination.port() == IKE_PORT {
            let id = SaId { spi: 0, source: train.source, destination: train.destination };
            plugin::write_event(&mut self.message, "ike", id, datagram);
            let passed =
                self.charon.as_ref().is_some_and(|link| process::send_message(link, &self.message).is_ok());
            return strays.dropped_ike.add(usize::from(!passed));
        }
        let Some(sa) = self.sas.get_mut(&spi) else { return strays.dropped_unknown_spi.add(1) };
        let verdict =
            sa.inbound.receive(datagram, now, &self.owners, &mut |packet| self.delivery.push(Some(packet)));
        if verdict != Verdict::Dropped {
            sa.arrivals.cells.add(1);
            sa.arrivals.bytes.add(datagram.len());
            sa.arrivals.last.set(now);
        }
        if verdict == Verdict::Newest
            && sa.source.replace(train.source) != sa.source
            && let Ok(mut source) = sa.arrivals.source.lock()
        {
            *source = sa.source;
        }
    }

    /// Returns the next deadline.
    fn expire(&mut self, now: Nanos) -> Option<Nanos> {
        let deadline = |sa: &mut Sa| {
            sa.inbound.expire(now, &self.owners, &mut |packet| self.delivery.push(Some(packet)));
            sa.inbound.deadline()
        };
        self.sas.values_mut().filter_map(deadline).min()
    }
}
