//! Noticing missed deadlines, and paying for them.

use crate::sim::{self, TICK, TIMING, Tunnel};
use rand::{Rng, SeedableRng, rngs::StdRng};
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Rate, SECOND, Span};
use vpnguard_tunnel::leakage::deadlines::{self, BURST, Ledger, Pace};
use vpnguard_tunnel::leakage::watch::{Miss, Watch};
use vpnguard_tunnel::outbound::{pacer::Command, turns::Timing};
use vpnguard_tunnel::{REVIEW_INTERVAL, chance::bell, counters::Strain, leakage::bucket::Bucket};

const JITTER: Nanos = 400 * MICROSECOND;
const INTERVAL: Nanos = 30 * SECOND;
const PACE: Pace = Pace { rate: Rate(1_000_000_000), packets: 200 };

/// Ten minutes of a LAN that floods in random slots. `late` is told whether it floods, and gets a random number.
fn misses(late: impl Fn(bool, f64) -> Nanos) -> Vec<Miss> {
    let (mut random, mut watch, strain) = (StdRng::seed_from_u64(1), Watch::default(), Strain::default());
    let (mut packets, mut floods) = (0, false);
    let review = |review: u64| {
        floods = if review.is_multiple_of(2) { random.random() } else { floods };
        packets += if floods { 4000 } else { 3 };
        for _ in 0..40 {
            let delay = (bell(random.random()) * JITTER as f64) as Nanos;
            strain.note(delay, late(floods, random.random()), false, JITTER);
        }
        watch.review(review * REVIEW_INTERVAL, [&strain].into_iter(), packets)
    };
    (1..30_000).filter_map(review).collect()
}

#[test]
fn noise_that_does_not_follow_the_load_costs_nothing() {
    assert_eq!(misses(|_, chance| if chance < 0.003 { MILLISECOND } else { 0 }), []);
}

#[test]
fn the_same_noise_is_paid_for_if_it_follows_the_load_and_so_is_a_small_steady_delay() {
    let rare = misses(|floods, chance| if floods && chance < 0.006 { MILLISECOND } else { 0 });
    let steady = misses(|floods, _| if floods { 10 * MICROSECOND } else { 0 });
    for found in [rare, steady] {
        assert!(found.len() > 30 && found.iter().all(|miss| *miss == Miss::Load), "{found:?}");
    }
}

#[test]
fn much_lateness_is_paid_for_whatever_its_cause() {
    let found = misses(|_, chance| if chance < 0.005 { 5 * MILLISECOND } else { 0 });
    assert!(found.len() > 300 && found.contains(&Miss::Stall));
}

fn ledger(tokens: f64) -> Ledger {
    Ledger::new(deadlines::channel(Span(INTERVAL)), Bucket { tokens, at: 0 }, 0)
}

#[test]
fn a_machine_that_always_misses_shows_no_more_misses_than_the_bound_counts() {
    let (mut ledger, mut shown) = (ledger(1000.0), 0);
    for now in (0..3600).map(|second| second * SECOND) {
        ledger.recover(PACE.rate, now);
        if !ledger.is_halted {
            ledger.missed(Miss::Stall, PACE, now);
            shown += 1;
        }
        assert!(shown <= u64::from(deadlines::channel(Span(INTERVAL)).burst) + now / INTERVAL);
    }
    assert!(shown > 120 && ledger.admitted.is_some());
}

#[test]
fn a_halt_outlasts_a_restart_and_a_reload_and_ends_by_itself() {
    let mut first = ledger(0.0);
    first.missed(Miss::Stall, PACE, 0);
    let mut second = Ledger::new(deadlines::channel(Span(INTERVAL)), first.bucket, SECOND);
    second.set_channel(deadlines::channel(Span(INTERVAL)), SECOND);
    let halted = [2 * INTERVAL - SECOND, 2 * INTERVAL + SECOND]
        .map(|now| !second.recover(PACE.rate, now) && second.is_halted);
    assert_eq!(halted, [true, false]);
}

#[test]
fn load_is_shed_until_the_misses_end_and_comes_back_after_a_calm() {
    let mut ledger = ledger(BURST.into());
    ledger.missed(Miss::Stall, PACE, 0);
    assert_eq!(ledger.admitted, None);
    let shed = [1, 2].map(|second| {
        ledger.missed(Miss::Load, PACE, second * SECOND);
        ledger.admitted
    });
    assert_eq!(shed, [Some(100), Some(50)]);
    (3..60).for_each(|second| assert!(!ledger.recover(PACE.rate, second * SECOND)));
    assert_eq!(ledger.admitted, None);
}

#[test]
fn a_rate_that_the_machine_cannot_keep_falls_to_one_that_it_can_within_the_tokens() {
    let mut tunnel = Tunnel::new(sim::megabits(10_000), true, false);
    tunnel.handle.send(Command::Timing(Timing { jitter: TICK / 2, ..TIMING }));
    // Such a send overruns its turn, so a tick has room for one burst. That is about 1 Gbit/s.
    (tunnel.world.recording, tunnel.world.driver) = (false, 250 * MICROSECOND);
    let (mut watch, mut ledger, mut last) = (Watch::default(), ledger(BURST.into()), 0);
    for now in (2..100).map(|review| review * REVIEW_INTERVAL) {
        tunnel.run_until(now);
        if let Some(miss) = watch.review(now, [&*tunnel.handle.strain].into_iter(), 0) {
            ledger.missed(miss, Pace { rate: tunnel.meters.gauges.wire().unwrap().rate(), packets: 0 }, now);
            tunnel.handle.send(Command::Limit(ledger.limit));
            last = now;
        }
    }
    let limit = ledger.limit.unwrap();
    assert!(
        !ledger.is_halted && last < 3 * SECOND / 2 && (700_000_000..1_100_000_000).contains(&limit.0),
        "{limit} {last}"
    );
    assert!(ledger.recover(Rate(10_000_000_000), 1000 * SECOND) && ledger.limit > Some(limit));
}
