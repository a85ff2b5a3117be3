//! The time by which peers' certificates are judged.
//!
//! After a power cut the clock may be anywhere, and the time server may be behind the tunnel. So the clock is doubted
//!
//! - if it has gone back since the last run, until someone sets it,
//! - while it is before our own certificate's first day,
//! - and for an hour after a start, or until it is set, if it is past that one's last day and our count is not.
//!
//! We then go by the last time that we believed, and the seconds counted since. No real time can be earlier.

use super::life;
use crate::store;
use std::path::{Path, PathBuf};
use vpnguard_options::read;
use vpnguard_service::lifecycle::spawn;

/// In seconds. Flash wears, and an hour hardly moves a certificate's end.
const SAVE_EVERY: i64 = 3600;
/// A clock that seems ahead may be right, after a long time switched off.
const PATIENCE: i64 = 3600;
const SLACK: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Time {
    Believed(i64),
    AtLeast(i64),
}

impl Time {
    pub fn seconds(self) -> i64 {
        let (Self::Believed(seconds) | Self::AtLeast(seconds)) = self;
        seconds
    }
}

/// Times are the clock's, less the seconds since boot.
#[derive(Default)]
pub struct Reckoning {
    believed: Option<i64>,
    /// At the last reading.
    read: Option<i64>,
    has_gone_back: bool,
    /// The uptime until which it may be taken to be ahead.
    patience: i64,
}

impl Reckoning {
    /// `saved` was believed in an earlier run.
    pub fn new(saved: Option<i64>, uptime: i64) -> Self {
        Self {
            believed: saved.map(|saved| saved - uptime),
            read: None,
            has_gone_back: true,
            patience: uptime + PATIENCE,
        }
    }

    /// `own` is the life of our certificate.
    pub fn judge(&mut self, clock: i64, uptime: i64, own: std::ops::Range<i64>) -> Time {
        let counted = self.believed.map(|boot| boot + uptime);
        let is_set = self.read.replace(clock - uptime).is_some_and(|last| last.abs_diff(clock - uptime) > 2);
        self.has_gone_back &= !is_set && counted.is_some_and(|counted| clock + SLACK < counted);
        self.patience = if is_set { 0 } else { self.patience };
        let is_ahead = uptime < self.patience
            && clock >= own.end
            && counted.is_some_and(|counted| counted + SLACK < own.end);
        if self.has_gone_back || clock < own.start || is_ahead {
            return Time::AtLeast(counted.unwrap_or(own.start).max(own.start));
        }
        self.believed = self.read;
        Time::Believed(clock)
    }
}

pub struct Clock {
    file: PathBuf,
    reckoning: Reckoning,
    saved: Option<i64>,
}

fn uptime() -> i64 {
    (vpnguard_sys::now() / vpnguard_options::SECOND) as i64
}

impl Clock {
    pub fn open(state: &Path) -> Self {
        let file = state.join("clock");
        let saved =
            read::read_up_to(&file, 32).ok().and_then(|bytes| read::text(&bytes).trim().parse::<u32>().ok());
        Self { file, reckoning: Reckoning::new(saved.map(i64::from), uptime()), saved: None }
    }

    pub fn read(&mut self, own: std::ops::Range<i64>) -> Time {
        let time = self.reckoning.judge(life::now(), uptime(), own);
        if self.saved.is_none_or(|saved| !(saved..saved + SAVE_EVERY).contains(&time.seconds())) {
            self.saved = Some(time.seconds());
            let file = self.file.clone();
            // A slow disk must hold up no handshake. The store reports one that cannot be written.
            spawn("clock", move || store::write(&file, format!("{}\n", time.seconds())));
        }
        time
    }
}
