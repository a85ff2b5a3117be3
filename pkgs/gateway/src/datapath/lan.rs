//! A thread that reads the LAN's packets and queues them. All LAN-driven outbound work is here.
//!
//! The kernel spreads flows over these threads, so they share the peers' queues. No pacer takes those locks.

use super::mailbox::Inbox;
use std::{collections::BTreeMap, fs::File, io::ErrorKind, io::Read, os::fd::AsFd, sync::Arc};
use std::{net::IpAddr, sync::Mutex, thread::Thread};
use vpnguard_options::{MICROSECOND, Management, Nanos, TUN};
use vpnguard_service::{lifecycle::lock, log};
use vpnguard_sys::{now, wait};
use vpnguard_tunnel::selectors::{Owner, Owners, PeerId, Selectors};
use vpnguard_tunnel::wire::ip::Packet;
use vpnguard_tunnel::{
    LAN_MTU, counters::LanStrays, outbound::lan::Outbound, outbound::reserve::Class, wire::offload,
};

/// Bytes read between top-ups, so that a flood cannot starve the pacer's ring.
const BATCH: usize = 128 << 10;
/// While this many frames come in one nap's time, the thread naps rather than wake for each.
const CROWD: usize = 6;
const NAP: Nanos = 250 * MICROSECOND;

#[derive(Clone)]
pub enum Command {
    /// With the peer's pacer.
    Add(PeerId, Arc<Mutex<Outbound>>, Thread),
    Remove(PeerId),
    Selectors(PeerId, Option<Selectors>),
    Owners(Owners),
    /// The gateway's own addresses on the LAN.
    Own(Vec<IpAddr>),
    Management(Management),
    Pulse(flume::Sender<()>),
}

struct Lane {
    outbound: Arc<Mutex<Outbound>>,
    pacer: Thread,
    is_busy: bool,
}

#[derive(Default)]
struct Lanes {
    lanes: BTreeMap<PeerId, Lane>,
    /// Those in which packets of this thread's may wait. Idle peers cost nothing.
    busy: Vec<PeerId>,
    owners: Owners,
    own: Vec<IpAddr>,
    management: Management,
}

impl Lanes {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Add(peer_id, outbound, pacer) => {
                self.busy.retain(|&busy| busy != peer_id);
                self.lanes.insert(peer_id, Lane { outbound, pacer, is_busy: false });
                self.busy.reserve(self.lanes.len());
            }
            Command::Remove(peer_id) => drop(self.lanes.remove(&peer_id)),
            Command::Selectors(peer_id, selectors) => {
                self.lanes.entry(peer_id).and_modify(|lane| lock(&lane.outbound).selectors = selectors);
            }
            Command::Owners(owners) => self.owners = owners,
            Command::Own(own) => self.own = own,
            Command::Management(management) => self.management = management,
            Command::Pulse(pulse) => drop(pulse),
        }
    }

    /// `None` if it is for no peer.
    fn offer(&mut self, packet: Packet) -> Option<()> {
        let (source, destination) = packet.addresses();
        let Owner::Peer(peer_id) = self.owners.of(destination)? else { return None };
        let lane = self.lanes.get_mut(&peer_id).filter(|_| self.owners.is_behind_us(source, peer_id))?;
        let mut outbound = lock(&lane.outbound);
        if !std::mem::replace(&mut lane.is_busy, true) {
            self.busy.push(peer_id);
            // Its mode may have changed while it was idle.
            outbound.top_up();
        }
        outbound.offer_as(packet, Class::of(&self.management, &self.own, packet));
        Some(())
    }

    /// Returns how soon to call again.
    fn top_up(&mut self) -> Option<Nanos> {
        let mut soonest = None;
        self.busy.retain(|peer_id| {
            let Some(lane) = self.lanes.get_mut(peer_id) else { return false };
            let mut outbound = lock(&lane.outbound);
            let again = outbound.top_up();
            if !outbound.is_padded() {
                lane.pacer.unpark();
            }
            (soonest, lane.is_busy) = (soonest.into_iter().chain(again).min(), again.is_some());
            lane.is_busy
        });
        soonest
    }
}

pub fn run(tun: Arc<File>, inbox: Inbox<Command>, strays: Arc<LanStrays>) {
    let (mut lanes, mut frame, mut timeout) = (Lanes::default(), vec![0; offload::MAX_FRAME], None);
    let (mut naps, mut since, mut frames) = (false, 0, 0);
    loop {
        let [rang, _] = match naps {
            true => wait::readable([Some(inbox.fd()), None], Some(NAP)),
            false => wait::readable([Some(inbox.fd()), Some(tun.as_fd())], timeout),
        };
        let woke = now();
        if woke > since + NAP {
            (since, frames) = (woke, 0);
        }
        // Only then, since this thread could hold the inbox's lock against one that outranks it.
        if rang {
            inbox.take(rang).for_each(|command| lanes.obey(command));
        }
        let mut taken = 0;
        while taken < BATCH {
            let length = match (&*tun).read(&mut frame) {
                Ok(length) => length,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                Err(error) => lost_device(&error),
            };
            (taken, frames) = (taken + length.max(LAN_MTU), frames + 1);
            let split = offload::split(&mut frame[..length], &mut |packet| match packet.bytes().len() {
                0..=LAN_MTU => strays.dropped_selector.add_shared(lanes.offer(packet).is_none().into()),
                _ => strays.dropped_malformed.add_shared(1),
            });
            strays.dropped_malformed.add_shared(split.is_none().into());
        }
        (timeout, naps) = (lanes.top_up(), frames >= CROWD && taken < BATCH);
    }
}

/// The TUN device was deleted under us. A restart makes a new one.
fn lost_device(error: &std::io::Error) -> ! {
    log!("error: cannot read {TUN}: {error}");
    std::process::exit(1)
}
