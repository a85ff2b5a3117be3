//! Telling a line's own loss from congestion.

use crate::duplex::{Duplex, Reno};
use crate::sim::{DEFENCES, megabits};
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Rate};

fn path(rate: u64, rtt: Nanos) -> Duplex {
    let mut wan = Duplex::extended(megabits(rate), megabits(2), DEFENCES);
    (wan.a.link.delay, wan.b.link.delay) = (rtt * MILLISECOND / 2, rtt * MILLISECOND / 2);
    wan
}

#[test]
fn the_rate_is_kept_on_a_line_whose_loss_does_not_answer_to_it() {
    for (loss, rtt) in [(0.001, 10), (0.01, 2), (0.05, 10), (0.2, 10), (0.01, 100), (0.05, 600)] {
        let mut wan = path(10, rtt);
        (wan.a.link.noise, wan.b.link.noise) = (loss, loss);
        wan.run(if rtt > 100 { 25.0 } else { 12.0 });
        let (sent, _) = wan.run(40.0);
        let found = wan.a.tunnel.meters.gauges.path.line_loss.share();
        assert!(sent > 9.7, "{loss} at {rtt} ms: {sent}");
        assert!(loss < 0.01 || (0.7 * loss..1.3 * loss).contains(&found), "{loss} was taken for {found}");
    }
}

#[test]
fn a_longer_route_is_not_taken_for_a_queue() {
    let mut wan = path(10, 2);
    wan.run(2.0);
    (wan.a.link.noise, wan.a.link.delay, wan.b.link.delay) = (0.01, 50 * MILLISECOND, 50 * MILLISECOND);
    wan.run(18.0);
    let (sent, _) = wan.run(20.0);
    assert!(sent > 9.5, "{sent}");
}

#[test]
fn a_bottleneck_is_followed_with_a_queue_or_with_none_and_on_a_lossy_line() {
    for (queue, noise) in [(2, 0.0), (5, 0.0), (50, 0.0), (300, 0.0), (2, 0.05), (50, 0.01), (50, 0.2)] {
        let mut wan = path(20, 20);
        wan.a.link.noise = noise;
        wan.run(10.0);
        wan.a.link.narrows = Some((Rate(8_000_000), queue * MILLISECOND));
        wan.run(8.0);
        let (sent, _) = wan.run(60.0);
        assert!((6.0..8.6).contains(&sent), "{queue} ms, {noise}: {sent}");
    }
}

#[test]
fn a_bottleneck_is_shared_with_tcp() {
    for (queue, rtt, flows) in
        [(5, 20, 1), (5, 20, 4), (30, 20, 1), (30, 20, 4), (100, 60, 1), (100, 20, 8), (50, 20, 20)]
    {
        let mut wan = path(20, rtt);
        wan.run(2.0);
        wan.a.link.narrows = Some((Rate(15_000_000), queue * MILLISECOND));
        wan.a.link.rivals = vec![Reno::default(); flows];
        wan.run(15.0);
        wan.a.link.rivals.iter_mut().for_each(|flow| flow.passed = 0);
        let (_, passed) = wan.run(60.0);
        let theirs: usize = wan.a.link.rivals.iter().map(|flow| flow.passed).sum();
        let ratio = passed / (theirs as f64 * 1400.0 * 8e-6 / 60.0 / flows as f64);
        // Among several flows at a queue too short to notice, our rate hardly moves the loss.
        let most = if queue < 12 && flows > 1 { 3.0 } else { 2.0 };
        // With windows of three packets, TFRC allows for timeouts that these flows never have.
        let least = if flows > 10 { 0.15 } else { 0.4 };
        assert!((least..most).contains(&ratio), "{queue} ms, {rtt} ms, {flows} flows: {ratio}");
    }
}

#[test]
fn loss_past_all_reason_still_stops_the_tunnel() {
    let mut wan = path(10, 10);
    wan.run(1.0);
    wan.a.link.noise = 0.6;
    wan.run(15.0);
    assert!(wan.run(10.0).0 < 0.3);
    wan.a.link.noise = 0.0;
    wan.run(45.0);
    assert_eq!(wan.a.wire(), megabits(10));
}

#[test]
fn neither_lan_moves_the_rate_of_a_lossy_line() {
    let seen = |hostile: bool| {
        let mut wan = path(10, 10);
        wan.a.link.noise = 0.05;
        for site in [&mut wan.a, &mut wan.b].into_iter().filter(|_| hostile) {
            site.offer(0, 30_000, 130 * MICROSECOND, 300);
            site.behind = |now| now / MILLISECOND * 7 % 10 * MILLISECOND;
        }
        let (sent, _) = wan.run(6.0);
        assert!(sent < 9.9, "the rate was never tried lower");
        (wan.a.link.log, wan.b.link.log)
    };
    assert!(seen(false) == seen(true));
}
