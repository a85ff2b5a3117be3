//! Delay, early drops and fairness.

use crate::sim::{PEER, Tunnel, packet};
use proptest::prelude::*;
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND};
use vpnguard_tunnel::outbound::queue::{Admission, Queue};
use vpnguard_tunnel::wire::ip::be16;
use vpnguard_tunnel::{REVIEW_INTERVAL, leakage::mode::Mode, outbound::pacer::Command, wire::ip::Packet};

const TOP: Mode = Mode { bits_per_second: 50_000_000, cell_size: 1400 };

/// Offers flows of (number, packet size, rate) for a second. Returns each packet's flow, size and delay.
fn compete(tunnel: &mut Tunnel, flows: &[(u16, usize, u64)]) -> Vec<(u16, usize, Nanos)> {
    let (start, mut arrivals) = (tunnel.world.now, Vec::new());
    for &(flow, size, rate) in flows {
        for time in (start..start + SECOND).step_by(Rate(rate).time_for(size) as usize) {
            let mut bytes = packet(size, false, flow, 0);
            bytes[28..36].copy_from_slice(&time.to_be_bytes());
            arrivals.push((time, bytes));
        }
    }
    arrivals.sort();
    tunnel.world.arrivals = arrivals.into();
    tunnel.run_until(start + SECOND);
    let sent = |bytes: &[u8]| u64::from_be_bytes(bytes[28..36].try_into().unwrap());
    tunnel
        .delivered()
        .iter()
        .map(|(time, bytes)| (be16(bytes, 20), bytes.len(), time - sent(bytes)))
        .collect()
}

#[test]
fn a_ping_stays_quick_beside_a_flood() {
    let got = compete(&mut Tunnel::new(TOP, true, false), &[(1, 1500, 200_000_000), (2, 84, 84 * 8 * 50)]);
    let delays = |flow| got.iter().filter(move |packet| packet.0 == flow).map(|packet| packet.2);
    assert_eq!(delays(2).count(), 50);
    assert!(delays(2).max().unwrap() < 5 * MILLISECOND);
    assert!(delays(1).max().unwrap() > 50 * MILLISECOND, "the flood must really fill the queue");
}

#[test]
fn flows_share_by_bytes_however_hard_they_push() {
    let got = compete(
        &mut Tunnel::new(TOP, true, false),
        &[(1, 1500, 300_000_000), (2, 500, 40_000_000), (3, 1000, 25_000_000)],
    );
    let third = TOP.goodput().bytes_in(SECOND) / 3;
    for flow in 1..=3 {
        let bytes: usize = got.iter().filter(|packet| packet.0 == flow).map(|packet| packet.1).sum();
        assert!(bytes.abs_diff(third) < third / 10, "flow {flow} got {bytes} of {third}");
    }
}

#[test]
fn the_delay_limit_follows_the_mode() {
    for rate in [50_000_000, 5_000_000] {
        let mut tunnel = Tunnel::new(TOP, true, false);
        tunnel.handle.send(Command::Mode(PEER, Mode::new(Rate(rate), 1400), 0));
        tunnel.run_until(6 * REVIEW_INTERVAL);
        let worst =
            compete(&mut tunnel, &[(1, 1500, 400_000_000)]).iter().map(|packet| packet.2).max().unwrap();
        assert!((80 * MILLISECOND..115 * MILLISECOND).contains(&worst), "{worst} at {rate}");
    }
}

#[test]
fn a_slight_overload_is_dropped_early_and_a_load_that_fits_not_at_all() {
    for (rate, overloaded) in [(45_000_000, false), (52_000_000, true)] {
        let mut tunnel = Tunnel::new(TOP, true, false);
        compete(&mut tunnel, &[(1, 1500, rate)]);
        let queued = &tunnel.meters.queued;
        assert_eq!((queued.dropped_early.get() > 0, queued.dropped_full.get()), (overloaded, 0));
    }
}

#[test]
fn packets_outside_the_sa_or_without_one_are_not_queued() {
    let mut tunnel = Tunnel::new(TOP, true, false);
    let mut stray = packet(60, false, 0, 0);
    stray[13] = 7;
    tunnel.world.outbound.offer(Packet::new(&stray).unwrap());
    tunnel.world.outbound.selectors = None;
    tunnel.world.outbound.offer(Packet::new(&packet(60, false, 0, 0)).unwrap());
    let queued = &tunnel.meters.queued;
    assert_eq!(
        [&queued.dropped_selector, &queued.dropped_no_tunnel, &queued.packets].map(|count| count.get()),
        [1, 1, 0]
    );
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn every_packet_is_delivered_in_its_flows_order_or_counted(
        steps in prop::collection::vec((0..2000_u16, 40..=1500_usize, 0..4_u8), 1..3000), flows in 1..2000_u16,
    ) {
        let (mut queue, mut dropped, mut out) = (Queue::new(100 * MILLISECOND, Rate(5_000_000), 1), 0, Vec::new());
        for (index, &(flow, size, action)) in steps.iter().enumerate() {
            let mut bytes = packet(size, false, flow % flows, 0);
            bytes[28..30].copy_from_slice(&(index as u16).to_be_bytes());
            dropped += match queue.push(Packet::new(&bytes).unwrap()) {
                Admission::Queued => 0,
                Admission::DroppedEarly => 1,
                Admission::DroppedFull(count) => count,
            };
            prop_assert!(queue.bytes() <= 62_500);
            if action == 0 {
                out.extend(queue.pop().map(<[u8]>::to_vec));
            }
        }
        out.extend(std::iter::from_fn(|| queue.pop().map(<[u8]>::to_vec)));
        prop_assert_eq!((out.len() + dropped, queue.bytes()), (steps.len(), 0));
        out.sort_by_key(|bytes| be16(bytes, 20));
        prop_assert!(out.is_sorted_by_key(|bytes| (be16(bytes, 20), be16(bytes, 28))));
    }
}

#[test]
fn management_gets_its_share_of_a_full_tunnel_and_leaves_the_rest() {
    use vpnguard_tunnel::outbound::reserve::Reserve;
    let share_with = |lan_flows: u16, own_flows: u16| {
        let queue = || Queue::new(100 * MILLISECOND, TOP.goodput(), 1);
        let (mut lan, mut reserve, mut sent) = (queue(), Reserve::new(queue(), 0.1), [0.0; 2]);
        for _ in 0..3000 {
            for (queue, flows, size) in [(&mut lan, lan_flows, 1400), (&mut reserve.queue, own_flows, 600)] {
                (0..flows)
                    .for_each(|flow| _ = queue.push(Packet::new(&packet(size, false, flow, 0)).unwrap()));
            }
            let length = reserve.pop(&mut lan).unwrap().len();
            sent[usize::from(length == 600)] += length as f64;
        }
        (100.0 * sent[1] / (sent[0] + sent[1])).round()
    };
    assert_eq!(
        [share_with(40, 1), share_with(1, 40), share_with(0, 1), share_with(1, 0)],
        [10.0, 10.0, 100.0, 0.0]
    );
}
