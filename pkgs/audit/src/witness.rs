//! Runs on the gateway, and sees what no capture can: that the insider's packets enter its tunnels, and which cell
//! leaves just then. That ties the sender's clock to the capture's. It also plants the leak that must be found.

use crate::marks::{Beacon, Cue, PLANTED};
use crate::testimony::{self, Cell, End, Gateway, Line, Sighting};
use crate::{capture, capture::Seen, forge, record::PLANTED_BITS};
use anyhow::{Context, Result, ensure};
use etherparse::LaxSlicedPacket;
use serde_json::{Value, json};
use socket2::Socket;
use std::{collections::BTreeMap, fs, io::Read, io::Write, net::IpAddr, os::fd::AsFd, path::PathBuf};
use std::{sync::atomic::Ordering, sync::mpsc, thread, time::Duration};
use vpnguard_options::{File, MILLISECOND, Nanos, TUN, read};
use vpnguard_service::arguments::{ConfigFile, RuntimeDir};
use vpnguard_service::{lifecycle, links, links::Devices, log, part::Part, socket};
use vpnguard_sys::{craft, now, wait};

const GATEWAY: Part = Part { name: "gateway", noun: "gateway" };
/// Every policy sends a cell within this time. It ends before the phase begins, since watching slows the pacer.
const PATIENCE: Nanos = 120 * MILLISECOND;
/// In case the capture loses some.
const CELLS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Where to write what was seen, for `analyse`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    runtime: RuntimeDir,
}

fn hardware(wan: &str) -> BTreeMap<String, String> {
    let text = |path: &str| fs::read_to_string(path).unwrap_or_default().trim().to_string();
    let (cpus, dmi) = (text("/proc/cpuinfo"), |name| text(&format!("/sys/class/dmi/id/{name}")));
    let field = |name| {
        cpus.lines().filter(move |line| line.starts_with(name)).filter_map(|line| line.split_once(": "))
    };
    let driver = fs::read_link(format!("/sys/class/net/{wan}/device/driver")).ok();
    let driver = driver.and_then(|path| Some(path.file_name()?.to_string_lossy().into()));
    let kind = || Some(Devices::read().ok()?.named(wan)?.kind().to_string());
    let facts = [
        ("machine", format!("{} {}", dmi("sys_vendor"), dmi("product_name")).trim().into()),
        ("processor", field("model name").next().map_or(std::env::consts::ARCH, |(_, name)| name).into()),
        ("threads", field("processor").count().to_string()),
        ("virtual", if cpus.contains(" hypervisor") { "yes" } else { "" }.into()),
        ("kernel", text("/proc/sys/kernel/osrelease")),
        ("wanDriver", driver.or_else(kind).unwrap_or_default()),
    ];
    facts.into_iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| (name.into(), fact)).collect()
}

/// The next datagram and its payload, unless none comes by then.
fn receive(mut socket: &Socket, until: Nanos) -> Option<(Seen, Vec<u8>)> {
    let mut bytes = [0; 128];
    wait::readable([Some(socket.as_fd())], Some(until.checked_sub(now())?))[0].then_some(())?;
    let length = socket.read(&mut bytes).ok()?;
    let packet = LaxSlicedPacket::from_ip(&bytes[..length]).ok()?;
    Some((capture::describe(&packet, 0)?, packet.ip_payload()?.payload.get(8..)?.into()))
}

/// With where they go.
fn cells(wan: &str, beacon: Beacon, arrived: Nanos) -> Result<Vec<(Cell, IpAddr)>> {
    let socket = craft::departures(wan, 0).with_context(|| format!("cannot watch {wan}"))?;
    let cell = |(seen, _): (Seen, _)| {
        let ((spi, sequence), nanos) =
            (seen.esp.filter(|_| seen.source_port == 4500)?, (now() - arrived) as i64);
        Some((
            Cell { source: seen.source, spi, sequence, nanos: beacon.nanos.saturating_add(nanos) },
            seen.destination,
        ))
    };
    let cells =
        std::iter::from_fn(|| receive(&socket, arrived + PATIENCE)).filter_map(cell).take(CELLS).collect();
    // Closing takes tens of milliseconds.
    thread::spawn(move || drop(socket));
    Ok(cells)
}

/// What has happened to the gateway since `before`, that spoils a run.
fn flaw(before: &Value, after: &Value) -> Option<&'static str> {
    let has_changed = |pointer| before.pointer(pointer) != after.pointer(pointer);
    match () {
        _ if has_changed("/pid") || has_changed("/configSha256") => {
            Some("the gateway was restarted, or given other options, during the run")
        }
        _ if after["confined"] != true || has_changed("/locks/restored") => {
            Some("a lock was missing during the run; see `vpnguard status`")
        }
        _ if !after["timing"]["halted"].is_null() => Some("the gateway halted during the run; see its log"),
        _ => None,
    }
}

fn hosts(status: &Value) -> impl Iterator<Item = &Value> {
    status["hosts"].as_array().into_iter().flatten()
}

fn is_capped(status: &Value, sender: IpAddr) -> bool {
    let neighbours = links::query(&["neighbour", "show", "to", &sender.to_string()]).unwrap_or_default();
    let is_sender = |host: &Value| {
        host["address"] == json!(sender) || neighbours.iter().any(|one| one["lladdr"] == host["host"])
    };
    hosts(status).any(|host| is_sender(host) && !host["limitBitsPerSecond"].is_null())
}

fn sum_up(before: &Value, after: &Value, sender: Option<IpAddr>) -> End {
    let is_capped = sender.is_some_and(|sender| is_capped(after, sender));
    let capped = is_capped.then_some("the sender is capped, so it could not load the gateway; release it");
    let grown = |count: fn(&Value) -> u64| count(after).saturating_sub(count(before));
    End {
        flaw: flaw(before, after).or(capped).map(String::from),
        missed: grown(|status| status["timing"]["missed"].as_u64().unwrap_or(0)),
        outside: grown(|status| hosts(status).filter_map(|host| host["refused"]["outside"].as_u64()).sum()),
    }
}

pub fn run(Options { out, config, runtime }: &Options) -> Result<()> {
    let (status, file) = (socket::status::<Value>(&runtime.dir, GATEWAY)?, File::read(&config.file)?);
    let config_sha256 = hex::encode(ring::digest::digest(&ring::digest::SHA256, &file.1));
    ensure!(
        status["configSha256"] == config_sha256,
        "--config {}: the gateway runs on another configuration; name that one, or reload it",
        config.file.display()
    );
    let wan: String = file.peek("/gateway/wan/interface").unwrap_or_default();
    let tunnel = craft::departures(TUN, Beacon::AT as u32)
        .with_context(|| format!("cannot watch {TUN}; run as root"))?;
    let mut output =
        fs::File::create(out).with_context(|| format!("--out {}: cannot write it", out.display()))?;
    let mut write = |line: Line| output.write_all(format!("{}\n", json!(line)).as_bytes());
    let word = |name: &str| status[name].as_str().map(String::from);
    let (version, policy) = (word("version").unwrap_or_default(), word("policy").unwrap_or_default());
    let gateway = Gateway {
        version,
        policy,
        unbounded: word("unbounded"),
        config_sha256,
        hardware: hardware(&wan),
        addresses: Devices::read()?.addresses(&wan).collect(),
    };
    let stop = lifecycle::interruption()?;
    write(Line::Start { version: testimony::VERSION, gateway, config: read::text(&file.1).to_string() })?;
    log!("waiting for `vpnguard audit send` on the LAN; this ends when that does");
    let (flaws, spoilt) = mpsc::channel();
    let (folder, before) = (runtime.dir.clone(), status.clone());
    // Apart, so that no beacon waits for it.
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_secs(2));
            if let Some(flaw) = flaw(&before, &socket::status(&folder, GATEWAY).unwrap_or_default()) {
                break flaws.send(flaw);
            }
        }
    });
    let (mut first, mut seen, mut peer, mut planted) = (None, (None, Vec::new()), None, 0);
    while !stop.load(Ordering::Relaxed) {
        let Some((packet, payload)) = receive(&tunnel, now() + PATIENCE) else { continue };
        let (arrived, beacon) = (now(), Beacon::read(&payload));
        let Some(beacon) =
            beacon.filter(|beacon| first.get_or_insert((beacon.run, packet.source)).0 == beacon.run)
        else {
            continue;
        };
        match (beacon.cue, peer) {
            (Cue::Phase, _)
                if seen.0 < Some(beacon.phase)
                    || seen.0 == Some(beacon.phase) && !seen.1.contains(&beacon.target) =>
            {
                let is_new = seen.0.replace(beacon.phase) < Some(beacon.phase);
                let (cells, peers): (_, Vec<_>) =
                    if is_new { cells(&wan, beacon, arrived)? } else { Vec::new() }.into_iter().unzip();
                seen.1.retain(|_| !is_new);
                seen.1.push(beacon.target);
                peer = peer.or(peers.first().copied());
                write(Line::Sighting(Sighting {
                    run: beacon.run,
                    phase: beacon.phase,
                    target: beacon.target,
                    cells,
                }))?;
            }
            // This is a real leak, so it is over after the planted phase's ones.
            (Cue::Plant, Some(peer)) if planted < PLANTED_BITS / 2 => {
                forge::Line::icmp(peer).context("cannot send a ping")?.send(&forge::ping(peer, 0, &PLANTED));
                planted += 1;
            }
            (Cue::End, _) => break,
            _ => {}
        }
    }
    let after = socket::status(&runtime.dir, GATEWAY).unwrap_or_default();
    let end = sum_up(&status, &after, first.map(|(_, sender)| sender));
    write(Line::End(End { flaw: spoilt.try_recv().ok().map(String::from).or(end.flaw), ..end }))?;
    ensure!(
        first.is_some(),
        "no packet of `vpnguard audit send` entered a tunnel; check its --to, and start this first"
    );
    log!("done; give {} to `vpnguard audit analyse` as --witness", out.display());
    Ok(())
}
