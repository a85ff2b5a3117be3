//! An authority's folder: `ca.key`, `ca.pem` with the revocation list, and in `issued` a copy of each certificate.

use super::{output::Output, signing, signing::Signer};
use anyhow::{Context, Result, anyhow, bail, ensure};
use openssl::pkey::{HasPublic, PKey, Public};
use openssl::x509::{CrlStatus, X509, X509Crl};
use serde_json::json;
use std::{fs, path::Path, path::PathBuf};
use vpnguard_gateway::certificates::{bundle, bundle::Bundle, life, trust};
use vpnguard_gateway::options::identity::{Identity, Name, written};
use vpnguard_options::{Text, secret};
use vpnguard_service::log;

pub struct Authority {
    folder: PathBuf,
    signer: Signer,
    /// All that is in `ca.pem`, which may have other authorities too.
    public: Bundle,
    issued: Vec<X509>,
    _turn: fs::File,
}

fn read(file: &Path) -> Result<Bundle> {
    secret::read(file, bundle::MAX_FILE, |bytes| Bundle::read(bytes, None))
        .map_err(|why| anyhow!("{}: {why}", file.display()))
}

/// Only certificates and lists are written back.
fn ensure_keyless(file: &Path) -> Result<()> {
    let has_key = file.exists() && !read(file)?.keys.is_empty();
    ensure!(
        !has_key,
        "{} also holds a private key, which would be lost; move that to a file of its own",
        file.display()
    );
    Ok(())
}

fn read_own(folder: &Path, name: &str) -> Result<Bundle> {
    read(&folder.join(name)).context("--ca must be a folder from `vpnguard keygen ca`")
}

/// Oldest first.
fn records(folder: &Path) -> Result<Vec<X509>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder.join("issued")).into_iter().flatten() {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "pem") {
            let time = entry.metadata()?.modified()?;
            all.extend(read(&entry.path())?.certificates.into_iter().map(|one| (time, one)));
        }
    }
    all.sort_by_key(|(time, one)| (life::seconds(one.not_before()), *time));
    Ok(all.into_iter().map(|(_, one)| one).collect())
}

fn is_revoked(lists: &[X509Crl], certificate: &X509) -> bool {
    lists.iter().any(|list| matches!(list.get_by_cert(certificate), CrlStatus::Revoked(_)))
}

fn serial(certificate: &X509) -> Result<String> {
    Ok(certificate.serial_number().to_bn()?.to_hex_str()?.to_lowercase())
}

fn id_of(certificate: &X509) -> String {
    match &Name::all_in(certificate)[0] {
        Name::Plain(text) => text.escape_debug().to_string(),
        Name::Address(address) => address.to_string(),
        Name::Subject(_) => written(certificate.subject_name()),
    }
}

fn text(certificate: &X509) -> Result<String> {
    Ok(String::from_utf8(certificate.to_pem()?)?)
}

pub fn create(folder: &Path, days: u32, output: &mut Output) -> Result<()> {
    let signer = Signer::new(days)?;
    output.public(folder.join("ca.pem"), text(&signer.certificate)?);
    output.secret(folder.join("ca.key"), signing::key_text(&signer.key)?, &[])
}

/// It needs no key.
pub fn list(folder: &Path, as_json: bool) -> Result<String> {
    let (lists, mut issued) = (read_own(folder, "ca.pem")?.lists, records(folder)?);
    issued.sort_by_key(id_of);
    let (mut rows, mut lines) = (Vec::new(), String::new());
    let width = issued.iter().map(|one| id_of(one).len()).max().unwrap_or(0);
    for one in &issued {
        let (id, serial, ends) =
            (id_of(one), serial(one)?, life::expiry(one.subject_name(), one.not_after()));
        let state = match ends.notice(life::now()) {
            _ if is_revoked(&lists, one) => "revoked",
            _ if ends.expires_seconds <= life::now() => "expired",
            Some(_) => "expiring",
            None => "valid",
        };
        lines += &format!("{id:width$}  {state:8}  until {}  serial {serial}\n", ends.expires);
        rows.push(json!({ "id": id, "state": state, "expires": ends.expires, "expiresSeconds": ends.expires_seconds, "serial": serial }));
    }
    Ok(match as_json {
        true => format!("{:#}\n", json!(rows)),
        false if rows.is_empty() => "this authority has no record of any certificate\n".into(),
        false => lines,
    })
}

impl Authority {
    pub fn open(folder: &Path) -> Result<Self> {
        let keys = read_own(folder, "ca.key")?.keys;
        // Two revocations at once must not lose one.
        let turn = fs::File::open(folder)?;
        turn.lock()?;
        let (public, key) =
            (read_own(folder, "ca.pem")?, keys.into_iter().next().context("ca.key holds no key")?);
        let own = public
            .certificates
            .iter()
            .find(|one| one.public_key().is_ok_and(|public| public.public_eq(&key)));
        let signer = Signer { certificate: own.context("ca.key is not the key of ca.pem")?.clone(), key };
        Ok(Self { folder: folder.into(), signer, public, issued: records(folder)?, _turn: turn })
    }

    fn record(&self, certificate: &X509, output: &mut Output) -> Result<()> {
        if !self.issued.contains(certificate) {
            output
                .record(self.folder.join(format!("issued/{}.pem", serial(certificate)?)), text(certificate)?);
        }
        Ok(())
    }

    /// Those in a file that this authority has signed.
    fn ours_in(&self, file: &Path) -> Result<Vec<X509>> {
        let mut all = read(file)?.certificates;
        all.retain(|one| *one != self.signer.certificate && one.verify(&self.signer.key).unwrap_or(false));
        Ok(all)
    }

    /// Returns the certificate.
    pub fn issue(
        &self,
        id: &Identity,
        key: &PKey<impl HasPublic>,
        days: u32,
        output: &mut Output,
    ) -> Result<String> {
        let own = &self.signer.certificate;
        if let Some(why) = life::out_of_date(own, life::now()) {
            bail!("the authority cannot sign: {why}");
        }
        let certificate = self.signer.certify(id, key, days)?;
        if life::seconds(certificate.not_after()) > life::seconds(own.not_after()) {
            let ends = life::date(life::seconds(own.not_after()));
            log!(
                "warning: the authority expires on {ends}, and this certificate with it; make a new one before then"
            );
        }
        self.record(&certificate, output)?;
        text(&certificate)
    }

    /// The key that a renewal is for: that of the certificate in `file`, or else of the newest on record.
    pub fn key_of(&self, id: &Identity, file: &Path, output: &mut Output) -> Result<PKey<Public>> {
        ensure_keyless(file)?;
        let candidates = if file.exists() { self.ours_in(file)? } else { self.issued.clone() };
        let last =
            candidates.iter().rfind(|one| Name::all_in(one).contains(&id.name)).with_context(|| {
                format!(
                    "this authority has no certificate for {id} on record or in {}; use `keygen certificate`",
                    file.display()
                )
            })?;
        ensure!(
            !is_revoked(&self.public.lists, last),
            "the key of {id} is revoked; use `keygen certificate` to make a new one"
        );
        self.record(last, output)?;
        Ok(last.public_key()?)
    }

    /// Returns a line for each certificate. All that have the same key go together.
    pub fn revoke(&self, what: &str, output: &mut Output) -> Result<String> {
        ensure_keyless(&self.folder.join("ca.pem"))?;
        let mut doomed = match Identity::parse(what) {
            _ if Path::new(what).is_file() => self.ours_in(Path::new(what))?,
            id => self
                .issued
                .iter()
                .filter(|one| id.iter().any(|id| Name::all_in(one).contains(&id.name)))
                .cloned()
                .collect(),
        };
        ensure!(
            !doomed.is_empty(),
            "this authority has no record of {what:?}; see `keygen list`, or name the file of a certificate that it has issued"
        );
        let keys: Vec<_> = doomed.iter().map(|one| one.public_key()).collect::<Result<_, _>>()?;
        let shares_key =
            |one: &&X509| one.public_key().is_ok_and(|key| keys.iter().any(|other| other.public_eq(&key)));
        doomed.extend(self.issued.iter().filter(shares_key).cloned());
        doomed.sort();
        doomed.dedup();

        let is_ours =
            |list: &&X509Crl| trust::is_same(list.issuer_name(), self.signer.certificate.subject_name());
        let (ours, others): (Vec<_>, Vec<_>) = self.public.lists.iter().partition(is_ours);
        let (mut entries, mut lines) = (Vec::new(), String::new());
        for entry in ours.iter().filter_map(|list| list.get_revoked()).flatten() {
            entries.push((entry.serial_number().to_owned()?, life::seconds(entry.revocation_date())));
        }
        for one in &doomed {
            if !is_revoked(&self.public.lists, one) {
                entries.push((one.serial_number().to_owned()?, life::now()));
            }
            self.record(one, output)?;
            lines += &format!("{} is revoked, serial {}\n", id_of(one), serial(one)?);
        }
        let list = self.signer.list(&entries)?;
        let lists = others.into_iter().chain([&list]).map(|list| list.to_pem());
        let blocks: Vec<_> =
            self.public.certificates.iter().map(|one| one.to_pem()).chain(lists).collect::<Result<_, _>>()?;
        output.replace(self.folder.join("ca.pem"), String::from_utf8(blocks.concat())?);
        Ok(lines)
    }
}
