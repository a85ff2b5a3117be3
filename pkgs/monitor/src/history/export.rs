//! One host's packets, from the store into a file of their own.

use crate::{options::SENSOR, recorder::flows::Ends};
use anyhow::Result;
use pcap_parser::{Block, parse_block_le};
use std::io::{BufReader, Read, Write};
use std::{fs::File, net::IpAddr, ops::RangeInclusive, os::unix::fs::FileExt};
use vpnguard_service::pcapng::{SNAP_LENGTH, Writer};

/// A block begins with its kind and its length.
const FRAME: usize = 8;

/// False at the file's end, which a crash may have cut short.
fn read_block(file: &mut impl Read, block: &mut Vec<u8>) -> bool {
    let mut read = || {
        block.resize(FRAME, 0);
        file.read_exact(block).ok()?;
        let length = u32::from_le_bytes(block[4..].try_into().ok()?);
        block.resize((12..=SNAP_LENGTH).contains(&length).then_some(length as usize)?, 0);
        file.read_exact(&mut block[FRAME..]).ok()
    };
    read().is_some()
}

/// Writes them in the order of their times, which are nanoseconds. Returns how many there were.
pub fn export(files: &[File], host: IpAddr, times: RangeInclusive<i128>, out: impl Write) -> Result<usize> {
    let (mut found, mut block) = (Vec::new(), Vec::new());
    for (number, file) in files.iter().enumerate() {
        let (mut reader, mut offset) = (BufReader::with_capacity(1 << 20, file), 0);
        while read_block(&mut reader, &mut block) {
            if block.starts_with(&[6, 0, 0, 0])
                && let Ok((_, Block::EnhancedPacket(packet))) = parse_block_le(&block)
                && let time = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low)
                && times.contains(&time.into())
                && Ends::of(packet.data).is_some_and(|ends| ends.0.iter().any(|end| end.0 == host))
            {
                found.push((time, number as u32, offset, block.len() as u32));
            }
            offset += block.len() as u64;
        }
    }
    found.sort_unstable();
    let mut writer = Writer::new(out)?;
    writer.introduce(0, SENSOR)?;
    for &(_, number, offset, length) in &found {
        block.resize(length as usize, 0);
        files[number as usize].read_exact_at(&mut block, offset)?;
        writer.out.write_all(&block)?;
    }
    writer.out.flush()?;
    Ok(found.len())
}
