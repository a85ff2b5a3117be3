//! A container's DNS queries, and their answers.

use super::{names, upstream};
use crate::roster::{Entry, Roster};
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};
use std::net::IpAddr;

/// In seconds. An undeclared container may come back at another address.
const TTL: u32 = 5;
/// The sizes of a datagram that every resolver takes, and of one that no path cuts up.
const DATAGRAM: (usize, usize) = (512, 1232);
const SHORTEST_RECORD: usize = 16;
const MAX_ALIASES: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Reply(Vec<u8>),
    Forward(Forward),
}

#[derive(Debug, PartialEq)]
pub struct Forward {
    /// They are asked in turn.
    pub servers: Vec<IpAddr>,
    pub query: Vec<u8>,
    /// The reply if none answers. It has the aliases that have led to `query`.
    failure: Vec<u8>,
    room: usize,
}

/// What does not fit is left out, and the flag then sends the resolver to TCP.
fn pack(mut reply: Packet, room: usize) -> Option<Vec<u8>> {
    loop {
        let bytes = reply.build_bytes_vec_compressed().ok()?;
        if bytes.len() <= room || reply.answers.is_empty() {
            return Some(bytes);
        }
        reply.answers.truncate((reply.answers.len() * room / bytes.len()).min(reply.answers.len() - 1));
        if room <= DATAGRAM.1 {
            reply.set_flags(PacketFlag::TRUNCATION);
        }
    }
}

impl Forward {
    pub fn finish(self, answer: Option<Vec<u8>>) -> Vec<u8> {
        let Some(answer) = answer else { return self.failure };
        let Some(mut reply) = Packet::parse(&self.failure).ok().filter(|reply| !reply.answers.is_empty())
        else {
            return answer;
        };
        let joined = Packet::parse(&answer).ok().and_then(|theirs| {
            *reply.rcode_mut() = theirs.rcode();
            if theirs.has_flags(PacketFlag::TRUNCATION) {
                reply.set_flags(PacketFlag::TRUNCATION);
            }
            reply.answers.extend(theirs.answers);
            pack(reply, self.room)
        });
        joined.unwrap_or_else(|| self.failure.clone())
    }
}

/// `None` for what is not a query.
pub fn answer(roster: &Roster, asker: &Entry, bytes: &[u8], is_stream: bool) -> Option<Outcome> {
    let mut query = Packet::parse(bytes).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
    let offered = query.opt().map_or(0, |extension| extension.udp_packet_size.into());
    let room = if is_stream { u16::MAX.into() } else { usize::clamp(offered, DATAGRAM.0, DATAGRAM.1) };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    if query.has_flags(PacketFlag::RECURSION_DESIRED) {
        reply.set_flags(PacketFlag::RECURSION_DESIRED);
    }
    let ([question], OPCODE::StandardQuery) = (&query.questions[..], query.opcode()) else {
        *reply.rcode_mut() = RCODE::NotImplemented;
        return reply.build_bytes_vec().ok().map(Outcome::Reply);
    };
    let (kind, mut name) = (question.qtype, question.qname.clone());
    reply.questions.push(question.clone());
    *reply.rcode_mut() = loop {
        let records = match names::find(
            roster,
            asker,
            &name.to_string().to_ascii_lowercase(),
            room / SHORTEST_RECORD,
        ) {
            Some(Ok(records)) => records,
            Some(Err(code)) => break code,
            None => {
                let servers = upstream::servers(roster, asker, is_stream);
                if servers.is_empty() {
                    break RCODE::Refused;
                }
                (*reply.rcode_mut(), query.questions[0].qname) = (RCODE::ServerFailure, name);
                let query =
                    if reply.answers.is_empty() { bytes.into() } else { query.build_bytes_vec().ok()? };
                return Some(Outcome::Forward(Forward {
                    servers,
                    query,
                    failure: reply.build_bytes_vec().ok()?,
                    room,
                }));
            }
        };
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        let is_wanted = |found: TYPE| kind == QTYPE::ANY || kind == found.into();
        let alias = match &records[..] {
            [RData::CNAME(other)] if !is_wanted(TYPE::CNAME) => Some(other.0.clone()),
            _ => None,
        };
        let records = records.into_iter().filter(|data| alias.is_some() || is_wanted(data.type_code()));
        reply.answers.extend(records.map(|data| ResourceRecord::new(name.clone(), CLASS::IN, TTL, data)));
        match alias {
            None => break RCODE::NoError,
            Some(_) if reply.answers.len() > MAX_ALIASES => break RCODE::ServerFailure,
            Some(other) => name = other,
        }
    };
    pack(reply, room).map(Outcome::Reply)
}
