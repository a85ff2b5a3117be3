//! The options under `gateway.repair`.

use vpnguard_options::{Findings, options};

options! {
    Repair { enable: bool = true, max_share: f64 = 0.4 }
}

impl Repair {
    /// The most that may be reserved, if cells carry repair at all.
    pub fn most(&self) -> Option<f64> {
        self.enable.then_some(self.max_share)
    }

    pub fn check(&self, found: &mut Findings) {
        found.within("repair.maxShare", self.max_share, 0.0..=0.5);
    }
}
