//! The other parts' findings, until each has been sent for the last time.

use anyhow::{Context, Result};
use std::os::unix::{fs::PermissionsExt, net::UnixDatagram};
use std::{collections::VecDeque, fs, path::Path};
use vpnguard_service::findings::{self, Finding, LONGEST, MOST_AT_ONCE};
use vpnguard_service::lifecycle::private_folder;

/// Seconds after a finding came. A monitor cannot answer, and may be restarting.
const SENT_AT: [u64; 3] = [0, 10, 60];
const MOST: usize = 2048;

pub struct Findings {
    socket: UnixDatagram,
    /// Each frame, with the second in which it came.
    frames: VecDeque<(u64, Vec<u8>)>,
}

impl Findings {
    pub fn listen(runtime: &Path) -> Result<Self> {
        let path = findings::socket(runtime);
        path.parent().map(private_folder).transpose()?;
        let _ = fs::remove_file(&path);
        let socket =
            UnixDatagram::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
        // The folder says who may.
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, frames: VecDeque::new() })
    }

    /// Call it each second.
    pub fn due(&mut self, second: u64) -> impl Iterator<Item = &[u8]> {
        let mut buffer = vec![0; MOST_AT_ONCE * LONGEST];
        while let Ok(length) = self.socket.recv(&mut buffer) {
            let found: Vec<Finding> = serde_json::from_slice(&buffer[..length]).unwrap_or_default();
            self.frames.extend(found.iter().map(|finding| (second, finding.frame())));
            self.frames.drain(..self.frames.len().saturating_sub(MOST));
        }
        self.frames.retain(|(came, _)| second - came <= SENT_AT[2]);
        self.frames
            .iter()
            .filter(move |(came, _)| SENT_AT.contains(&(second - came)))
            .map(|(_, frame)| &frame[..])
    }
}
