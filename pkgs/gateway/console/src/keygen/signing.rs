//! What our authority signs: ECDSA P-384, one level deep.

use anyhow::{Result, bail};
use openssl::asn1::{Asn1Integer, Asn1Time};
use openssl::bn::{BigNum, MsbOption};
use openssl::pkey::{HasPublic, PKey, Private};
use openssl::x509::extension::{AuthorityKeyIdentifier, BasicConstraints, CrlNumber, KeyUsage};
use openssl::x509::extension::{SubjectAlternativeName, SubjectKeyIdentifier};
use openssl::x509::{X509, X509Builder, X509Crl, X509CrlBuilder, X509Name, X509RevokedBuilder};
use openssl::{ec::EcGroup, ec::EcKey, hash::MessageDigest, nid::Nid};
use vpnguard_gateway::certificates::life::{self, DAY};
use vpnguard_gateway::options::identity::{Identity, Name};
use zeroize::Zeroizing;

const LONGEST_COMMON_NAME: usize = 64;

pub struct Signer {
    pub certificate: X509,
    pub key: PKey<Private>,
}

pub fn new_key() -> Result<PKey<Private>> {
    Ok(EcKey::generate(&*EcGroup::from_curve_name(Nid::SECP384R1)?)?.try_into()?)
}

pub fn key_text(key: &PKey<Private>) -> Result<Zeroizing<String>> {
    Ok(String::from_utf8(key.private_key_to_pem_pkcs8()?)?.into())
}

fn draft(name: &str, key: &PKey<impl HasPublic>, issuer: Option<&X509>, days: u32) -> Result<X509Builder> {
    let (mut draft, mut subject, mut serial) = (X509::builder()?, X509Name::builder()?, BigNum::new()?);
    subject.append_entry_by_nid(Nid::COMMONNAME, name.get(..LONGEST_COMMON_NAME).unwrap_or(name))?;
    serial.rand(127, MsbOption::ONE, false)?;
    let subject = subject.build();
    draft.set_version(2)?;
    draft.set_serial_number(&*serial.to_asn1_integer()?)?;
    draft.set_subject_name(&subject)?;
    draft.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.subject_name()))?;
    // A day early, for gateways whose clock is not yet set right.
    draft.set_not_before(&*Asn1Time::from_unix(life::now() - DAY)?)?;
    draft.set_not_after(&*Asn1Time::days_from_now(days)?)?;
    draft.set_pubkey(key)?;
    draft.append_extension(SubjectKeyIdentifier::new().build(&draft.x509v3_context(None, None))?)?;
    Ok(draft)
}

impl Signer {
    pub fn new(days: u32) -> Result<Self> {
        let key = new_key()?;
        // Names must differ, so that an old and a new authority can be trusted side by side.
        let mut draft = draft(&format!("vpnguard CA {:.6}", jiff::Timestamp::now()), &key, None, days)?;
        draft.append_extension(BasicConstraints::new().critical().ca().pathlen(0).build()?)?;
        draft.append_extension(KeyUsage::new().critical().key_cert_sign().crl_sign().build()?)?;
        draft.sign(&key, MessageDigest::sha384())?;
        Ok(Self { certificate: draft.build(), key })
    }

    pub fn certify(&self, id: &Identity, key: &PKey<impl HasPublic>, days: u32) -> Result<X509> {
        let mut names = SubjectAlternativeName::new();
        match &id.name {
            Name::Address(address) => names.ip(&address.to_string()),
            Name::Plain(text) if !text.contains('=') && text.contains('@') => names.email(text),
            Name::Plain(text) if !text.contains('=') => names.dns(text),
            _ => bail!("id \"{id}\": write a host name, an address or an e-mail address"),
        };
        let mut draft = draft(&id.to_string(), key, Some(&self.certificate), days)?;
        let context = draft.x509v3_context(Some(&self.certificate), None);
        let (names, issuer) =
            (names.build(&context)?, AuthorityKeyIdentifier::new().keyid(true).build(&context)?);
        for extension in [names, issuer, KeyUsage::new().critical().digital_signature().build()?] {
            draft.append_extension(extension)?;
        }
        draft.sign(&self.key, MessageDigest::sha384())?;
        Ok(draft.build())
    }

    /// Each entry is a serial number and when it was revoked. Nobody refreshes it, so it lasts as long as we do.
    pub fn list(&self, entries: &[(Asn1Integer, i64)]) -> Result<X509Crl> {
        let (mut list, blank) = (X509CrlBuilder::new()?, X509::builder()?);
        list.set_issuer_name(self.certificate.subject_name())?;
        list.set_last_update(&*Asn1Time::from_unix(life::now())?)?;
        list.set_next_update(self.certificate.not_after())?;
        let context = blank.x509v3_context(Some(&self.certificate), None);
        list.append_extension(AuthorityKeyIdentifier::new().keyid(true).build(&context)?)?;
        // Entries are only ever added.
        list.append_extension(CrlNumber::new(BigNum::from_u32(entries.len() as u32)?)?.build()?)?;
        for (serial, time) in entries {
            let mut entry = X509RevokedBuilder::new()?;
            entry.set_serial_number(serial)?;
            entry.set_revocation_date(&*Asn1Time::from_unix(*time)?)?;
            list.add_revoked(entry.build())?;
        }
        list.sort()?;
        list.sign(&self.key, MessageDigest::sha384())?;
        Ok(list.build()?)
    }
}
