//! RFC 9347's sub-type 1 header: a congestion report at the front of every cell.
//!
//! Where IKE has agreed on our extension, two private sub-types take its place. They give half of the loss interval's
//! field to a count of lost cells.

use super::ip::be32;
use vpnguard_options::{MICROSECOND, Nanos};

pub const HEADER: usize = 24;
/// What the echo delay holds while there is nothing to echo.
pub const NO_ECHO: Nanos = DELAY_MASK * MICROSECOND;

const RTT_MASK: u64 = (1 << 22) - 1;
const DELAY_MASK: u64 = (1 << 21) - 1;
const PROBING: u8 = 2;
pub const STANDARD: u8 = 1;
pub const COUNTING: u8 = 0x81;
const CODED: u8 = 0x82;
/// The bits of a shortened loss interval that are no exponent.
const MANTISSA: u32 = 11;

/// A TVal: microseconds on the sender's clock. Its low four bits are zero, or number an MTU probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(pub u32);

impl Stamp {
    pub fn new(time: Nanos, probe: Option<usize>) -> Self {
        Self((time / MICROSECOND) as u32 & !15 | probe.map_or(0, |index| index as u32 + 1))
    }

    pub fn probe(self) -> Option<usize> {
        (self.0 as usize & 15).checked_sub(1)
    }

    /// Microseconds from `earlier` to this.
    pub fn since(self, earlier: Self) -> i32 {
        self.0.wrapping_sub(earlier.0) as i32
    }

    /// When a stamp of our own was made, if that was not after `now`.
    pub fn time(self, now: Nanos) -> Option<Nanos> {
        let age = Self((now / MICROSECOND) as u32).since(Self(self.0 & !15));
        (now / MICROSECOND).checked_sub(u64::try_from(age).ok()?).map(|micros| micros * MICROSECOND)
    }
}

/// How a sender orders its cells. It goes in reserved bits, and only to a peer that reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CellOrder {
    #[default]
    InOrder,
    /// Cells come on demand, so they cannot be shuffled.
    Unshaped,
    /// In blocks of this many cells.
    Shuffled(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    /// Cells missing just before this one were MTU probes.
    pub probing: bool,
    pub order: CellOrder,
    /// The sender asks to get its cells shuffled, in blocks of this many.
    pub wants: Option<usize>,
    /// The inverse of the loss event rate, or 0 for no loss.
    pub loss_interval: u32,
    /// How many cells the sender has missed so far.
    pub lost: Option<u16>,
    /// What follows is as in `repair/format.rs`. It needs `lost`.
    pub is_coded: bool,
    pub rtt: Nanos,
    pub echo_delay: Nanos,
    /// The time between the sender's cells.
    pub spacing: Nanos,
    pub stamp: Stamp,
    pub echo: Stamp,
}

impl Report {
    pub fn read(cell: &[u8]) -> Option<Self> {
        let header = cell.get(..HEADER).filter(|header| [STANDARD, COUNTING, CODED].contains(&header[0]))?;
        let (field, is_counting) = (be32(header, 4), header[0] != STANDARD);
        let (flags, delays) = (header[1], u64::from(be32(header, 8)) << 32 | u64::from(be32(header, 12)));
        Some(Self {
            probing: flags & PROBING != 0,
            order: match flags >> 2 & 7 {
                0 => CellOrder::InOrder,
                1 => CellOrder::Unshaped,
                power => CellOrder::Shuffled(1 << power),
            },
            wants: (flags >> 5 >= 2).then(|| 1 << (flags >> 5)),
            loss_interval: match is_counting {
                true => (field >> 16 & ((1 << MANTISSA) - 1)) << (field >> (16 + MANTISSA)),
                false => field,
            },
            lost: is_counting.then_some(field as u16),
            is_coded: header[0] == CODED,
            rtt: (delays >> 42) * MICROSECOND,
            echo_delay: (delays >> 21 & DELAY_MASK) * MICROSECOND,
            spacing: (delays & DELAY_MASK) * MICROSECOND,
            stamp: Stamp(be32(header, 16)),
            echo: Stamp(be32(header, 20)),
        })
    }

    /// Leaves BlockOffset, which is the framer's.
    pub fn write(&self, cell: &mut [u8]) {
        let order = match self.order {
            CellOrder::InOrder => 0,
            CellOrder::Unshaped => 1,
            CellOrder::Shuffled(block) => block.ilog2() as u8,
        };
        let wants = self.wants.map_or(0, |block| block.ilog2() as u8);
        let micros = |time: Nanos, most: u64| (time / MICROSECOND).min(most);
        let delays = micros(self.rtt, RTT_MASK) << 42
            | micros(self.echo_delay, DELAY_MASK) << 21
            | micros(self.spacing, DELAY_MASK);
        let shift = (u32::BITS - self.loss_interval.leading_zeros()).saturating_sub(MANTISSA);
        let (kind, field) = self.lost.map_or((STANDARD, self.loss_interval), |lost| {
            let interval = shift << MANTISSA | self.loss_interval >> shift;
            (if self.is_coded { CODED } else { COUNTING }, interval << 16 | u32::from(lost))
        });
        cell[..2].copy_from_slice(&[kind, wants << 5 | order << 2 | if self.probing { PROBING } else { 0 }]);
        cell[4..8].copy_from_slice(&field.to_be_bytes());
        cell[8..16].copy_from_slice(&delays.to_be_bytes());
        cell[16..20].copy_from_slice(&self.stamp.0.to_be_bytes());
        cell[20..HEADER].copy_from_slice(&self.echo.0.to_be_bytes());
    }
}
