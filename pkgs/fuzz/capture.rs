//! A capture file, a record, a witness's file, and a frame as the meddler gets it.
#![no_main]

use vpnguard_audit::{capture, meddle, record::Direction, record::Record, testimony::Testimony};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut count = 0;
    let _ = capture::read(bytes, &mut |seen| {
        count += 1;
        assert!(seen.time >= 0 && count * 36 <= bytes.len());
        Ok(())
    });
    let _ = Record::read(bytes).map(|record| record.duration());
    let _ = Testimony::read(bytes);
    // Where a pcap file has its first frame.
    let mut frame = bytes.get(40..).unwrap_or_default().to_vec();
    for &channel in Direction::Inbound.channels() {
        meddle::signal(channel, &[[192, 0, 2, 2].into(), [2; 16].into()], &mut frame, 0);
    }
});
