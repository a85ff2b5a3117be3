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

/// Which of a pair one of another pair sends to while no cells come. A standby gets none, and a leader gets none while
/// the other site sends to its standby.
#[derive(Default)]
pub struct Guess {
    member: u8,
    /// When it was chosen or last hailed us, and whether it stood by.
    sign: (Nanos, bool),
}

impl Guess {
    pub fn hear(&mut self, member: u8, stands_by: bool, now: Nanos) {
        if member == self.member {
            self.sign = (now, stands_by);
        }
    }

    /// `sender` is the one whose cells are coming, and `routed` the one that was last sent to.
    pub fn member(&mut self, sender: Option<u8>, routed: u8, patience: Nanos, now: Nanos) -> u8 {
        let is_wrong = routed != 0 && (self.sign.1 || now > self.sign.0 + patience);
        let member = sender.unwrap_or(if routed == self.member && is_wrong { 3 - routed } else { routed });
        if std::mem::replace(&mut self.member, member) != member || sender.is_some() {
            self.sign = (now, false);
        }
        member
    }
}
