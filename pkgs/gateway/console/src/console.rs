//! This part's share of `check`, `status`, `metrics` and `ports`.

use crate::{check, metrics, show};
use anyhow::Result;
use serde_json::Value;
use vpnguard_gateway::{PART, helpers::pppoe, keys::Keys, options::sets::Gateway, status::Status};
use vpnguard_options::{Interface, refusal};
use vpnguard_service::{console::Console, log, metrics::Page, part::Part};

pub struct GatewayConsole;

impl Console for GatewayConsole {
    const PART: Part = PART;
    type Options = Gateway;
    type Status = Status;

    fn describe(options: &Gateway) -> String {
        check::as_text(options).expect("a string takes any text")
    }

    fn figures(options: &Gateway) -> Value {
        check::as_json(options)
    }

    fn read_files(options: &Gateway, all: bool) -> Result<()> {
        let keys = if all { Keys::read(options, None) } else { Keys::default() };
        keys.notices().iter().for_each(|notice| log!("warning: {notice}"));
        let mut faults = keys.faults();
        faults.extend(
            options.wan.pppoe.iter().filter(|_| all).filter_map(|one| pppoe::password(one, None).err()),
        );
        if faults.is_empty() { Ok(()) } else { Err(refusal(&faults)) }
    }

    fn ports(options: Gateway) -> Vec<(Interface, String)> {
        let (wan, lan) = (&options.wan, &options.lan);
        let mut ports = vec![(wan.port.clone().unwrap_or(wan.interface.clone()), "the WAN".into())];
        let backup =
            wan.backup.iter().map(|one| (one.port.as_ref().unwrap_or(&one.interface), "the backup line"));
        let partner = options.standby.iter().map(|one| (&one.interface, "the link to the partner"));
        for (port, purpose) in backup.chain(partner) {
            ports
                .extend(ports.iter().all(|(known, _)| known != port).then(|| (port.clone(), purpose.into())));
        }
        for link in lan.all() {
            let purpose =
                if link.path == "lan" { "the LAN".into() } else { format!("the LAN link {}", link.name) };
            // A VLAN or a bond is no port. One under a VLAN may be a link itself.
            let own = link
                .port
                .filter(|&port| lan.names().all(|name| name != port))
                .or(Some(link.name).filter(|_| link.port.is_none()));
            for port in if link.bond.is_empty() { Vec::from_iter(own) } else { Vec::from_iter(link.bond) } {
                if ports.iter().all(|(known, _)| known != port) {
                    ports.push((port.clone(), String::clone(&purpose)));
                }
            }
        }
        ports
    }

    fn show(status: &Status) -> String {
        show::gateway(status).expect("a string takes any text")
    }

    fn metrics(status: &Status, page: &mut Page) {
        metrics::write(status, page)
    }
}
