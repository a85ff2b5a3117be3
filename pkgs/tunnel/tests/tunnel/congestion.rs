//! The congestion ceiling and the circuit breaker.

use crate::{duplex::Duplex, sim, sim::Tunnel, sim::megabits};
use vpnguard_options::{MICROSECOND, MILLISECOND, Rate, SECOND};
use vpnguard_tunnel::wire::report::{CellOrder, Report, Stamp};
use vpnguard_tunnel::{leakage::mode, path::ceiling::Congestion};

fn with(change: impl Fn(&mut Congestion)) -> Duplex {
    let mut size = sim::dimensions(megabits(20), true);
    change(&mut size.path.congestion);
    Duplex::with(size, sim::dimensions(megabits(1), true), sim::DEFENCES)
}

#[test]
fn a_report_has_the_layout_of_rfc_9347() {
    let report = Report {
        probing: true,
        order: CellOrder::InOrder,
        wants: None,
        loss_interval: 0x0102_0304,
        lost: None,
        is_coded: false,
        rtt: 3600 * SECOND,
        echo_delay: 0,
        spacing: 0x10_0001 * MICROSECOND,
        stamp: Stamp(0xaabb_ccdd),
        echo: Stamp(5),
    };
    let mut cell = [0; 24];
    report.write(&mut cell);
    assert_eq!(hex::encode(cell), "0102000001020304fffffc0000100001aabbccdd00000005");
    assert_eq!(Report::read(&cell), Some(Report { rtt: 0x3f_ffff * MICROSECOND, ..report }));
}

#[test]
fn the_rate_follows_a_bottleneck_down_and_up() {
    // The one-way delay, the queue, and the rate of the cells that bring reports.
    for (delay, queue, back) in [(0, 5, 5), (0, 50, 5), (15, 30, 5), (15, 300, 5), (50, 50, 5), (5, 30, 0)] {
        let slow = mode::Mode::new(Rate(112_000), 1400);
        let mut wan = Duplex::new(megabits(40), if back == 0 { slow } else { megabits(back) });
        (wan.a.link.delay, wan.b.link.delay) = (delay * MILLISECOND, delay * MILLISECOND);
        assert!(wan.run(2.0).0 > 39.5);
        wan.a.link.narrows = Some((Rate(20_000_000), queue * MILLISECOND));
        wan.run(3.0);
        let (sent, passed) = wan.run(20.0);
        assert!(passed > 17.0 && passed > 0.98 * sent, "{delay} ms, {queue} ms: {passed} of {sent}");
        wan.a.link.narrows = None;
        wan.run(5.0 + 0.5 * delay as f64);
        assert_eq!(wan.a.wire(), megabits(40), "{delay} ms, {queue} ms");
    }
}

#[test]
fn padding_keeps_no_queue_standing_and_lasting_delay_alone_holds_nothing_down() {
    let mut wan = Duplex::new(megabits(40), megabits(5));
    wan.run(1.0);
    wan.a.link.narrows = Some((Rate(20_000_000), 100 * MILLISECOND));
    wan.run(10.0);
    let rtt = wan.a.tunnel.meters.gauges.path.rtt_nanos.get();
    assert!(rtt < 16 * MILLISECOND, "{rtt}");
    // Someone else's queue, which drains now and then.
    wan.a.link.narrows = None;
    wan.a.link.meddler =
        Box::new(|sent, _| Some(if sent % (9 * SECOND) < SECOND / 9 { 0 } else { 9 * MILLISECOND }));
    wan.run(90.0);
    assert_eq!(wan.a.wire(), megabits(40));
}

#[test]
fn random_loss_leaves_about_what_tcp_would_get() {
    // RFC 5348's equation, for a round trip of 30 ms.
    for (loss, fair) in [(0.001, 14.3), (0.01, 4.2), (0.1, 0.66)] {
        let mut wan = Duplex::new(megabits(40), megabits(2));
        wan.a.link.loss = loss;
        wan.run(5.0);
        let (sent, _) = wan.run(20.0);
        assert!((0.5 * fair..2.0 * fair).contains(&sent), "{loss}: {sent}");
    }
}

#[test]
fn neither_lan_moves_the_ceiling() {
    let seen = |hostile: bool, limited: bool| {
        let mut wan = Duplex::new(megabits(20), megabits(5));
        wan.a.link.narrows = limited.then_some((Rate(10_000_000), 30 * MILLISECOND));
        if hostile {
            for site in [&mut wan.a, &mut wan.b] {
                site.offer(0, 100_000, 50 * MICROSECOND, 40);
                site.behind = |now| now / MILLISECOND * 7 % 10 * MILLISECOND;
            }
        }
        if hostile && !limited {
            wan.b.overflowing = |now| now % SECOND < SECOND / 5;
        }
        wan.run(6.0);
        (wan.a.wire(), wan.a.link.log, wan.b.link.log)
    };
    let (limited, clear) = (seen(false, true), seen(false, false));
    assert!(limited.0.rate() < Rate(12_000_000) && clear.0 == megabits(20));
    assert!(limited == seen(true, true) && clear == seen(true, false));
}

#[test]
fn the_rate_falls_while_nothing_answers_and_returns_after() {
    let mut wan = with(|_| {});
    wan.run(1.0);
    wan.a.link.loss = 1.0;
    wan.run(6.0);
    assert_eq!(wan.a.wire().cells_per_second(), 10.0);
    wan.a.link.loss = 0.0;
    wan.run(10.0);
    assert_eq!(wan.a.wire(), megabits(20));
}

#[test]
fn the_floor_holds_under_loss() {
    let mut wan = with(|congestion| congestion.floor = Some(Rate(5_600_000)));
    wan.a.link.loss = 0.1;
    wan.run(15.0);
    assert_eq!(wan.a.wire().rate(), Rate(5_600_000));
}

#[test]
fn the_breaker_trips_on_heavy_loss_alone_and_tries_again() {
    let mut wan = with(|congestion| congestion.enable = false);
    let trips = |wan: &Duplex| wan.a.tunnel.meters.gauges.path.breaker_trips.get();
    wan.a.link.loss = 0.1;
    assert!(wan.run(15.0).0 > 19.9 && trips(&wan) == 0);
    wan.a.link.loss = 0.3;
    wan.run(12.0);
    wan.a.link.loss = 0.0;
    assert!(wan.run(25.0).0 < 0.12 && trips(&wan) == 1);
    wan.run(5.0);
    assert!(wan.run(15.0).0 > 19.9 && trips(&wan) == 1);

    wan.b.link.loss = 1.0;
    wan.run(12.0);
    assert_eq!((wan.a.wire().cells_per_second(), trips(&wan)), (10.0, 2));
    wan.b.link.loss = 0.0;
    wan.run(1.0);
    assert_eq!(wan.a.wire(), megabits(20));
}

#[test]
fn a_peer_that_never_reports_gets_the_blind_rate_and_no_flags() {
    for (blind, expected) in [(None, 20), (Some(Rate(2_000_000)), 2)] {
        let mut size = sim::dimensions(megabits(20), true);
        (size.path.congestion.blind, size.path.wants) = (blind, Some(64));
        let (mut tunnel, _) = Tunnel::with(size, false);
        tunnel.run_until(3 * SECOND);
        let rate = tunnel.meters.gauges.wire().unwrap().bits_per_second;
        assert!(rate.abs_diff(expected * 1_000_000) < 2);
        for (sequence, (_, _, cell)) in (1..).zip(&mut tunnel.world.wan) {
            assert_eq!(sim::key(1).open(cell, sequence).unwrap()[..2], [1, 0]);
        }
    }
}
