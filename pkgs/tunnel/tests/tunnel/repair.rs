//! Padding that repairs loss.

use crate::duplex::Duplex;
use crate::sim::{self, DEFENCES, megabits};
use proptest::prelude::*;
use vpnguard_options::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use vpnguard_tunnel::inbound::{delivery::Defences, retime::Retiming};
use vpnguard_tunnel::repair::{field::Sum, solver::Solver};
use vpnguard_tunnel::wire::report::Report;

const RETIMED: Defences =
    Defences { retiming: Some(Retiming { delay: 20 * MILLISECOND, interval: 30 * SECOND }), ..DEFENCES };

/// Offers packets of 1000 bytes for 10 s, and returns the share that was lost.
fn lost(wan: &mut Duplex, gap: Nanos) -> f64 {
    let count = (10 * SECOND / gap) as u32;
    wan.a.offer(wan.now, count, gap, 1000);
    wan.run(11.0);
    let numbers = wan.b.numbers();
    assert!(numbers.is_sorted_by(|one, next| one < next));
    assert_eq!(wan.b.end.counters.dropped_malformed.get(), 0);
    1.0 - numbers.len() as f64 / f64::from(count)
}

#[test]
fn at_half_load_no_packet_is_lost_with_the_cells() {
    for (defences, loss) in
        [(DEFENCES, 0.05), (DEFENCES, 0.2), (RETIMED, 0.05), (Defences { block: Some(64), ..RETIMED }, 0.1)]
    {
        let mut wan = Duplex::extended(megabits(10), megabits(2), defences);
        wan.a.link.noise = loss;
        wan.run(8.0);
        let lost = lost(&mut wan, 1800 * MICROSECOND);
        assert!(lost < 0.001 && wan.b.end.counters.repaired.get() > 100, "{defences:?} at {loss}: {lost}");
    }
}

#[test]
fn a_full_tunnel_keeps_cells_for_repair_only_on_a_lossy_line() {
    let run = |loss: f64, most: Option<f64>| {
        let mut size = sim::dimensions(megabits(10), true);
        size.path.repair = most;
        let mut wan = Duplex::agreed(size, size, DEFENCES, true);
        wan.a.link.noise = loss;
        wan.run(8.0);
        wan.a.offer(wan.now, 15_000, 700 * MICROSECOND, 1000);
        wan.run(10.0);
        let sent = wan.a.tunnel.meters.gauges.sent.data_bytes.get() as f64;
        (sent * 8e-7, 1.0 - wan.b.end.counters.data_bytes.get() as f64 / sent)
    };
    let [clean, lossy, unreserved, off] =
        [(0.0, Some(0.4)), (0.05, Some(0.4)), (0.05, Some(0.0)), (0.05, None)]
            .map(|(loss, most)| run(loss, most));
    assert!(clean.0 > 9.25 && lossy.0 > 8.2 && lossy.1 < 0.015, "{clean:?} {lossy:?}");
    assert!(unreserved.1 > 0.05 && off.1 > 0.05, "{unreserved:?} {off:?}");
}

#[test]
fn a_repaired_packet_is_retimed_like_any_other() {
    let delivered = |drops: bool| {
        let mut size = sim::dimensions(megabits(10), true);
        (size.path.congestion.enable, size.path.repair) = (false, Some(0.0));
        let mut wan = Duplex::agreed(size, size, RETIMED, true);
        wan.run(1.0);
        wan.a.link.meddler = Box::new(move |_, number| (!drops || number % 7 != 0).then_some(0));
        assert_eq!(lost(&mut wan, 3 * MILLISECOND), 0.0);
        wan.b.lan
    };
    assert!(delivered(false) == delivered(true));
}

#[test]
fn a_rekey_a_new_cell_size_and_reordering_lose_nothing() {
    let mut wan = Duplex::extended(megabits(10), megabits(2), DEFENCES);
    wan.a.link.meddler =
        Box::new(|_, number| (number % 50 != 0).then_some(Nanos::from(number % 5) * MILLISECOND));
    wan.run(6.0);
    wan.a.offer(wan.now, 2000, 2 * MILLISECOND, 300);
    wan.run(1.0);
    wan.b.end.inbound.add(sim::key(2), 0, sim::selectors(2, 1));
    wan.a.tunnel.rekey(2);
    wan.run(1.0);
    for size in [600, 1400] {
        let mode = vpnguard_tunnel::leakage::mode::Mode { cell_size: size, bits_per_second: 5_000_000 };
        wan.a.tunnel.handle.send(vpnguard_tunnel::outbound::pacer::Command::Mode(sim::PEER, mode, 0));
        wan.run(1.2);
    }
    assert_eq!(wan.b.numbers(), Vec::from_iter(0..2000));
}

#[test]
fn a_loss_just_before_a_rekey_costs_no_shuffled_block() {
    let mut wan = Duplex::extended(megabits(10), megabits(2), Defences { block: Some(8), ..RETIMED });
    wan.a.link.meddler = Box::new(|_, number| (number % 9 != 0).then_some(0));
    wan.run(8.0);
    wan.a.offer(wan.now, 1000, 2 * MILLISECOND, 500);
    for spi in 2..8 {
        wan.run(0.3);
        wan.b.end.inbound.add(sim::key(spi), 0, sim::selectors(2, 1));
        wan.a.tunnel.rekey(spi);
    }
    wan.run(1.0);
    assert_eq!(wan.b.numbers(), Vec::from_iter(0..1000));
}

#[test]
fn what_cannot_be_repaired_holds_the_rest_up_only_briefly() {
    let mut wan = Duplex::extended(megabits(10), megabits(2), DEFENCES);
    wan.a.link.meddler = Box::new(|sent, _| (!(2000..2150).contains(&(sent / MILLISECOND))).then_some(0));
    wan.a.offer(SECOND, 2000, 2 * MILLISECOND, 1000);
    wan.run(6.0);
    let numbers = wan.b.numbers();
    let waits = wan
        .b
        .lan
        .iter()
        .zip(&numbers)
        .map(|((at, _), &number)| at - SECOND - 2 * MILLISECOND * Nanos::from(number));
    assert!(
        waits.max() < Some(150 * MILLISECOND) && (1900..2000).contains(&numbers.len()),
        "{}",
        numbers.len()
    );
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn as_many_repairs_as_losses_bring_all_back(
        data in prop::collection::vec((prop::collection::vec(any::<u8>(), 1..200), any::<bool>()), 1..64),
    ) {
        let symbols = Vec::from_iter(data.iter().map(|(bytes, _)| [&[0, 0, 0, bytes.len() as u8, 0, 0], &bytes[..]].concat()));
        let (mut solver, mut sum, mut repair, end) = (Solver::default(), Sum::default(), [0; 206], data.len() as u64);
        solver.extend_to(end);
        // Data and repairs come in any order.
        for (at, (_, is_lost)) in data.iter().enumerate() {
            if *is_lost {
                sum.combine(symbols.iter().map(Vec::as_slice), at as u8 + 1);
                sum.write(&mut repair);
                solver.earn(10_000);
                solver.repair(0, end, at as u8 + 1, &repair);
            } else if solver.get(at as u64).is_none() {
                solver.know(at as u64, &symbols[at]);
            }
        }
        for (at, symbol) in (0..).zip(&symbols) {
            prop_assert_eq!(solver.get(at), Some(&symbol[..]));
        }
    }

    #[test]
    fn a_peer_cannot_upset_the_receiver_with_coded_cells(
        cells in prop::collection::vec((0..600_u32, any::<[u8; 2]>(), prop::collection::vec(0..3_u8, 0..40)), 1..200),
        block in prop::option::of(Just(8)),
    ) {
        let size = sim::dimensions(megabits(1), true);
        let listener = vpnguard_tunnel::path::governor::governed(size.path, size.top, true).1;
        let mut end = sim::FarEnd::with(1, Defences { block, ..DEFENCES }, listener);
        for (sequence, (number, [count, row], body)) in (1..).zip(&cells) {
            let mut cell = [&[0; 16 + 24][..], &number.wrapping_sub(300).to_be_bytes(), body, &[0; 24]].concat();
            let order = block.map_or(Default::default(), vpnguard_tunnel::wire::report::CellOrder::Shuffled);
            Report { lost: Some(0), is_coded: true, order, ..Report::default() }.write(&mut cell[16..]);
            cell[18..20].copy_from_slice(&[count % 80, row % 3]);
            let length = sim::key(1).seal(&mut cell, 28 + body.len(), sequence, 0);
            end.receive(&cell[..length], sequence * 5 * MILLISECOND);
        }
        end.expire(3 * SECOND);
        prop_assert!(end.delivered.is_empty() && end.inbound.deadline().is_none());
    }

    #[test]
    fn a_report_that_counts_keeps_its_loss_interval_to_a_thousandth(loss_interval: u32, lost: u16, is_coded: bool) {
        let mut cell = [0; 24];
        Report { loss_interval, lost: Some(lost), is_coded, ..Report::default() }.write(&mut cell);
        let read = Report::read(&cell).unwrap();
        prop_assert!(loss_interval - read.loss_interval <= loss_interval / 1000);
        prop_assert_eq!((read.lost, read.is_coded), (Some(lost), is_coded));
    }
}
