//! Messages between the daemon and its plugin in charon: a line of words, then bytes.

use crate::{selectors::PeerId, selectors::Selectors, wire::outer::Path};
use std::str::SplitAsciiWhitespace;
use std::{io::Write, net::IpAddr, net::SocketAddr, ops::RangeInclusive, str::FromStr};
use vpnguard_options::secret::Secret;

/// The longest line, and the largest datagram after it.
pub const MAX_MESSAGE: usize = 49_152 + 65_535;

/// An SA as charon names it. Peers pick outbound SPIs, so two of them may pick the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaId {
    pub spi: u32,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

pub struct NewSa {
    pub id: SaId,
    pub inbound: bool,
    pub peer: PeerId,
    /// We began the exchange, so the peer has its side installed.
    pub initiator: bool,
    /// Zero means never.
    pub rekey_seconds: u32,
    pub life_seconds: u32,
    /// `None` unless IKE has agreed on our extension. Then 1 or 2 if the peer is one of a pair, and else 0.
    pub member: Option<u8>,
    pub selectors: Selectors,
    pub key: Secret,
}

/// Each of these is answered with "ok" and any result, or with the reason for refusing.
pub enum Request {
    Spi,
    Add(NewSa),
    Move(SaId, SocketAddr, SocketAddr),
    Query(SaId),
    Delete(SaId),
}

/// These are answered in the same way, by whoever judges certificates. An IKE SA goes by charon's number for it.
pub enum Query {
    /// The peer that charon expects, and the certificates that were shown, as DER. The answer lists groups.
    Vouch(u32, PeerId, Vec<Vec<u8>>),
    /// An SA, and the one that has replaced it.
    Inherit(u32, u32),
}

/// What a connection demands of a certificate.
pub fn group(peer: PeerId) -> String {
    format!("peer{peer}")
}

pub enum Notice {
    Ike(Path, Vec<u8>),
    /// A word for why a peer's tunnel failed.
    Alert(PeerId, String),
}

struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn of(message: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let end = message.iter().position(|&byte| byte == b'\n')?;
        Some((Self(str::from_utf8(&message[..end]).ok()?.split_ascii_whitespace()), &message[end + 1..]))
    }

    fn parse<T: FromStr>(&mut self) -> Option<T> {
        self.0.next()?.parse().ok()
    }

    fn either(&mut self, yes: &str, no: &str) -> Option<bool> {
        self.0.next().filter(|word| [yes, no].contains(word)).map(|word| word == yes)
    }

    fn member(&mut self) -> Option<Option<u8>> {
        let word = self.0.next()?;
        ["plain", "single", "first", "second"]
            .iter()
            .position(|one| *one == word)
            .map(|at| (at as u8).checked_sub(1))
    }

    fn address(&mut self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.parse()?, self.parse()?))
    }

    fn id(&mut self) -> Option<SaId> {
        let spi = u32::from_str_radix(self.0.next()?, 16).ok()?;
        Some(SaId { spi, source: self.address()?, destination: self.address()? })
    }

    fn ranges(&mut self) -> Option<Vec<RangeInclusive<IpAddr>>> {
        let range = |text: &str| {
            let (first, last) = text.split_once('-')?;
            let (first, last): (IpAddr, IpAddr) = (first.parse().ok()?, last.parse().ok()?);
            (first.is_ipv6() == last.is_ipv6()).then_some(first..=last)
        };
        self.0.next()?.split(',').map(range).collect()
    }
}

impl Request {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (mut words, body) = Words::of(message)?;
        let request = match words.0.next()? {
            "spi" => Self::Spi,
            "add" => Self::Add(NewSa {
                id: words.id()?,
                inbound: words.either("in", "out")?,
                peer: words.parse()?,
                initiator: words.either("initiator", "responder")?,
                rekey_seconds: words.parse()?,
                life_seconds: words.parse()?,
                member: words.member()?,
                selectors: Selectors { local: words.ranges()?, remote: words.ranges()? },
                key: body.to_vec().into(),
            }),
            "move" => Self::Move(words.id()?, words.address()?, words.address()?),
            "query" => Self::Query(words.id()?),
            "delete" => Self::Delete(words.id()?),
            _ => return None,
        };
        words.0.next().is_none().then_some(request)
    }
}

impl Query {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (mut words, mut body) = Words::of(message)?;
        match words.0.next()? {
            "vouch" => {
                let mut shown = Vec::new();
                while let Some(length) = body.split_off(..2) {
                    shown.push(
                        body.split_off(..usize::from(u16::from_be_bytes([length[0], length[1]])))?.into(),
                    );
                }
                Some(Self::Vouch(words.parse()?, words.parse()?, shown))
            }
            "inherit" => Some(Self::Inherit(words.parse()?, words.parse()?)),
            _ => None,
        }
    }
}

impl Notice {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (mut words, body) = Words::of(message)?;
        match words.0.next()? {
            "ike" => Some(Self::Ike(Path { local: words.address()?, remote: words.address()? }, body.into())),
            "alert" => Some(Self::Alert(words.parse()?, words.parse()?)),
            _ => None,
        }
    }
}

/// Writes a message for charon over `out`. `verb` is "ike", "rekey", "expire" or "rebound".
pub fn write_event(out: &mut Vec<u8>, verb: &str, id: SaId, body: &[u8]) {
    let SaId { spi, source: from, destination: to } = id;
    out.clear();
    // Writing to a vector cannot fail.
    let _ = writeln!(out, "{verb} {spi:x} {} {} {} {}", from.ip(), from.port(), to.ip(), to.port());
    out.extend_from_slice(body);
}
