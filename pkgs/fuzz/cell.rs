//! A peer that has the key, and sends any cells in any order. Its reports reach a real pacer.
//!
//! The first byte picks the defences. Each cell then has a step in sequence, a step in time, and a length.
#![no_main]

use std::sync::Arc;
use vpnguard_options::{MILLISECOND, Nanos, SECOND, Subnet};
use vpnguard_tunnel::inbound::receiver::{Arrival, Inbound};
use vpnguard_tunnel::outbound::lan::{self, Meters};
use vpnguard_tunnel::outbound::pacer::{Command, Pacer, Wire};
use vpnguard_tunnel::outbound::stream::{Burst, Dimensions, Sealer};
use vpnguard_tunnel::selectors::{Owner, Owners, Selectors};
use vpnguard_tunnel::wire::esp::{self, Key};
use vpnguard_tunnel::wire::outer::{Frame, Header, Path, Port};
use vpnguard_tunnel::{ike::door::Door, voice::drafts, voice::rounds::Rounds};
use vpnguard_tunnel::{leakage::mode::Mode, outbound::turns::Timing, path::governor, path::mtu};
use vpnguard_tunnel::{path::options::Congestion, wire::icmp::TooBig, wire::offload::Joiner};

const TOP: Mode = Mode { bits_per_second: 400_000, cell_size: 600 };

const PORT: Port = Port { interface: 1, mtu: 1500, link: 14 };

struct Clock(Nanos);

impl Wire for Clock {
    fn now(&mut self) -> Nanos {
        self.0
    }

    fn sleep_until(&mut self, time: Nanos) {
        self.0 = self.0.max(time);
    }

    fn spin_until(&mut self, time: Nanos) {
        self.sleep_until(time);
    }

    fn send_frame(&mut self, _: &Frame, _: Nanos) {}

    fn noise(&mut self) -> u32 {
        0
    }

    fn send(&mut self, burst: Burst, _: Nanos) -> Result<(), i32> {
        assert!(burst.segment + 28 <= TOP.cell_size);
        Ok(())
    }
}

fn key(spi: u32) -> Key {
    Key::new(spi, &[1; 36]).unwrap()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (TooBig::read(bytes, false), TooBig::read(bytes, true));
    let _ = (Door::new(Rounds::new([0; 32])).admit([0; 4].into(), bytes, 0), drafts::asks_for(bytes, &[]));
    for frame in [0, 8].into_iter().flat_map(|segment| Frame::finished(PORT, bytes, segment)) {
        let _ = (Header::of(&frame), frame.protocol(), frame.flow());
    }
    let Some((&choice, mut rest)) = bytes.split_first() else { return };
    let mut options = vpnguard_tunnel::inbound::options::Inbound::default();
    (options.retime.enable, options.drops.amplify, options.drops.block) =
        (choice & 1 != 0, choice & 2 != 0, 4);
    options.reorder.window = 8;

    let (congestion, sizes) =
        (Congestion::default().settings(), mtu::Sizes::new([256], TOP.cell_size, SECOND));
    let path = governor::Settings { congestion, sizes, wants: options.defences().block, repair: Some(0.4) };
    let size = Dimensions {
        top: TOP,
        tick: MILLISECOND,
        queue_delay: 5 * MILLISECOND,
        padded: choice & 4 == 0,
        path,
    };
    let (_lan, stream, listener) = lan::lane(1, size, TOP, &Meters::default(), 0);
    let (mut pacer, mut handle, _) =
        Pacer::new(Timing { spin: 0, jitter: 0, turn: 0, lead: 0, cell: 0, decision: SECOND }, 0, [0; 32]);
    let address = "192.0.2.1:4500".parse().unwrap();
    handle.send(Command::Add(Box::new(stream)));
    handle.send(Command::Header(
        1,
        Some(Header { port: PORT, link: [0; 22], path: Path { local: address, remote: address } }),
    ));
    handle.send(Command::Key(1, Some(Sealer::new(key(9), true))));

    let halves = [
        ("0.0.0.0/1", Owner::Peer(1)),
        ("::/1", Owner::Peer(1)),
        ("128.0.0.0/1", Owner::Lan),
        ("8000::/1", Owner::Lan),
    ];
    let halves = halves.map(|(subnet, owner)| (Subnet(subnet.parse().unwrap()), owner));
    let all = Vec::from_iter(halves.iter().map(|(subnet, _)| subnet.0.network()..=subnet.0.broadcast()));
    let (owners, mut inbound) =
        (Owners::new(halves.to_vec()), Inbound::new(1, options.defences(), listener, Arc::default(), 0));
    let keys = [1, 2].map(|spi| {
        inbound.add(key(spi), 0, Selectors { local: all.clone(), remote: all.clone() });
        key(spi)
    });

    let (mut clock, mut joiner, mut sequences, mut delivered) = (Clock(0), Joiner::default(), [0_u64; 2], 0);
    while let [step, wait, length, tail @ ..] = rest {
        let cell;
        (cell, rest) = tail.split_at(tail.len().min((*length).into()));
        let (sa, now) = (usize::from(wait & 1), clock.0 + u64::from(wait >> 1) * MILLISECOND);
        while pacer.next_tick() <= now {
            inbound.expire(pacer.next_tick());
            pacer.step(&mut clock);
        }
        clock.sleep_until(now);
        sequences[sa] = sequences[sa].saturating_add_signed((*step as i8).into());
        let mut packet = [0; 300];
        packet[esp::HEADER..][..cell.len()].copy_from_slice(cell);
        let length = keys[sa].seal(&mut packet, cell.len(), sequences[sa], 0);
        inbound.receive(keys[sa].spi, &mut packet[..length], Arrival { at: now, ..Arrival::default() });
        while inbound.deliver(now, &owners, &mut |packet| {
            assert_eq!(owners.of(packet.addresses().0), Some(Owner::Peer(1)));
            delivered += packet.bytes().len();
            joiner.push(packet, &mut |_| {});
        }) {}
    }
    joiner.flush(&mut |_| {});
    assert!(delivered <= bytes.len());
});
