//! `vpnguard audit`: signal through a gateway, and measure how much of it shows on the other side.

use crate::{ReadTerms, ask, bridge, observe, run, send, witness};
use anyhow::Result;
use clap::Subcommand;
use std::{net::IpAddr, process::ExitCode};
use vpnguard_options::Span;

#[derive(Subcommand)]
pub enum Command {
    /// On a LAN host: signal to the WAN through each channel in turn, floods included
    Send(send::Options),
    /// On a machine on the gateway's WAN link: ask the gateway every kind of question, while `send` runs
    Ask(ask::Options),
    /// On the gateway: note that the signal enters its tunnels, and plant a small leak, while `send` runs
    Witness(witness::Options),
    /// On a machine in the WAN's cable: pass frames on, and signal to the LAN by disturbing cells
    Meddle {
        /// The interface towards the gateway
        #[arg(long, value_name = "INTERFACE")]
        near: String,
        /// The interface towards its peers
        #[arg(long, value_name = "INTERFACE")]
        far: String,
        /// The gateway's WAN address
        #[arg(long, value_name = "ADDRESS", required = true)]
        gateway: Vec<IpAddr>,
        #[command(flatten)]
        run: run::Options,
    },
    /// On a host at another site: send the even stream that `meddle` disturbs
    Steady {
        /// A host on the gateway's LAN, where the capture is taken
        #[arg(long, value_name = "ADDRESS")]
        to: IpAddr,
        /// When to stop
        #[arg(long, value_name = "TIME", default_value = "2min", value_parser = vpnguard_options::argument::<Span>)]
        duration: Span,
    },
    /// Measure what a capture shows of a run. The exit status is 3 for a leak, and 4 if it is inconclusive
    #[command(visible_alias = "analyze")]
    Analyse(observe::Options),
}

/// Returns what to print.
pub fn run(command: Command, terms: ReadTerms, status: &mut ExitCode) -> Result<String> {
    match command {
        Command::Send(options) => return send::signal(&options, terms, status),
        Command::Ask(options) => ask::run(&options)?,
        Command::Witness(options) => witness::run(&options)?,
        Command::Meddle { near, far, gateway, run } => return bridge::signal([&near, &far], &gateway, &run),
        Command::Steady { to, duration } => send::steady(to, duration)?,
        Command::Analyse(options) => return observe::run(&options, terms, status),
    }
    Ok(String::new())
}
