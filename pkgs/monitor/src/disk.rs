//! How much of the disk each log may take.

use crate::logs::{Log, MOST_FILES, PACKETS, RECORDS, Room};
use crate::options::Monitor;
use anyhow::{Context, Result};
use std::path::Path;

/// The history loses this part of itself at a time.
const PARTS: u64 = 32;
/// It gives way to keep this part of the disk free, or this many bytes if that is less.
const SPARE: (u64, u64) = (20, 2 << 30);
pub const LEAST: u64 = 4 << 20;

#[derive(Clone, Copy, Default)]
pub struct Rooms {
    pub alerts: Room,
    pub findings: Room,
    pub records: Room,
    pub packets: Room,
}

pub fn history_bytes(folder: &Path) -> u64 {
    Log::new(folder, RECORDS).bytes() + Log::new(folder, PACKETS).bytes()
}

pub fn rooms(folder: &Path, Monitor { logs, history, .. }: &Monitor) -> Result<Rooms> {
    let disk = rustix::fs::statvfs(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let (total, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
    let share = history.max_size.map_or((total as f64 * history.disk_share) as u64, |size| size.0 as u64);
    let possible = (history_bytes(folder) + free).saturating_sub((total / SPARE.0).min(SPARE.1));
    // Packets that were kept stay when no more are.
    let old = if history.packets.enable { 0 } else { Log::new(folder, PACKETS).bytes() };
    let (kept, told) = (share.min(possible).saturating_sub(old).max(LEAST), logs.max_size.0 as u64);
    let packets = if history.packets.enable { kept / 3 } else { 0 };
    let in_parts = |bytes| Room { bytes, each: bytes / PARTS, files: MOST_FILES };
    let in_files = |bytes| Room { bytes, each: bytes / u64::from(logs.files), files: logs.files };
    Ok(Rooms {
        alerts: in_files(told),
        findings: in_files(told / 8),
        records: in_parts(kept - packets),
        packets: in_parts(packets),
    })
}
