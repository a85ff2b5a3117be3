//! The analysis, on made-up streams whose leak is known.

use rand::{Rng, SeedableRng, rngs::StdRng};
use vpnguard_audit::record::{Channel, Direction, Record};
use vpnguard_audit::report::{Outcome, Report, Verdict};
use vpnguard_audit::study::{Brief, Study};
use vpnguard_audit::{analysis, cable, capture::Seen, html, marks::Mark, marks::NUMBERS};
use vpnguard_options::{MILLISECOND, Rate, Span};

const SLOT: i64 = 40 * MILLISECOND as i64;
const GATEWAY: [u8; 4] = [192, 0, 2, 1];
const START: i64 = 1_800_000_000_000_000_000;

fn record(slots: usize, seed: u64) -> Record {
    let mut record = Record::plan(
        Direction::Outbound,
        Span(SLOT as u64),
        &[(Channel::Load, slots)],
        &mut StdRng::seed_from_u64(seed),
    );
    record.start_micros = START as u64 / 1000;
    record
}

/// The bit of every slot, with a 0 for the rests between phases.
fn bits(record: &Record) -> Vec<bool> {
    let mut bits = Vec::new();
    for phase in &record.phases {
        bits.resize(phase.first_slot as usize, false);
        bits.extend(phase.bits());
    }
    bits
}

fn packet(time: i64) -> Seen {
    Seen::blank(time, GATEWAY.into(), [192, 0, 2, 2].into())
}

/// Twenty cells a slot, each up to 20 us late. `leak` may change those in the slots that carry a 1.
fn stream(record: &Record, flips: f64, leak: impl Fn(&mut Seen)) -> Vec<Seen> {
    let (mut random, mut cells) = (StdRng::seed_from_u64(record.sender.run.into()), Vec::new());
    for bit in bits(record) {
        let shown = bit != random.random_bool(flips);
        for _ in 0..20 {
            let number = cells.len() as u32;
            let blank = packet(START + i64::from(number) * SLOT / 20 + random.random_range(0..20_000));
            let mut cell = Seen {
                size: 1400,
                ttl: 64,
                flags: 0x4000,
                source_port: 4500,
                esp: Some((256, number)),
                ..blank
            };
            if shown {
                leak(&mut cell);
            }
            cells.push(cell);
        }
    }
    cells
}

fn analyse(record: &Record, cells: &[Seen], budget: Option<f64>) -> Report {
    let from = &[GATEWAY.into()];
    let brief = Brief {
        record,
        witness: None,
        terms: None,
        from,
        budget,
        offset: 0,
        link_rate: None,
        is_listen_only: false,
    };
    let mut study = Study::new(&brief);
    cells.iter().for_each(|&cell| study.push(cell).unwrap());
    analysis::report(&brief, &study.finish().unwrap())
}

#[test]
fn a_leak_in_any_field_is_found_and_named() {
    type Leak = fn(&mut Seen);
    let leaks: [(&str, Leak); 13] = [
        ("mean size", |cell| cell.size -= 4),
        ("DS", |cell| cell.class = 46 << 2),
        ("ECN", |cell| cell.class = 2),
        ("flags", |cell| cell.flags = 0),
        ("IP ID", |cell| cell.id = 1),
        ("TTL", |cell| cell.ttl = 63),
        ("flow label", |cell| cell.flow_label = 1),
        ("source port", |cell| cell.source_port = 4501),
        ("destination", |cell| cell.destination = [192, 0, 2, 3].into()),
        ("sequence gaps", |cell| cell.esp = cell.esp.map(|(spi, number)| (spi, 2 * number))),
        ("inversions", |cell| cell.esp = cell.esp.map(|(spi, number)| (spi, number / 20 * 40 + 19 - number))),
        ("other packets", |cell| cell.esp = None),
        ("lateness, us", |cell| cell.time += 15_000),
    ];
    let record = record(64, 1);
    for (feature, leak) in leaks {
        let report = analyse(&record, &stream(&record, 0.0, leak), None);
        assert_eq!((report.channels[0].feature.as_str(), report.verdict), (feature, Outcome::Leak));
    }
}

/// Pairs of cells at times that wander by 400 us. A 1 widens each pair's `gap` by a twentieth.
fn pairs(record: &Record, gap: i64) -> Vec<Seen> {
    let (mut cells, mut random) = (stream(record, 0.0, |_| {}), StdRng::seed_from_u64(2));
    for (slot, bit) in cells.chunks_mut(20).zip(bits(record)) {
        for pair in slot.chunks_mut(2) {
            pair[0].time += random.random_range(0..400_000);
            pair[1].time = pair[0].time + gap + i64::from(bit) * gap / 20;
        }
    }
    cells
}

#[test]
fn a_leak_in_the_gaps_of_a_burst_is_found_under_the_jitter() {
    let record = record(64, 1);
    for (gap, feature) in
        [(200, "gaps under 2 us"), (9_000, "gaps of 2 to 30 us"), (90_000, "gaps of 30 to 300 us")]
    {
        let report = analyse(&record, &pairs(&record, gap), None);
        assert_eq!((report.channels[0].feature.as_str(), report.verdict), (feature, Outcome::Leak));
    }
}

#[test]
fn a_cable_hides_only_gaps_that_are_shorter_than_a_cell() {
    let record = record(64, 1);
    for (gap, is_found) in [(200, false), (1_500, true)] {
        let mut cells = pairs(&record, gap);
        cable::carry(&mut cells, Rate(10_000_000_000)).unwrap();
        assert_eq!(analyse(&record, &cells, None).over_budget, is_found, "{gap}");
    }
    assert_eq!(cable::carry(&mut pairs(&record, 200), Rate(5_000_000)), None);
}

#[test]
fn answers_that_follow_the_bits_are_found_though_the_cells_say_nothing() {
    let record = record(100, 1);
    for (slower, found) in [(0, false), (30_000, true)] {
        let (mut packets, mut random) = (stream(&record, 0.0, |_| {}), StdRng::seed_from_u64(3));
        for (slot, bit) in (0..).zip(bits(&record)) {
            let (asked, number) = (START + slot * SLOT + SLOT / 2, NUMBERS.start + slot as u16);
            let delay = random.random_range(20_000..60_000) + i64::from(bit) * slower;
            packets.push(Seen {
                mark: Mark::Question(number),
                ..Seen::blank(asked, [0; 4].into(), GATEWAY.into())
            });
            packets.push(Seen { mark: Mark::Answer(number), ..packet(asked + delay) });
        }
        packets.sort_by_key(|packet| packet.time);
        let report = analyse(&record, &packets, None);
        let question = &report.questions[0];
        assert_eq!((question.kind.as_str(), question.answered, question.found), ("ARP", 100, found));
        assert_eq!(report.over_budget, found);
    }
}

#[test]
fn frames_that_are_held_back_and_rare_outliers_are_found() {
    let record = record(400, 1);
    let (mut packets, mut random) = (stream(&record, 0.0, |_| {}), StdRng::seed_from_u64(3));
    for (slot, _) in (0..).zip(bits(&record)).filter(|(_, bit)| *bit) {
        packets.push(packet(START + slot * SLOT + random.random_range(150..230) * MILLISECOND as i64));
    }
    packets.sort_by_key(|packet| packet.time);
    assert_eq!(analyse(&record, &packets, None).channels[0].feature, "other packets");

    let record = self::record(3000, 1);
    let mut cells = stream(&record, 0.0, |_| {});
    for (slot, bit) in cells.chunks_mut(20).zip(bits(&record)) {
        slot[9].size = if bit && random.random_bool(0.03) { 100 } else { random.random_range(1000..1400) };
    }
    assert!(analyse(&record, &cells, None).over_budget);
}

#[test]
fn one_frame_of_clear_text_is_a_leak_whatever_the_budget() {
    let record = record(32, 1);
    let mut cells = stream(&record, 0.0, |_| {});
    assert_eq!(analyse(&record, &cells, Some(100.0)).verdict, Outcome::Inconclusive);
    cells[9].mark = Mark::Secret;
    assert_eq!(analyse(&record, &cells, Some(100.0)).verdict, Outcome::Leak);
}

#[test]
fn of_a_hundred_streams_that_ignore_the_bits_none_is_accused() {
    let reports = (0..100).map(|seed| {
        let record = record(32, seed);
        analyse(&record, &stream(&record, 0.5, |cell| cell.size = 100), None)
    });
    let chances =
        Vec::from_iter(reports.inspect(|report| assert!(!report.over_budget)).map(|report| report.chance));
    assert!(chances.iter().filter(|&&chance| chance < 0.1).count() <= 10, "{chances:?}");
}

#[test]
fn the_limits_hold_a_noisy_channels_true_capacity() {
    // With 11% of its bits flipped, a channel carries half of them.
    let record = record(800, 1);
    let cells = stream(&record, 0.11, |cell| cell.size = 100);
    let finding = &analyse(&record, &cells, None).channels[0];
    assert!(
        finding.lower < 12.5 && 12.5 < finding.upper && finding.upper - finding.lower < 8.0,
        "{finding:?}"
    );
    for (budget, verdict) in [(5.0, Verdict::OverBudget), (12.5, Verdict::WithinBound)] {
        assert_eq!(analyse(&record, &cells, Some(budget)).channels[0].verdict, verdict);
    }
}

#[test]
fn a_longer_run_shows_a_lower_limit() {
    let upper = |slots| {
        let record = record(slots, 1);
        analyse(&record, &stream(&record, 0.0, |_| {}), None).channels[0].upper
    };
    assert!(upper(1000) < upper(100) / 5.0);
}

#[test]
fn a_record_reads_back_however_it_was_saved_and_its_notes_stay_text() {
    let mut record = record(32, 1);
    record.notes.push("<script>\x1b[2J".into());
    let text = format!("{:#}", serde_json::json!(record));
    assert_eq!(
        Record::read(format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")).as_bytes()).as_ref(),
        Ok(&record)
    );
    for (old, new, cause) in [
        ("\"version\": 2", "\"version\": 3", "version 3"),
        ("40ms", "1us", "out of range"),
        ("load", "sound", "sound"),
    ] {
        assert!(Record::read(text.replace(old, new).as_bytes()).unwrap_err().contains(cause), "{cause}");
    }
    let report = analyse(&record, &stream(&record, 0.0, |_| {}), None);
    assert!(html::page(&report).contains("&lt;script&gt;") && !report.text().contains('\x1b'));
}
