//! When to call a peer, and at which address. It never gives up.

use crate::{datapath::sockets::IKE_PORT, options::values::Endpoint};
use std::{
    net::IpAddr, net::SocketAddr, net::ToSocketAddrs, thread::JoinHandle, time::Duration, time::Instant,
};
use vpnguard_service::lifecycle::spawn;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Caller {
    attempts: u32,
    not_before: Option<Instant>,
    /// On a thread of its own, so that one slow name holds up no other peer.
    lookup: Option<JoinHandle<std::io::Result<Vec<IpAddr>>>>,
    pub trouble: Option<String>,
}

impl Caller {
    fn pause(&mut self) {
        self.not_before =
            Some(Instant::now() + (FIRST_PAUSE * (1 << self.attempts.min(8))).min(LONGEST_PAUSE));
        self.attempts = self.attempts.wrapping_add(1);
    }

    /// Called while the peer has no tunnel of the current kind. Returns an address when it is time to call it.
    /// One that has no endpoint is called where its `outdated` tunnel ends, since it cannot know that it should call.
    pub fn poll(
        &mut self,
        endpoint: Option<&(Endpoint, u16)>,
        outdated: Option<SocketAddr>,
    ) -> Option<SocketAddr> {
        if self.not_before.is_some_and(|time| Instant::now() < time) {
            return None;
        }
        let Some((endpoint, port)) = endpoint else { return outdated.inspect(|_| self.pause()) };
        let found = match (endpoint.as_str().parse(), &self.lookup) {
            (Ok(address), _) => Ok(vec![address]),
            (Err(_), Some(_)) => self.lookup.take_if(|lookup| lookup.is_finished())?.join().ok()?,
            (Err(_), None) => {
                let name = endpoint.to_string();
                let lookup =
                    move || Ok((name, IKE_PORT).to_socket_addrs()?.map(|found| found.ip()).collect());
                self.lookup = Some(spawn("lookup", lookup));
                return None;
            }
        };
        self.pause();
        self.trouble =
            found.as_ref().err().map(|error| format!("cannot resolve {endpoint} ({error}); still trying"));
        // Each of a name's addresses gets its turn.
        let addresses = found.ok()?;
        let address = addresses.get(self.attempts.wrapping_sub(1) as usize % addresses.len().max(1))?;
        Some(SocketAddr::new(*address, *port))
    }
}
