//! This part's share of `check`, `status`, `metrics` and `ports`.

use crate::{check, metrics, show};
use anyhow::Result;
use serde_json::Value;
use vpnguard_gateway::{PART, keys::Keys, options::sets::Gateway, status::Status};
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
        let faults = keys.faults();
        if faults.is_empty() { Ok(()) } else { Err(refusal(&faults)) }
    }

    fn ports(options: Gateway) -> Vec<(Interface, String)> {
        vec![(options.wan.interface, "the WAN".into()), (options.lan.interface, "the LAN".into())]
    }

    fn show(status: &Status) -> String {
        show::gateway(status).expect("a string takes any text")
    }

    fn metrics(status: &Status, page: &mut Page) {
        metrics::write(status, page)
    }
}
