//! The two sections that belong to the whole machine.

use crate::{addresses::Host, addresses::Network, names::Interface, names::Name};
use crate::{file::File, problem::Problem, units::SECOND, units::Span};
use std::{collections::BTreeMap, net::IpAddr};

options! {
    Management {
        interface: Option<Interface> = None,
        /// Those who may reach a gateway from a LAN or through a tunnel.
        admins: Vec<Network> = Vec::new(),
        /// The TCP ports that they may open there, besides that of the metrics.
        ports: Vec<u16> = vec![22],
        /// What is kept for them of a full tunnel.
        share: f64 = 0.1,
        /// Where they reach each site's gateway.
        sites: BTreeMap<Name, Host> = BTreeMap::new(),
    }
    Metrics { enable: bool = false, port: u16 = 9100, interval: Span = Span(10 * SECOND) }
}

impl Management {
    pub fn of(file: &File) -> Result<Self, Problem> {
        file.section("management")
    }

    pub fn is_admin(&self, address: IpAddr) -> bool {
        self.admins.iter().any(|admins| admins.0.contains(&address))
    }
}

impl Metrics {
    pub fn of(file: &File) -> Result<Self, Problem> {
        let metrics: Self = file.section("metrics")?;
        match (SECOND..=3600 * SECOND).contains(&metrics.interval.0) {
            true => Ok(metrics),
            false => Err(Problem::new("metrics.interval", &metrics.interval, "choose a value from 1s to 1h")),
        }
    }
}
