//! `vpnguard keygen`. Keys go to files only, and no key is ever overwritten.

mod authority;
mod output;
mod signing;

use anyhow::{Result, anyhow, ensure};
use authority::Authority;
use clap::{Args, Subcommand};
use output::Output;
use rand::{TryRngCore, rngs::OsRng};
use std::path::PathBuf;
use vpnguard_gateway::options::{identity::Identity, values::PeerName};
use vpnguard_options::Text;
use vpnguard_tunnel::MAX_PEERS;
use zeroize::Zeroizing;

#[derive(Subcommand)]
pub enum Command {
    /// One pre-shared key, for both ends of one tunnel
    Psk {
        /// Where to write it
        file: PathBuf,
        #[command(flatten)]
        encrypt: Encrypt,
    },
    /// A pre-shared key for each pair of sites, as DIR/SITE/site-PEER
    Network {
        /// Where to make a folder for each site
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Pair each site with this one only
        #[arg(long, value_name = "SITE", value_parser = parse::<PeerName>)]
        hub: Option<PeerName>,
        /// A name, or NAME=RECIPIENT to encrypt that site's files to its age or SSH public key
        #[arg(required = true, num_args = 2.., value_name = "SITE")]
        sites: Vec<String>,
        #[command(flatten)]
        encrypt: Encrypt,
    },
    /// A certificate authority, as DIR/ca.pem and DIR/ca.key
    Ca {
        /// Where to write it; keep it off the gateways
        dir: PathBuf,
        /// How long it is valid
        #[arg(long, default_value_t = 3650, value_parser = clap::value_parser!(u32).range(1..=36_500))]
        days: u32,
    },
    /// A gateway's certificate and key, as DIR/ID.pem and DIR/ID.key
    Certificate {
        #[command(flatten)]
        order: Order,
        #[command(flatten)]
        encrypt: Encrypt,
    },
    /// A later end for a gateway's certificate; it replaces DIR/ID.pem, and the key stays the same
    Renew(Order),
    /// Shut a gateway out; this adds to the revocation list in DIR/ca.pem, which every gateway then needs
    Revoke {
        /// The gateway's id, or the file of one certificate
        #[arg(value_name = "ID|FILE")]
        what: String,
        /// The folder that `keygen ca` made
        #[arg(long, value_name = "DIR")]
        ca: PathBuf,
    },
    /// The certificates that an authority has issued, and how each stands
    List {
        /// The folder that `keygen ca` made
        #[arg(long, value_name = "DIR")]
        ca: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Order {
    /// The gateway's id: a host name, an address or an e-mail address
    #[arg(value_parser = parse::<Identity>)]
    id: Identity,
    /// The folder that `keygen ca` made
    #[arg(long, value_name = "DIR")]
    ca: PathBuf,
    /// Where the gateway's files go
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// How long it is valid
    #[arg(long, default_value_t = 730, value_parser = clap::value_parser!(u32).range(1..=36_500))]
    days: u32,
}

#[derive(Args)]
pub struct Encrypt {
    /// Write keys as NAME.age, encrypted to this age or SSH public key; may be repeated
    #[arg(short, long = "recipient", value_name = "KEY")]
    recipients: Vec<String>,
}

fn parse<T: Text>(text: &str) -> Result<T, String> {
    T::parse(text).ok_or_else(|| format!("write {}", T::EXPECTED))
}

fn psk() -> Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new([0; 32]);
    OsRng.try_fill_bytes(&mut *bytes)?;
    Ok(Zeroizing::new(hex::encode(bytes.as_slice()) + "\n"))
}

pub fn run(command: Command) -> Result<String> {
    let mut output = Output::default();
    match command {
        Command::Psk { file, encrypt } => output.secret(file, psk()?, &encrypt.recipients)?,
        Command::Network { out, hub, sites, encrypt } => {
            ensure!(
                sites.len() <= MAX_PEERS + 1,
                "there are {} sites; keep to {}",
                sites.len(),
                MAX_PEERS + 1
            );
            let site = |text: &String| {
                let (name, own) = text
                    .split_once('=')
                    .map_or((text.as_str(), None), |(name, key)| (name, Some(key.into())));
                let name = parse::<PeerName>(name).map_err(|remedy| anyhow!("site {name:?}: {remedy}"))?;
                Ok((name, Vec::from_iter(own.into_iter().chain(encrypt.recipients.clone()))))
            };
            let sites: Vec<_> = sites.iter().map(site).collect::<Result<_>>()?;
            ensure!(
                hub.as_ref().is_none_or(|hub| sites.iter().any(|site| site.0 == *hub)),
                "--hub must be one of the sites"
            );
            let encrypted = sites.iter().filter(|site| !site.1.is_empty()).count();
            ensure!(
                [0, sites.len()].contains(&encrypted),
                "give every site a recipient, or none: a key in clear exposes both ends"
            );
            for (index, one) in sites.iter().enumerate() {
                for other in &sites[..index] {
                    ensure!(one.0 != other.0, "site {} is named twice", one.0);
                    if hub.as_ref().is_none_or(|hub| [&one.0, &other.0].contains(&hub)) {
                        let key = psk()?;
                        for ((name, recipients), (peer, _)) in [(other, one), (one, other)] {
                            output.secret(
                                out.join(format!("{name}/site-{peer}")),
                                key.clone(),
                                recipients,
                            )?;
                        }
                    }
                }
            }
        }
        Command::Ca { dir, days } => authority::create(&dir, days, &mut output)?,
        Command::Certificate { order: Order { id, ca, out, days }, encrypt } => {
            let key = signing::new_key()?;
            let certificate = Authority::open(&ca)?.issue(&id, &key, days, &mut output)?;
            output.public(out.join(format!("{id}.pem")), certificate);
            output.secret(out.join(format!("{id}.key")), signing::key_text(&key)?, &encrypt.recipients)?;
        }
        Command::Renew(Order { id, ca, out, days }) => {
            let (authority, file) = (Authority::open(&ca)?, out.join(format!("{id}.pem")));
            let key = authority.key_of(&id, &file, &mut output)?;
            let certificate = authority.issue(&id, &key, days, &mut output)?;
            output.replace(file, certificate);
        }
        Command::Revoke { what, ca } => {
            // It is locked until the list is written.
            let authority = Authority::open(&ca)?;
            let revoked = authority.revoke(&what, &mut output)?;
            output.write()?;
            return Ok(format!(
                "{revoked}Copy {} to every gateway, and reload them.\n",
                ca.join("ca.pem").display()
            ));
        }
        Command::List { ca, json } => return authority::list(&ca, json),
    }
    output.write()
}
