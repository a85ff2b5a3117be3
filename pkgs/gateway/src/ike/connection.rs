//! strongSwan's connections and credentials, worked out from the options.

use super::caller::Call;
use crate::certificates::own::Own;
use crate::keys::{Key, Keys};
use crate::options::identity::{Identity, Name};
use crate::options::sets::{Gateway, Ike};
use crate::options::values::{Endpoint, KeyExchange, PeerName};
use crate::{datapath::sockets::CELL_PORT, datapath::sockets::IKE_PORT, psk};
use openssl::x509::X509;
use std::{collections::BTreeSet, net::IpAddr, time::Duration};
use vpnguard_options::{SECOND, Subnet, Text, secret::Secret};
use vpnguard_tunnel::{ike::knock::Knocker, ike::plugin, ike::vici::Message, selectors::PeerId};

/// Time for a deployment that changes a key at both ends at once.
const KEY_GRACE: Duration = Duration::from_secs(5);
const GRACE: Duration = Duration::from_secs(3600);
/// charon names each in its first answer, which cannot be fragmented. It needs one, or peers send no certificate.
const MOST_AUTHORITIES: usize = 4;

#[derive(Clone, PartialEq)]
enum Proof {
    Shared(Secret),
    /// Our chain. Authorities are no part of it, so a new list of them needs no new tunnel.
    Certificate(Vec<X509>),
}

/// What the options say of a tunnel, besides who is at its ends. When any of it changes, the tunnel is made anew.
#[derive(Clone, PartialEq)]
pub struct Outline {
    pub endpoints: Vec<(Endpoint, u16)>,
    /// Ours, then the peer's.
    subnets: [Vec<Subnet>; 2],
    ike: Ike,
}

impl Outline {
    pub fn new(gateway: &Gateway, name: &PeerName) -> Self {
        let peer = &gateway.peers[name];
        // A hub offers everything and lets each spoke narrow it, so that a new spoke disturbs no other.
        let everything = ["0.0.0.0/0", "::/0"].into_iter().filter_map(Subnet::parse).collect();
        let subnets =
            [if gateway.relay { &everything } else { &gateway.lan.subnets }, &peer.subnets].map(|subnets| {
                let mut sorted = subnets.clone();
                sorted.sort();
                sorted
            });
        Self {
            endpoints: peer.endpoints().map(|one| (one.clone(), peer.port.unwrap_or(IKE_PORT))).collect(),
            subnets,
            // charon is not told of this, so a change needs no new tunnel.
            ike: Ike { answer_strangers: false, ..gateway.ike.clone() },
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Connection {
    name: PeerName,
    pub peer_id: PeerId,
    pub outline: Outline,
    /// Ours, then the peer's, as charon is told them.
    ids: [String; 2],
    /// Who the peer must be, if the options say.
    holder: Option<Name>,
    proof: Proof,
}

fn der(certificate: &X509) -> Vec<u8> {
    certificate.to_der().expect("it was read from DER")
}

/// The daemon matches a peer's subject, since charon takes only one spelling of it.
fn certified(id: &Identity, subject: impl FnOnce() -> String) -> String {
    match &id.name {
        Name::Plain(text) => text.clone(),
        Name::Address(address) => address.to_string(),
        Name::Subject(_) => subject(),
    }
}

impl Connection {
    /// `None` for a peer whose key cannot be used.
    pub fn new(gateway: &Gateway, keys: &Keys, name: &PeerName, peer_id: PeerId) -> Option<Self> {
        let peer = &gateway.peers[name];
        let (proof, ids) = match (keys.of(name).ok()?, gateway.id.as_ref().zip(peer.id.as_ref())) {
            (Key::Shared(key), None) => {
                (Proof::Shared(key.clone()), [(); 2].map(|()| psk::psk_identity(key)))
            }
            (Key::Shared(key), Some((ours, theirs))) => {
                (Proof::Shared(key.clone()), [ours, theirs].map(Identity::to_string))
            }
            (Key::Certificate(own), ids) => {
                let ((ours, theirs), subject) = (ids?, own.chain[0].subject_name().to_der().ok()?);
                let ours = certified(ours, || format!("asn1dn:#{}", hex::encode(subject)));
                (Proof::Certificate(own.chain.clone()), [ours, certified(theirs, || "%any".into())])
            }
        };
        let holder = peer.id.as_ref().map(|id| id.name.clone());
        Some(Self { name: name.clone(), peer_id, outline: Outline::new(gateway, name), ids, holder, proof })
    }

    /// The name in the certificate that the peer must show, if it must.
    pub fn certified(&self) -> Option<&Name> {
        self.holder.as_ref().filter(|_| matches!(self.proof, Proof::Certificate(_)))
    }

    /// Only the peer is named as owner: a key that also matched our id would be tried for every peer.
    pub fn load_key(&self) -> Option<Message> {
        let Proof::Shared(key) = &self.proof else { return None };
        let message = Message::command("load-shared").set("id", self.name.as_str()).set("type", "IKE");
        Some(message.set("data", key).list("owners", [&self.ids[1]]))
    }

    /// How long a tunnel that was made from `old` may stay.
    pub fn grace(&self, old: &Self) -> Duration {
        let has_new_key =
            self.proof != old.proof && (self.certified().is_none() || old.certified().is_none());
        match self.outline.ike.rotation_grace {
            _ if self.holder.as_ref().zip(old.holder.as_ref()).is_some_and(|(new, old)| new != old) => {
                Duration::ZERO
            }
            Some(grace) => Duration::from_nanos(grace.0),
            None if has_new_key => KEY_GRACE,
            None => GRACE,
        }
    }

    pub fn initiate(&self, label: &str) -> Message {
        Message::command("initiate").set("ike", label).set("child", self.name.as_str()).set("timeout", "-1")
    }

    /// The peer may call from anywhere, since its key identifies it.
    pub fn load(&self, label: &str, call: Option<Call>) -> Message {
        let exchange = match self.outline.ike.key_exchange {
            KeyExchange::Hybrid => "x25519-ke1_mlkem768",
            KeyExchange::Classic => "x25519-ke1_mlkem768-ke1_none",
            KeyExchange::Cnsa => "ecp384-ke1_mlkem1024",
            KeyExchange::CnsaClassic => "ecp384-ke1_mlkem1024-ke1_none",
        };
        let (rekey, grace) =
            (self.outline.ike.rekey_interval.0 / SECOND, self.outline.ike.rekey_grace.0 / SECOND);
        let addresses = |first: Option<IpAddr>| {
            first.into_iter().map(|one| one.to_string()).chain(["0.0.0.0/0".into(), "::/0".into()])
        };
        let port = call.map_or(IKE_PORT, |call| call.to.port());
        let signature =
            if self.outline.ike.key_exchange.is_cnsa() { "ike:pubkey-sha384-sha512" } else { "pubkey" };
        let end = |message: Message, side: usize| {
            let message = message.set("id", &self.ids[side]);
            match &self.proof {
                Proof::Shared(_) => message.set("auth", "psk"),
                Proof::Certificate(chain) if side == 0 => {
                    message.set("auth", signature).list("certs", [der(&chain[0])])
                }
                Proof::Certificate(_) => {
                    message.set("auth", signature).list("groups", [plugin::group(self.peer_id)])
                }
            }
        };
        // No traps, no inactivity timer and no limits on bytes: nothing here follows LAN traffic.
        let child = |message: Message| {
            message
                .set("mode", "iptfs")
                .set("reqid", self.peer_id.to_string())
                .list("esp_proposals", [format!("aes256gcm16-{exchange}-esn")])
                .list("local_ts", self.outline.subnets[0].iter().map(Subnet::to_string))
                .list("remote_ts", self.outline.subnets[1].iter().map(Subnet::to_string))
                .set("rekey_time", rekey.to_string())
                .set("rand_time", (rekey / 10).to_string())
                .set("life_time", (rekey + grace).to_string())
        };
        Message::command("load-conn").section(label, |message| {
            message
                .set("version", "2")
                .list("local_addrs", addresses(call.and_then(|call| call.from)))
                .list("remote_addrs", addresses(call.map(|call| call.to.ip())))
                .set("remote_port", port.to_string())
                .set("local_port", if port == IKE_PORT { IKE_PORT } else { CELL_PORT }.to_string())
                .set("send_cert", "always")
                .list("proposals", [format!("aes256gcm16-prfsha384-{exchange}")])
                .set("encap", "yes")
                // INITIAL_CONTACT can destroy the wrong SA when both ends call at once.
                .set("unique", "never")
                .set("keyingtries", "1")
                .set("dpd_delay", "3")
                .set("rekey_time", (4 * rekey).to_string())
                .set("rand_time", (4 * rekey / 10).to_string())
                .set("over_time", grace.max(30).to_string())
                .section("local", |message| end(message, 0))
                .section("remote", |message| end(message, 1))
                .section("children", |message| message.section(self.name.as_str(), child))
        })
    }
}

/// From the shared key, or else from the two names, which a stranger does not know.
pub fn knocker(gateway: &Gateway, keys: &Keys, name: &PeerName) -> Option<Knocker> {
    if let Key::Shared(key) = keys.of(name).ok()? {
        return Some(Knocker::new(key));
    }
    let ids =
        BTreeSet::from_iter(gateway.id.iter().chain(&gateway.peers[name].id).map(|id| id.name.essence()));
    Some(Knocker::new(Vec::from_iter(ids).join(" ").as_bytes()))
}

/// The messages that load our certificate's files, each with its option's name.
pub fn load_certificates(own: &Own) -> Vec<(&'static str, Message)> {
    let load = |one: &X509| {
        Message::command("load-cert").set("type", "X509").set("flag", "NONE").set("data", der(one))
    };
    let authorities = own.trust.authorities.iter().take(MOST_AUTHORITIES).map(|one| ("caFile", load(one)));
    let key = Message::command("load-key").set("type", "any").set("data", &own.key);
    own.chain
        .iter()
        .map(|one| ("certFile", load(one)))
        .chain(authorities)
        .chain([("certFile", key)])
        .collect()
}
