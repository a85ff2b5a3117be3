//! What the gateway and the filter find out about a host, on its way to a monitor.
//!
//! A part sends a datagram to the tap on its machine, which sends each finding among its copies as a frame.

use serde::{Deserialize, Serialize};
use std::{fs, net::IpAddr, os::unix::net::UnixDatagram, path::Path, path::PathBuf, time::SystemTime};

/// A group, a made-up sender and IEEE's type for local use. The tap copies no such frame from that sender.
pub const HEADER: [u8; 14] = [3, 0x76, 0x67, 0, 0, 1, 2, 0x76, 0x67, 0, 0, 1, 0x88, 0xb5];
pub const MOST_AT_ONCE: usize = 32;
pub const LONGEST: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Forged,
    WanAddress,
    Rationed,
    Flooded,
    Limited,
    Banned,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub address: Option<IpAddr>,
    pub text: String,
    /// The name of the machine that found it.
    pub machine: String,
    /// In microseconds since 1970, by that machine's clock. It tells a repeat from a new finding.
    pub time: u64,
}

pub fn machine() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

impl Finding {
    pub fn new(kind: Kind, address: Option<IpAddr>, text: String) -> Self {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { kind, address, text, machine: machine(), time }
    }

    pub fn frame(&self) -> Vec<u8> {
        [&HEADER, serde_json::json!(self).to_string().as_bytes()].concat()
    }

    pub fn of_frame(frame: &[u8]) -> Option<Self> {
        serde_json::from_slice(frame.strip_prefix(&HEADER).filter(|text| text.len() <= LONGEST)?).ok()
    }
}

pub fn socket(runtime: &Path) -> PathBuf {
    runtime.join("findings/socket")
}

/// It never waits, and with no tap there is nobody to tell.
pub fn tell(runtime: &Path, findings: &[Finding]) {
    for some in findings.chunks(MOST_AT_ONCE) {
        let _ = UnixDatagram::unbound().and_then(|sender| {
            sender.set_nonblocking(true)?;
            sender.send_to(&serde_json::to_vec(some)?, socket(runtime))
        });
    }
}
