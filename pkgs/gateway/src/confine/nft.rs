//! Words of nftables' language.

use ipnet::IpNet;
use std::{collections::BTreeMap, net::IpAddr};

/// Each family's number, and its word before `saddr`.
pub const FAMILIES: [(u8, &str); 2] = [(4, "ip"), (6, "ip6")];

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("{{ {} }}", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

pub fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    listed(names.into_iter().map(|name| format!("\"{name}\"")))
}

/// Those of one family, merged, since nftables refuses overlaps. `None` if there are none.
pub fn addresses(nets: &[IpNet], version: u8) -> Option<String> {
    let own = Vec::from_iter(nets.iter().copied().filter(|net| net.addr().is_ipv6() == (version == 6)));
    (!own.is_empty()).then(|| listed(IpNet::aggregate(&own)))
}

/// One set for each family.
pub fn sets(name: &str, nets: impl IntoIterator<Item = IpNet>) -> String {
    let nets = Vec::from_iter(nets);
    let family = |(version, _)| {
        let elements = addresses(&nets, version).map_or(String::new(), |all| format!(" elements = {all};"));
        format!("\tset {name}{version} {{ type ipv{version}_addr; flags interval;{elements} }}\n")
    };
    FAMILIES.map(family).concat()
}

pub fn rule(wanted: bool, rule: String) -> String {
    if wanted { format!("\t\t{rule}\n") } else { String::new() }
}

/// Many subnets, in a hashed set for each family and prefix length. The kernel loads and searches those in a time
/// that does not grow with their size, unlike a set of intervals.
pub struct Hashed {
    name: &'static str,
    /// By the mask.
    sets: BTreeMap<IpNet, Vec<IpAddr>>,
}

impl Hashed {
    pub fn new(name: &'static str, nets: impl Iterator<Item = IpNet>) -> Self {
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for net in nets {
            sets.entry(IpNet::new_assert(net.netmask(), net.prefix_len())).or_default().push(net.network());
        }
        Self { name, sets }
    }

    /// Each set's family, mask, name and elements.
    fn each(&self) -> impl Iterator<Item = ((u8, &str), IpAddr, String, &[IpAddr])> {
        self.sets.iter().map(|(mask, all)| {
            let family = FAMILIES[usize::from(mask.addr().is_ipv6())];
            (family, mask.addr(), format!("{}{}_{}", self.name, family.0, mask.prefix_len()), &all[..])
        })
    }

    pub fn sets(&self) -> String {
        let set = |((version, _), _, name, all): ((u8, _), _, _, &[IpAddr])| {
            let (size, elements) = (all.len(), listed(all));
            format!("\tset {name} {{ type ipv{version}_addr; size {size}; elements = {elements}; }}\n")
        };
        self.each().map(set).collect()
    }

    /// `field` gives the words for an address, from its family's word.
    pub fn rules(&self, field: impl Fn(&str) -> String, verdict: &str) -> String {
        let line =
            |((_, ip), mask, name, _)| rule(true, format!("{} & {mask} == @{name} {verdict}", field(ip)));
        self.each().map(line).collect()
    }
}
