//! Tells the port lock whose each address is, so that it can say what kind of packet a host has sent.

use crate::confine::programs::{Programs, key, types::owner};
use anyhow::Result;
use ipnet::IpNet;
use std::collections::BTreeMap;
use vpnguard_service::links::Devices;
use vpnguard_tunnel::selectors::PeerId;

#[derive(Default)]
pub struct Owners {
    pub lans: Vec<String>,
    pub subnets: Vec<IpNet>,
    pub peers: Vec<(IpNet, PeerId)>,
    written: BTreeMap<IpNet, u32>,
}

impl Owners {
    pub fn publish(&mut self, programs: &Programs, devices: &Devices) -> Result<()> {
        let lans = self.lans.iter().filter_map(|lan| devices.named(lan));
        let links = Vec::from_iter(lans.clone().filter(|lan| lan.is_ethernet()).flat_map(|lan| lan.links()));
        let mut wanted = BTreeMap::from_iter(self.peers.iter().copied());
        for subnet in &self.subnets {
            let is_on_link = links.iter().any(|link| link.contains(subnet));
            wanted.insert(*subnet, if is_on_link { owner::ON_LINK.0 } else { owner::BEHIND_ROUTER.0 });
            wanted.extend(
                links
                    .iter()
                    .filter(|&link| subnet.contains(link))
                    .map(|link| (link.trunc(), owner::ON_LINK.0)),
            );
        }
        wanted.extend(
            devices
                .0
                .iter()
                .flat_map(|device| device.addresses())
                .map(|own| (own.into(), owner::OUR_OUTSIDE.0)),
        );
        wanted.extend(lans.flat_map(|lan| lan.addresses()).map(|own| (own.into(), owner::OUR_INSIDE.0)));
        for net in self.written.keys().filter(|net| !wanted.contains_key(net)) {
            programs.owners.remove(&key(net))?;
        }
        for (net, whose) in wanted.iter().filter(|&(net, whose)| self.written.get(net) != Some(whose)) {
            programs.owners.set(&key(net), whose)?;
        }
        self.written = wanted;
        programs.change(|settings| settings.has_owners = (!self.subnets.is_empty()).into())
    }
}
