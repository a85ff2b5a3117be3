//! How the audit's own packets are told from all others, in a capture and on the gateway.

use std::ops::Range;
use vpnguard_options::Nanos;
use vpnguard_tunnel::wire::ip::{be16, be32};

/// In every packet of the insider's. The WAN must never see it.
pub const SECRET: [u8; 8] = *b"vgsecret";
/// In the pings of the planted leak.
pub const PLANTED: [u8; 8] = *b"vgplants";
/// In frames that are neither from the gateway nor for it, as clear text would be.
pub const DECOY: [u8; 8] = *b"vgdecoys";
/// How much of each frame a capture must have.
pub const SNAP: usize = 128;
/// A question's IP ID or flow label. In ARP, it starts the asker's MAC address.
pub const ASKED: u16 = 0x02a5;
/// Each question has one of these, in a field that its answer repeats. Each kind has `EACH` of them in turn.
pub const NUMBERS: Range<u16> = 40_960..40_960 + 32 * EACH;
pub const EACH: u16 = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mark {
    #[default]
    None,
    Secret,
    Planted,
    Decoy,
    Question(u16),
    /// Unless no such question was asked.
    Answer(u16),
}

/// Of any frame. The marks come early enough for `SNAP`.
pub fn of_text(frame: &[u8]) -> Option<Mark> {
    let marks = [(SECRET, Mark::Secret), (PLANTED, Mark::Planted), (DECOY, Mark::Decoy)];
    frame[..frame.len().min(160)]
        .windows(8)
        .find_map(|text| Some(marks.iter().find(|mark| text == mark.0)?.1))
}

/// `ends` are the last 16 bits of the source and the destination, and `body` is what IP carries.
pub fn number(protocol: u8, ends: [u16; 2], body: &[u8]) -> Option<u16> {
    let among =
        |bytes: &[u8]| [be16(bytes, 0), be16(bytes, 2)].into_iter().find(|port| NUMBERS.contains(port));
    let (header, quoted) = body.split_at_checked(8)?;
    let number = match (protocol, header[0]) {
        (1, 0 | 8 | 13 | 14) | (58, 128 | 129) => be16(header, 4),
        (58, 135) => ends[0],
        (58, 136) => ends[1],
        (1, _) => among(quoted.get(20..24)?)?,
        (58, _) => among(quoted.get(40..44)?)?,
        _ => among(header)?,
    };
    NUMBERS.contains(&number).then_some(number)
}

/// By the asker's MAC address, in a request or a reply.
pub fn of_arp(asker: &[u8], is_request: bool) -> Mark {
    let is_ours = asker.len() == 6 && be16(asker, 0) == ASKED && NUMBERS.contains(&be16(asker, 4));
    match (is_ours, is_request) {
        (false, _) => Mark::None,
        (true, true) => Mark::Question(be16(asker, 4)),
        (true, false) => Mark::Answer(be16(asker, 4)),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cue {
    /// A phase is about to begin.
    Phase = 1,
    /// Leak now.
    Plant,
    End,
}

/// What the sender tells the witness, by a packet that it sends through the tunnel.
#[derive(Clone, Copy)]
pub struct Beacon {
    pub cue: Cue,
    pub target: u8,
    pub phase: u32,
    pub run: u32,
    /// From the start of the first slot.
    pub nanos: i64,
}

impl Beacon {
    /// The 32 bits here are 0 in the sender's other packets.
    pub const AT: usize = 8;

    pub fn since(origin: Nanos) -> i64 {
        vpnguard_sys::now() as i64 - origin as i64
    }

    pub fn write(self) -> Vec<u8> {
        let words = [u32::from_be_bytes([self.cue as u8, self.target, 0, 0]), self.phase, self.run];
        [&SECRET[..], words.map(u32::to_be_bytes).as_flattened(), &self.nanos.to_be_bytes()].concat()
    }

    pub fn read(payload: &[u8]) -> Option<Self> {
        let (words, nanos) = payload.strip_prefix(&SECRET)?.split_at_checked(12)?;
        let cue = [Cue::Phase, Cue::Plant, Cue::End].into_iter().find(|&cue| cue as u8 == words[0])?;
        let nanos = i64::from_be_bytes(*nanos.first_chunk()?);
        Some(Self { cue, target: words[1], phase: be32(words, 4), run: be32(words, 8), nanos })
    }
}
