//! As much of an IKEv2 message as can be read without its keys (RFC 7296, 3.1; RFC 7383, 2.5).

const HEADER: usize = 28;
const IKE_SA_INIT: u8 = 34;
const IKE_AUTH: u8 = 35;
const CREATE_CHILD_SA: u8 = 36;
const INFORMATIONAL: u8 = 37;
const IKE_INTERMEDIATE: u8 = 43;
const IKE_FOLLOWUP_KE: u8 = 44;
const ENCRYPTED: u8 = 46;
const FRAGMENT: u8 = 53;
const RESPONSE: u8 = 0x20;
/// Room for a fragment's numbers, an IV and a tag.
const SHORTEST_PAYLOAD: usize = 24;

/// What a message has in common with its other fragments and its repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// The initiator's.
    pub spi: u64,
    number: u32,
    pub is_response: bool,
}

#[derive(Clone, Copy)]
pub struct Message {
    pub id: Id,
    exchange: u8,
    /// It is whole, or the first of its fragments.
    pub is_first: bool,
}

impl Message {
    /// `None` unless it begins an SA, or all of it is encrypted. charon would answer anything else before it has
    /// checked a key, and end the SA that it names.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let (header, payload) = bytes.split_first_chunk::<HEADER>()?;
        let [spi, responder] = [0, 1].map(|at| u64::from_be_bytes(header.as_chunks().0[at]));
        let (kind, exchange, is_response) = (header[16], header[18], header[19] & RESPONSE != 0);
        let number = u32::from_be_bytes(header.as_chunks().0[5]);
        let word = |at: usize| {
            payload.as_chunks().0.get(at).map_or(0, |word| usize::from(u16::from_be_bytes(*word)))
        };
        let [length, fragment, fragments] = [1, 2, 3].map(word);
        let is_sound = match exchange {
            IKE_SA_INIT => number == 0 && (is_response || responder == 0),
            IKE_AUTH | CREATE_CHILD_SA | INFORMATIONAL | IKE_INTERMEDIATE | IKE_FOLLOWUP_KE => {
                length >= SHORTEST_PAYLOAD
                    && length == payload.len()
                    && (kind == ENCRYPTED || kind == FRAGMENT && (1..=fragments).contains(&fragment))
            }
            _ => false,
        };
        let (id, is_first) = (Id { spi, number, is_response }, kind != FRAGMENT || fragment == 1);
        (header[17] >> 4 == 2 && is_sound).then_some(Self { id, exchange, is_first })
    }

    pub fn call(spi: u64) -> Self {
        Self { id: Id { spi, number: 0, is_response: false }, exchange: IKE_SA_INIT, is_first: true }
    }

    pub fn is_call(self) -> bool {
        self.exchange == IKE_SA_INIT && !self.id.is_response
    }

    pub fn answers_call(self) -> bool {
        self.exchange == IKE_SA_INIT && self.id.is_response
    }

    /// The message that charon sends this one in answer to, if any.
    pub fn question(self) -> Option<Id> {
        match self.exchange {
            _ if self.id.is_response => Some(Id { is_response: false, ..self.id }),
            // It calls again when it is asked for a cookie or another group.
            IKE_SA_INIT | IKE_AUTH | IKE_INTERMEDIATE | IKE_FOLLOWUP_KE => {
                Some(Id { number: self.id.number.saturating_sub(1), is_response: true, ..self.id })
            }
            _ => None,
        }
    }
}
