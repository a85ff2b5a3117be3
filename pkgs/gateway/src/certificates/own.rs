//! Our certificate's files, read and held against each other now rather than at the next handshake.

use super::{bundle, bundle::Bundle, life, trust, trust::Trust};
use crate::options::identity::{self, Identity, Name, written};
use crate::options::sets::Certificate;
use openssl::x509::{X509, X509Crl, X509KeyUsage, X509VerifyResult};
use openssl::{error::ErrorStack, nid::Nid, pkey::Id, pkey::PKey, pkey::Private};
use std::{path::Path, sync::Arc};
use vpnguard_options::{FilePath, Problem, read, secret, secret::Secret};
use zeroize::Zeroizing;

/// strongSwan follows no longer chain.
const LONGEST_CHAIN: usize = 8;
const WEAK_SIGNATURES: [Nid; 3] =
    [Nid::SHA1WITHRSAENCRYPTION, Nid::ECDSA_WITH_SHA1, Nid::MD5WITHRSAENCRYPTION];

#[derive(Clone)]
pub struct Own {
    files: Certificate,
    /// Ours, and then each one's issuer, as far as the files go.
    pub chain: Vec<X509>,
    /// As PKCS#8.
    pub key: Secret,
    pub trust: Arc<Trust>,
    pub warnings: Vec<Problem>,
}

fn problem(option: &str, file: &FilePath, remedy: impl Into<String>) -> Problem {
    Problem::new(&format!("gateway.certificate.{option}"), file, remedy)
}

fn open<T>(
    (option, file): (&str, &FilePath),
    copies: Option<&Path>,
    parse: impl Fn(&[u8]) -> Result<T, String>,
) -> Result<T, Problem> {
    secret::read_option((&format!("certificate.{option}"), file), copies, bundle::MAX_FILE, parse)
        .map_err(|remedy| problem(option, file, remedy))
}

/// Spaces are part of it.
fn password(bytes: &[u8]) -> Result<Zeroizing<String>, String> {
    let text = Zeroizing::new(read::text(bytes).into_owned());
    match text.trim_matches(['\r', '\n']) {
        line if line.contains(char::is_control) => Err("keep only the password in it, on one line".into()),
        line => Ok(line.to_string().into()),
    }
}

fn has_issued(issuer: &X509, certificate: &X509) -> bool {
    issuer.issued(certificate) == X509VerifyResult::OK
}

/// A file may hold an old issuer beside its renewal.
fn chain_of(own: &X509, others: &[X509]) -> Vec<X509> {
    let mut chain = vec![own.clone()];
    while let Some(issuer) = (others
        .iter()
        .filter(|one| !chain.contains(one) && has_issued(one, &chain[chain.len() - 1])))
    .max_by_key(|one| life::seconds(one.not_after()))
    .filter(|_| chain.len() < LONGEST_CHAIN && !has_issued(&chain[chain.len() - 1], &chain[chain.len() - 1]))
    {
        chain.push(issuer.clone());
    }
    chain
}

/// Why no peer would take it.
fn unfit(own: &X509, key: &PKey<Private>, id: Option<&Identity>) -> Option<String> {
    let signs = X509KeyUsage::DIGITAL_SIGNATURE | X509KeyUsage::NON_REPUDIATION;
    if own.to_der().is_ok_and(|der| der.len() > secret::MAX_FILE) {
        Some("it is too large to send; issue it again with fewer names".into())
    } else if ![Id::RSA, Id::EC, Id::ED25519, Id::ED448].contains(&key.id()) || key.security_bits() < 112 {
        Some("its key is too weak, or of a rare kind; use ECDSA, Ed25519, or RSA of 2048 bits or more".into())
    } else if WEAK_SIGNATURES.contains(&own.signature_algorithm().object().nid()) {
        Some("it is signed with SHA-1 or MD5; issue it again with SHA-256 or better".into())
    } else if own.key_usage().is_some_and(|usage| !usage.intersects(signs)) {
        Some("its key usage lacks digitalSignature; issue it again with that".into())
    } else {
        let id = id.filter(|id| !Name::all_in(own).contains(&id.name))?;
        Some(format!("it is for {}, but gateway.id is {id}; change one of them", identity::listed(own)))
    }
}

/// Fails if its issuer is known by name, and has not signed it. Returns whether it is known.
fn check_list(list: &X509Crl, known: &[X509]) -> Result<bool, String> {
    let issuers =
        Vec::from_iter(known.iter().filter(|one| trust::is_same(one.subject_name(), list.issuer_name())));
    let has_signed = |issuer: &&X509| issuer.public_key().and_then(|key| list.verify(&key)).unwrap_or(false);
    if issuers.is_empty() || issuers.iter().any(has_signed) {
        return Ok(!issuers.is_empty());
    }
    Err(format!("its revocation list is not signed by \"{}\"; fetch it again", written(list.issuer_name())))
}

impl Own {
    pub fn read(
        files: &Certificate,
        id: Option<&Identity>,
        is_cnsa: bool,
        copies: Option<&Path>,
    ) -> Result<Self, Problem> {
        let word = files
            .password_file
            .as_ref()
            .map(|file| open(("passwordFile", file), copies, password))
            .transpose()?;
        let bundle =
            |file| open(file, copies, |bytes| Bundle::read(bytes, word.as_deref().map(String::as_str)));
        let (cert_file, ca_file) = (("certFile", &files.cert_file), ("caFile", &files.ca_file));
        let key_file = files.key_file.as_ref().map_or(cert_file, |file| ("keyFile", file));
        let refuse = |(option, file): (&str, &FilePath), remedy: &str| problem(option, file, remedy);

        let (shown, trusted, keys) = (bundle(cert_file)?, bundle(ca_file)?, bundle(key_file)?.keys);
        if shown.certificates.is_empty() {
            return Err(refuse(cert_file, "it holds no certificate; are certFile and keyFile swapped?"));
        }
        if keys.is_empty() {
            return Err(refuse(
                key_file,
                "it holds no private key; name the key's file in certificate.keyFile",
            ));
        }
        // Files come in any order, and the key tells ours from its issuers.
        let paired = shown.certificates.iter().filter_map(|one| {
            Some((one, keys.iter().find(|key| one.public_key().is_ok_and(|public| public.public_eq(key)))?))
        });
        let (own, key) = (paired.max_by_key(|(one, _)| life::seconds(one.not_after())))
            .ok_or_else(|| refuse(key_file, "this is not the key of certFile; install the two together"))?;
        let known = [&shown.certificates[..], &trusted.certificates].concat();
        let chain = chain_of(own, &known);
        let too_weak = || chain.iter().find_map(trust::below_cnsa).filter(|_| is_cnsa);
        if let Some(remedy) = unfit(own, key, id).or_else(too_weak) {
            return Err(refuse(cert_file, &remedy));
        }

        let mut authorities = trusted.certificates;
        authorities.retain(|one| one != own || has_issued(own, own));
        if authorities.is_empty() {
            return Err(refuse(ca_file, "it holds no authority's certificate; name the CA's file"));
        }
        let mut sources = vec![(cert_file, shown.lists), (ca_file, trusted.lists)];
        if let Some(file) = files.crl_file.as_ref().map(|file| ("crlFile", file)) {
            let lists = Some(bundle(file)?.lists).filter(|lists| !lists.is_empty());
            sources.push((
                file,
                lists.ok_or_else(|| refuse(file, "it holds no revocation list; name the CA's .crl file"))?,
            ));
        }
        let (mut lists, mut warnings) = (Vec::new(), Vec::new());
        for (file, list) in
            sources.into_iter().flat_map(|(file, lists)| lists.into_iter().map(move |list| (file, list)))
        {
            if !check_list(&list, &known).map_err(|remedy| refuse(file, &remedy))? {
                let issuer = written(list.issuer_name());
                let remedy = format!(
                    "its revocation list is from \"{issuer}\", which is not in caFile; is it the right list?"
                );
                warnings.push(refuse(file, &remedy));
            }
            lists.push(list);
        }
        if !chain.iter().any(|one| authorities.contains(one)) {
            let issuer = written(chain[chain.len() - 1].issuer_name());
            let remedy = format!(
                "it comes from \"{issuer}\", which is not in caFile, so peers with this caFile refuse it; add the missing CA"
            );
            warnings.push(refuse(cert_file, &remedy));
        }
        let build = || {
            let (key, trust) =
                (key.private_key_to_pkcs8()?.into(), Trust::new(authorities, lists, is_cnsa)?.into());
            Ok(Self { files: files.clone(), chain, key, trust, warnings })
        };
        build()
            .map_err(|_: ErrorStack| refuse(cert_file, "OpenSSL cannot use these files; export them again"))
    }

    /// Why peers refuse us at this time, or we all of them.
    pub fn lapse(&self, now: i64) -> Option<Problem> {
        let (files, authorities) = (&self.files, &self.trust.authorities);
        let of_chain = |one: &X509| {
            let remedy = self.trust.revoked(one).or_else(|| life::out_of_date(one, now))?;
            Some(match authorities.contains(one) {
                true => problem("caFile", &files.ca_file, remedy),
                false => problem("certFile", &files.cert_file, remedy),
            })
        };
        self.chain.iter().find_map(of_chain).or_else(|| {
            let all: Option<Vec<_>> = authorities.iter().map(|one| life::out_of_date(one, now)).collect();
            Some(problem("caFile", &files.ca_file, all?.pop()?))
        })
    }

    pub fn behind(&self, running: &Self) -> Option<Problem> {
        let (option, file) =
            self.files.crl_file.as_ref().map_or(("caFile", &self.files.ca_file), |file| ("crlFile", file));
        let remedy = format!(
            "the gateway has a newer revocation list from \"{}\"; install that one, or restart the gateway to go back",
            self.trust.behind(&running.trust)?
        );
        Some(problem(option, file, remedy))
    }

    pub fn notices(&self, now: i64) -> Vec<String> {
        let ending = life::first_to_end(&self.chain).and_then(|first| first.notice(now));
        let overdue = self.trust.next_list().filter(|list| list.expires_seconds < now).map(|list| {
            format!(
                "the revocation list of \"{}\" was due to be replaced on {}; fetch the new one",
                list.subject, list.expires
            )
        });
        let ending = ending.map(|remedy| problem("certFile", &self.files.cert_file, remedy));
        self.warnings.iter().chain(&ending).map(Problem::to_string).chain(overdue).collect()
    }
}
