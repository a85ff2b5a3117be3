//! How a host is known.

use crate::confine::programs::types::host;
use anyhow::{Error, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::{fmt, net::IpAddr, net::Ipv4Addr, net::Ipv6Addr, str::FromStr};
use vpnguard_bpf::words;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name {
    mac: [u8; 6],
    /// Only behind a router.
    pub address: Option<IpAddr>,
}

/// The reverse of `words`.
pub fn address(words: [u32; 4], is_ipv6: bool) -> Option<IpAddr> {
    let bits = words.into_iter().fold(0, |bits, word| bits << 32 | u128::from(u32::from_be(word)));
    let address =
        if is_ipv6 { Ipv6Addr::from(bits).into() } else { Ipv4Addr::from((bits >> 96) as u32).into() };
    (bits != 0).then_some(address)
}

impl Name {
    /// All those that the table has no room for.
    pub const OTHERS: Self = Self { mac: [0; 6], address: None };

    pub fn of(key: &host) -> Self {
        Self { mac: key.mac, address: address(key.address, key.ipv6 != 0) }
    }

    pub fn bare(self) -> Self {
        Self { address: None, ..self }
    }

    pub fn key(self) -> host {
        let ipv6 = self.address.is_some_and(|address| address.is_ipv6()).into();
        host { mac: self.mac, ipv6, address: self.address.map_or([0; 4], words) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mac = self.mac.map(|byte| format!("{byte:02x}")).join(":");
        match self.address {
            _ if *self == Self::OTHERS => f.pad("others"),
            Some(address) => f.pad(&format!("{mac}/{address}")),
            None => f.pad(&mac),
        }
    }
}

impl FromStr for Name {
    type Err = Error;

    /// Switches print MAC addresses with colons, dashes or dots.
    fn from_str(text: &str) -> Result<Self> {
        let (digits, address) =
            text.split_once('/').map_or((text, None), |(mac, address)| (mac, Some(address)));
        let mut mac = [0; 6];
        match (
            hex::decode_to_slice(digits.replace([':', '-', '.'], ""), &mut mac),
            address.map(str::parse).transpose(),
        ) {
            _ if text == "others" => Ok(Self::OTHERS),
            (Ok(()), Ok(address)) if mac[0] & 1 == 0 => Ok(Self { mac, address }),
            _ => Err(anyhow!(
                "{text:?} is no host; give its IP or MAC address, as `vpnguard gateway hosts` lists it"
            )),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}
