//! The connection to a SIEM, and a record's form on it.

use crate::options::{Format, Forward};
use anyhow::{Context, Result, anyhow, bail};
use openssl::ssl::{SslConnector, SslMethod, SslStream, SslVersion};
use openssl::{pkey::PKey, x509::X509, x509::store::X509StoreBuilder};
use serde::Deserialize;
use socket2::{SockRef, TcpKeepalive};
use std::io::{ErrorKind, Read, Write};
use std::{env, net::TcpStream, net::ToSocketAddrs, os::fd::AsFd, path::PathBuf, thread, time::Duration};
use vpnguard_options::{FilePath, Problem, secret};
use vpnguard_service::findings::machine;

const PATIENCE: Duration = Duration::from_secs(30);
/// Syslog's facility local5, as Suricata uses it.
const FACILITY: i64 = 21 << 3;

#[derive(Clone)]
pub struct Siem {
    pub options: Forward,
    tls: Option<SslConnector>,
}

fn pem<T>(
    name: &str,
    file: &FilePath,
    label: &str,
    parse: fn(&[u8]) -> Result<T, openssl::error::ErrorStack>,
) -> Result<Vec<T>, Problem> {
    let (option, copies) =
        (format!("forward.{name}"), env::var_os("CREDENTIALS_DIRECTORY").map(PathBuf::from));
    let blocks = |bytes: &[u8]| {
        let parsed = secret::pem_blocks(bytes, label)?.into_iter().map(|block| parse(&block));
        parsed
            .collect::<Result<_, _>>()
            .map_err(|_| format!("its {label} block is damaged; copy the file again"))
    };
    secret::read_option((&option, file), copies.as_deref(), 1 << 20, blocks)
        .map_err(|remedy| Problem::new(&format!("monitor.{option}"), file, remedy))
}

fn connector(options: &Forward) -> Result<SslConnector> {
    let mut tls = SslConnector::builder(SslMethod::tls_client())?;
    tls.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    if let Some(file) = &options.ca_file {
        let mut store = X509StoreBuilder::new()?;
        pem("caFile", file, "CERTIFICATE", X509::from_pem)?
            .into_iter()
            .try_for_each(|one| store.add_cert(one))?;
        tls.set_cert_store(store.build());
    }
    if let (Some(chain), Some(key)) = (&options.cert_file, &options.key_file) {
        let mut chain = pem("certFile", chain, "CERTIFICATE", X509::from_pem)?.into_iter();
        chain.next().map(|own| tls.set_certificate(&own)).transpose()?;
        chain.try_for_each(|issuer| tls.add_extra_chain_cert(issuer))?;
        let keys = pem("keyFile", key, "PRIVATE KEY", PKey::private_key_from_pem)?;
        let mismatch =
            |_| Problem::new("monitor.forward.keyFile", key, "it is not the key of certFile; name that one");
        tls.set_private_key(&keys[0]).and_then(|()| tls.check_private_key()).map_err(mismatch)?;
    }
    Ok(tls.build())
}

impl Siem {
    pub fn new(options: &Forward) -> Result<Self> {
        Ok(Self { tls: options.tls.then(|| connector(options)).transpose()?, options: options.clone() })
    }

    pub fn connect(&self) -> Result<Link> {
        let host = self.options.to.as_ref().context("there is no address")?.as_str();
        let mut reached = Err(anyhow!("its name has no address"));
        for address in (host, self.options.port).to_socket_addrs()? {
            reached = reached.or_else(|_| Ok(TcpStream::connect_timeout(&address, PATIENCE / 6)?));
        }
        let tcp = reached?;
        SockRef::from(&tcp).set_tcp_user_timeout(Some(PATIENCE))?;
        SockRef::from(&tcp)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(PATIENCE).with_interval(PATIENCE / 3))?;
        tcp.set_read_timeout(Some(PATIENCE))?;
        let secure = |tls: &SslConnector| {
            tls.connect(host, tcp.try_clone()?).map_err(|error| {
                anyhow!("TLS failed ({error}); check forward.caFile, and that the certificate names {host}")
            })
        };
        let tls = self.tls.as_ref().map(secure).transpose()?;
        tcp.set_read_timeout(Some(Duration::from_millis(1)))?;
        Ok(Link { tcp, tls, format: self.options.format, machine: machine(), out: Vec::new() })
    }
}

pub struct Link {
    tcp: TcpStream,
    tls: Option<SslStream<TcpStream>>,
    format: Format,
    machine: String,
    out: Vec<u8>,
}

#[derive(Deserialize)]
struct Heading<'a> {
    timestamp: &'a str,
    event_type: &'a str,
    alert: Option<crate::eve::Rule>,
}

impl Link {
    /// Returns whether the line is a record.
    pub fn queue(&mut self, line: &[u8]) -> bool {
        let Ok(Heading { timestamp, event_type, alert }) = serde_json::from_slice(line) else { return false };
        if self.format == Format::Eve {
            self.out.extend(line);
            return true;
        }
        // RFC 5424, with the length in front as in RFC 5425.
        let level = alert.map_or(6, |rule| rule.severity.clamp(1, 3) + 1);
        let time = timestamp.parse::<jiff::Timestamp>().map_or("-".into(), |time| format!("{time:.6}"));
        let head = format!("<{}>1 {time} {} suricata - {event_type} - ", FACILITY + level, self.machine);
        let record = line.trim_ascii();
        self.out
            .extend(format!("{} {head}", head.len() + record.len()).bytes().chain(record.iter().copied()));
        true
    }

    /// Returns once the SIEM's machine has acknowledged all that was queued, and fails if it has hung up.
    pub fn flush(&mut self) -> Result<()> {
        let out = std::mem::take(&mut self.out);
        self.tls.as_mut().map_or_else(|| self.tcp.write_all(&out), |tls| tls.write_all(&out))?;
        loop {
            let (is_through, mut ignored) = (vpnguard_sys::unacknowledged(self.tcp.as_fd())? == 0, [0; 512]);
            let heard = if let Some(tls) = &mut self.tls {
                tls.read(&mut ignored)
            } else {
                self.tcp.read(&mut ignored)
            };
            match heard {
                Ok(0) => bail!("it has hung up"),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ if is_through => return Ok(()),
                _ => thread::yield_now(),
            }
        }
    }
}
