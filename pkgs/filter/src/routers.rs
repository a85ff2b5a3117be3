//! This machine's routers, which a list of private or reserved networks must not shut out.

use crate::{keys, options::Filter as Options, program::Tables, program::types::listing};
use anyhow::Result;
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use vpnguard_options::{Network, Text};
use vpnguard_service::links;

pub const MAX_ROUTERS: usize = 64;

/// Each is a hole in one load's deny list, with whether the list names that very address.
#[derive(Default)]
pub struct Routers(BTreeMap<IpNet, bool>);

fn find() -> Result<BTreeSet<IpNet>> {
    let mut all = BTreeSet::new();
    for family in ["-4", "-6"].into_iter().take(1 + usize::from(links::has_ipv6())) {
        for route in links::query(&[family, "route", "show", "table", "all", "default"])? {
            let hops = route["nexthops"].as_array().into_iter().flatten().chain([&route]);
            all.extend(hops.filter_map(|hop| Some(Network::parse(hop["gateway"].as_str()?)?.0)));
        }
    }
    Ok(all)
}

impl Routers {
    /// Whoever writes a router's own address in `deny` means it.
    pub fn follow(&mut self, tables: &Tables, options: &Options, denied: &[IpNet]) -> Result<()> {
        let found = if denied.is_empty() { BTreeSet::new() } else { find()? };
        for (gone, is_listed) in self.0.extract_if(.., |router, _| !found.contains(router)) {
            match is_listed {
                true => tables.denied.set(&keys::network(gone), &listing::DENIED)?,
                false => drop(tables.denied.remove(&keys::network(gone))?),
            }
        }
        for router in found.into_iter().filter(|&router| !options.deny.contains(&Network(router))) {
            if self.0.len() < MAX_ROUTERS && !self.0.contains_key(&router) {
                tables.denied.set(&keys::network(router), &listing::UNLISTED)?;
                self.0.insert(router, denied.contains(&router));
            }
        }
        Ok(())
    }
}
