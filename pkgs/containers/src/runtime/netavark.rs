//! The network driver `vpnguard`, a plugin of podman's netavark. Each such network stands for a tenant.

use super::{hook, podman};
use crate::messages::{Request, Started};
use crate::values::{Label, Transport};
use crate::{PART, leases::Lease, options::tenant::Published, subnets::hardware_address, subnets::stable_id};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{net::IpAddr, net::Ipv4Addr, path::Path, process::ExitCode};
use vpnguard_options::{Host, Text};
use vpnguard_service::socket::{self, NotRunning};

const MAX_PORTS: usize = 128;

#[derive(Deserialize)]
struct Mapping {
    container_port: u16,
    host_ip: String,
    host_port: u16,
    protocol: String,
    range: u16,
}

#[derive(Deserialize)]
struct Attachment {
    aliases: Option<Vec<String>>,
    interface_name: String,
    static_ips: Option<Vec<IpAddr>>,
    static_mac: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    container_id: String,
    container_name: String,
    port_mappings: Option<Vec<Mapping>>,
    network: Value,
    network_options: Attachment,
}

fn tenant(network: &Value) -> Result<Label> {
    let name = network["options"]["tenant"].as_str().or(network["name"].as_str()).unwrap_or_default();
    Label::parse(&name.to_ascii_lowercase())
        .with_context(|| format!("the tenant {name:?} is not {}; give one with -o tenant=", Label::EXPECTED))
}

fn create(mut network: Value) -> Result<Value> {
    let tenant = tenant(&network)?;
    let is_set =
        |name: &str| network[name] == true || network[name].as_array().is_some_and(|list| !list.is_empty());
    for (field, flag, option) in [
        ("subnets", "--subnet", "subnet"),
        ("internal", "--internal", "outbound"),
        ("routes", "--route", "outbound"),
        ("network_dns_servers", "--dns", "nameservers"),
    ] {
        ensure!(
            !is_set(field),
            "{flag} is the tenant's to say; leave it out, and set containers.tenants.{tenant}.{option}"
        );
    }
    if let Some(name) =
        network["options"].as_object().and_then(|all| all.keys().find(|name| *name != "tenant"))
    {
        bail!("there is no option {name:?}; the only one is tenant");
    }
    // The agent gives out the addresses, and answers for the names.
    (network["ipam_options"], network["dns_enabled"]) = (json!({ "driver": "none" }), false.into());
    Ok(network)
}

/// podman's names may have dots and capitals, and be of any length.
fn label(name: &str) -> Option<Label> {
    let plain = name.to_ascii_lowercase().replace('.', "-");
    Label::parse(name).or_else(|| Label::parse(&format!("{plain:.54}-{:08x}", stable_id(name) >> 32)))
}

fn published(
    Mapping { container_port, host_ip, host_port, protocol, range }: &Mapping,
) -> Result<Vec<Published>> {
    let address = (!host_ip.is_empty())
        .then(|| host_ip.parse::<IpAddr>())
        .transpose()
        .with_context(|| format!("-p {host_ip}: write an address"))?;
    let (address, mut all) = (address.filter(|address| !address.is_unspecified()).map(Host), Vec::new());
    for name in protocol.split(',') {
        let protocol = Transport::parse(name).filter(|&one| one != Transport::Ping);
        let protocol =
            protocol.with_context(|| format!("-p {host_port}/{name}: containers have only TCP and UDP"))?;
        let ports = (*host_port..=u16::MAX).zip(*container_port..=u16::MAX).take((*range).max(1).into());
        all.extend(ports.map(|(port, to)| Published { port, to: Some(to), protocol, address }));
    }
    Ok(all)
}

impl Call {
    fn lease(&self) -> Result<Lease> {
        hook::check_id(&self.container_id)?;
        let name = label(&self.container_name)
            .context("its name has signs that no container's can; choose another")?;
        Ok(Lease::new(self.container_id.clone(), tenant(&self.network)?, name))
    }

    fn set_up(&self, runtime: &Path) -> Result<Value> {
        let (mut lease, own) = (self.lease()?, &self.network_options);
        let is_made = podman::process(&lease.id).is_some();
        ensure!(
            own.interface_name == "eth0",
            "a tenant's container has one network, on eth0; give it only that"
        );
        // `podman network reload` repeats the one that it has been told.
        ensure!(
            own.static_mac.is_none() || is_made,
            "its MAC address follows from its IP address; leave out --mac-address"
        );
        ensure!(
            !is_made || Lease::path(&crate::leases::folder(runtime), &lease.id).exists(),
            "it exists already, as podman has it for a user namespace or `network connect`; run it with --network=ns:{} and an annotation",
            crate::kernel::namespace::PATH
        );
        lease.network = self.network["id"].as_str().unwrap_or_default().into();
        lease.aliases = own
            .aliases
            .iter()
            .flatten()
            .chain([&self.container_name])
            .map(|alias| alias.to_ascii_lowercase())
            .collect();
        for mapping in self.port_mappings.iter().flatten() {
            lease.publish.extend(published(mapping)?);
            ensure!(
                lease.publish.len() <= MAX_PORTS,
                "keep -p to {MAX_PORTS} ports, or declare them in the option publish"
            );
        }
        let address = own.static_ips.iter().flatten().next().copied();
        let Started { addresses: [ipv4, ipv6], prefix, gateway, .. } =
            hook::ask(runtime, &Request::Lease(Box::new(lease), address))?;
        let mac = hardware_address(if let IpAddr::V4(ipv4) = ipv4 { ipv4 } else { Ipv4Addr::UNSPECIFIED });
        let subnets = json!([{ "ipnet": format!("{ipv4}/{prefix}"), "gateway": gateway }, { "ipnet": format!("{ipv6}/64") }]);
        Ok(
            json!({ "interfaces": { "eth0": { "mac_address": mac.map(|byte| format!("{byte:02x}")).join(":"), "subnets": subnets } } }),
        )
    }

    fn tear_down(&self, runtime: &Path) -> Result<Value> {
        match socket::ask::<()>(runtime, PART, &Request::Release(Box::new(self.lease()?))) {
            // An agent that is down finds out when it is back.
            Err(error) if !error.is::<NotRunning>() => Err(error),
            _ => Ok(Value::Null),
        }
    }
}

/// Returns what to print, which is also how an error is told.
pub fn run(runtime: &Path, command: &str, status: &mut ExitCode) -> String {
    let call = || hook::read_input::<Call>("netavark's request");
    let answer = match command {
        "info" => Ok(json!({ "version": env!("CARGO_PKG_VERSION"), "api_version": "1.0.0" })),
        "create" => hook::read_input("the network").and_then(create),
        "setup" => call().and_then(|call| call.set_up(runtime)).context(hook::REFUSED),
        "teardown" => call().and_then(|call| call.tear_down(runtime)),
        _ => Err(anyhow::anyhow!(
            "{command:?} is no request of netavark's; only a container runtime calls this"
        )),
    };
    let answer = answer.unwrap_or_else(|error| {
        *status = ExitCode::FAILURE;
        json!({ "error": format!("{error:#}") })
    });
    format!("{answer}\n")
}
