//! What the WAN sees of a tunnel.

use crate::sim::{self, PEER, TICK, TIMING, Tunnel, packet};
use proptest::prelude::*;
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, Rate, SECOND};
use vpnguard_tunnel::leakage::mode::{Mode, outer_headers};
use vpnguard_tunnel::outbound::turns::{Demand, Fit, Turns};
use vpnguard_tunnel::wire::ip::be32;
use vpnguard_tunnel::{REVIEW_INTERVAL, inbound::receiver, outbound::pacer::Command};
use vpnguard_tunnel::{outbound::turns::Timing, wire::offload, wire::outer::Frame};

/// Bursts of packets: a pause before each, a count, a size, a family, a flow and a filling.
type Trace = Vec<(Nanos, usize, usize, bool, u16, u8)>;

fn traces() -> impl Strategy<Value = Trace> {
    prop::collection::vec(
        (0..20 * MILLISECOND, 1..200_usize, 20..=1500_usize, any::<bool>(), 0..8_u16, any::<u8>()),
        0..30,
    )
}

fn modes() -> impl Strategy<Value = Mode> {
    (1_000_000..60_000_000_u64, 64..=375_usize).prop_map(|(rate, words)| Mode::new(Rate(rate), 4 * words))
}

fn load(tunnel: &mut Tunnel, trace: &Trace) {
    let mut time = REVIEW_INTERVAL;
    for &(pause, count, size, ipv6, flow, fill) in trace {
        time += pause;
        tunnel.world.arrivals.extend(std::iter::repeat_n((time, packet(size, ipv6, flow, fill)), count));
    }
}

/// Plays a trace through two rekeys.
fn play(mut tunnel: Tunnel, trace: &Trace) -> Tunnel {
    load(&mut tunnel, trace);
    for spi in [2, 3] {
        tunnel.run_until(u64::from(spi) * 4 * REVIEW_INTERVAL);
        tunnel.rekey(spi);
    }
    tunnel.run_until(20 * REVIEW_INTERVAL);
    tunnel
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn any_two_lan_traces_look_the_same(
        one in traces(), other in traces(), mode in modes(), ipv6: bool, jitter in 0..TICK / 2, starved in 0..SECOND / 4,
    ) {
        let tunnel = || {
            let mut tunnel = Tunnel::new(mode, true, ipv6);
            tunnel.handle.send(Command::Timing(Timing { jitter, ..TIMING }));
            tunnel
        };
        // The second LAN also starves its own thread, and slows the pacer's sealing.
        let mut hostile = tunnel();
        (hostile.world.starved_until, hostile.world.drag) = (starved, MICROSECOND);
        let seen = play(tunnel(), &one).observed();
        prop_assert!(seen == play(hostile, &other).observed());
        prop_assert!(seen.iter().all(|cell| cell.2 + outer_headers(ipv6) == mode.cell_size));
        prop_assert_eq!(seen.len() as u64, mode.cells_by(20 * REVIEW_INTERVAL) - mode.cells_by(REVIEW_INTERVAL));
        prop_assert_eq!(be32(&seen.last().unwrap().3, 0), 3);
    }

    #[test]
    fn any_packet_stream_survives_rekeys_and_mode_changes(
        packets in prop::collection::vec((20..=1500_usize, any::<u8>()), 1..200),
        top in modes(), small in 64..=375_usize, padded: bool, ipv6: bool,
    ) {
        let mut tunnel = Tunnel::new(top, padded, ipv6);
        let other = if padded { Mode::new(top.rate(), top.cell_size.min(4 * small)) } else { top };
        // One flow, so that order is kept, and just slow enough that nothing is dropped.
        let (mut sent, mut time) = (Vec::new(), REVIEW_INTERVAL);
        for (size, fill) in packets {
            sent.push(packet(size.max(24), false, 1, fill));
            sent.last_mut().unwrap()[22..24].fill(0);
            tunnel.world.arrivals.push_back((time, sent.last().unwrap().clone()));
            time += other.goodput().time_for(size).max(if padded { 0 } else { TICK }) * 5 / 4;
        }
        for round in 1..(time / REVIEW_INTERVAL + 20) {
            tunnel.run_until(round * REVIEW_INTERVAL);
            if round % 3 == 0 {
                tunnel.rekey(round as u32);
            }
            tunnel.handle.send(Command::Mode(PEER, if round / 5 % 2 == 0 { other } else { top }, 0));
        }
        prop_assert!(tunnel.delivered().into_iter().map(|(_, packet)| packet).eq(sent));
    }
}

const TEN_MBIT: Mode = Mode { bits_per_second: 10_000_000, cell_size: 1400 };

#[test]
fn the_same_comparison_exposes_an_unshaped_tunnel() {
    let seen = |size| play(Tunnel::new(TEN_MBIT, false, false), &vec![(0, 1, size, false, 0, 0)]).observed();
    assert_eq!((seen(100)[0].2, seen(200)[0].2), (160, 260));
}

#[test]
fn the_time_that_a_send_takes_shows_only_without_turns() {
    // Two bursts in a tick.
    let mode = Mode::new(Rate(1_100_000_000), 1400);
    let seen = |turn, trace: &Trace| {
        let mut tunnel = Tunnel::new(mode, true, false);
        tunnel.handle.send(Command::Timing(Timing { turn, jitter: TICK / 10, spin: TICK / 20, ..TIMING }));
        tunnel.run_until(2 * REVIEW_INTERVAL);
        tunnel.world.wan.clear();
        tunnel.world.friction = MICROSECOND;
        load(&mut tunnel, trace);
        tunnel.run_until(3 * REVIEW_INTERVAL);
        tunnel.observed()
    };
    let (quiet, busy) = (Vec::new(), vec![(TICK, 10, 100, false, 0, 0); 80]);
    assert!(seen(TIMING.turn, &quiet) == seen(TIMING.turn, &busy));
    assert!(seen(0, &quiet) != seen(0, &busy));
}

#[test]
fn a_rate_whose_turns_would_not_fit_is_held_down_and_nothing_is_late() {
    let mut tunnel = Tunnel::new(sim::megabits(10_000), true, false);
    tunnel.handle.send(Command::Timing(Timing { jitter: TICK / 2, ..TIMING }));
    tunnel.world.recording = false;
    tunnel.run_until(3 * REVIEW_INTERVAL);
    let (limit, before) = (tunnel.handle.limit().unwrap(), tunnel.meters.gauges.sent.cells.get());
    tunnel.run_until(8 * REVIEW_INTERVAL);
    let bits = (tunnel.meters.gauges.sent.cells.get() - before) * 8 * 1400 * SECOND / (5 * REVIEW_INTERVAL);
    assert!((1_900_000_000..2_300_000_000).contains(&limit.0) && bits.abs_diff(limit.0) < limit.0 / 50);
    assert_eq!(tunnel.handle.lateness.stalls.get(), 0);
}

#[test]
fn a_thousand_slow_streams_take_turns_and_none_is_held_down() {
    let mode = Mode::new(Rate(100_000), 1248);
    let mut tunnel = Tunnel::new(mode, true, false);
    let others = Vec::from_iter((2..=1000).map(|peer| tunnel.add(peer, mode)));
    tunnel.handle.send(Command::Timing(Timing { jitter: TICK / 2, ..TIMING }));
    for review in 1..=15 {
        tunnel.run_until(review * REVIEW_INTERVAL);
        tunnel.handle.flush();
    }
    let sent = || Vec::from_iter(others.iter().map(|meters| meters.gauges.sent.cells.get()));
    let before = sent();
    tunnel.run_until(15 * REVIEW_INTERVAL + SECOND / 2);
    assert!(sent().iter().zip(before).all(|(now, before)| (4..=6).contains(&(now - before))));
    assert_eq!((tunnel.handle.limit(), tunnel.handle.lateness.stalls.get()), (None, 0));
}

#[test]
fn pauses_shrink_only_for_streams_that_cannot_be_slowed_and_never_after_a_rest() {
    let is_wide = |streams, mode, was_idle| {
        let (timing, mut turns) = (Timing { jitter: TICK / 2, ..TIMING }, Turns::new([0; 32]));
        turns.fit(
            timing,
            Fit::FREE.limit,
            std::iter::repeat_n(Demand { mode, tick: TICK, longest_burst: 46 }, streams),
        );
        let ends = Vec::from_iter((0..1000).map(|_| {
            turns.take(timing, 0, was_idle, 1, 0);
            turns.free
        }));
        ends.iter().max().unwrap() - ends.iter().min().unwrap() > 150 * MICROSECOND
    };
    let (slow, fast) = (Mode::new(Rate(100_000), 1248), sim::megabits(10_000));
    assert!(is_wide(1, fast, false) && is_wide(400, fast, false) && is_wide(400, slow, false));
    assert!(is_wide(1000, slow, true) && !is_wide(1000, slow, false));
}

#[test]
fn many_streams_send_less_often_and_keep_their_rates_and_their_pauses() {
    for (peers, megabits) in [(3, 100), (16, 10), (64, 1)] {
        let (mode, mut tunnel) = (sim::megabits(megabits), Tunnel::new(sim::megabits(megabits), true, false));
        let others = Vec::from_iter((2..=peers).map(|peer| tunnel.add(peer, mode)));
        tunnel.handle.send(Command::Timing(Timing { jitter: TICK / 2, ..TIMING }));
        tunnel.run_until(SECOND / 5);
        let all = || others.iter().chain([&tunnel.meters]).map(|meters| meters.gauges.clone());
        let before = Vec::from_iter(all().map(|gauges| (gauges.sent.cells.get(), gauges)));
        tunnel.world.wan.clear();
        tunnel.run_until(SECOND / 5 + SECOND);
        for (cells, gauges) in before {
            assert!(
                (gauges.sent.cells.get() - cells).abs_diff(mode.cells_by(SECOND))
                    <= mode.cells_by(SECOND) / 20
            );
        }
        let gaps = tunnel.world.wan.windows(2).map(|pair| pair[1].0 - pair[0].0).filter(|&gap| gap > 0);
        let gaps = Vec::from_iter(gaps);
        // The shortest gaps must be rare, or a shift in them would show.
        let shortest = gaps.iter().min().unwrap();
        assert!(gaps.iter().filter(|&gap| *gap < shortest + 10 * MICROSECOND).count() < gaps.len() / 50);
        assert_eq!((tunnel.handle.limit(), tunnel.handle.lateness.stalls.get()), (None, 0));
    }
}

#[test]
fn an_unshaped_tunnel_keeps_to_its_rate_and_shows_that_it_is_alive() {
    let mut tunnel = Tunnel::new(TEN_MBIT, false, false);
    load(&mut tunnel, &vec![(MILLISECOND, 2, 1500, false, 0, 0); 1000]);
    tunnel.run_until(REVIEW_INTERVAL + SECOND);
    assert!((1_200_000..1_260_000).contains(&tunnel.meters.gauges.sent.bytes.get()));
    tunnel.run_until(2 * SECOND);
    tunnel.world.wan.clear();
    tunnel.run_until(7 * SECOND);
    assert_eq!(tunnel.world.wan.len(), 50);
}

#[test]
fn modes_change_only_on_the_grid() {
    for asked in [110, 135, 199].map(|ms| ms * MILLISECOND) {
        let mut tunnel = Tunnel::new(TEN_MBIT, true, false);
        tunnel.run_until(asked);
        tunnel.handle.send(Command::Mode(PEER, Mode::new(Rate(5_000_000), 400), 0));
        tunnel.run_until(300 * MILLISECOND);
        assert!(tunnel.observed().iter().all(|cell| (cell.2 == 372) == (cell.0 > 200 * MILLISECOND)));
    }
}

#[test]
fn other_frames_leave_at_their_time_or_when_a_turn_ends_and_cost_no_cell() {
    let mut tunnel = Tunnel::new(sim::megabits(100), true, false);
    let (free, taken) = (2 * REVIEW_INTERVAL + TICK / 2, 3 * REVIEW_INTERVAL + MICROSECOND);
    for at in [free, taken] {
        assert!(tunnel.chute.push(at, Frame { port: sim::PORT, bytes: vec![0; 42] }));
    }
    tunnel.run_until(5 * REVIEW_INTERVAL);
    let times = Vec::from_iter(tunnel.world.frames.iter().map(|frame| frame.0));
    assert!(times[0] == free && (TIMING.turn..2 * TIMING.turn).contains(&(times[1] - taken)), "{times:?}");
    let mode = sim::megabits(100);
    assert_eq!(
        tunnel.world.wan.len() as u64,
        mode.cells_by(5 * REVIEW_INTERVAL) - mode.cells_by(REVIEW_INTERVAL)
    );
}

#[test]
fn the_way_through_the_kernel_shows_only_without_a_lead() {
    let seen = |lead, detour| {
        let mut tunnel = Tunnel::new(TEN_MBIT, true, false);
        tunnel.handle.send(Command::Timing(Timing { lead, jitter: TICK / 2, ..TIMING }));
        tunnel.run_until(2 * REVIEW_INTERVAL + TICK);
        (tunnel.world.wan, tunnel.world.detour) = (Vec::new(), detour);
        tunnel.run_until(4 * REVIEW_INTERVAL);
        tunnel.observed()
    };
    assert!(seen(30 * MICROSECOND, 0) == seen(30 * MICROSECOND, 25 * MICROSECOND));
    assert!(seen(0, 0) != seen(0, 25 * MICROSECOND));
}

#[test]
fn a_send_that_is_held_up_on_its_way_counts_as_late() {
    let mut tunnel = Tunnel::new(TEN_MBIT, true, false);
    tunnel.run_until(2 * REVIEW_INTERVAL);
    assert_eq!(tunnel.handle.strain.exposed.get(), 0);
    tunnel.world.driver = 300 * MICROSECOND;
    tunnel.run_until(3 * REVIEW_INTERVAL);
    assert!(tunnel.handle.strain.exposed.get() >= 17);
}

#[test]
fn a_limit_holds_the_rate_down() {
    let mut tunnel = Tunnel::new(sim::megabits(100), true, false);
    tunnel.handle.send(Command::Limit(Some(TEN_MBIT.rate())));
    tunnel.run_until(2 * REVIEW_INTERVAL);
    tunnel.world.wan.clear();
    tunnel.run_until(2 * REVIEW_INTERVAL + SECOND);
    assert_eq!(tunnel.world.wan.len(), 893);
}

#[test]
fn a_second_run_from_a_snapshot_repeats_the_sequence_numbers_but_no_nonce() {
    let run = |noise| {
        let mut tunnel = Tunnel::new(TEN_MBIT, true, false);
        tunnel.world.noise = noise;
        tunnel.world.arrivals.push_back((0, packet(100, false, 0, 0)));
        tunnel.run_until(2 * REVIEW_INTERVAL);
        assert_eq!(tunnel.delivered().len(), 1);
        tunnel.observed()
    };
    assert!(
        run(1)
            .iter()
            .zip(run(2))
            .all(|(one, other)| one.3[..8] == other.3[..8] && one.3[8..] != other.3[8..])
    );
}

#[test]
fn going_back_to_an_earlier_sa_repeats_no_sequence_number() {
    let mut tunnel = Tunnel::new(TEN_MBIT, true, false);
    for (round, spi) in [(2, 2), (4, 1), (6, 2), (8, 1)] {
        tunnel.run_until(round * REVIEW_INTERVAL);
        tunnel.rekey(spi);
    }
    tunnel.run_until(12 * REVIEW_INTERVAL);
    assert_eq!(tunnel.meters.gauges.sent.rekeys.get(), 4);
    for spi in [1, 2] {
        let numbers: Vec<u32> = tunnel
            .observed()
            .iter()
            .filter(|cell| be32(&cell.3, 0) == spi)
            .map(|cell| be32(&cell.3, 4))
            .collect();
        assert!(numbers.iter().copied().eq(1..=numbers.len() as u32));
    }
}

#[test]
fn a_pacer_that_was_stopped_does_not_flood_afterwards() {
    let mut tunnel = Tunnel::new(TEN_MBIT, true, false);
    tunnel.world.now += 60 * SECOND;
    tunnel.run_until(tunnel.world.now + REVIEW_INTERVAL);
    assert_eq!(tunnel.handle.lateness.stalls.get(), 1);
    assert!((17..=19).contains(&tunnel.world.wan.len()));
}

#[test]
fn the_data_path_allocates_nothing() {
    let mut tunnel = Tunnel::new(Mode::new(Rate(100_000_000), 1400), true, false);
    load(&mut tunnel, &(0..300).map(|flow| (MILLISECOND, 20, 1500, flow % 2 == 0, flow % 50, 0)).collect());
    tunnel.run_until(5 * REVIEW_INTERVAL);
    let (mut cells, mut end) = (std::mem::take(&mut tunnel.world.wan), sim::FarEnd::new(1));
    tunnel.world.recording = false;
    tunnel.rekey(2);
    let (mut joiner, mut frames) = (offload::Joiner::default(), 0);
    let mut receive = |(at, _, cell): &mut (Nanos, _, Vec<u8>)| {
        end.inbound.receive(1, cell, receiver::Arrival { at: *at, ..Default::default() });
        end.inbound.deliver(*at, &end.owners, &mut |packet| joiner.push(packet, &mut |_| frames += 1));
    };
    // The backlog makes a buffer when it first needs one.
    cells[..20].iter_mut().for_each(&mut receive);
    let counted = allocation_counter::measure(|| {
        tunnel.run_until(20 * REVIEW_INTERVAL);
        cells[20..].iter_mut().for_each(receive);
    });
    assert_eq!(counted.count_total, 0);
    assert!(frames > 500 && tunnel.meters.queued.dropped_early.get() > 0);
    assert_eq!(tunnel.meters.gauges.sent.rekeys.get(), 1);
}

#[test]
fn spread_cells_hide_how_long_each_took_or_count_as_crowded() {
    let seen = |driver| {
        let mut tunnel = Tunnel::new(sim::megabits(85), true, false);
        tunnel.handle.send(Command::Timing(Timing { cell: 70 * MICROSECOND, ..TIMING }));
        tunnel.run_until(2 * REVIEW_INTERVAL + TICK);
        (tunnel.world.wan, tunnel.world.driver) = (Vec::new(), driver * MICROSECOND);
        tunnel.run_until(4 * REVIEW_INTERVAL);
        (tunnel.observed(), tunnel.handle.strain.crowded.get() > 0)
    };
    let [quick, slower, too_slow] = [1, 20, 100].map(seen);
    assert!(quick == slower && !quick.1 && too_slow.0 != quick.0 && too_slow.1);
}
