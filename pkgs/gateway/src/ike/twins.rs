//! Notices two gateways that use one key or certificate. Each keeps pushing the other's tunnel out.

use std::{collections::VecDeque, net::SocketAddr, time::Duration, time::Instant};

/// A peer that restarts behind a NAT can clash with itself once.
const CLASHES: usize = 3;
const MEMORY: Duration = Duration::from_secs(60);

/// The last few times that two of a peer's IKE SAs carried cells from different places.
#[derive(Default)]
pub struct Twins(VecDeque<(Instant, Clash)>);

pub struct Clash {
    /// charon's number for the SA that gave way.
    pub loser: u32,
    pub places: [SocketAddr; 2],
}

impl Twins {
    /// Returns where the two are.
    pub fn review(&mut self, clash: Option<Clash>) -> Option<[SocketAddr; 2]> {
        if let Some(clash) = clash.filter(|new| self.0.iter().all(|(_, old)| old.loser != new.loser)) {
            self.0.push_front((Instant::now(), clash));
        }
        self.0.truncate(CLASHES);
        self.0.retain(|(time, _)| time.elapsed() < MEMORY);
        (self.0.len() == CLASHES).then(|| self.0[0].1.places)
    }
}
