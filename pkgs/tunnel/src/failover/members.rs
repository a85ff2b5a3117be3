//! Which gateway of a pair a peer listens to. Both have SAs, and should both send, one is ignored.

use vpnguard_options::{MILLISECOND, Nanos, SECOND};

/// Every policy sends at least ten cells a second.
pub const STOPPED: Nanos = 350 * MILLISECOND;
/// One that sends after such a pause has just taken over, and so has the LAN's router address.
const PAUSED: Nanos = SECOND;

#[derive(Default)]
pub struct Members {
    /// 0 for a peer that is no pair.
    pub active: u8,
    heard: [Option<Nanos>; 3],
}

impl Members {
    /// Takes an authentic cell. Returns whether its sender has become the active one.
    pub fn hear(&mut self, member: u8, now: Nanos) -> bool {
        let is_silent =
            |member: u8, span: Nanos| self.heard[usize::from(member)].is_none_or(|then| now > then + span);
        let takes_over =
            member != self.active && (is_silent(member, PAUSED) || is_silent(self.active, STOPPED));
        self.heard[usize::from(member)] = Some(now);
        self.active = if takes_over { member } else { self.active };
        takes_over
    }
}
