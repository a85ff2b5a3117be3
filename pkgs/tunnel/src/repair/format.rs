//! What follows the report in a coded cell.
//!
//! ```text
//! in place of BlockOffset   count, row
//! after the report          number, [the end of its block, if shuffled], a symbol or a sum of symbols
//! a symbol                  time, length, BlockOffset, data
//! ```

use crate::wire::cell::{self, Framer};
use crate::wire::{ip::be16, ip::be32, report, report::Stamp};

pub const NUMBER: usize = 4;
/// Before a symbol's data.
pub const SYMBOL_HEADER: usize = 6;
/// The rows of cells that are no repair.
pub const DATA: u8 = 0;
pub const PADDING: u8 = 255;

pub struct Coded<'a> {
    pub number: u32,
    /// How many data cells before `number` a repair covers. If shuffled, how many its block has.
    pub count: u8,
    pub row: u8,
    pub body: &'a [u8],
}

impl<'a> Coded<'a> {
    pub fn read(cell: &'a [u8]) -> Option<Self> {
        let body = cell.get(report::HEADER + NUMBER..)?;
        Some(Self { number: be32(cell, report::HEADER), count: cell[2], row: cell[3], body })
    }
}

pub fn write(cell: &mut [u8], number: u32, count: usize, row: u8) {
    cell[2..4].copy_from_slice(&[count as u8, row]);
    cell[report::HEADER..][..NUMBER].copy_from_slice(&number.to_be_bytes());
}

/// Makes all of `out` a symbol with what waits. Returns how many bytes are data.
pub fn cut(framer: &mut Framer, stamp: Stamp, out: &mut [u8]) -> usize {
    let used = framer.fill(&mut out[2..], cell::HEADER, usize::MAX);
    out[..4].copy_from_slice([(stamp.0 >> 4) as u16, used as u16].map(u16::to_be_bytes).as_flattened());
    used
}

/// The symbol that these bytes start with, less its padding.
pub fn symbol(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..SYMBOL_HEADER + usize::from(be16(bytes.get(..SYMBOL_HEADER)?, 2)))
}

/// When a symbol was cut, given a time within half a second of that.
pub fn stamp(symbol: &[u8], near: Stamp) -> Stamp {
    let since = be16(symbol, 0).wrapping_sub((near.0 >> 4) as u16) as i16;
    Stamp((near.0 & !15).wrapping_add_signed(16 * i32::from(since)))
}

/// The cell of sub-type 0 that a symbol stands for.
pub fn plain<'a>(symbol: &[u8], room: &'a mut Vec<u8>) -> &'a [u8] {
    room.clear();
    [&[0; 2], &symbol[4..]].iter().for_each(|part| room.extend_from_slice(part));
    room
}
