//! Which packets are kept around an alert.

use std::net::IpAddr;
use vpnguard_monitor::recorder::flows::{Ends, Flows, HEAD};
use vpnguard_monitor::recorder::memory::{Limits, Memory, Packet, WATCH_BYTES};
use vpnguard_options::SECOND;

fn host(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

fn packet(second: u64, [from, to]: [u8; 2], is_bulk: bool) -> Packet {
    Packet {
        time: second * SECOND,
        hosts: [host(from), host(to)],
        is_bulk,
        length: 1024,
        tag: 0,
        frame: [0; 1024].into(),
    }
}

fn memory(bytes: usize) -> Memory {
    let mut memory = Memory::default();
    memory.limits = Limits { before: 60 * SECOND, after: 60 * SECOND, bytes };
    memory
}

/// The seconds of what an alert about host 1, towards host 2, saves at once.
fn alert(memory: &mut Memory, second: u64) -> Vec<u64> {
    let mut saved = Vec::new();
    memory.alert(Some([host(1), host(2)]), &[host(1)], second * SECOND);
    memory.settle(second * SECOND, |packet| saved.push(packet.time / SECOND));
    saved.sort_unstable();
    saved
}

#[test]
fn an_alert_saves_its_hosts_minute_on_either_side_once() {
    let mut memory = memory(1 << 20);
    for (second, hosts, is_bulk) in [
        (39, [1, 3], false),
        (41, [3, 1], false),
        (50, [3, 4], false),
        (60, [1, 3], true),
        (70, [2, 1], true),
        (101, [1, 5], false),
    ] {
        assert!(memory.take(packet(second, hosts, is_bulk)).is_none());
    }
    assert_eq!(alert(&mut memory, 100), [41, 70, 101]);
    assert!(memory.take(packet(160, [1, 9], false)).is_some());
    assert!(memory.take(packet(161, [1, 9], false)).is_none());
    assert_eq!(alert(&mut memory, 162), [161]);
}

#[test]
fn a_download_pushes_out_no_lookup() {
    let mut memory = memory(1 << 20);
    memory.take(packet(50, [1, 53], false));
    (0..10_000).for_each(|_| drop(memory.take(packet(60, [7, 8], true))));
    assert_eq!(alert(&mut memory, 100), [50]);
}

#[test]
fn alerts_without_end_get_bounded_room_and_the_nearest_packets() {
    let (mut memory, most) = (memory(1 << 30), WATCH_BYTES / 1024);
    for second in [80, 90] {
        (0..most).for_each(|_| drop(memory.take(packet(second, [1, 2], true))));
    }
    assert_eq!(alert(&mut memory, 100), vec![90; most]);
    let mut saved = 0;
    for second in 101..160 {
        saved += alert(&mut memory, second).len()
            + (0..most).filter_map(|_| memory.take(packet(second, [1, 2], true))).count();
        memory.limits.bytes = 1 << 20;
    }
    assert_eq!(saved, most);
}

#[test]
fn a_flow_is_bulk_only_past_its_first_bytes_of_the_minute() {
    let (mut flows, [one, other]) = (Flows::default(), [(host(2), 5), (host(1), 80)]);
    assert!(!flows.count(Ends([one, other], 6), HEAD, 0));
    assert!(flows.count(Ends([other, one], 6), 1, 59 * SECOND));
    assert!(!flows.count(Ends([other, one], 6), 1, 60 * SECOND));
    assert_eq!(Vec::from_iter(flows.of(host(1)).map(|flow| flow.bytes)), [[HEAD, 2]]);
}
