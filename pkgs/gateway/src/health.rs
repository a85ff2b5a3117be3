//! What keeps traffic from passing although a tunnel may stand, each with its remedy.

use crate::status::{Cause, Role, Trouble};
use crate::{ike::survey::Tunnel, keys::Keys, options::sets::Gateway, options::values::PeerName};
use vpnguard_options::Subnet;
use vpnguard_tunnel::selectors::{Selectors, covers};

const NAMED: usize = 5;

pub fn of_keys(keys: &Keys) -> Vec<Trouble> {
    let shared = keys.bad_keys().map(|problem| Trouble::new(Cause::Key, problem));
    shared.chain(keys.bad_certificate().map(|problem| Trouble::new(Cause::Certificate, problem))).collect()
}

fn listed(all: Vec<&Subnet>) -> Option<String> {
    let more = if all.len() > NAMED { format!(" and {} more", all.len() - NAMED) } else { String::new() };
    (!all.is_empty())
        .then(|| Vec::from_iter(all.iter().take(NAMED).map(ToString::to_string)).join(", ") + &more)
}

/// Our subnets, and the peer's, that a tunnel does not carry. IKE agrees on what both ends list, and says nothing
/// of the rest.
pub fn missing<'a>(gateway: &'a Gateway, name: &PeerName, agreed: &Selectors) -> [Vec<&'a Subnet>; 2] {
    // A site that offers a way out need not be taken up on it.
    let ours =
        gateway.lan.subnets.iter().filter(|subnet| !subnet.is_default() && !covers(&agreed.local, subnet));
    let theirs = gateway.peers[name].subnets.iter().filter(|subnet| !covers(&agreed.remote, subnet));
    [ours.collect(), theirs.collect()]
}

pub fn of_subnets(name: &PeerName, [ours, theirs]: [Vec<&Subnet>; 2]) -> impl Iterator<Item = Trouble> {
    let ours = listed(ours).map(|subnets| {
        format!("peer {name}: the tunnel does not carry all of {subnets} in lan.subnets; {name} must list it in its entry for us")
    });
    let theirs = listed(theirs).map(|subnets| {
        format!("peer {name}: the tunnel does not carry all of {subnets} in peers.{name}.subnets; correct that, or lan.subnets at {name}")
    });
    ours.into_iter().chain(theirs).map(|text| Trouble::new(Cause::Subnets, text))
}

pub fn of_twins(name: &PeerName, tunnel: &Tunnel) -> Option<Trouble> {
    let [one, other] = tunnel.twins.as_ref()?;
    let text = format!(
        "peer {name}: two gateways, at {one} and {other}, use its certificate or key, and push each other out; stop one, or give it its own"
    );
    Some(Trouble::new(Cause::Twins, text))
}

pub fn of_pair(role: Option<Role>, trouble: Option<&str>) -> Option<Trouble> {
    let split = "both gateways came to lead, and this one has withdrawn until its partner stops; \
        check the link between them, and then restart this one";
    trouble
        .or((role == Some(Role::Withdrawn)).then_some(split))
        .map(|text| Trouble::new(Cause::Standby, text))
}
