//! Which SA a stream uses, and for how long.

use crate::sim::{PEER, selectors};
use std::sync::Arc;
use vpnguard_options::{Nanos, SECOND};
use vpnguard_tunnel::ike::plugin::{NewSa, SaId};
use vpnguard_tunnel::ike::sas::{Arrivals, Sas, Signal};

fn id(spi: u32, inbound: bool) -> SaId {
    let (us, them) = ("192.0.2.1:4500".parse().unwrap(), "192.0.2.2:4500".parse().unwrap());
    if inbound {
        SaId { spi: spi + 100, source: them, destination: us }
    } else {
        SaId { spi, source: us, destination: them }
    }
}

fn new(spi: u32, inbound: bool, initiator: bool) -> NewSa {
    let (id, key) = (id(spi, inbound), vec![1; 36].into());
    NewSa {
        member: None,
        id,
        inbound,
        peer: PEER,
        initiator,
        rekey_seconds: 10,
        life_seconds: 20,
        selectors: selectors(1, 2),
        key,
    }
}

fn pair(sas: &mut Sas, spi: u32, initiator: bool) -> Arc<Arrivals> {
    let (_, arrivals) = sas.add(&new(spi, true, initiator), 0).unwrap().unwrap();
    sas.add(&new(spi, false, initiator), 0).unwrap();
    arrivals
}

fn sending_on(sas: &Sas, now: Nanos) -> Option<u32> {
    sas.route(PEER, 0, now).map(|route| route.sealer.key.spi)
}

#[test]
fn a_second_tunnel_is_used_only_once_the_peer_has_it() {
    let mut sas = Sas::default();
    pair(&mut sas, 1, true);
    let second = pair(&mut sas, 2, false);
    assert_eq!(sending_on(&sas, 5 * SECOND), Some(1));
    second.cells.add(1);
    assert_eq!(sending_on(&sas, 5 * SECOND), Some(2));
    sas.doom(PEER, 2);
    assert_eq!(sending_on(&sas, 5 * SECOND), Some(1));
}

#[test]
fn a_responder_pauses_before_its_first_cell_but_never_in_a_rekey() {
    let mut sas = Sas::default();
    pair(&mut sas, 1, false);
    assert_eq!((sending_on(&sas, 0), sending_on(&sas, SECOND)), (None, Some(1)));
    pair(&mut sas, 2, false);
    sas.remove(|_, id| id.spi % 100 == 1);
    assert_eq!(sending_on(&sas, 0), Some(2));
}

#[test]
fn an_sa_asks_once_to_be_rekeyed_and_then_expires_unaided() {
    let mut sas = Sas::default();
    pair(&mut sas, 1, true);
    assert_eq!(sas.poll(10 * SECOND - 1), []);
    assert_eq!(sas.poll(10 * SECOND), [Signal::Rekey(id(1, true)), Signal::Rekey(id(1, false))]);
    assert_eq!(sas.poll(19 * SECOND), []);
    assert_eq!(sas.poll(20 * SECOND), [Signal::Expire(id(1, true)), Signal::Expire(id(1, false))]);
    assert_eq!((sending_on(&sas, 20 * SECOND), sas.forgotten(20 * SECOND)), (None, vec![101]));
}

#[test]
fn a_deleted_sa_stops_sending_at_once_but_receives_a_little_longer() {
    let mut sas = Sas::default();
    pair(&mut sas, 1, true);
    [true, false].into_iter().for_each(|inbound| sas.delete(id(1, inbound), SECOND));
    assert_eq!(sending_on(&sas, SECOND), None);
    assert_eq!((sas.forgotten(2 * SECOND), sas.forgotten(4 * SECOND)), (vec![], vec![101]));
}

#[test]
fn the_same_sa_cannot_be_installed_twice() {
    let mut sas = Sas::default();
    pair(&mut sas, 1, true);
    assert!(sas.add(&new(1, false, true), 0).is_err() && sas.add(&new(1, true, true), 0).is_err());
}

#[test]
fn a_tunnel_to_ourselves_is_refused() {
    let mut sas = Sas::default();
    pair(&mut sas, 1, false);
    assert_eq!(sas.add(&new(101, false, true), 0).err(), Some("the other end is this gateway itself"));
}

#[test]
fn cells_follow_an_authenticated_move() {
    let (mut sas, source) = (Sas::default(), "198.18.0.1:999".parse().unwrap());
    *pair(&mut sas, 1, true).path.lock().unwrap() =
        Some(vpnguard_tunnel::wire::outer::Path { local: id(1, true).destination, remote: source });
    assert_eq!(sas.poll(0), [Signal::Rebound(SaId { source, ..id(1, true) })]);
    assert_eq!(sas.route(PEER, 0, SECOND).unwrap().path.remote, source);
}

#[test]
fn quick_rekeys_push_old_sas_out_and_are_never_refused() {
    let mut sas = Sas::default();
    for spi in 1000..1500 {
        pair(&mut sas, 1000 * spi, true);
        sas.delete(id(1000 * (spi - 1), false), 0);
    }
    assert_eq!(sending_on(&sas, 0), Some(1_499_000));
    sas.forgotten(3 * SECOND);
    assert!(sas.inbound().count() <= 64 && sas.has_inbound(1_499_100));
}
