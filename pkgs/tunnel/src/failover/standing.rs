//! How strongly one gateway of a pair claims the lead. It goes by its peers' answers to hails, which a LAN can
//! neither stop nor forge.

use vpnguard_options::{MILLISECOND, Nanos, SECOND};

/// With no answer for this long, it is cut off. The standby gives up first and recovers last, so that the lead stays
/// where it is when all peers go and come back.
const CUT_OFF: [Nanos; 2] = [1300 * MILLISECOND, 1600 * MILLISECOND];
const RECOVERY: Nanos = 1500 * MILLISECOND;
/// The time that peers take to follow a new leader.
const FOLLOWING: Nanos = SECOND;
const STALE: Nanos = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Full,
    /// No peer answers, so it should lead only if its partner cannot.
    Weak,
    /// Both have led, and the peers follow its partner.
    Withdrawn,
}

#[derive(Default)]
pub struct Standing {
    pub leads_since: Option<Nanos>,
    /// When a peer last showed that it hears us, and since when they have.
    proven: Option<(Nanos, Nanos)>,
    /// When the last question was asked whose answer was that the peer follows us or nobody, and our partner.
    votes: [Nanos; 2],
    is_withdrawn: bool,
}

impl Standing {
    pub fn prove(&mut self, time: Nanos) {
        self.proven = match self.proven {
            None if time == 0 => None,
            Some((last, since)) if time < last + STALE => Some((last.max(time), since)),
            _ => Some((time, time)),
        };
    }

    pub fn vote(&mut self, asked: Nanos, follows_partner: bool) {
        let vote = &mut self.votes[usize::from(follows_partner)];
        *vote = asked.max(*vote);
    }

    pub fn claim(&mut self, now: Nanos) -> Claim {
        let [ours, theirs] = self.votes;
        let is_outvoted = self.leads_since.is_some_and(|since| theirs > since.max(ours) + FOLLOWING);
        self.is_withdrawn = (self.is_withdrawn || is_outvoted) && theirs >= ours && now < theirs + STALE;
        let leads = self.leads_since.is_some();
        match self.proven {
            _ if self.is_withdrawn => Claim::Withdrawn,
            Some((last, since))
                if now < last + CUT_OFF[usize::from(leads)] && (leads || now > since + RECOVERY) =>
            {
                Claim::Full
            }
            _ => Claim::Weak,
        }
    }
}
