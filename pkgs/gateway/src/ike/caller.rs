//! When to call a peer, at which address and by which line. It never gives up.

use crate::{datapath::sockets::CELL_PORT, datapath::sockets::IKE_PORT, options::values::Endpoint};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::{collections::BTreeMap, io, thread::JoinHandle, time::Duration, time::Instant};
use vpnguard_service::lifecycle::spawn;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// How long a call may go unanswered while there are others to try.
const PATIENCE: Duration = Duration::from_millis(2500);
/// How long a call waits for a name that has been looked up before. The name server may be behind the line that is down.
const LOOKUP: Duration = Duration::from_secs(1);
/// How often a name is looked up while its tunnel stands, if there is a choice of ways.
const REFRESH: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Call {
    /// `None` for the first line.
    pub from: Option<IpAddr>,
    pub to: SocketAddr,
}

#[derive(Default)]
struct Name {
    addresses: Vec<IpAddr>,
    /// On a thread of its own, so that one slow name holds up no other peer.
    lookup: Option<JoinHandle<io::Result<Vec<IpAddr>>>>,
    asked: Option<Instant>,
    trouble: Option<String>,
}

impl Name {
    /// Looks it up, unless that was last begun within `age`.
    fn refresh(&mut self, endpoint: &Endpoint, age: Duration) {
        if let Ok(address) = endpoint.as_str().parse() {
            self.addresses = vec![address];
        } else if let Some(Ok(found)) =
            self.lookup.take_if(|lookup| lookup.is_finished()).map(JoinHandle::join)
        {
            self.trouble = found
                .as_ref()
                .err()
                .map(|error| format!("cannot resolve {endpoint} ({error}); still trying"));
            found.into_iter().for_each(|found| self.addresses = found);
        } else if self.lookup.is_none() && self.asked.is_none_or(|asked| asked.elapsed() >= age) {
            let name = endpoint.to_string();
            let lookup = move || Ok((name, IKE_PORT).to_socket_addrs()?.map(|found| found.ip()).collect());
            (self.lookup, self.asked) = (Some(spawn("lookup", lookup)), Some(Instant::now()));
        }
    }

    fn is_awaited(&self) -> bool {
        self.lookup.is_some() && self.asked.is_some_and(|asked| asked.elapsed() < LOOKUP)
    }
}

#[derive(Default)]
pub struct Caller {
    attempts: u32,
    not_before: Option<Instant>,
    /// When the last call was made, if there were others to choose from.
    gambled: Option<Instant>,
    /// One for each endpoint.
    names: Vec<Name>,
    /// Which gateway of a pair has been found at each of their addresses.
    members: BTreeMap<IpAddr, u8>,
    /// We have a new address, so what was tried from the old one counts for nothing.
    pub is_redialled: bool,
}

impl Caller {
    pub fn trouble(&self) -> Option<String> {
        self.names.iter().find_map(|name| name.trouble.clone())
    }

    /// The peer has all the tunnels that it should.
    pub fn rest(&mut self) {
        (self.attempts, self.not_before, self.gambled, self.is_redialled) = Default::default();
    }

    pub fn redial(&mut self) {
        self.rest();
        self.is_redialled = true;
    }

    pub fn has_waited_enough(&self) -> bool {
        self.is_redialled || self.gambled.is_some_and(|then| then.elapsed() > PATIENCE)
    }

    pub fn meet(&mut self, address: IpAddr, member: u8) {
        self.members.insert(address, member);
        self.members.retain(|address, _| self.names.iter().any(|name| name.addresses.contains(address)));
    }

    fn refresh(&mut self, endpoints: &[(Endpoint, u16)], age: Duration) {
        self.names.resize_with(endpoints.len(), Name::default);
        self.names.iter_mut().zip(endpoints).for_each(|(name, (endpoint, _))| name.refresh(endpoint, age));
    }

    /// Each with the member of a pair that is there, or 0.
    fn places(&self, endpoints: &[(Endpoint, u16)]) -> impl Iterator<Item = (SocketAddr, u8)> {
        let all = self
            .names
            .iter()
            .zip(endpoints)
            .flat_map(|(name, (_, port))| name.addresses.iter().map(|&at| (at, *port)));
        all.map(|(address, port)| {
            (SocketAddr::new(address, port), self.members.get(&address).copied().unwrap_or(0))
        })
    }

    /// Where the peer takes cells.
    pub fn cell_ports(&mut self, endpoints: &[(Endpoint, u16)]) -> Vec<(SocketAddr, u8)> {
        self.refresh(endpoints, REFRESH);
        let port = |port: u16| if port == IKE_PORT { CELL_PORT } else { port };
        self.places(endpoints)
            .map(|(place, member)| (SocketAddr::new(place.ip(), port(place.port())), member))
            .collect()
    }

    /// Called while the peer lacks a tunnel of the current kind. `present` is the gateway of its pair that has one.
    /// One that has no endpoint is called where its `outdated` tunnel ends, since it cannot know that it should call.
    pub fn poll(
        &mut self,
        endpoints: &[(Endpoint, u16)],
        outdated: Option<SocketAddr>,
        present: Option<u8>,
        backup: &[IpAddr],
    ) -> Option<Call> {
        if self.not_before.is_some_and(|time| Instant::now() < time) {
            return None;
        }
        // Each call has a lookup of its own.
        let since = self.not_before.map_or(LOOKUP, |due| due.elapsed() + FIRST_PAUSE / 2);
        self.refresh(endpoints, since);
        if self.names.iter().any(Name::is_awaited) {
            return None;
        }
        let places =
            self.places(endpoints).filter(|(_, member)| Some(*member) != present).map(|(place, _)| place);
        let places = Vec::from_iter(places.chain(outdated.filter(|_| endpoints.is_empty())));
        let second = |&to: &SocketAddr| {
            Some(Call { from: Some(*backup.iter().find(|own| own.is_ipv6() == to.is_ipv6())?), to })
        };
        let calls = Vec::from_iter(
            places.iter().map(|&to| Call { from: None, to }).chain(places.iter().filter_map(second)),
        );
        let (count, now) = (calls.len().max(1) as u32, Instant::now());
        if endpoints.is_empty() && calls.is_empty() {
            return None;
        }
        self.not_before =
            Some(now + (FIRST_PAUSE * (1 << (self.attempts / count).min(8))).min(LONGEST_PAUSE / count));
        let call = calls.get((self.attempts % count) as usize).copied();
        (self.attempts, self.gambled, self.is_redialled) =
            (self.attempts.wrapping_add(1), (count > 1).then_some(now), false);
        call
    }
}
