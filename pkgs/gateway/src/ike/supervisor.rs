//! The thread that keeps charon running, loaded with our connections, and calling every peer.

use super::connection::{self, Connection};
use super::{
    charon::Charon, charon::Footing, event::Event, event::Tell, rotation, rotation::Rotation, survey,
};
use super::{survey::Tunnel, vouchers::Vouchers};
use crate::{
    certificates::clock::Clock, keys::Keys, options::sets::Gateway, options::values::PeerName, status,
};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::{
    collections::BTreeMap, collections::BTreeSet, net::IpAddr, net::SocketAddr, path::PathBuf,
    time::Duration, time::Instant,
};
use vpnguard_options::Problem;
use vpnguard_service::{lifecycle::lock, lifecycle::spawn, log};
use vpnguard_tunnel::{ike::vici::Message, selectors::PeerId};

/// Made at one time. Their answers come together, and each must be dealt with before its round closes.
const MOST_CALLS: usize = 24;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// What charon last said.
#[derive(Clone, Default)]
pub struct View {
    pub charon: Option<status::Charon>,
    pub warning: Option<String>,
    /// Why the clock is not believed.
    pub doubt: Option<String>,
    pub tunnels: Arc<BTreeMap<PeerName, Tunnel>>,
    spis: Arc<Spis>,
    endpoints: Arc<Endpoints>,
}

/// The initiator's SPI of each IKE SA that no stranger can have made. Once it stands, it has its peer and member.
pub type Spis = BTreeMap<u64, Option<(PeerId, u8)>>;
/// Where each peer takes cells, with the member of a pair that is known to be there. Only those with a choice of ways.
pub type Endpoints = BTreeMap<PeerId, Vec<(SocketAddr, u8)>>;

/// What the owner of the SAs knows, and charon does not.
#[derive(Default)]
pub struct Facts {
    /// Each outbound SA, with the gateway of a pair that it leads to, or 0.
    pub members: BTreeMap<(PeerId, u32), u8>,
    /// A standby keeps no tunnel to these, which would take it for the leader's.
    pub shunned: BTreeSet<PeerId>,
}

type Certificates = Vec<(&'static str, Message)>;

#[derive(Clone, Default, PartialEq)]
struct Setup {
    certificates: Certificates,
    connections: BTreeMap<PeerName, Connection>,
}

enum Order {
    /// Answers with the option whose file charon cannot parse.
    Vet(Certificates, flume::Sender<Result<Option<&'static str>>>),
    Configure(Footing, Setup),
    /// The addresses of each uplink.
    Readdress(Vec<Vec<IpAddr>>),
    Stop(flume::Sender<()>),
}

#[derive(Clone)]
pub struct Handle {
    facts: Arc<Mutex<Facts>>,
    orders: flume::Sender<Order>,
    view: Arc<Mutex<View>>,
    vouchers: Arc<Mutex<Vouchers>>,
}

fn certificates(keys: &Keys) -> Certificates {
    keys.own().map(connection::load_certificates).unwrap_or_default()
}

pub fn start(program: PathBuf, folder: PathBuf, gateway: &Gateway, clock: Clock, tell: Tell) -> Handle {
    let ((orders, inbox), view) = (flume::unbounded(), Arc::<Mutex<View>>::default());
    let vouchers = Arc::new(Mutex::new(Vouchers::new(clock)));
    let (footing, wanted, loaded, rotations) =
        (Footing::of(gateway), Setup::default(), Setup::default(), BTreeMap::new());
    let facts = Arc::<Mutex<Facts>>::default();
    let supervisor = Supervisor {
        program,
        folder,
        tell,
        footing,
        uplinks: Vec::new(),
        facts: facts.clone(),
        charon: None,
        wanted,
        loaded,
        rotations,
        last_called: None,
        view: view.clone(),
        vouchers: vouchers.clone(),
    };
    spawn("ike", move || supervisor.run(&inbox));
    Handle { facts, orders, view, vouchers }
}

impl Handle {
    pub fn view(&self) -> View {
        self.view.lock().map(|view| view.clone()).unwrap_or_default()
    }

    pub fn spis(&self) -> Arc<Spis> {
        lock(&self.view).spis.clone()
    }

    pub fn endpoints(&self) -> Arc<Endpoints> {
        lock(&self.view).endpoints.clone()
    }

    pub fn tell(&self, facts: Facts) {
        *lock(&self.facts) = facts;
    }

    pub fn readdress(&self, uplinks: Vec<Vec<IpAddr>>) {
        let _ = self.orders.send(Order::Readdress(uplinks));
    }

    /// Has charon parse the certificate's files, before anything depends on them.
    pub fn vet(&self, gateway: &Gateway, keys: &mut Keys) -> Result<()> {
        let (reply, answer) = flume::unbounded();
        let _ = self.orders.send(Order::Vet(certificates(keys), reply));
        if let Some(option) = answer.recv()?? {
            let (file, remedy) =
                (&json!(gateway.certificate)[option], "strongSwan cannot parse this file; issue it again");
            keys.certificate =
                Some(Err(Problem::new(&format!("gateway.certificate.{option}"), file, remedy)));
        }
        Ok(())
    }

    pub fn configure(&self, gateway: &Gateway, keys: &Keys, peer_id: impl Fn(&PeerName) -> PeerId) {
        let connection =
            |name: &PeerName| Some((name.clone(), Connection::new(gateway, keys, name, peer_id(name))?));
        let connections = BTreeMap::from_iter(gateway.peers.keys().filter_map(connection));
        let names = connections.values().filter_map(|one| Some((one.certified()?.clone(), one.peer_id)));
        lock(&self.vouchers).configure(keys.own(), names.collect());
        let setup = Setup { certificates: certificates(keys), connections };
        let _ = self.orders.send(Order::Configure(Footing::of(gateway), setup));
    }

    pub fn stop(&self) {
        let (done, stopped) = flume::unbounded();
        let _ = self.orders.send(Order::Stop(done));
        let _ = stopped.recv();
    }
}

struct Supervisor {
    program: PathBuf,
    folder: PathBuf,
    tell: Tell,
    footing: Footing,
    uplinks: Vec<Vec<IpAddr>>,
    facts: Arc<Mutex<Facts>>,
    charon: Option<Charon>,
    wanted: Setup,
    loaded: Setup,
    rotations: BTreeMap<PeerName, Rotation>,
    last_called: Option<PeerName>,
    view: Arc<Mutex<View>>,
    vouchers: Arc<Mutex<Vouchers>>,
}

impl Supervisor {
    fn run(mut self, orders: &flume::Receiver<Order>) {
        let mut pause = Duration::MAX;
        loop {
            match orders.recv_timeout(pause) {
                Ok(Order::Vet(certificates, reply)) => drop(reply.send(self.vet(certificates))),
                Ok(Order::Configure(footing, setup)) => {
                    if footing != self.footing {
                        self.forget_charon();
                    }
                    (self.footing, self.wanted) = (footing, setup);
                }
                Ok(Order::Readdress(new)) => {
                    let old = std::mem::replace(&mut self.uplinks, new);
                    let is_new = |address: &IpAddr| old.iter().flatten().all(|known| known != address);
                    if !old.is_empty() && self.uplinks.iter().flatten().any(is_new) {
                        self.rotations.values_mut().for_each(|rotation| rotation.caller.redial());
                    }
                }
                Ok(Order::Stop(done)) => {
                    self.forget_charon();
                    return drop(done);
                }
                Err(flume::RecvTimeoutError::Disconnected) => return,
                Err(flume::RecvTimeoutError::Timeout) => {}
            }
            let tended = self
                .converge()
                .map(|()| Instant::now())
                .and_then(|began| Ok((self.tend()?, began.elapsed())));
            // Listing a large hub's SAs would otherwise take most of a core.
            let pause_for = |least, took: Duration| took.clamp(Duration::from_millis(least), LONGEST_PAUSE);
            pause = match tended {
                Ok((true, took)) => pause_for(500, 10 * took),
                Ok((false, took)) => pause_for(200, took),
                Err(error) => {
                    log!("error: charon: {error:#}; starting it again");
                    self.forget_charon();
                    Duration::from_millis(500)
                }
            };
        }
    }

    fn publish(&self, change: impl FnOnce(&mut View)) {
        let _ = self.view.lock().map(|mut view| change(&mut view));
    }

    fn forget_charon(&mut self) {
        (self.charon, self.loaded) = Default::default();
        self.rotations.clear();
        self.publish(|view| *view = View::default());
    }

    fn charon(&mut self) -> Result<&mut Charon> {
        if self.charon.is_none() {
            let mut charon =
                Charon::start(&self.program, &self.folder, &self.footing, &self.tell, self.vouchers.clone())?;
            let (answer, _) = charon.exchange(&Message::command("version"))?;
            let version = answer["version"].as_str().unwrap_or_default().to_string();
            let release: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
            let warning = (release < vec![6, 1])
                .then(|| format!("strongSwan {version} has remotely reachable flaws; use 6.1.0 or later"));
            warning.iter().for_each(|warning| log!("warning: {warning}"));
            self.publish(|view| {
                (view.charon, view.warning) = (Some(status::Charon { pid: charon.pid(), version }), warning)
            });
            self.charon = Some(charon);
        }
        self.charon.as_mut().context("charon is not running")
    }

    fn must(&mut self, message: &Message) -> Result<()> {
        match self.charon()?.command(message)? {
            Some(reason) => bail!("it refused our configuration: {reason}"),
            None => Ok(()),
        }
    }

    fn vet(&mut self, certificates: Certificates) -> Result<Option<&'static str>> {
        self.charon()?;
        if certificates != self.loaded.certificates {
            // Whatever is loaded here gets cleared by the next `converge`, unless it is wanted by then.
            self.loaded.certificates.extend(certificates.iter().cloned());
            for (option, message) in certificates {
                if self.charon()?.command(&message)?.is_some() {
                    return Ok(Some(option));
                }
            }
        }
        Ok(None)
    }

    /// Loads what is wanted. SAs of changed and removed connections are left to `tend`.
    fn converge(&mut self) -> Result<()> {
        if self.loaded == self.wanted {
            return Ok(());
        }
        let (old, new) = (std::mem::take(&mut self.loaded), self.wanted.clone());
        let differs = |from: &Setup, name: &PeerName, connection: &Connection| {
            from.connections.get(name) != Some(connection)
        };
        for (name, before) in
            old.connections.iter().filter(|(name, connection)| differs(&new, name, connection))
        {
            let rotation = self.rotations.remove(name).unwrap_or_default();
            self.must(&Message::command("unload-conn").set("name", rotation.label(name)))?;
            // Refused for a peer that has no shared key.
            self.charon()?.command(&Message::command("unload-shared").set("id", name.as_str()))?;
            if let Some(connection) = new.connections.get(name) {
                self.rotations.insert(name.clone(), rotation.superseded(connection.grace(before)));
            }
        }
        let cleared = old.certificates != new.certificates;
        if cleared {
            self.must(&Message::command("clear-creds"))?;
            new.certificates.iter().try_for_each(|(_, message)| self.must(message))?;
        }
        for (name, connection) in &new.connections {
            let changed = differs(&old, name, connection);
            connection.load_key().filter(|_| changed || cleared).map_or(Ok(()), |key| self.must(&key))?;
            if changed {
                let label = self.rotations.entry(name.clone()).or_default().label(name);
                self.must(&connection.load(&label, None))?;
            }
        }
        self.loaded = new;
        self.charon()?.open();
        Ok(())
    }

    /// Calls peers that have no tunnel, and ends useless SAs. Returns whether all is settled.
    fn tend(&mut self) -> Result<bool> {
        // A rekey may come while the SAs are listed.
        let earlier = lock(&self.facts).members.clone();
        let (_, listed) = self.charon()?.exchange(&Message::command("list-sas"))?;
        let mut sas = rotation::by_peer(&listed);
        let (members, shunned) = {
            let facts = lock(&self.facts);
            (facts.members.clone(), facts.shunned.clone())
        };
        let member =
            |sa: &Value| survey::outbound(sa).find_map(|child| members.get(&child).copied()).unwrap_or(0);
        let owner = |sa: &Value| survey::outbound(sa).next().map(|(peer, _)| (peer, member(sa)));
        let spis = sas
            .values()
            .flatten()
            .filter_map(|(_, sa)| Some((survey::private_spi(sa)?, owner(sa))))
            .collect();
        let (mut endpoints, backup) = (Endpoints::new(), self.uplinks.get(1));
        let (mut tunnels, mut calls, mut useless) = (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut settled, mut forbidden) = (true, Vec::new());
        // Those that have had to wait for their call come first.
        let mut peers = Vec::from_iter(&self.loaded.connections);
        let served = peers.partition_point(|(name, _)| Some(*name) <= self.last_called.as_ref());
        peers.rotate_left(served);
        for (name, connection) in peers {
            let rotation = self.rotations.entry(name.clone()).or_default();
            let (label, mut own) = (rotation.label(name), sas.remove(name.as_str()).unwrap_or_default());
            let (mut vouchers, mut certificate) = (lock(&self.vouchers), None::<status::Expiry>);
            let is_refused = |(made_from, sa): &mut (&str, &Value)| match survey::number(sa)
                .and_then(|number| vouchers.standing(number, connection.peer_id))
            {
                // Until then, charon may have it under the connection that it tried first.
                _ if sa["state"] == "CONNECTING" => false,
                // In any other state, since a peer can stall a rekey for as long as its keys last.
                Some(Err(())) => true,
                _ if sa["state"] != "ESTABLISHED" => false,
                Some(Ok(expiry)) => {
                    certificate =
                        certificate.take().into_iter().chain([expiry]).max_by_key(|one| one.expires_seconds);
                    false
                }
                None => connection.certified().is_some() && *made_from == label,
            };
            forbidden.extend(own.extract_if(.., is_refused).map(|(_, sa)| sa));
            let refusal = vouchers.refusal(connection.peer_id);
            drop(vouchers);
            let is_installed = |child| earlier.contains_key(&child) || members.contains_key(&child);
            forbidden
                .extend(own.extract_if(.., |(_, sa)| survey::is_stuck(sa, is_installed)).map(|(_, sa)| sa));
            let is_shunned = shunned.contains(&connection.peer_id);
            forbidden.extend(own.extract_if(.., |_| is_shunned).map(|(_, sa)| sa));
            let (found, listed) = (rotation.review(name, &own, &member), &connection.outline.endpoints);
            let (caller, present) = (&mut rotation.caller, found.lone_member());
            if listed.len() > 1 || backup.is_some() {
                endpoints.insert(connection.peer_id, caller.cell_ports(listed));
            }
            for (sa, place) in own
                .iter()
                .filter(|(_, sa)| member(sa) != 0)
                .filter_map(|(_, sa)| Some((sa, survey::place(sa)?)))
            {
                caller.meet(place.ip(), member(sa));
            }
            // While we had no address, the peer may have given up an SA that charon still has.
            let has_lapsed = caller.is_redialled && !found.is_heard;
            if found.is_calling {
                forbidden.extend(found.unanswered.iter().filter(|_| caller.has_waited_enough()));
                settled &= found.unanswered.is_empty();
            } else if is_shunned || !(found.members.is_empty() || present.is_some() || has_lapsed) {
                caller.rest();
            } else {
                settled &= listed.is_empty() && found.outdated.is_none();
                let present = present.filter(|_| !has_lapsed);
                if calls.len() < MOST_CALLS
                    && let Some(call) =
                        caller.poll(listed, found.outdated, present, backup.map_or(&[], Vec::as_slice))
                {
                    (self.tell)(Event::Calling(connection.peer_id, call.to.ip()));
                    self.last_called = Some(name.clone());
                    calls.push((connection.load(&label, Some(call)), connection.initiate(&label)));
                }
            }
            let gateways =
                Some(found.members.iter().filter(|&&member| member != 0).count()).filter(|&count| count > 0);
            useless.extend(found.useless);
            forbidden.extend(found.forbidden);
            let (trouble, outdated) = (rotation.caller.trouble().or(refusal), rotation.is_outdated());
            let twins = rotation.twins.review(found.clash);
            tunnels.insert(
                name.clone(),
                Tunnel { agreed: found.agreed, trouble, outdated, certificate, twins, gateways },
            );
        }
        let doubt = lock(&self.vouchers).review();
        let mut old = View::default();
        self.publish(|view| {
            // What it replaces is freed outside the lock.
            old = view.clone();
            (view.tunnels, view.spis, view.endpoints, view.doubt) =
                (Arc::new(tunnels), Arc::new(spis), Arc::new(endpoints), doubt)
        });
        // What is left belongs to peers that were removed.
        forbidden.extend(sas.values().flatten().map(|(_, sa)| *sa));
        for (sa, force) in useless.iter().map(|sa| (sa, "no")).chain(forbidden.iter().map(|sa| (sa, "yes"))) {
            survey::outbound(sa).for_each(|(peer, spi)| (self.tell)(Event::Doom(peer, spi)));
            let Some(id) = sa["uniqueid"].as_str() else { continue };
            let message = Message::command("terminate").set("ike-id", id).set("force", force);
            self.charon()?.command(&message.set("timeout", "-1"))?;
        }
        for (connection, call) in calls {
            self.must(&connection)?;
            self.charon()?.command(&call)?;
        }
        Ok(settled)
    }
}
