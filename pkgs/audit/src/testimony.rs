//! What a witness saw on the gateway: one line of JSON for each event, so that a file cut short still reads.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::IpAddr};

pub const VERSION: u32 = 1;
pub const MAX_FILE: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    pub version: String,
    pub policy: String,
    /// Why it claims no bound.
    pub unbounded: Option<String>,
    pub config_sha256: String,
    pub hardware: BTreeMap<String, String>,
    /// Those of its WAN port.
    pub addresses: Vec<IpAddr>,
}

/// One that left the gateway just after a beacon.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Cell {
    pub source: IpAddr,
    pub spi: u32,
    pub sequence: u32,
    /// On the sender's clock, from the start of its first slot.
    pub nanos: i64,
}

/// A beacon has entered a tunnel.
#[derive(Debug, Deserialize, Serialize)]
pub struct Sighting {
    pub run: u32,
    pub phase: u32,
    pub target: u8,
    pub cells: Vec<Cell>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct End {
    /// What has spoilt the run.
    pub flaw: Option<String>,
    /// During the run: missed deadlines, and refused packets for the outside.
    pub missed: u64,
    pub outside: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    /// With the text of the configuration in force.
    Start {
        version: u32,
        gateway: Gateway,
        config: String,
    },
    Sighting(Sighting),
    End(End),
}

#[derive(Default)]
pub struct Testimony {
    pub gateway: Gateway,
    pub config: String,
    pub sightings: Vec<Sighting>,
    pub end: End,
}

impl Testimony {
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        const REMEDY: &str = "give the file that `vpnguard audit witness` wrote";
        if bytes.len() > MAX_FILE {
            return Err(format!("it is over {} MiB; {REMEDY}", MAX_FILE >> 20));
        }
        let text = vpnguard_options::read::text(bytes);
        let mut lines = serde_json::Deserializer::from_str(&text).into_iter();
        let Some(Ok(Line::Start { version: VERSION, gateway, config })) = lines.next() else {
            return Err(format!("it does not start as a witness's file of version {VERSION} does; {REMEDY}"));
        };
        let flaw =
            Some("the witness's file has no end; stop the witness with Ctrl-C before you copy it".into());
        let mut whole = Self { gateway, config, sightings: Vec::new(), end: End { flaw, ..End::default() } };
        for line in lines {
            match line {
                Ok(Line::Sighting(sighting)) => whole.sightings.push(sighting),
                Ok(Line::End(end)) => whole.end = end,
                Ok(Line::Start { .. }) => return Err(format!("it holds two runs; {REMEDY}")),
                Err(error) if error.is_eof() => break,
                Err(error) => return Err(format!("{error}; {REMEDY}")),
            }
        }
        Ok(whole)
    }
}
