//! What the WAN can say to a LAN.

use crate::duplex::Duplex;
use crate::sim::{self, DEFENCES, FarEnd, PEER, Tunnel, megabits};
use std::collections::BTreeSet;
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND};
use vpnguard_tunnel::{inbound::delivery::Defences, inbound::receiver::Arrival};
use vpnguard_tunnel::{inbound::retime::Retiming, leakage::mode::Mode, outbound::pacer::Command};

const RETIMED: Defences =
    Defences { retiming: Some(Retiming { delay: 20 * MILLISECOND, interval: 30 * SECOND }), ..DEFENCES };
const AMPLIFIED: Defences = Defences { block: Some(16), ..DEFENCES };
const BOTH: Defences = Defences { block: Some(16), ..RETIMED };
/// A thousand cells a second.
const MODE: Mode = Mode { bits_per_second: 11_200_000, cell_size: 1400 };
/// A packet that fills a shuffled cell.
const WHOLE: usize = 1304;

/// With no congestion control, so that loss changes nothing else.
fn defended(defences: Defences) -> Duplex {
    let mut size = sim::dimensions(MODE, true);
    size.path.congestion.enable = false;
    let mut wan = Duplex::with(size, sim::dimensions(megabits(1), true), defences);
    wan.run(1.0);
    wan
}

fn jitter(sequence: u32) -> Nanos {
    u64::from(sequence.wrapping_mul(0x9e37_79b9) >> 16) % 9000 * 1000
}

#[test]
fn retiming_hides_the_wans_delay_and_order() {
    let delivered = |defences, meddle: bool| {
        let mut wan = defended(defences);
        wan.a.link.meddler = Box::new(move |_, sequence| Some(if meddle { jitter(sequence) } else { 0 }));
        wan.a.offer(SECOND, 2000, 1300 * 1000, 1500);
        for spi in 2..12 {
            wan.b.end.inbound.add(sim::key(spi), 0, sim::selectors(2, 1));
            // A shuffled block does not wait for stragglers on another SA.
            wan.a.tunnel.rekey(if defences.block.is_some() { 1 } else { spi });
            wan.run(0.3);
        }
        assert!(wan.b.numbers().into_iter().eq(0..2000), "{defences:?}");
        wan.b.lan
    };
    for (defences, hidden) in [(DEFENCES, false), (RETIMED, true), (BOTH, true)] {
        assert_eq!(delivered(defences, true) == delivered(defences, false), hidden, "{defences:?}");
    }
}

#[test]
fn retiming_follows_a_new_route_but_not_more_often_than_its_interval() {
    let mut wan = defended(RETIMED);
    wan.a.link.delay += 50 * MILLISECOND;
    wan.run(1.5);
    wan.a.offer(wan.now, 100, MILLISECOND, 100);
    wan.run(0.5);
    assert!(wan.b.numbers().into_iter().eq(0..100));
    assert!(wan.b.end.counters.dropped_late.get() > 400);
    for round in 0..20 {
        wan.a.link.delay = round % 3 * 100 * MILLISECOND;
        wan.run(2.0);
    }
    assert_eq!(wan.b.end.counters.retime_moves.get(), 2);
}

/// For each block, the places that the LAN finds empty when the WAN drops its first `dropped` cells.
fn holes(defences: Defences, dropped: u32) -> Vec<Vec<u32>> {
    let mut wan = defended(defences);
    wan.a.offer(wan.now, 5000, MILLISECOND, if defences.block.is_some() { WHOLE } else { WHOLE + 10 });
    wan.run(0.2);
    wan.a.link.meddler = Box::new(move |_, sequence| (sequence % 64 >= dropped).then_some(0));
    wan.run(4.0);
    let got = BTreeSet::from_iter(wan.b.numbers());
    let mut groups: Vec<Vec<u32>> = Vec::new();
    for number in (0..*got.last().unwrap()).filter(|number| !got.contains(number)) {
        match groups.last_mut() {
            Some(group) if number < group[0] + 34 => group.push(number),
            _ => groups.push(vec![number]),
        }
    }
    groups.iter().map(|group| group.iter().map(|number| number % 64).collect()).collect()
}

#[test]
fn the_wan_can_choose_neither_which_cells_are_lost_nor_exactly_how_many() {
    let patterns = |holes: &[Vec<u32>]| BTreeSet::from_iter(holes).len();
    assert_eq!(patterns(&holes(DEFENCES, 3)[1..60]), 1, "without amplification, it chooses both");
    for (dropped, missing) in [(1, 2), (2, 2), (3, 4), (4, 4)] {
        let holes = &holes(AMPLIFIED, dropped)[1..60];
        assert!(holes.iter().all(|hole| hole.len() == missing), "{dropped}: {holes:?}");
        assert!(patterns(holes) > 40);
        assert_eq!(BTreeSet::from_iter(holes.iter().flatten()).len(), 16);
    }
}

#[test]
fn shuffled_packets_survive_rekeys_and_mode_changes_in_order() {
    for defences in [AMPLIFIED, BOTH, Defences { block: Some(128), ..DEFENCES }] {
        let mut wan = defended(defences);
        wan.a.offer(SECOND, 300, 15 * MILLISECOND, 1500);
        for spi in 2..20 {
            let mode = if spi % 2 == 0 { Mode::new(Rate(2_048_000), 256) } else { MODE };
            wan.a.tunnel.handle.send(Command::Mode(PEER, mode, 0));
            wan.b.end.inbound.add(sim::key(spi), 0, sim::selectors(2, 1));
            wan.a.tunnel.rekey(spi);
            wan.run(0.32);
        }
        assert!(wan.b.numbers().into_iter().eq(0..300), "{defences:?}");
    }
}

#[test]
fn shuffling_shows_nothing_of_the_lan() {
    let seen = |packets| {
        let mut wan = defended(BOTH);
        wan.a.offer(SECOND, packets, 100_000, 700);
        wan.a.tunnel.handle.send(Command::Mode(PEER, Mode::new(Rate(1_000_000), 500), SECOND * 3 / 2));
        wan.run(1.0);
        wan.a.link.log
    };
    assert!(seen(0) == seen(10_000));
}

#[test]
fn cells_that_the_wan_keeps_unshuffled_are_dropped() {
    let size = sim::dimensions(MODE, true);
    let mut wan = Duplex::with(size, size, AMPLIFIED);
    wan.b.link.loss = 1.0;
    wan.a.offer(SECOND / 10, 100, MILLISECOND, 100);
    wan.run(0.5);
    assert!(wan.b.lan.is_empty() && wan.b.end.counters.dropped_unshuffled.get() > 90);
}

#[test]
fn a_receiver_that_cannot_keep_up_with_delivery_reports_no_loss() {
    let (mut tunnel, mut end) = (Tunnel::new(MODE, true, false), FarEnd::new(1));
    tunnel.world.arrivals.extend((0..1900).map(|at| (at * MILLISECOND, sim::packet(1400, false, 0, 0))));
    tunnel.run_until(2 * SECOND);
    // It reads every cell, and never gets to deliver.
    for (at, _, cell) in &mut tunnel.world.wan {
        end.inbound.receive(1, cell, Arrival { at: *at, ..Arrival::default() });
    }
    assert!(end.counters.dropped_overload.get() > 800 && end.counters.lost.get() == 0);
}
