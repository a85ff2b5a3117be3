//! Which name servers the agent asks for a container.

use crate::{roster::Entry, roster::Roster, values::Label, values::Transport};
use std::{fs, net::IpAddr, net::UdpSocket};

const PORT: u16 = 53;
/// Local servers, and where each lists its own.
const STUBS: [(&str, &str); 2] = [
    ("127.0.0.53", "/run/systemd/resolve/resolv.conf"),
    ("127.0.0.1", "/run/NetworkManager/no-stub-resolv.conf"),
];

pub fn listed(text: &str) -> impl Iterator<Item = IpAddr> {
    text.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok())
}

/// No rule opens the host's own services to a container.
pub fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// The host's resolv.conf, chosen as podman chooses it.
pub fn hosts_file() -> String {
    let text = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let stub = STUBS.iter().find(|(stub, _)| listed(&text).map(|one| one.to_string()).eq([*stub]));
    stub.and_then(|(_, file)| fs::read_to_string(file).ok()).unwrap_or(text)
}

pub fn of_host() -> Vec<IpAddr> {
    listed(&hosts_file()).filter(|&server| !is_local(server)).collect()
}

/// Whether the container could ask that server itself.
pub fn may_ask(roster: &Roster, tenant: &Label, name: &Label, server: IpAddr, is_stream: bool) -> bool {
    let (options, protocol) = (roster.options(), if is_stream { Transport::Tcp } else { Transport::Udp });
    let inner = options
        .cluster()
        .into_iter()
        .flat_map(|cluster| [cluster.encryption.subnet, cluster.encryption.subnet6]);
    // The agent reaches these, but the container does not.
    let is_inside = [options.pool.ipv4, options.pool.ipv6]
        .into_iter()
        .chain(inner)
        .any(|subnet| subnet.0.contains(&server))
        || server.is_loopback()
        || server.to_canonical() != server;
    !is_inside && options.allows(tenant, name, (server, PORT).into(), protocol)
}

/// Those that it has asked for, or else its tenant's, or else the host's.
pub fn servers(roster: &Roster, asker: &Entry, is_stream: bool) -> Vec<IpAddr> {
    let tenant = roster.options().tenants.get(&asker.tenant);
    let tenants = Vec::from_iter(tenant.iter().flat_map(|tenant| &tenant.nameservers).map(|host| host.0));
    let own = roster.lease(asker).map(|lease| &lease.nameservers).filter(|own| !own.is_empty());
    let wanted = own.unwrap_or(if tenants.is_empty() { &roster.hosts_nameservers } else { &tenants });
    let is_allowed = |server: &IpAddr| {
        tenants.contains(server) || may_ask(roster, &asker.tenant, &asker.name, *server, is_stream)
    };
    wanted.iter().copied().filter(is_allowed).collect()
}
