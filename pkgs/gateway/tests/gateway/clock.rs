//! When the clock is believed.

use vpnguard_gateway::certificates::clock::{Reckoning, Time::*};

const LIFE: std::ops::Range<i64> = 1000..100_000;

#[test]
fn a_clock_that_has_gone_back_is_doubted_until_it_is_set() {
    let mut reckoning = Reckoning::new(Some(50_000), 10);
    assert_eq!(reckoning.judge(2000, 10, LIFE), AtLeast(50_000));
    assert_eq!(reckoning.judge(2100, 110, LIFE), AtLeast(50_100));
    // The saved time may be the wrong one.
    assert_eq!(reckoning.judge(40_000, 111, LIFE), Believed(40_000));
}

#[test]
fn a_clock_outside_our_certificates_life_is_doubted_unless_time_has_brought_it_there() {
    assert_eq!(Reckoning::new(None, 10).judge(0, 10, LIFE), AtLeast(1000));
    let mut ahead = Reckoning::new(Some(50_000), 10);
    assert_eq!(ahead.judge(900_000, 10, LIFE), AtLeast(50_000));
    assert_eq!(ahead.judge(903_600, 3610, LIFE), Believed(903_600));
    let mut reckoning = Reckoning::new(Some(50_000), 10);
    assert_eq!(reckoning.judge(60_000, 10, LIFE), Believed(60_000));
    assert_eq!(reckoning.judge(110_000, 50_010, LIFE), Believed(110_000));
}
