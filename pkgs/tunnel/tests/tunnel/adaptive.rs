//! The bound, the bucket and the manager.

use proptest::prelude::*;
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND, Span};
use vpnguard_tunnel::leakage::mode::{Mode, ladder};
use vpnguard_tunnel::leakage::state::{Saved, State};
use vpnguard_tunnel::{leakage::adaptive::Manager, leakage::bound::Channel, leakage::bucket::Bucket};

const STEP: Nanos = 200 * MILLISECOND;
const CHANNEL: Channel =
    Channel { modes: 8, decision: Span(STEP), token_interval: Span(20 * SECOND), burst: 10 };
const MAX: u64 = 200_000_000;

fn start(state: &State, channel: Channel, now: Nanos) -> Manager {
    let (bucket, rate) = state.resume("b", now);
    Manager::new(ladder(Rate(MAX / 128), Rate(MAX), 8, 1400), channel, bucket, rate)
}

/// Of a gateway that has been idle for long.
fn rested(boot: &str) -> State {
    let mut state = State::new(boot);
    state.peers.insert("b".into(), Saved { bucket: Bucket { tokens: 1000.0, at: 0 }, bits_per_second: 0 });
    state
}

fn saved(manager: &Manager, boot: &str, now: Nanos) -> String {
    let mut state = State::new(boot);
    state.peers.insert(
        "b".into(),
        Saved { bucket: manager.bucket(now), bits_per_second: manager.mode().bits_per_second },
    );
    state.encode()
}

#[test]
fn capacity_counts_when_a_change_happens() {
    assert!((Channel { modes: 3750, ..CHANNEL }.capacity() - 1.00).abs() < 0.005);
    assert!((CHANNEL.capacity() - 0.54).abs() < 0.005);
    // With a token at every decision, each one can name any of the eight modes.
    assert!((Channel { token_interval: Span(STEP), ..CHANNEL }.capacity() - 15.0).abs() < 1e-9);
}

#[test]
fn the_window_bound_matches_counting_every_sequence() {
    let channel = Channel { modes: 3, token_interval: Span(4 * STEP), burst: 1, ..CHANNEL };
    // A sequence is eight digits in base 3, where 0 means "stay".
    let changes = |code: &u32| (0..8).filter(|&digit| !(code / 3_u32.pow(digit)).is_multiple_of(3)).count();
    let sequences = (0..3_u32.pow(8)).filter(|code| changes(code) <= 3).count();
    assert!((channel.bits_in(Span(8 * STEP)) - (sequences as f64).log2()).abs() < 1e-9);
    let day = CHANNEL.bits_in(Span(86_400 * SECOND)) / 86_400.0;
    assert!(CHANNEL.capacity() < day && day < CHANNEL.capacity() * 1.01);
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn derived_tokens_use_the_budget_and_no_more(budget in 0.001..4.0_f64, modes in 2..4096_u32) {
        let channel = Channel { modes, ..CHANNEL };
        let interval = channel.interval_for(budget, Span(1_000_000 * SECOND)).unwrap();
        let leak = |nanos| Channel { token_interval: Span(nanos), ..channel }.capacity();
        prop_assert!(leak(interval.0) <= budget && leak(interval.0 - MILLISECOND) > budget);
    }

    /// The LAN picks the demand, crashes and reboots the gateway, and delays the pacer's commands.
    #[test]
    fn no_window_holds_more_changes_than_the_bucket_allows(
        moves in prop::collection::vec((prop_oneof![Just(0), 0..2 * MAX], 1..30_u64, 0..8_u8), 50..150), burst in 1..6_u32,
    ) {
        let channel = Channel { burst, token_interval: Span(10 * SECOND), ..CHANNEL };
        let (mut now, mut boot, mut changes) = (0, 0, Vec::new());
        let mut manager = start(&rested("0"), channel, now);
        let (mut on_wire, mut disk) = (manager.mode(), saved(&manager, "0", now));
        for (demand, steps, trick) in moves {
            if trick < 2 && on_wire == manager.mode() {
                boot += trick;
                let state = State::decode(disk.as_bytes(), &boot.to_string(), now).unwrap();
                (disk, manager) = (state.encode(), start(&state, channel, now));
                prop_assert_eq!(manager.mode(), on_wire);
            }
            for step in 1..=steps {
                now += STEP;
                if manager.decide(now, Rate(demand), on_wire).is_some() {
                    disk = saved(&manager, &boot.to_string(), now);
                }
                if on_wire != manager.mode() && (trick != 2 || step == steps) {
                    on_wire = manager.mode();
                    changes.push(now);
                    disk = saved(&manager, &boot.to_string(), now);
                }
            }
        }
        prop_assert!(changes.len() > burst as usize);
        for (first, from) in changes.iter().enumerate() {
            for (count, to) in (1..).zip(&changes[first..]) {
                prop_assert!(count <= u64::from(burst) + (to - from) / channel.token_interval.0);
            }
        }
    }
}

/// The modes that follow from each demand in turn, with the decision's number.
fn follow(manager: &mut Manager, demands: impl Iterator<Item = u64>) -> Vec<(u64, Mode)> {
    (1..)
        .zip(demands)
        .filter_map(|(n, demand)| Some((n, manager.decide(n * STEP, Rate(demand), manager.mode())?)))
        .collect()
}

#[test]
fn it_rises_the_sooner_the_higher_demand_is_and_overshoots() {
    let changes = |demand| follow(&mut start(&rested(""), CHANNEL, 0), std::iter::repeat_n(demand, 10));
    let at = |decision| vec![(decision, Mode::new(Rate(25_000_000), 1400))];
    assert_eq!([2_800_000, 2_000_000, 1_450_000, 1_200_000].map(changes), [at(1), at(3), at(7), vec![]]);
}

#[test]
fn a_burst_that_only_just_fills_a_mode_is_ridden_out() {
    let bursts = [1_500_000, 1_500_000, 0, 0, 0].into_iter().cycle().take(1000);
    assert_eq!(follow(&mut start(&rested(""), CHANNEL, 0), bursts), []);
}

#[test]
fn the_last_token_reaches_the_top() {
    let changes =
        follow(&mut start(&rested(""), Channel { burst: 1, ..CHANNEL }, 0), [3_000_000].into_iter());
    assert_eq!(changes[0].1.rate(), Rate(MAX));
}

#[test]
fn it_slows_down_late_and_only_with_tokens_to_spare() {
    let burst_then_quiet = || [MAX].into_iter().chain(std::iter::repeat_n(0, 1000));
    let changes = follow(&mut start(&rested(""), CHANNEL, 0), burst_then_quiet());
    assert_eq!(changes, [(1, Mode::new(Rate(MAX), 1400)), (17, Mode::new(Rate(1_563_000), 976))]);
    let changes = follow(&mut start(&State::new(""), CHANNEL, 0), burst_then_quiet());
    assert_eq!(
        changes.iter().map(|change| change.0 * STEP).collect::<Vec<_>>(),
        [2 * CHANNEL.token_interval.0]
    );
}

#[test]
fn the_end_of_a_burst_within_a_decision_does_not_hold_the_fall_back() {
    for end in [0, MAX / 20, MAX / 5, MAX / 2] {
        let demands = [2 * MAX, end].into_iter().chain([0; 100]);
        let rates = Vec::from_iter(
            follow(&mut start(&rested(""), CHANNEL, 0), demands).iter().map(|one| one.1.rate()),
        );
        assert_eq!(rates, [Rate(MAX), Rate(1_563_000)], "{end}");
    }
}

#[test]
fn demand_that_fills_a_rise_at_once_gets_the_top_for_one_more_token() {
    let changes = follow(&mut start(&rested(""), CHANNEL, 0), [3_000_000, 48_000_000].into_iter());
    assert_eq!(changes, [(1, Mode::new(Rate(25_000_000), 1400)), (2, Mode::new(Rate(MAX), 1400))]);
}

/// The changes of an hour in which a burst of a second comes every so many seconds.
fn bursts(rate: u64, every: u64) -> Vec<(u64, Mode)> {
    let demands =
        (0..3600 * SECOND / STEP).map(|n| if n * STEP % (every * SECOND) < SECOND { rate } else { 0 });
    follow(&mut start(&rested(""), CHANNEL, 0), demands)
}

#[test]
fn it_rests_in_a_mode_that_carries_frequent_bursts_and_falls_between_rare_ones() {
    let frequent = bursts(10_000_000, 10);
    assert!(frequent.len() < 8 && frequent.last().unwrap().1.rate() == Rate(12_500_000), "{frequent:?}");
    let rare = bursts(10_000_000, 300);
    assert!(rare.len() >= 24 && rare.last().unwrap().1.rate() == Rate(1_563_000), "{rare:?}");
}

#[test]
fn bursts_that_have_lately_filled_the_top_get_it_for_one_token() {
    let cycle = [0; 20].into_iter().chain([3_000_000, 48_000_000]).chain([MAX; 50]).chain([0; 230]);
    let changes = follow(&mut start(&rested(""), CHANNEL, 0), cycle.cycle().take(604));
    let rates = Vec::from_iter(changes.iter().map(|(_, mode)| mode.bits_per_second / 1_000_000));
    assert_eq!(rates, [25, 200, 1, 200, 1]);
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn demand_never_waits_for_a_token(
        moves in prop::collection::vec((prop_oneof![Just(0), 0..MAX / 8, 0..MAX], 1..60_usize), 20..80), burst in 2..11_u32,
    ) {
        let mut manager = start(&rested(""), Channel { burst, ..CHANNEL }, 0);
        let mut waited = 0;
        for (step, demand) in (1..).zip(moves.into_iter().flat_map(|(demand, steps)| std::iter::repeat_n(demand, steps))) {
            manager.decide(step * STEP, Rate(demand), manager.mode());
            let is_carried = manager.mode().goodput().0 >= demand || manager.mode().rate() == Rate(MAX);
            waited = if is_carried { 0 } else { waited + STEP };
            // At most two rises in a row, each after its patience.
            prop_assert!(waited < 14 * STEP);
        }
    }
}

#[test]
fn no_damage_to_the_state_goes_unnoticed() {
    let file = saved(&start(&rested("boot"), CHANNEL, 0), "boot", 0).into_bytes();
    assert!(State::decode(&file, "boot", 0).is_ok());
    for at in 0..file.len() - 1 {
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert!(
            State::decode(&changed, "boot", 0).is_err() && State::decode(&file[..at], "boot", 0).is_err()
        );
    }
    let state = State::decode(State::new("boot").encode().as_bytes(), "boot", 0).unwrap();
    assert_eq!(state.resume("b", 0).0.tokens, 0.0);
}

/// Every later release must read this file.
#[test]
fn version_1_state_opens_whole() {
    let file = include_bytes!("gateway-v1.state");
    let level =
        |boot| State::decode(file, boot, 45 * SECOND).unwrap().resume("b", 0).0.level(&CHANNEL, 45 * SECOND);
    assert_eq!((level("first"), level("second")), (4.5, 2.5));
    assert_eq!(State::decode(file, "first", 0).unwrap().resume("b", 0).1, Rate(25_000_000));
}

#[test]
fn with_no_stored_state_there_is_no_token() {
    let manager = start(&State::new("boot"), CHANNEL, 100 * SECOND);
    assert_eq!((manager.bucket(100 * SECOND).tokens, manager.mode().rate()), (0.0, Rate(MAX)));
}
