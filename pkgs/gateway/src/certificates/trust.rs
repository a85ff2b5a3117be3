//! The authorities and their revocation lists, and the verdict on a chain.

use super::{clock::Time, life};
use crate::{options::identity::written, status::Expiry};
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{CrlStatus, X509, X509Crl, X509NameRef, X509StoreContext};
use openssl::{error::ErrorStack, nid::Nid, pkey::Id, stack::Stack};

/// 112 bits: no SHA-1 signature, and no RSA key under 2048 bits.
const SECURITY_LEVEL: i32 = 2;
/// OpenSSL's codes for a chain that ends at no authority.
const UNKNOWN_ISSUER: [i32; 5] = [2, 18, 19, 20, 21];

pub struct Trust {
    pub authorities: Vec<X509>,
    lists: Vec<X509Crl>,
    /// The second pays no heed to the clock.
    stores: [X509Store; 2],
    is_cnsa: bool,
}

pub fn is_same(one: &X509NameRef, other: &X509NameRef) -> bool {
    one.try_cmp(other).is_ok_and(|order| order.is_eq())
}

/// Why CNSA would not have this certificate.
pub fn below_cnsa(certificate: &X509) -> Option<String> {
    let is_strong = certificate.public_key().is_ok_and(|key| match key.ec_key() {
        Ok(key) => [Some(Nid::SECP384R1), Some(Nid::SECP521R1)].contains(&key.group().curve_name()),
        Err(_) => [Id::RSA, Id::RSA_PSS].contains(&key.id()) && key.bits() >= 3072,
    });
    let subject = written(certificate.subject_name());
    (!is_strong)
        .then(|| format!("\"{subject}\" has a key that CNSA does not allow; use P-384, or RSA of 3072 bits"))
}

impl Trust {
    pub fn new(authorities: Vec<X509>, lists: Vec<X509Crl>, is_cnsa: bool) -> Result<Self, ErrorStack> {
        let store = |flags: X509VerifyFlags| {
            let (mut store, mut rules) = (X509StoreBuilder::new()?, X509VerifyParam::new()?);
            authorities.iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
            // An issuing CA is trusted without its root.
            rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN | flags)?;
            rules.set_auth_level(SECURITY_LEVEL);
            store.set_param(&rules).map(|()| store.build())
        };
        let stores = [store(X509VerifyFlags::empty())?, store(X509VerifyFlags::NO_CHECK_TIME)?];
        Ok(Self { authorities, lists, stores, is_cnsa })
    }

    /// A list counts even when it is overdue: what was revoked stays revoked.
    pub fn revoked(&self, certificate: &X509) -> Option<String> {
        self.lists.iter().find_map(|list| {
            let CrlStatus::Revoked(entry) = list.get_by_cert(certificate) else { return None };
            let (subject, date) =
                (written(certificate.subject_name()), life::date(life::seconds(entry.revocation_date())));
            Some(format!("\"{subject}\" was revoked on {date}; issue a new one, with a new key"))
        })
    }

    /// The list that is first due to be replaced. Only an issuer's newest counts.
    pub fn next_list(&self) -> Option<Expiry> {
        let mut due = Vec::from_iter(
            self.lists.iter().filter_map(|list| Some(life::expiry(list.issuer_name(), list.next_update()?))),
        );
        due.sort_by(|one, other| {
            (&one.subject, other.expires_seconds).cmp(&(&other.subject, one.expires_seconds))
        });
        due.dedup_by(|one, other| one.subject == other.subject);
        due.into_iter().min_by_key(|list| list.expires_seconds)
    }

    /// An issuer that is still trusted, and of which `running` has a newer list. Going back would let a revoked peer in.
    pub fn behind(&self, running: &Self) -> Option<String> {
        // Two lists can be from the same second.
        let age = |list: &X509Crl| {
            (life::seconds(list.last_update()), list.get_revoked().map_or(0, |all| all.len()))
        };
        let is_lost = |old: &&X509Crl| {
            let is_issuer = |name| is_same(name, old.issuer_name());
            match self.lists.iter().filter(|new| is_issuer(new.issuer_name())).map(age).max() {
                Some(newest) => newest < age(old),
                None => age(old).1 > 0 && self.authorities.iter().any(|one| is_issuer(one.subject_name())),
            }
        };
        running.lists.iter().find(is_lost).map(|list| written(list.issuer_name()))
    }

    /// `shown` is a certificate, and any others that came with it. Returns its chain, up to an authority.
    pub fn verify(&self, shown: &[X509], time: Time) -> Result<Vec<X509>, String> {
        let is_doubted = matches!(time, Time::AtLeast(_));
        let verify = || {
            let mut helpers = Stack::new()?;
            shown[1..].iter().try_for_each(|one| helpers.push(one.clone()))?;
            X509StoreContext::new()?.init(
                &self.stores[usize::from(is_doubted)],
                &shown[0],
                &helpers,
                |context| {
                    let error = (!context.verify_cert()?).then(|| context.error());
                    Ok((error, Vec::from_iter(context.chain().into_iter().flatten().map(ToOwned::to_owned))))
                },
            )
        };
        let (error, chain) = verify().map_err(|_: ErrorStack| "it is damaged; issue it again")?;
        let top = chain.last().unwrap_or(&shown[0]);
        if error.is_some_and(|error| UNKNOWN_ISSUER.contains(&error.as_raw())) {
            return Err(format!(
                "it comes from \"{}\", which is not in certificate.caFile; add that authority, or have the peer send its whole chain",
                written(top.issuer_name())
            ));
        }
        let flaw = |one: &X509| {
            let too_weak = || below_cnsa(one).filter(|_| self.is_cnsa);
            // It may well have been issued since the last time that we know of.
            let now =
                if is_doubted { time.seconds().max(life::seconds(one.not_before())) } else { time.seconds() };
            self.revoked(one).or_else(|| life::out_of_date(one, now)).or_else(too_weak)
        };
        let flaw = chain.iter().find_map(flaw).or(error.map(|error| format!("{error}; issue it again")));
        flaw.map_or(Ok(chain), Err)
    }
}
