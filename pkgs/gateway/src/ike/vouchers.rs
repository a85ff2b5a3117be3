//! Which peer a certificate speaks for. charon asks during a handshake, and the verdict is kept up to date for as
//! long as the IKE SA lives: a new revocation list, a new authority or the certificate's last day ends it.

use crate::certificates::{clock::Clock, clock::Time, life, own::Own, trust::Trust};
use crate::options::identity::{self, Name};
use crate::status::Expiry;
use openssl::x509::X509;
use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration, time::Instant};
use vpnguard_service::log;
use vpnguard_tunnel::selectors::PeerId;

/// Longer than a handshake takes.
const UNLISTED: Duration = Duration::from_secs(60);
/// As many as fit an answer to charon.
const MOST_PEERS: usize = 16;

#[derive(Clone)]
struct Voucher {
    shown: Vec<X509>,
    /// Those that it names. A second round of authentication could bring another peer's.
    peers: Vec<PeerId>,
    /// `None` until it has been judged by the files in force.
    verdict: Option<Result<Expiry, String>>,
    listed: Instant,
}

pub struct Vouchers {
    clock: Clock,
    /// With the life of our own certificate.
    trust: Option<(Arc<Trust>, Range<i64>)>,
    /// Of the peers that must show a certificate.
    names: BTreeMap<Name, PeerId>,
    /// By charon's number for an IKE SA.
    held: BTreeMap<u32, Voucher>,
    /// Why each peer's last certificate was refused.
    refusals: BTreeMap<PeerId, String>,
}

fn judge(trust: Option<&(Arc<Trust>, Range<i64>)>, shown: &[X509], time: Time) -> Result<Expiry, String> {
    let chain = trust.ok_or("this gateway has no authority to check it by")?.0.verify(shown, time)?;
    Ok(life::first_to_end(&chain).expect("a chain has a certificate"))
}

impl Vouchers {
    pub fn new(clock: Clock) -> Self {
        let (trust, names, held, refusals) = Default::default();
        Self { clock, trust, names, held, refusals }
    }

    fn time(&mut self) -> Time {
        self.trust.as_ref().map_or(Time::Believed(life::now()), |(_, own)| self.clock.read(own.clone()))
    }

    pub fn configure(&mut self, own: Option<&Own>, names: BTreeMap<Name, PeerId>) {
        let life = |one: &X509| life::seconds(one.not_before())..life::seconds(one.not_after());
        (self.trust, self.names) = (own.map(|own| (own.trust.clone(), life(&own.chain[0]))), names);
        self.held.values_mut().for_each(|voucher| voucher.verdict = None);
        self.refusals.clear();
    }

    /// A new charon numbers its SAs afresh.
    pub fn forget_all(&mut self) {
        self.held.clear();
    }

    pub fn refusal(&self, peer: PeerId) -> Option<String> {
        self.refusals.get(&peer).cloned()
    }

    fn refuse(&mut self, peer: PeerId, why: &str) {
        let refusal = format!("its certificate is refused: {why}");
        if self.refusals.insert(peer, refusal.clone()).as_ref() != Some(&refusal) {
            log!("warning: a peer's certificate is refused: {why}");
        }
    }

    /// `expected` is the peer that charon takes the other end for. Returns those that it may be.
    pub fn vouch(
        &mut self,
        sa: u32,
        expected: PeerId,
        shown: &[Vec<u8>],
    ) -> Result<Vec<PeerId>, &'static str> {
        const REFUSED: &str = "the certificate is refused";
        self.held.remove(&sa);
        let shown: Vec<X509> =
            shown.iter().map(|der| X509::from_der(der)).collect::<Result<_, _>>().or(Err(REFUSED))?;
        let names = Name::all_in(shown.first().ok_or(REFUSED)?);
        let mut peers = Vec::from_iter(names.iter().filter_map(|name| self.names.get(name).copied()));
        peers.sort_by_key(|&peer| peer != expected);
        peers.truncate(MOST_PEERS);
        if peers.is_empty() && !self.names.values().any(|&peer| peer == expected) {
            self.refuse(expected, "this peer has a pskFile here; remove that, or set it at both ends");
            return Err(REFUSED);
        } else if peers.is_empty() {
            self.refuse(
                expected,
                &format!("it is for {}, which is not this peer's id", identity::listed(&shown[0])),
            );
            return Err(REFUSED);
        }
        let time = self.time();
        let verdict = judge(self.trust.as_ref(), &shown, time);
        if let Err(why) = &verdict {
            peers.iter().for_each(|&peer| self.refuse(peer, why));
            return Err(REFUSED);
        }
        self.refusals.retain(|peer, _| !peers.contains(peer));
        self.held.insert(
            sa,
            Voucher { shown, peers: peers.clone(), verdict: Some(verdict), listed: Instant::now() },
        );
        Ok(peers)
    }

    /// An IKE SA has been rekeyed.
    pub fn inherit(&mut self, old: u32, new: u32) {
        self.held.extend(self.held.get(&old).cloned().map(|voucher| (new, voucher)));
    }

    /// Of an SA that charon lists: `None` if no certificate was shown for it, and else until when that is good.
    pub fn standing(&mut self, sa: u32, peer: PeerId) -> Option<Result<Expiry, ()>> {
        let time = self.time();
        let voucher = self.held.get_mut(&sa)?;
        voucher.listed = Instant::now();
        if !voucher.peers.contains(&peer) {
            return Some(Err(()));
        }
        voucher
            .verdict
            .take_if(|verdict| verdict.as_ref().is_ok_and(|good| good.expires_seconds <= time.seconds()));
        let verdict =
            voucher.verdict.get_or_insert_with(|| judge(self.trust.as_ref(), &voucher.shown, time)).clone();
        Some(verdict.map_err(|why| self.refuse(peer, &why)))
    }

    /// Forgets the SAs that charon no longer lists. Returns a warning if the clock is doubted.
    pub fn review(&mut self) -> Option<String> {
        self.held.retain(|_, voucher| voucher.listed.elapsed() < UNLISTED);
        let Time::AtLeast(least) = self.time() else { return None };
        let [clock, least] = [life::now(), least].map(life::date);
        Some(format!(
            "the clock says {clock}, which seems wrong, so peers' certificates are judged as of {least}; set it"
        ))
    }
}
