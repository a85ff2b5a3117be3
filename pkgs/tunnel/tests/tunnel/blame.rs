//! Who is charged for a mode change, and what is left for the others.

use proptest::prelude::*;
use std::collections::BTreeMap;
use vpnguard_options::{MILLISECOND, Nanos, Rate, SECOND, Span};
use vpnguard_tunnel::leakage::{
    adaptive::Manager, blame::Blame, bound::Channel, bucket::Bucket, mode::ladder,
};

const STEP: Nanos = 200 * MILLISECOND;
const CHANNEL: Channel =
    Channel { modes: 8, decision: Span(STEP), token_interval: Span(60 * SECOND), burst: 10 };
const MAX: u64 = 200_000_000;

/// Each host's bit/s at a second.
type Load<'a> = &'a dyn Fn(u64) -> Vec<(u32, u64)>;

struct Site {
    manager: Manager,
    blame: Blame<u32>,
    now: Nanos,
    charged: BTreeMap<u32, u32>,
    is_fair: bool,
}

impl Site {
    fn new(is_fair: bool) -> Self {
        let (ladder, full) = (ladder(Rate(MAX / 128), Rate(MAX), 8, 1400), Bucket { tokens: 10.0, at: 0 });
        let manager = Manager::new(ladder, CHANNEL, full, Rate(0));
        Self { manager, blame: Blame::new(CHANNEL, 0), now: 0, charged: BTreeMap::new(), is_fair }
    }

    /// Returns the fewest tokens that the bucket held.
    fn run(&mut self, seconds: u64, load: Load) -> f64 {
        let mut fewest = f64::MAX;
        for step in 0..seconds * SECOND / STEP {
            self.now += STEP;
            let (hosts, before) = (load(step * STEP / SECOND), self.manager.mode());
            self.manager.reserve = if self.is_fair { self.blame.reserve() } else { 0 };
            let demand = Rate(hosts.iter().map(|(_, rate)| rate).sum());
            self.blame.sample(
                hosts.iter().map(|&(host, rate)| (host, Rate(rate).bytes_in(STEP) as u64)).collect(),
                self.now,
            );
            let change = self.manager.decide(self.now, demand, before);
            if let Some(host) = change.and_then(|mode| self.blame.charge(mode.rate() > before.rate())) {
                *self.charged.entry(host).or_default() += 1;
            }
            fewest = fewest.min(self.manager.bucket(self.now).tokens);
        }
        fewest
    }
}

fn pulses(second: u64) -> u64 {
    if second.is_multiple_of(6) { 2 * MAX } else { 0 }
}

#[test]
fn the_host_that_signals_is_charged_and_not_one_that_sends_more() {
    let mut site = Site::new(true);
    site.run(200, &|_| vec![(1, MAX / 16)]);
    site.charged.clear();
    site.run(600, &|second| vec![(1, MAX / 16), (2, pulses(second))]);
    assert!(site.charged[&2] > 10 && !site.charged.contains_key(&1), "{:?}", site.charged);
    assert!(site.blame.is_rationed(&2) && !site.blame.is_rationed(&1));
    site.run(3600, &|_| vec![(1, MAX / 16)]);
    assert!(!site.blame.is_rationed(&2));
}

#[test]
fn one_host_leaves_a_third_of_the_bucket_however_it_spends() {
    let stairs = |second: u64| MAX >> (7 - second / 4 % 8);
    let slide = |second: u64| MAX >> (second / 100 % 8);
    for rate in [&pulses as &dyn Fn(u64) -> u64, &stairs, &slide] {
        let fewest = Site::new(true).run(1800, &|second| vec![(2, rate(second))]);
        assert!(fewest >= 3.0, "{fewest}");
    }
    assert!(Site::new(false).run(1800, &|second| vec![(2, pulses(second))]) < 1.0);
}

#[test]
fn a_new_name_for_each_burst_gains_nothing_and_an_old_host_may_use_what_is_kept() {
    let mut site = Site::new(true);
    assert!(site.run(900, &|second| vec![(1, MAX / 200), (100 + second as u32, pulses(second))]) >= 3.0);
    site.run(100, &|_| vec![(1, MAX / 200)]);
    assert!(site.run(60, &|second| vec![(1, MAX / 200 + pulses(second))]) < 3.0);
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn no_pattern_lets_one_host_empty_the_bucket(steps in prop::collection::vec((0..12_u32, 1..12_u64), 5..30)) {
        let rates = Vec::from_iter(steps.iter().flat_map(|&(shift, seconds)| (0..seconds).map(move |_| MAX >> shift)));
        let fewest = Site::new(true).run(900, &|second| vec![(2, rates[second as usize % rates.len()])]);
        prop_assert!(fewest >= 2.0, "{fewest}");
    }
}

#[test]
fn another_host_gets_its_rise_at_once_while_one_is_rationed() {
    let mut site = Site::new(true);
    site.run(600, &|second| vec![(2, pulses(second))]);
    site.run(120, &|_| vec![]);
    assert!(site.manager.mode().rate() < Rate(MAX / 8));
    site.run(1, &|_| vec![(1, MAX / 2)]);
    assert!(site.manager.mode().rate() >= Rate(MAX / 2) && site.charged[&1] == 1);
}

#[test]
fn a_crowd_of_forged_hosts_does_not_hide_the_one_that_signals() {
    let mut site = Site::new(true);
    let crowd = |second: u64| (0..200).map(move |host| (1000 + 200 * second as u32 + host, 4000));
    site.run(60, &|second| crowd(second).chain([(2, pulses(second))]).collect());
    assert_eq!(Vec::from_iter(site.charged.into_keys()), [2]);
}
