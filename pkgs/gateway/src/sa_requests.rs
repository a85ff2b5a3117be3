//! What charon asks about SAs, and what it is told of them.

use crate::{datapath::wan, datapath::workers::Workers, peer::Peers, plugin_socket::PluginSocket};
use rand::{Rng, rngs::StdRng};
use std::sync::Arc;
use vpnguard_service::log;
use vpnguard_sys::now;
use vpnguard_tunnel::ike::plugin::{self, NewSa, Request};
use vpnguard_tunnel::ike::sas::{Sas, Signal};

const UNKNOWN: &str = "there is no such SA";

#[derive(Default)]
pub struct Link {
    pub socket: Option<Arc<PluginSocket>>,
    /// A flood of IKE can fill the socket for a while.
    untold: Vec<Signal>,
}

impl Link {
    pub fn tell(&mut self, signals: impl IntoIterator<Item = Signal>) {
        self.untold.extend(signals);
        self.untold.retain(|signal| {
            let (verb, id) = match *signal {
                Signal::Rekey(id) => ("rekey", id),
                Signal::Expire(id) => ("expire", id),
                Signal::Rebound(id) => ("rebound", id),
            };
            let mut message = Vec::new();
            plugin::write_event(&mut message, verb, id, &[]);
            self.socket.as_ref().is_some_and(|socket| !socket.send(&message))
        });
    }
}

pub struct Server<'a> {
    pub sas: &'a mut Sas,
    pub peers: &'a Peers,
    pub workers: &'a mut Workers,
    pub random: &'a mut StdRng,
}

impl Server<'_> {
    /// Never inlined, so that what it leaves on the stack can be wiped.
    #[inline(never)]
    pub fn serve(&mut self, request: Request) -> Result<String, &'static str> {
        match request {
            Request::Spi => loop {
                // Those up to 255 are reserved.
                let spi = self.random.random_range(256..=u32::MAX);
                if !self.sas.has_inbound(spi) {
                    return Ok(format!("{spi:x}"));
                }
            },
            Request::Query(id) => {
                let [bytes, cells, idle] = self.sas.usage(id, now()).ok_or(UNKNOWN)?;
                return Ok(format!("{bytes} {cells} {idle}"));
            }
            Request::Add(sa) => self.install(sa)?,
            Request::Move(id, source, destination) => {
                self.sas.relocate(id, source, destination, now()).ok_or(UNKNOWN)?
            }
            Request::Delete(doomed) => self.sas.delete(doomed, now()),
        }
        Ok(String::new())
    }

    fn install(&mut self, sa: NewSa) -> Result<(), &'static str> {
        let peer = self.peers.values().find(|peer| peer.id == sa.peer).ok_or("there is no such peer")?;
        if let Some((key, arrivals)) = self.sas.add(&sa, now())? {
            let spi = key.spi;
            self.workers.tell_wan(
                peer.id,
                wan::Command::Add(peer.id, Box::new(key), sa.member.unwrap_or(0), sa.selectors, arrivals),
            );
            self.workers.steer(spi, peer.id).map_err(|error| {
                log!("error: cannot lead an SA's cells to its worker: {error}; raise net.core.optmem_max");
                "its cells cannot be led to a worker"
            })?;
        }
        Ok(())
    }
}
