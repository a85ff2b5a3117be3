//! `vpnguard time`: sets a gateway's clock from a server behind a tunnel.
//!
//! An ordinary client would tune the clock's speed by the delays that it measures. The LAN's load moves those, and
//! the pacer's cells would show the new speed to the WAN. So this only steps the time of day, by whole seconds.

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime, clock_settime};
use std::{net::SocketAddr, thread, time::Duration};
use vpnguard_options::Host;
use vpnguard_service::log;

/// In seconds. An answer this quick is wrong by under half a second, so no delay can cause a step.
const LONGEST_TRIP: f64 = 1.0;
const LEAST_STEP: f64 = 1.5;
const RETRY: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// NTP servers, by address. The first that answers counts
    #[arg(required = true, value_parser = vpnguard_options::argument::<Host>)]
    servers: Vec<Host>,
}

/// How far the clock is behind.
fn ask(server: Host) -> Result<f64> {
    let mut client = rsntp::SntpClient::new();
    client.set_bind_address(if server.0.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }.parse()?);
    let answer = client.synchronize(SocketAddr::new(server.0, 123))?;
    ensure!(answer.round_trip_delay().as_secs_f64() < LONGEST_TRIP, "it took over a second to answer");
    Ok(answer.clock_offset().as_secs_f64())
}

pub fn run(Arguments { servers }: Arguments) -> Result<String> {
    let mut was_answered = true;
    loop {
        let mut complaints = Vec::new();
        let complain =
            |server: &Host| ask(*server).map_err(|error| complaints.push(format!("{server}: {error}"))).ok();
        let offset = servers.iter().find_map(complain);
        if let Some(offset) = offset.filter(|offset| offset.abs() >= LEAST_STEP) {
            let mut time = clock_gettime(ClockId::Realtime);
            time.tv_sec += offset.round() as i64;
            clock_settime(ClockId::Realtime, time).context("cannot set the clock; grant CAP_SYS_TIME")?;
            log!("moved the clock by {} s", offset.round());
        }
        if std::mem::replace(&mut was_answered, offset.is_some()) && offset.is_none() {
            log!("warning: no time server answers ({}); still trying", complaints.join("; "));
        }
        thread::sleep(if was_answered { INTERVAL } else { RETRY });
    }
}
