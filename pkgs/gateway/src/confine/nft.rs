//! Words of nftables' language.

use ipnet::IpNet;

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
