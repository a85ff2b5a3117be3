//! Reading the keys that the options name. A bad one costs only the peers that need it.

use crate::certificates::{life, own::Own};
use crate::{options::sets::Gateway, options::values::PeerName, psk};
use std::{collections::BTreeMap, path::Path};
use vpnguard_options::{Problem, secret, secret::Secret};

#[derive(Clone, Default)]
pub struct Keys {
    shared: BTreeMap<PeerName, Result<Secret, Problem>>,
    pub certificate: Option<Result<Own, Problem>>,
}

pub enum Key<'a> {
    Shared(&'a Secret),
    Certificate(&'a Own),
}

impl Keys {
    /// With `copies`, each key is read from the file there that is named after its option.
    pub fn read(gateway: &Gateway, copies: Option<&Path>) -> Self {
        let (mut shared, mut holders) = (BTreeMap::new(), Vec::<(Secret, &PeerName)>::new());
        for (name, peer) in &gateway.peers {
            let Some(file) = &peer.psk_file else { continue };
            let option = format!("peers.{name}.pskFile");
            let mut key = secret::read_option((&option, file), copies, secret::MAX_FILE, psk::psk);
            // Without an id, the key is all that tells two peers apart.
            if let Some(own) = key.as_ref().ok().filter(|_| peer.id.is_none()) {
                match holders.iter().find(|(theirs, _)| theirs == own) {
                    Some((_, other)) => {
                        key = Err(format!("peer {other} has the same key; give each peer its own"))
                    }
                    None => holders.push((own.clone(), name)),
                }
            }
            shared.insert(
                name.clone(),
                key.map_err(|remedy| Problem::new(&format!("gateway.{option}"), file, remedy)),
            );
        }
        let own = |files| Own::read(files, gateway.id.as_ref(), gateway.ike.key_exchange.is_cnsa(), copies);
        Self { shared, certificate: gateway.certificate.as_ref().map(own) }
    }

    pub fn own(&self) -> Option<&Own> {
        self.certificate.as_ref()?.as_ref().ok()
    }

    pub fn of(&self, peer: &PeerName) -> Result<Key<'_>, &Problem> {
        match (self.shared.get(peer), &self.certificate) {
            (Some(key), _) => key.as_ref().map(Key::Shared),
            (None, own) => own.as_ref().expect("the options were checked").as_ref().map(Key::Certificate),
        }
    }

    /// The shared keys that cannot be used.
    pub fn bad_keys(&self) -> impl Iterator<Item = &Problem> {
        self.shared.values().filter_map(|key| key.as_ref().err())
    }

    /// Why the certificate cannot be used, or is of no use today.
    pub fn bad_certificate(&self) -> Option<Problem> {
        self.certificate
            .as_ref()?
            .as_ref()
            .map_or_else(|problem| Some(problem.clone()), |own| own.lapse(life::now()))
    }

    /// What will go wrong unless someone acts.
    pub fn notices(&self) -> Vec<String> {
        self.own().map(|own| own.notices(life::now())).unwrap_or_default()
    }

    pub fn faults(&self) -> Vec<Problem> {
        self.bad_keys().cloned().chain(self.bad_certificate()).collect()
    }

    /// Those that the keys in use do not have too. An old fault must not hold up a revocation.
    pub fn new_faults(&self, running: &Self) -> Vec<Problem> {
        let is_old = |new: &Problem| match (self.own(), running.own()) {
            _ if !new.option.contains(".certificate.") => {
                running.bad_keys().any(|old| old.option == new.option)
            }
            (Some(own), Some(old)) => own.chain == old.chain,
            (_, old) => old.is_none() && running.certificate.is_some(),
        };
        let behind = self.own().zip(running.own()).and_then(|(own, old)| own.behind(old));
        self.faults().into_iter().filter(|new| !is_old(new)).chain(behind).collect()
    }
}
