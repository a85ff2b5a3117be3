//! Who reaches charon.

use std::net::IpAddr;
use vpnguard_options::{MILLISECOND, SECOND};
use vpnguard_tunnel::ike::{door::Door, door::Verdict, message::Message};
use vpnguard_tunnel::{ike::knock::Knocker, voice::rounds::MARGIN, voice::rounds::Rounds};

const CALL: [u8; 3] = [0x20, 34, 0x08];
const REQUEST: [u8; 3] = [0x20, 37, 0x08];
const RESPONSE: [u8; 3] = [0x20, 37, 0x20];

fn address(last: u8) -> IpAddr {
    [192, 0, 2, last].into()
}

/// `kind` is the version, the exchange and the flags.
fn message(spi: u64, kind: [u8; 3]) -> Vec<u8> {
    [&spi.to_be_bytes()[..], &[0; 8], &[46], &kind, &[0; 8], &[0, 0, 0, 32], &[0; 28]].concat()
}

fn changed(mut bytes: Vec<u8>, changes: &[(usize, u8)]) -> Vec<u8> {
    changes.iter().for_each(|&(at, byte)| bytes[at] = byte);
    bytes
}

fn read(bytes: &[u8]) -> Message {
    Message::read(bytes).unwrap()
}

/// It has a peer at .2, with the SA 7.
fn door() -> Door {
    let (mut door, knocker) = (Door::new(Rounds::new([1; 32])), Knocker::new(b"shared"));
    door.rules.knockers.insert(knocker.name, knocker);
    (door.addresses, door.spis, door.rules.keeps_time) = ([address(2)].into(), [7].into(), true);
    door
}

#[test]
fn a_stranger_gets_in_only_with_a_known_sa_and_never_with_a_call() {
    let verdict = |from, spi, kind| door().admit(address(from), &message(spi, kind), 0);
    assert_eq!([verdict(2, 1, CALL), verdict(9, 7, REQUEST)], [Verdict::Enter, Verdict::Enter]);
    for refused in
        [verdict(9, 1, CALL), verdict(9, 7, CALL), verdict(9, 1, REQUEST), verdict(2, 7, [0x30, 34, 8])]
    {
        assert_eq!(refused, Verdict::Stranger);
    }
    let mut open = door();
    open.rules.answer_strangers = true;
    assert_eq!(open.admit(address(9), &message(1, CALL), 0), Verdict::Enter);
}

#[test]
fn a_knock_lets_in_one_call_from_one_address_for_a_while() {
    let (mut door, good) = (door(), Knocker::new(b"shared").knock(1));
    for at in 0..good.len() {
        let mut bad = good;
        bad[at] ^= 1;
        assert_eq!(door.admit(address(9), &bad, 0), Verdict::Stranger);
    }
    assert_eq!(door.admit(address(9), &Knocker::new(b"other").knock(1), 0), Verdict::Stranger);
    assert_eq!(door.admit(address(9), &good, 0), Verdict::Knock);
    let mut enters = |from, spi, now| {
        door.forget(now);
        door.admit(address(from), &message(spi, CALL), now) == Verdict::Enter
    };
    assert!(enters(9, 1, 0) && !enters(9, 2, 0) && !enters(8, 1, 0) && !enters(9, 1, 31 * SECOND));
}

#[test]
fn an_address_that_we_call_may_call_back() {
    let mut door = door();
    door.spoke(address(9), Message::read(&message(1, CALL)).unwrap(), 0);
    assert_eq!(door.admit(address(9), &message(2, CALL), 0), Verdict::Enter);
}

#[test]
fn calls_forged_from_one_peer_keep_out_neither_its_sa_nor_another_peer() {
    let mut door = door();
    door.addresses.insert(address(3));
    assert_eq!(
        (10..1000).filter(|&spi| door.admit(address(2), &message(spi, CALL), 0) == Verdict::Enter).count(),
        2
    );
    assert_eq!(door.admit(address(2), &message(7, REQUEST), 0), Verdict::Enter);
    assert_eq!(door.admit(address(3), &message(1, CALL), 0), Verdict::Enter);
}

#[test]
fn an_answer_counts_from_its_question_and_a_late_one_is_noticed() {
    let (mut door, answer) = (door(), Message::read(&message(7, RESPONSE)).unwrap());
    door.admit(address(2), &message(7, REQUEST), SECOND);
    assert_eq!([MILLISECOND, MARGIN - 1].map(|took| door.cause(answer, SECOND + took)), [SECOND; 2]);
    assert_eq!(door.cause(answer, 2 * SECOND), 2 * SECOND);
    assert!(!door.spoke(address(2), answer, SECOND + MILLISECOND));
    door.admit(address(2), &message(7, REQUEST), 2 * SECOND);
    assert!(door.spoke(address(2), answer, 2 * SECOND + MARGIN + 1));
}

#[test]
fn only_what_is_wholly_encrypted_reaches_an_sa() {
    let enters = |kind, changes: &[_]| {
        door().admit(address(2), &changed(message(7, kind), changes), 0) == Verdict::Enter
    };
    assert!(enters(REQUEST, &[]) && enters(REQUEST, &[(16, 53), (33, 2), (35, 2)]) && enters(CALL, &[]));
    // No payload, one in clear, another exchange, wrong lengths, and fragments 0 and 3 of 2.
    let others: [&[_]; 7] = [
        &[(16, 0)],
        &[(16, 41)],
        &[(18, 38)],
        &[(31, 33)],
        &[(31, 3)],
        &[(16, 53), (35, 2)],
        &[(16, 53), (33, 3), (35, 2)],
    ];
    assert!(!others.iter().any(|changes| enters(REQUEST, changes)));
    assert!(!enters(CALL, &[(15, 1)]) && !enters(CALL, &[(23, 1)]) && !enters([0x20, 34, 0x20], &[]));
}

#[test]
fn junk_neither_hides_a_late_answer_nor_makes_a_prompt_one_look_late() {
    let (late, mut door) = (SECOND + 2 * MARGIN, door());
    // A call, then a request that has been answered before.
    door.admit(address(2), &message(7, REQUEST), 0);
    door.spoke(address(2), read(&message(7, RESPONSE)), 1);
    for (spi, question, answer) in [(1, CALL, [0x20, 34, 0x20]), (7, REQUEST, RESPONSE)] {
        assert_eq!(door.admit(address(2), &message(spi, question), SECOND), Verdict::Enter);
        for changes in [&[][..], &[(23, 9)], &[(19, 0x20)], &[(16, 53), (33, 2), (35, 2)]] {
            door.admit(address(2), &changed(message(spi, question), changes), late - 1);
        }
        assert!(door.spoke(address(2), read(&message(spi, answer)), late));
    }
    let next = |kind| changed(message(7, kind), &[(23, 1)]);
    for time in [2 * SECOND, 2 * SECOND + 2 * MARGIN] {
        assert_eq!(door.admit(address(2), &next(REQUEST), time), Verdict::Enter);
    }
    assert!(!door.spoke(address(2), read(&next(RESPONSE)), 2 * SECOND + 2 * MARGIN + 1));
}

#[test]
fn the_next_step_of_our_own_call_can_be_late_but_not_its_repeat() {
    let (mut door, auth) = (door(), read(&changed(message(1, [0x20, 35, 0x08]), &[(23, 1)])));
    door.spoke(address(2), read(&message(1, CALL)), 0);
    door.admit(address(2), &message(1, [0x20, 34, 0x20]), SECOND);
    assert!(door.spoke(address(2), auth, SECOND + MARGIN + 1));
    assert_eq!(door.admit(address(2), &message(1, [0x20, 34, 0x20]), 2 * SECOND), Verdict::Stranger);
    assert!(!door.spoke(address(2), auth, 3 * SECOND));
}

#[test]
fn junk_forged_from_a_peer_leaves_room_for_its_sa() {
    let mut door = door();
    (10..1000).for_each(|spi| _ = door.admit(address(2), &message(spi, REQUEST), 0));
    assert_eq!(door.admit(address(2), &message(7, REQUEST), 0), Verdict::Enter);
}

#[test]
fn no_flood_keeps_out_a_peer_that_knocks_whether_or_not_we_keep_time() {
    for keeps_time in [true, false] {
        let mut door = door();
        (door.rules.keeps_time, door.rules.answer_strangers) = (keeps_time, true);
        let mut calls = 0;
        for spi in 10..10_000 {
            let from = address(if spi % 2 == 0 { 2 } else { spi as u8 });
            if door.admit(from, &message(spi, CALL), 0) == Verdict::Enter {
                calls += 1;
                door.spoke(from, read(&message(spi, [0x20, 34, 0x20])), 0);
            }
            (0..3).for_each(|_| _ = door.admit(address(2), &message(10, REQUEST), 0));
        }
        assert_eq!(calls, 6);
        door.admit(address(2), &Knocker::new(b"shared").knock(1), 0);
        for (spi, kind) in [(1, CALL), (1, REQUEST), (7, REQUEST)] {
            assert_eq!(door.admit(address(2), &message(spi, kind), 0), Verdict::Enter);
            door.spoke(address(2), read(&message(1, [0x20, 34, 0x20])), 0);
        }
    }
}

#[test]
fn one_peers_knocks_displace_no_others() {
    let (mut door, other) = (door(), Knocker::new(b"other"));
    door.rules.knockers.insert(other.name, other.clone());
    door.admit(address(9), &Knocker::new(b"shared").knock(1), 0);
    for spi in 10..100_000 {
        door.admit(address(9), &other.knock(spi), 0);
        door.admit(address(9), &message(spi, CALL), 0);
    }
    assert_eq!(door.admit(address(9), &message(1, CALL), 0), Verdict::Enter);
}

#[test]
fn whoever_can_knock_still_takes_no_room_from_a_tunnel() {
    let mut door = door();
    for spi in 10..30 {
        let knocker = Knocker::new(&[spi as u8]);
        door.rules.knockers.insert(knocker.name, knocker.clone());
        door.admit(address(9), &knocker.knock(spi), 0);
        door.spoke(address(9), read(&message(spi, [0x20, 34, 0x20])), 0);
        (0..100).for_each(|_| _ = door.admit(address(9), &message(spi, RESPONSE), 0));
    }
    assert_eq!(door.admit(address(2), &message(7, REQUEST), 0), Verdict::Enter);
}
