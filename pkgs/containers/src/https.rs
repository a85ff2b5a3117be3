//! Asking etcd and Kubernetes, which both speak JSON over TLS.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use std::io::{self, BufRead, BufReader, Read};
use std::{env, path::PathBuf, sync::Arc, time::Duration};
use ureq::tls::{self, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{http::Request, http::request};
use vpnguard_options::{FilePath, Problem, secret, secret::Certificate, secret::Secret};

/// For a server to take a connection, and again to begin its answer.
pub const PATIENCE: Duration = Duration::from_secs(3);
const MAX_ANSWER: u64 = 256 << 20;

/// systemd hands over a copy, under the option's name, of a file that only root can read.
pub fn read_key<T>(
    option: &str,
    file: &FilePath,
    parse: impl Fn(&[u8]) -> Result<T, String>,
) -> Result<T, Problem> {
    let copy = env::var_os("CREDENTIALS_DIRECTORY").map(|folder| PathBuf::from(folder).join(option));
    // The copy does not follow a change.
    let is_needed = |copy: &PathBuf| copy.exists() && std::fs::File::open(file.as_str()).is_err();
    let path = copy.filter(is_needed).unwrap_or(file.as_str().into());
    secret::read(&path, secret::MAX_FILE, parse)
        .map_err(|remedy| Problem::new(&format!("containers.{option}"), file, remedy))
}

fn certificates(bytes: &[u8]) -> Result<Vec<tls::Certificate<'static>>, String> {
    let parse = |block: &Secret| {
        tls::Certificate::from_pem(block).map_err(|_| "it holds no certificate; save it as PEM".into())
    };
    secret::pem_blocks(bytes, "CERTIFICATE")?.iter().map(parse).collect()
}

fn private_key(bytes: &[u8]) -> Result<PrivateKey<'static>, String> {
    PrivateKey::from_pem(&secret::pem_blocks(bytes, "PRIVATE KEY")?[0])
        .map_err(|_| "it holds no private key; save it as PEM".into())
}

#[expect(
    deprecated,
    reason = "nothing secret is sent, so a post-quantum exchange is not worth a second library"
)]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub struct Client(ureq::Agent);

impl Client {
    fn new(authorities: &[tls::Certificate<'static>], own: Option<ClientCert>) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(authorities))
            .client_cert(own)
            .unversioned_rustls_crypto_provider(Arc::new(provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .https_only(true)
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(PATIENCE))
            .timeout_connect(Some(PATIENCE))
            .timeout_per_write(Some(PATIENCE));
        Self(config.build().into())
    }

    /// For a server that knows its clients by a token.
    pub fn trusting(option: &str, file: &FilePath) -> Result<Self, Problem> {
        Ok(Self::new(&read_key(option, file, certificates)?, None))
    }

    /// `option` is where the files are named.
    pub fn with_certificate(option: &str, files: &Certificate) -> Result<Self, Problem> {
        let chain = read_key(&format!("{option}.certFile"), &files.cert_file, certificates)?;
        let key = read_key(&format!("{option}.keyFile"), &files.key_file, private_key)?;
        let authorities = read_key(&format!("{option}.caFile"), &files.ca_file, certificates)?;
        // The library would panic at its first use of a key that does not fit.
        let (provider, ders) = (provider(), chain.iter().map(|one| one.der().to_vec().into()));
        let pair = key
            .der()
            .to_vec()
            .try_into()
            .ok()
            .map(|key| rustls::sign::CertifiedKey::from_der(ders.collect(), key, &provider));
        if !matches!(pair, Some(Ok(_))) {
            let remedy = "it is not the key of certFile; name the two that belong together";
            return Err(Problem::new(&format!("containers.{option}.keyFile"), &files.key_file, remedy));
        }
        Ok(Self::new(&authorities, Some(ClientCert::new_with_certs(&chain, key))))
    }

    /// The answer ends once it has been silent for `silence`.
    pub fn send(&self, request: request::Builder, body: &str, silence: Duration) -> Result<Answer> {
        let request: Request<&str> = request.body(body)?;
        let response =
            self.0.run(self.0.configure_request(request).timeout_per_read(Some(silence)).build())?;
        let status = response.status();
        let mut answer = Answer(BufReader::new(response.into_body().into_reader()));
        if !status.is_success() {
            let said = answer.whole().unwrap_or_default();
            bail!(
                "{status}: {:.300}",
                said["message"].as_str().unwrap_or_default().escape_debug().to_string()
            );
        }
        Ok(answer)
    }
}

pub struct Answer(BufReader<ureq::BodyReader<'static>>);

fn is_silence(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::TimedOut
        || matches!(error.get_ref().and_then(|inner| inner.downcast_ref()), Some(ureq::Error::Timeout(_)))
}

impl Answer {
    pub fn whole(&mut self) -> Result<Value> {
        serde_json::from_reader((&mut self.0).take(MAX_ANSWER)).context("cannot read the answer")
    }

    /// The next line of a stream, or `None` if that has fallen silent.
    pub fn line(&mut self) -> Result<Option<Value>> {
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_ANSWER).read_until(b'\n', &mut line) {
            Err(error) if is_silence(&error) => Ok(None),
            Err(error) => Err(error.into()),
            Ok(0) => Err(anyhow!("the server has ended the watch")),
            Ok(_) => Ok(Some(serde_json::from_slice(&line).context("cannot read the answer")?)),
        }
    }
}
