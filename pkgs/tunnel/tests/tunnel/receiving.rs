//! A hostile WAN, and a hostile peer.

use crate::sim::{DEFENCES, FarEnd, key, packet};
use proptest::prelude::*;
use vpnguard_tunnel::{selectors::Selectors, wire::esp, wire::esp::Key, wire::ip};

const HOLD: u64 = DEFENCES.hold;
const WINDOW: u64 = DEFENCES.window as u64;

pub fn seal(payload: &[u8], sequence: u64) -> Vec<u8> {
    let mut cell = [&[0; esp::HEADER][..], payload, &[0; 32]].concat();
    let length = key(1).seal(&mut cell, payload.len(), sequence, 0);
    cell[..length].to_vec()
}

fn carrying(inner: &[u8], sequence: u64) -> Vec<u8> {
    seal(&[&[0; 4], inner].concat(), sequence)
}

/// A cell whose packet's flow is the low bits of its sequence number.
fn numbered(sequence: u64) -> Vec<u8> {
    carrying(&packet(40, false, sequence as u16, 0), sequence)
}

fn numbers(end: &FarEnd) -> Vec<u64> {
    end.delivered.iter().map(|packet| ip::be16(packet, 20).into()).collect()
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn shuffled_and_repeated_cells_arrive_once_and_in_order(
        order in Just((1..=WINDOW).chain(1..=50).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let mut end = FarEnd::new(1);
        order.iter().for_each(|&sequence| end.receive(&numbered(sequence), 0));
        prop_assert!(numbers(&end).into_iter().eq(1..=WINDOW));
        prop_assert_eq!((end.counters.dropped_replayed.get(), end.counters.lost.get()), (50, 0));
    }

    #[test]
    fn whatever_the_wan_does_order_holds_and_every_cell_is_counted(
        arrivals in prop::collection::vec((1..1500_u64, 0..HOLD), 1..300),
    ) {
        let (mut end, mut now) = (FarEnd::new(1), 0);
        for &(sequence, pause) in &arrivals {
            now += pause;
            end.expire(now);
            end.receive(&numbered(sequence), now);
        }
        end.expire(now + 3 * HOLD);
        let (got, counters) = (numbers(&end), &end.counters);
        prop_assert!(got.is_sorted_by(|a, b| a < b));
        prop_assert_eq!(got.len() as u64 + counters.dropped_replayed.get() + counters.dropped_late.get(), arrivals.len() as u64);
        prop_assert_eq!(got.len() as u64 + counters.lost.get(), arrivals.iter().map(|arrival| arrival.0).max().unwrap());
        prop_assert_eq!(end.inbound.deadline(), None);
    }

    #[test]
    fn authentic_garbage_never_panics(payloads in prop::collection::vec(prop::collection::vec(0..0x70_u8, 0..80), 1..50)) {
        let mut end = FarEnd::new(1);
        (1..).zip(&payloads).for_each(|(sequence, payload)| end.receive(&seal(payload, sequence), 0));
        prop_assert_eq!(end.counters.cells.get(), payloads.len() as u64);
        prop_assert!(end.delivered.is_empty());
    }
}

#[test]
fn every_truncation_and_every_flipped_bit_is_counted_and_dropped() {
    let (mut end, cell) = (FarEnd::new(1), numbered(1));
    (0..cell.len()).for_each(|length| end.receive(&cell[..length], 0));
    assert_eq!(end.counters.dropped_truncated.get(), esp::OVERHEAD as u64);
    // The SPI only selects the SA.
    for bit in 32..8 * cell.len() {
        let mut forged = cell.clone();
        forged[bit / 8] ^= 1 << (bit % 8);
        end.receive(&forged, 0);
    }
    // One flip makes the sequence number 0.
    assert_eq!(end.counters.dropped_replayed.get(), 1);
    assert_eq!(end.counters.dropped_forged.get() as usize, cell.len() - esp::OVERHEAD + 8 * cell.len() - 33);
    assert!(end.delivered.is_empty());
    end.receive(&cell, 0);
    assert_eq!(numbers(&end), [1], "forgeries must not move the window");
}

#[test]
fn a_gap_holds_cells_back_for_a_limited_time() {
    let mut end = FarEnd::new(1);
    [1, 3, 4].into_iter().for_each(|sequence| end.receive(&numbered(sequence), 5));
    end.expire(4 + HOLD);
    assert_eq!((numbers(&end), end.inbound.deadline()), (vec![1], Some(5 + HOLD)));
    end.expire(5 + HOLD);
    end.receive(&numbered(2), 6 + HOLD);
    assert_eq!(
        (numbers(&end), end.counters.lost.get(), end.counters.dropped_late.get()),
        (vec![1, 3, 4], 1, 1)
    );
}

#[test]
fn a_lost_cell_never_splices_two_packets() {
    let (one, two, mut end) = (packet(200, false, 0, 1), packet(200, false, 0, 2), FarEnd::new(1));
    end.receive(&carrying(&one[..100], 1), 0);
    end.receive(&seal(&[&[0, 0, 0, 100], &two[100..]].concat(), 3), 0);
    end.expire(HOLD);
    assert!(end.delivered.is_empty());
}

#[test]
fn sequence_numbers_pass_32_bits() {
    let mut end = FarEnd::new(1);
    let sequences = [1 << 30, 2 << 30, 3 << 30, (1 << 32) - 1, (1 << 32) + 1, 1 << 32];
    sequences.into_iter().for_each(|sequence| end.receive(&numbered(sequence), 0));
    end.receive(&numbered(2), 0);
    end.expire(HOLD);
    assert_eq!(numbers(&end), [0, 0, 0, 0xffff, 0, 1]);
    assert_eq!(end.counters.dropped_forged.get(), 1, "an old cell with the same low bits is not the new one");
}

/// Made with OpenSSL's AES-GCM from the layout in RFC 4106: an 8-byte IV, and SPI and ESN as AAD.
#[test]
fn sealing_matches_an_independent_vector() {
    let mut cell = [&[0; esp::HEADER][..], &[0, 0, 0, 0, 0x45], &[0; 32]].concat();
    let length =
        Key::new(0x0102_0304, &Vec::from_iter(0..36)).unwrap().seal(&mut cell, 5, 0x0000_0007_0000_0009, 0);
    assert_eq!(
        hex::encode(&cell[..length]),
        "0102030400000009000000070000000986048334da9d251dbf4ee07eac751706ca9e787f7a7c2f80"
    );
}

#[test]
fn a_peer_may_send_only_from_its_own_subnets_to_ours() {
    let mut end = FarEnd::new(1);
    // The SA allows more than the configuration, which must still hold.
    let everything = vec!["0.0.0.0".parse().unwrap()..="255.255.255.255".parse().unwrap()];
    let wide = Selectors { local: everything.clone(), remote: everything };
    end.inbound.remove(1);
    end.inbound.add(key(1), 0, wide);
    for (sequence, (from, to)) in (1..).zip([(3, 2), (2, 2), (9, 2), (1, 3), (1, 1), (1, 9), (1, 2)]) {
        let mut inner = packet(40, false, sequence as u16, 0);
        (inner[13], inner[17]) = (from, to);
        end.receive(&carrying(&inner, sequence), 0);
    }
    // IPv6 is configured, but this SA was narrowed to IPv4.
    end.receive(&carrying(&packet(60, true, 0, 0), 8), 0);
    assert_eq!((numbers(&end), end.counters.dropped_selector.get()), (vec![7], 7));
}
