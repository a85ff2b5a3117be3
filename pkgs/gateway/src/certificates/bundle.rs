//! A file as a certificate authority hands it out: PEM, DER, PKCS#7 or PKCS#12. No error shows its content.

use openssl::pkey::{PKey, Private};
use openssl::{pkcs7::Pkcs7, pkcs12::Pkcs12, provider::Provider, x509::X509, x509::X509Crl, x509::X509Req};
use vpnguard_options::secret;

/// The most that systemd passes on. It holds a revocation list of 20,000 entries.
pub const MAX_FILE: usize = 1 << 20;

const REQUEST: &str = "this is a request for a certificate; have your CA sign it, and name what comes back";

#[derive(Default)]
pub struct Bundle {
    pub certificates: Vec<X509>,
    pub lists: Vec<X509Crl>,
    pub keys: Vec<PKey<Private>>,
}

fn locked(password: Option<&str>) -> String {
    match password {
        None => "it has a password; put that in a file, and name the file in certificate.passwordFile",
        Some(_) => "the password in certificate.passwordFile does not open it; correct that file",
    }
    .into()
}

fn is_encrypted_key(der: &[u8]) -> bool {
    let mut has_asked = false;
    let _ = PKey::private_key_from_pkcs8_callback(der, |_| {
        has_asked = true;
        Ok(0)
    });
    has_asked
}

impl Bundle {
    pub fn read(bytes: &[u8], password: Option<&str>) -> Result<Self, String> {
        let (mut bundle, blocks) = (Self::default(), secret::armoured(bytes)?);
        if blocks.is_empty() {
            bundle.add_binary(bytes, password)?;
        }
        for (label, block) in &blocks {
            bundle.add_block(label, block, password)?;
        }
        if bundle.certificates.is_empty() && blocks.iter().any(|(label, _)| label.ends_with("REQUEST")) {
            return Err(REQUEST.into());
        }
        Ok(bundle)
    }

    fn add_block(&mut self, label: &str, block: &[u8], password: Option<&str>) -> Result<(), String> {
        let damaged = |_| format!("its {} block is damaged; export the file again", label.escape_debug());
        match label {
            "TRUSTED CERTIFICATE" | "X509 CERTIFICATE" | "CERTIFICATE" | "PKCS7" => {
                // Windows labels a whole chain as one certificate.
                let body = block.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"-"));
                let der =
                    openssl::base64::decode_block(&String::from_utf8_lossy(&Vec::from_iter(body).concat()));
                let der = der.map_err(damaged)?;
                match X509::from_der(&der) {
                    Ok(certificate) => self.certificates.push(certificate),
                    Err(_) => self.add_chain(&Pkcs7::from_der(&der).map_err(damaged)?),
                }
            }
            "X509 CRL" => self.lists.push(X509Crl::from_pem(block).map_err(damaged)?),
            "OPENSSH PRIVATE KEY" => return Err("this is a key for SSH; name the certificate's key".into()),
            _ if label.ends_with("PRIVATE KEY") => {
                let is_locked = block.windows(9).any(|word| word == b"ENCRYPTED");
                let key =
                    PKey::private_key_from_pem_passphrase(block, password.unwrap_or_default().as_bytes());
                self.keys
                    .push(key.map_err(|error| if is_locked { locked(password) } else { damaged(error) })?);
            }
            _ => {}
        }
        Ok(())
    }

    fn add_chain(&mut self, chain: &Pkcs7) {
        let all = chain.signed().and_then(|signed| signed.certificates());
        self.certificates.extend(all.into_iter().flatten().map(ToOwned::to_owned));
    }

    fn add_binary(&mut self, bytes: &[u8], password: Option<&str>) -> Result<(), String> {
        let word = password.unwrap_or_default();
        if let Ok(certificate) = X509::from_der(bytes) {
            self.certificates.push(certificate);
        } else if let Ok(list) = X509Crl::from_der(bytes) {
            self.lists.push(list);
        } else if let Ok(chain) = Pkcs7::from_der(bytes) {
            self.add_chain(&chain);
        } else if let Ok(store) = Pkcs12::from_der(bytes) {
            // Windows and macOS still export with RC2.
            let _legacy = Provider::try_load(None, "legacy", true);
            let opened = store.parse2(word).or_else(|_| store.parse2("")).map_err(|_| locked(password))?;
            self.certificates.extend(opened.cert.into_iter().chain(opened.ca.into_iter().flatten()));
            self.keys.extend(opened.pkey);
        } else if let Ok(key) = PKey::private_key_from_der(bytes) {
            self.keys.push(key);
        } else if is_encrypted_key(bytes) {
            self.keys.push(
                PKey::private_key_from_pkcs8_passphrase(bytes, word.as_bytes())
                    .map_err(|_| locked(password))?,
            );
        } else if X509Req::from_der(bytes).is_ok() {
            return Err(REQUEST.into());
        } else {
            return Err(
                "it holds no certificate, key or revocation list; export it as PEM, DER or PKCS#12".into()
            );
        }
        Ok(())
    }
}
