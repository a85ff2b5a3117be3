//! The thread that reads the LAN's packets and queues them. All LAN-driven outbound work is here.

use super::mailbox::Inbox;
use std::os::fd::AsFd;
use std::{collections::BTreeMap, fs::File, io::ErrorKind, io::Read, sync::Arc, thread::Thread};
use vpnguard_core::selectors::{Owner, Owners, Selectors, Slot};
use vpnguard_core::{LAN_MTU, counters::LanStrays, ip::Packet, offload, outbound::Outbound};
use vpnguard_sys::wait;

/// Bytes read between top-ups, so that a flood cannot starve the pacer's ring.
const BATCH: usize = 128 << 10;

pub enum Command {
    Add(Slot, Box<Outbound>),
    Remove(Slot),
    Selectors(Slot, Option<Selectors>),
    Owners(Owners),
    Pulse(std::sync::mpsc::Sender<()>),
}

#[derive(Default)]
struct Lanes {
    lanes: BTreeMap<Slot, Outbound>,
    owners: Owners,
}

impl Lanes {
    fn obey(&mut self, command: Command) {
        match command {
            Command::Add(slot, lane) => drop(self.lanes.insert(slot, *lane)),
            Command::Remove(slot) => drop(self.lanes.remove(&slot)),
            Command::Selectors(slot, selectors) => {
                self.lanes.entry(slot).and_modify(|lane| lane.selectors = selectors);
            }
            Command::Owners(owners) => self.owners = owners,
            Command::Pulse(pulse) => drop(pulse),
        }
    }

    fn lane_for(&mut self, packet: Packet) -> Option<&mut Outbound> {
        let (source, destination) = packet.addresses();
        match self.owners.of(destination)? {
            Owner::Peer(slot) if self.owners.is_behind_us(source, slot) => self.lanes.get_mut(&slot),
            _ => None,
        }
    }
}

pub fn run(tun: Arc<File>, inbox: Inbox<Command>, strays: Arc<LanStrays>, pacer: Thread) {
    let (mut lanes, mut frame, mut timeout) = (Lanes::default(), vec![0; offload::MAX_FRAME], None);
    loop {
        let [rang, _] = wait::readable([Some(inbox.fd()), Some(tun.as_fd())], timeout);
        inbox.take(rang).for_each(|command| lanes.obey(command));
        let mut taken = 0;
        while taken < BATCH {
            let length = match (&*tun).read(&mut frame) {
                Ok(length) => length,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                Err(error) => super::lost_device(&error),
            };
            taken += length.max(LAN_MTU);
            let split = offload::split(&mut frame[..length], &mut |packet| match lanes.lane_for(packet) {
                _ if packet.bytes().len() > LAN_MTU => strays.dropped_malformed.add(1),
                Some(lane) => lane.offer(packet),
                None => strays.dropped_selector.add(1),
            });
            strays.dropped_malformed.add(usize::from(split.is_none()));
        }
        timeout = lanes.lanes.values_mut().filter_map(Outbound::top_up).min();
        if lanes.lanes.values().any(|lane| !lane.is_padded()) {
            pacer.unpark();
        }
    }
}
