//! A hail asks whether a path works, and its answer comes back by the same path. It is sent only under an SA for which
//! IKE has agreed on our extension.
//!
//! ```text
//! SPI (4), number (4), flags (1), round (2), rate in 10 kbit/s (3), HMAC (16)
//! ```

use crate::wire::{ip::be16, ip::be32, outer::Path};
use crate::{counters::Counter, voice::rounds::ROUND};
use ring::hmac;
use std::sync::Mutex;
use vpnguard_options::{Nanos, Rate};

/// No ESP packet is this short.
pub const LENGTH: usize = 30;
const SIGNED: usize = 14;
const RATE_UNIT: u64 = 10_000;
/// More than a peer sends in a round.
const MOST_WAITING: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hail {
    pub is_answer: bool,
    /// The sender's end of this path is its backup line.
    pub is_backup: bool,
    /// The sender takes its cells from the receiver's partner.
    pub follows_partner: bool,
    /// The sender is one of a pair, and does not lead.
    pub stands_by: bool,
    /// In which the question was asked. A finer time would show how busy the machine is.
    pub round: u16,
    /// The most that the sender's line can take from the receiver.
    pub limit: Option<Rate>,
}

pub fn round(time: Nanos) -> u16 {
    (time / ROUND) as u16
}

impl Hail {
    /// For an answer: when our question was asked.
    pub fn asked(&self, now: Nanos) -> Nanos {
        (now / ROUND).saturating_sub(round(now).wrapping_sub(self.round).into()) * ROUND
    }
}

fn key(material: &[u8]) -> hmac::Key {
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, material), b"vpnguard hail");
    hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
}

/// Writes the hails of one outbound SA.
pub struct Hailer {
    spi: u32,
    key: hmac::Key,
    pub sent: Counter,
}

impl Hailer {
    pub fn new(spi: u32, material: &[u8]) -> Self {
        Self { spi, key: key(material), sent: Counter::default() }
    }

    pub fn write(&self, hail: Hail) -> [u8; LENGTH] {
        self.sent.add(1);
        let flags = u8::from(hail.is_answer)
            | u8::from(hail.is_backup) << 1
            | u8::from(hail.follows_partner) << 2
            | u8::from(hail.stands_by) << 3;
        let rate = hail.limit.map_or(0, |limit| (limit.0 / RATE_UNIT).clamp(1, 0xff_ffff)) as u32;
        let mut bytes = [0; LENGTH];
        bytes[..8].copy_from_slice([self.spi, self.sent.get() as u32].map(u32::to_be_bytes).as_flattened());
        bytes[10..SIGNED].copy_from_slice(&rate.to_be_bytes());
        bytes[8] = flags;
        bytes[9..11].copy_from_slice(&hail.round.to_be_bytes());
        let tag = hmac::sign(&self.key, &bytes[..SIGNED]);
        bytes[SIGNED..].copy_from_slice(&tag.as_ref()[..LENGTH - SIGNED]);
        bytes
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Heard {
    pub hail: Hail,
    pub path: Path,
    pub arrived: Nanos,
}

#[derive(Debug, Default)]
struct Contents {
    /// The highest number, and a bit for it and for each before it that has come.
    seen: (u32, u64),
    waiting: Vec<Heard>,
}

/// Where the hails of one inbound SA wait for the next round.
#[derive(Debug)]
pub struct Letterbox {
    key: hmac::Key,
    contents: Mutex<Contents>,
    pub taken: Counter,
}

impl Letterbox {
    pub fn new(material: &[u8]) -> Self {
        Self { key: key(material), contents: Mutex::default(), taken: Counter::default() }
    }

    /// Returns whether it was authentic, and new.
    pub fn post(&self, bytes: &[u8; LENGTH], path: Path, arrived: Nanos) -> bool {
        let tag = hmac::sign(&self.key, &bytes[..SIGNED]);
        let is_authentic: bool =
            subtle::ConstantTimeEq::ct_eq(&tag.as_ref()[..LENGTH - SIGNED], &bytes[SIGNED..]).into();
        let Some(mut contents) = is_authentic.then(|| self.contents.lock().ok()).flatten() else {
            return false;
        };
        let (number, (highest, seen)) = (be32(bytes, 4), contents.seen);
        let seen = seen.unbounded_shl(number.saturating_sub(highest));
        let bit = 1_u64.unbounded_shl(highest.saturating_sub(number));
        if bit == 0 || seen & bit != 0 || contents.waiting.len() >= MOST_WAITING {
            return false;
        }
        let (flag, rate) = (|bit: u8| bytes[8] >> bit & 1 == 1, u64::from(be32(bytes, 10) & 0xff_ffff));
        let limit = (rate > 0).then_some(Rate(rate * RATE_UNIT));
        let hail = Hail {
            is_answer: flag(0),
            is_backup: flag(1),
            follows_partner: flag(2),
            stands_by: flag(3),
            round: be16(bytes, 9),
            limit,
        };
        contents.seen = (highest.max(number), seen | bit);
        contents.waiting.push(Heard { hail, path, arrived });
        self.taken.add(1);
        true
    }

    pub fn take(&self) -> Vec<Heard> {
        self.contents.lock().map(|mut contents| std::mem::take(&mut contents.waiting)).unwrap_or_default()
    }
}
