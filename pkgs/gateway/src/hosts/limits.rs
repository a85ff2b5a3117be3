//! The caps that an operator has put on hosts. They are kept in a file, so that no restart lifts them.

use super::name::Name;
use crate::confine::programs::{Programs, types::cap, types::limit};
use crate::store;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, io::ErrorKind, net::IpAddr, path::Path, path::PathBuf};
use vpnguard_options::{MILLISECOND, SECOND, read};

const MAX_FILE: usize = 1 << 20;
const BURST: u64 = 100 * MILLISECOND;

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    /// 0 cuts it off.
    pub bits_per_second: u64,
    /// The one that it had then.
    pub address: Option<IpAddr>,
}

pub struct Limits {
    file: PathBuf,
    pub all: BTreeMap<Name, Limit>,
}

fn impose(programs: &Programs, name: Name, bits_per_second: u64) -> Result<()> {
    let byte_cost = ((8 * SECOND) << 16).checked_div(bits_per_second).map_or(0, |cost| cost.max(1));
    programs
        .caps
        .set(&name.key(), &cap { limit: limit { packet_cost: 0, byte_cost, burst: BURST }, ..cap::default() })
}

impl Limits {
    pub fn open(folder: &Path, programs: &Programs) -> Result<Self> {
        let file = folder.join("gateway.limits");
        let all: Result<BTreeMap<Name, Limit>> = match read::read_up_to(&file, MAX_FILE) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(BTreeMap::new())
            }
            read => read.map_err(Into::into).and_then(|bytes| Ok(serde_json::from_str(&read::text(&bytes))?)),
        };
        let all = all.with_context(|| {
            format!(
                "cannot tell from {} which hosts are cut off; mend it, or remove it to lift all limits",
                file.display()
            )
        })?;
        all.iter().try_for_each(|(&name, limit)| impose(programs, name, limit.bits_per_second))?;
        Ok(Self { file, all })
    }

    pub fn set(&mut self, programs: &Programs, name: Name, limit: Option<Limit>) -> Result<()> {
        match limit {
            Some(limit) => {
                let most = programs.caps.capacity();
                ensure!(
                    self.all.len() < most || self.all.contains_key(&name),
                    "{most} hosts are limited; release one first"
                );
                impose(programs, name, limit.bits_per_second)?;
                self.all.insert(name, limit);
            }
            None => {
                ensure!(self.all.remove(&name).is_some(), "{name} has no limit");
                programs.caps.remove(&name.key())?;
            }
        }
        store::write(&self.file, format!("{:#}\n", serde_json::json!(self.all)))
            .context("this holds now, but will not outlast a restart")
    }
}
