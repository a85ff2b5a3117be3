//! What a container's names stand for.

use crate::{generated::GATEWAY, roster::Entry, roster::Roster, services::Record, values::Label};
use simple_dns::rdata::{CNAME, PTR, RData, SRV};
use simple_dns::{Name, RCODE};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use vpnguard_options::Text;

pub const HOST: [&str; 2] = ["host.containers.internal", "host.docker.internal"];

/// `None` for a name that is not ours to judge.
pub type Found = Option<Result<Vec<RData<'static>>, RCODE>>;

fn reversed(name: &str) -> Option<IpAddr> {
    let forwards = |parts: &[&str], between| Vec::from_iter(parts.iter().rev().copied()).join(between);
    match &Vec::from_iter(name.split('.'))[..] {
        [parts @ .., "in-addr", "arpa"] => forwards(parts, ".").parse::<Ipv4Addr>().ok().map(Into::into),
        [parts @ .., "ip6", "arpa"] if parts.len() == 32 && parts.iter().all(|part| part.len() == 1) => {
            u128::from_str_radix(&forwards(parts, ""), 16).ok().map(|bits| Ipv6Addr::from_bits(bits).into())
        }
        _ => None,
    }
}

fn data(record: &Record) -> Option<RData<'static>> {
    let name = |text| Name::new(text).ok().map(Name::into_owned);
    Some(match record {
        Record::Address(address) => RData::A((*address).into()),
        Record::Port(port, host) => {
            RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: name(host)? })
        }
        Record::Alias(other) => RData::CNAME(CNAME(name(other)?)),
        Record::Name(full) => RData::PTR(PTR(name(full)?)),
    })
}

/// Kubernetes' names, for a pod.
fn service(roster: &Roster, asker: &Entry, name: &str, most: usize) -> Found {
    let domain = &roster.options().kubernetes().filter(|_| roster.is_pod(asker))?.cluster_domain;
    let names = roster.service_names.as_ref();
    if let Some(all) = names.and_then(|names| names.own.get(&(asker.network, name.into()))) {
        return Some(Ok(all.iter().filter_map(data).take(most).collect()));
    }
    let short = name.strip_suffix(&format!(".{domain}"))?;
    // Unlike the name's absence, this is not cached.
    let Some(names) = names else { return Some(Err(RCODE::ServerFailure)) };
    let other = names.others.get(name).filter(|(address, ports)| {
        ports.iter().any(|&(protocol, port)| {
            roster.options().allows(&asker.tenant, &asker.name, (*address, port).into(), protocol)
        })
    });
    let pod = || {
        let (address, namespace) = short.strip_suffix(".pod")?.split_once('.')?;
        address
            .replace('-', ".")
            .parse()
            .ok()
            .filter(|_| names.namespaces.get(namespace) == Some(&asker.network))
    };
    Some(
        other
            .map(|(address, _)| *address)
            .or_else(pod)
            .map(|address| vec![RData::A(address.into())])
            .ok_or(RCODE::NameError),
    )
}

fn neighbour(roster: &Roster, asker: &Entry, name: &str, most: usize) -> Found {
    let (tenant, domain) = (&asker.tenant, roster.options().dns.domain.as_str());
    let visible = |slot: Option<u32>| {
        let entry = roster.entry(slot?)?;
        (entry.network == asker.network && (entry.run.is_some() || roster.is_declared(entry)))
            .then_some(entry)
    };
    if let Some(number) = reversed(name).and_then(|address| asker.subnets.number(address)) {
        let full_name = |entry: &Entry| data(&Record::Name(format!("{}.{tenant}.{domain}", entry.name)));
        let entry = visible(roster.numbered(asker.network, number));
        return Some(entry.map(|entry| Vec::from_iter(full_name(entry))).ok_or(RCODE::NameError));
    }
    let short = name.strip_suffix(&format!(".{tenant}.{domain}")).unwrap_or(name);
    let number = |name: &Label| Some(visible(roster.named(tenant, name))?.number);
    let called = roster.lease(asker).into_iter().flat_map(|lease| roster.leases.called(lease, short));
    let mut numbers = Vec::from_iter(called.filter_map(number).take(most));
    if numbers.is_empty() {
        numbers.extend(HOST.contains(&name).then_some(GATEWAY).or_else(|| number(&Label::parse(short)?)));
    }
    if numbers.is_empty() {
        let is_ours = !name.is_empty() && (!name.contains('.') || name.ends_with(&format!(".{domain}")));
        return is_ours.then_some(Err(RCODE::NameError));
    }
    let both = |number| {
        [RData::A(asker.subnets.ipv4(number).into()), RData::AAAA(asker.subnets.ipv6(number).into())]
    };
    Some(Ok(numbers.into_iter().flat_map(both).collect()))
}

/// It gives `most` addresses of a kind, or fewer.
pub fn find(roster: &Roster, asker: &Entry, name: &str, most: usize) -> Found {
    service(roster, asker, name, most).or_else(|| neighbour(roster, asker, name, most))
}
