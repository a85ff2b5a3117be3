//! Hails, the choice of a way, and who leads a pair.

use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND};
use vpnguard_tunnel::failover::hail::{self, Hail, Hailer, Heard, Letterbox};
use vpnguard_tunnel::failover::standing::{Claim, Standing};
use vpnguard_tunnel::failover::{members::Members, ways::Situation, ways::Way, ways::Ways};
use vpnguard_tunnel::terms::{self, Terms};

const STEP: Nanos = 100 * MILLISECOND;

fn way(uplink: usize) -> Way {
    Way::towards(uplink, 4500, "192.0.2.2:4500".parse().unwrap())
}

#[test]
fn a_hail_is_taken_once_and_only_with_its_key() {
    let (hailer, letterbox) = (Hailer::new(7, &[1; 36]), Letterbox::new(&[1; 36]));
    let hail = Hail {
        is_answer: true,
        follows_partner: true,
        round: 65_535,
        limit: Some(Rate(2_500_000)),
        ..Hail::default()
    };
    let [first, second] = [(); 2].map(|()| hailer.write(hail));
    let post = |bytes: &[u8; hail::LENGTH]| letterbox.post(bytes, way(0).path, 5);
    for at in 0..hail::LENGTH {
        let mut forged = first;
        forged[at] ^= 1;
        assert!(!post(&forged), "{at}");
    }
    assert!(!post(&Hailer::new(7, &[2; 36]).write(hail)));
    assert_eq!([second, first, first, second].map(|bytes| post(&bytes)), [true, true, false, false]);
    assert_eq!(Vec::from_iter(letterbox.take().iter().map(|heard| heard.hail)), [hail; 2]);
    assert_eq!(hail.asked(65_539 * STEP), 65_535 * STEP);
}

/// When the tunnel moves, in tenths of a second, and to which uplink. An answer takes half a second.
fn moves(works: impl Fn(usize, u64) -> bool, is_reporting: impl Fn(u64) -> bool) -> Vec<(u64, usize)> {
    let (mut ways, mut active, mut reported, mut moves) = (Ways::default(), 0, 0, Vec::new());
    let mut flying: Vec<(Nanos, Way)> = Vec::new();
    for tenth in 100..3000 {
        let now = tenth * STEP;
        for (asked, way) in flying.extract_if(.., |(asked, _)| now >= *asked + 5 * STEP) {
            let hail = Hail { is_answer: true, round: hail::round(asked), ..Hail::default() };
            ways.hear(way.uplink, Heard { hail, path: way.path, arrived: now });
        }
        reported = if works(active, tenth) && is_reporting(tenth) { now } else { reported };
        let situation = Situation {
            followed: way(0),
            uplinks: 2,
            endpoints: &[],
            reported: Some(reported),
            hold_down: 10 * SECOND,
        };
        let (chosen, due) = ways.review(&situation, now);
        flying.extend(due.into_iter().filter(|way| works(way.uplink, tenth)).map(|way| (now, way)));
        moves.extend((std::mem::replace(&mut active, chosen.uplink) != active).then_some((tenth, active)));
    }
    moves
}

#[test]
fn a_tunnel_leaves_a_silent_line_in_a_second_and_returns_after_the_hold_down() {
    let seen = moves(|uplink, tenth| uplink == 1 || !(200..300).contains(&tenth), |_| true);
    assert!(matches!(seen[..], [(209..=212, 1), (400..=420, 0)]), "{seen:?}");
}

#[test]
fn a_flapping_line_is_tried_ever_less_often() {
    let seen = moves(|uplink, tenth| uplink == 1 || tenth % 300 < 250, |_| true);
    assert!(seen.len() <= 5 && seen.last().unwrap().1 == 1, "{seen:?}");
}

#[test]
fn neither_a_peer_that_has_halted_nor_two_dead_lines_move_it() {
    assert_eq!(moves(|_, _| true, |tenth| !(200..600).contains(&tenth)), []);
    assert_eq!(moves(|uplink, tenth| uplink == 0 && !(200..600).contains(&tenth), |_| true), []);
}

#[test]
fn a_peer_listens_to_the_one_that_began_last_until_it_stops() {
    let mut members = Members::default();
    let mut active = |senders: &[u8], tenths: std::ops::Range<u64>| {
        tenths.for_each(|tenth| senders.iter().for_each(|&member| _ = members.hear(member, tenth * STEP)));
        members.active
    };
    assert_eq!(
        [active(&[1], 0..50), active(&[2, 1], 50..90), active(&[1], 90..92), active(&[1], 92..95)],
        [1, 2, 2, 1]
    );
}

#[test]
fn a_leader_that_no_peer_follows_withdraws_until_its_partner_stops() {
    let mut standing = Standing::default();
    standing.leads_since = Some(SECOND);
    let mut claim = |follows_partner: Option<bool>, tenths: std::ops::Range<u64>| {
        let each = |tenth: u64| {
            if let Some(follows_partner) = follows_partner {
                standing.prove(tenth * STEP);
                standing.vote(tenth * STEP, follows_partner);
            }
            standing.claim(tenth * STEP)
        };
        Vec::from_iter(tenths.map(each)).pop().unwrap()
    };
    assert_eq!(claim(Some(true), 10..18), Claim::Full, "peers need a moment to follow");
    assert_eq!(claim(Some(false), 18..50), Claim::Full);
    assert_eq!(claim(None, 50..70), Claim::Weak);
    assert_eq!(claim(Some(true), 70..90), Claim::Withdrawn);
    assert_eq!(claim(Some(false), 90..91), Claim::Full);
}

#[test]
fn the_bound_of_a_pair_is_that_of_two_leaders() {
    let bound = |is_paired: bool| {
        let leakage =
            serde_json::from_str(r#"{"policy": "adaptive", "maxRate": "10Mbit", "budget": 0.5}"#).unwrap();
        let options =
            terms::Options { leakage, is_paired, peers: vec![Default::default()], ..Default::default() };
        Terms::new(options, &mut Default::default()).unwrap().bound().unwrap()
    };
    assert_eq!(bound(true).bits_per_hour, 2.0 * bound(false).bits_per_hour);
    assert!((0.99..=1.0).contains(&bound(true).bits_per_second));
}
