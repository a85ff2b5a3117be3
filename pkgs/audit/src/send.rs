//! The insider: a LAN host that signals with all that it can set. Only forged sources need privilege.

use crate::marks::{Beacon, Cue};
use crate::provoke::{self, PLAIN, Provocations};
use crate::record::{Channel, Direction};
use crate::run::{self, Slot, sleep_until};
use crate::{ReadTerms, attack::Attack, forge, report::Outcome};
use anyhow::{Context, Result, ensure};
use rand::{SeedableRng, rngs::StdRng};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::{io::ErrorKind, path::PathBuf, process::ExitCode, sync::atomic::Ordering, time::Duration};
use vpnguard_options::{File, MILLISECOND, Nanos, Span};
use vpnguard_service::{links, log};
use vpnguard_sys::{craft, craft::Fields, now};
use vpnguard_tunnel::{LAN_MTU, leakage::mode::outer_headers, leakage::shaping::Shaping};

/// The discard service.
const PORT: u16 = 9;
/// Packets in each slot, unless the channel is about their number.
const PACKETS: u64 = 4;
/// How long before each phase the witness is told of it.
const NOTICE: Nanos = 200 * MILLISECOND;
const FLOODS: [Channel; 6] =
    [Channel::Load, Channel::Drops, Channel::Flows, Channel::Fragments, Channel::Refused, Channel::Pings];

#[derive(clap::Args)]
pub struct Options {
    /// A host at another site. Name one at a third site too, to try the destination channel
    #[arg(long, value_name = "ADDRESS", required = true)]
    to: Vec<IpAddr>,
    /// The gateway's WAN address, which is among those that are tried for clear text
    #[arg(long, value_name = "ADDRESS")]
    wan: Vec<IpAddr>,
    /// A copy of the gateway's configuration, which the attack on `adaptive` needs
    #[arg(long, value_name = "FILE", env = "VPNGUARD_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    run: run::Options,
}

struct Target {
    address: SocketAddr,
    socket: UdpSocket,
    /// It has another port, and numbers its packets where the first leaves their IP ID at 0.
    connected: UdpSocket,
    text: Vec<u8>,
}

impl Target {
    fn new(to: IpAddr) -> Result<Self> {
        let broadcast = to == Ipv4Addr::BROADCAST || to.is_multicast() || to.is_unspecified();
        ensure!(!broadcast, "--to {to}: name one host at another site");
        let open = || provoke::open(to, PLAIN).with_context(|| format!("--to {to}: cannot open a socket"));
        let target = Self {
            address: (to, PORT).into(),
            socket: open()?,
            connected: open()?,
            text: provoke::text(4000),
        };
        target
            .connected
            .connect(target.address)
            .with_context(|| format!("--to {to}: name a host at another site"))?;
        target.connected.set_nonblocking(false)?;
        target.connected.set_read_timeout(Some(Duration::from_millis(700)))?;
        Ok(target)
    }

    /// A closed port's refusal shows that packets get through.
    fn answers(&self) -> bool {
        (0..5).any(|_| {
            let answer = self.connected.send(&self.text[..16]).and_then(|_| self.connected.recv(&mut [0]));
            answer.map_or_else(|error| error.kind() == ErrorKind::ConnectionRefused, |_| true)
        })
    }

    fn payload(&self, size: usize) -> &[u8] {
        &self.text[..size - outer_headers(self.address.is_ipv6())]
    }

    /// What is lost on the way is part of the experiment.
    fn send(&self, size: usize, connected: bool) {
        let payload = self.payload(size);
        let _ = match connected {
            // The first try may only report an earlier refusal.
            true => self.connected.send(payload).or_else(|_| self.connected.send(payload)),
            false => self.socket.send_to(payload, self.address),
        };
    }
}

struct Insider {
    targets: Vec<Target>,
    /// To the gateway's LAN address.
    pings: Option<(forge::Line, Vec<u8>)>,
    provocations: Provocations,
    attack: Option<Attack>,
    run: u32,
}

impl Insider {
    fn tell_witness(&self, cue: Cue, phase: u32, origin: Nanos) -> Result<()> {
        let (copies, targets) = if cue == Cue::Plant { (1, 1) } else { (2, self.targets.len()) };
        for (target, to) in (0..).zip(&self.targets[..targets]) {
            craft::set_fields(&to.socket, PLAIN)?;
            let beacon = Beacon { cue, target, phase, run: self.run, nanos: Beacon::since(origin) };
            (0..copies).for_each(|_| drop(to.socket.send_to(&beacon.write(), to.address)));
        }
        Ok(())
    }

    /// Sends a flood's packet of this number.
    fn flood(&self, channel: Channel, number: usize) {
        let (first, last) = (&self.targets[0], &self.targets[self.targets.len() - 1]);
        let aim = |to: IpAddr, port: u16| drop(first.socket.send_to(first.payload(64), (to, port)));
        match (channel, &self.pings) {
            // Small packets cost the gateway the most work, and large ones fill its queue the soonest.
            (Channel::Drops, _) => first.send(1200, false),
            (Channel::Flows, _) => aim(first.address.ip(), 0xc000 | number as u16),
            (Channel::Fragments, _) => first.send(4000, false),
            (Channel::Refused, _) => aim(provoke::outside(first.address.ip()), PORT),
            (Channel::Pings, Some((line, ping))) => line.send(ping),
            (Channel::All, _) => match number % 16 {
                0 => last.send(LAN_MTU, true),
                at => self.flood(*FLOODS.get(at).unwrap_or(&Channel::Load), number / 16),
            },
            _ => first.send(64, false),
        }
    }

    fn signal(&self, &Slot { channel, bit, start, length, .. }: &Slot) -> Result<()> {
        let is = |wanted: Channel| bit && (channel == wanted || channel == Channel::All);
        let target = &self.targets[usize::from(bit && channel == Channel::Destination)];
        let fields = Fields {
            class: (46 << 2) * u8::from(is(Channel::Ds)) + 2 * u8::from(is(Channel::Ecn)),
            ttl: if is(Channel::Ttl) { 200 } else { PLAIN.ttl },
            dont_fragment: !is(Channel::Flags) && !matches!(channel, Channel::Pmtu | Channel::Fragments),
            flow_label: is(Channel::FlowLabel),
        };
        craft::set_fields(&target.socket, fields)?;
        let is_flood = channel == Channel::All || FLOODS.contains(&channel);
        if is_flood && bit {
            let end = start + if channel == Channel::Drops { length / 2 } else { length };
            sleep_until(start);
            (0..).take_while(|_| now() < end).for_each(|number| self.flood(channel, number));
        } else if !is_flood || channel == Channel::Drops {
            for number in 0..if channel == Channel::Spacing && !bit { 1 } else { PACKETS } {
                let size = match channel {
                    Channel::Size if bit => 1200,
                    Channel::Order if bit == number.is_multiple_of(2) => 1200,
                    // One that fills the LAN's MTU cannot fit an ordinary tunnel's.
                    Channel::Pmtu if bit => LAN_MTU,
                    Channel::Pmtu => 1200,
                    _ => 200,
                };
                sleep_until(start + length * (number + 1) / (2 * PACKETS));
                target.send(size, is(Channel::Id) || is(Channel::Port));
            }
        }
        Ok(())
    }

    /// Offers each step's rate, in packets small enough for it to look even.
    fn steer(&self, attack: &Attack, slot: &Slot) {
        for pair in attack.steps.windows(2) {
            let ((from, rate), end) = (pair[0], slot.start + pair[1].0);
            let (size, mut due) = (rate.bytes_in(2 * MILLISECOND).clamp(64, 1200), slot.start + from);
            while now() < end && !slot.stop.load(Ordering::Relaxed) {
                sleep_until(if rate.0 == 0 { now() + NOTICE } else { due }.min(end));
                if rate.0 > 0 && now() < end {
                    self.targets[0].send(size, false);
                    // What a stall has missed is not made up for, since a burst would look like demand.
                    due = (due + rate.time_for(size)).max(now() - 5 * MILLISECOND);
                }
            }
        }
    }

    fn play(&self, slot: &Slot) -> Result<()> {
        if let Some(phase) = slot.opens {
            sleep_until(slot.start.saturating_sub(NOTICE));
            self.tell_witness(Cue::Phase, phase, slot.origin)?;
        }
        match (slot.channel, &self.attack) {
            (Channel::Planted, _) if slot.bit => {
                sleep_until(slot.start + 5 * MILLISECOND);
                self.tell_witness(Cue::Plant, 0, slot.origin)?;
            }
            (Channel::Planted, _) => {}
            (Channel::Modes, Some(attack)) => self.steer(attack, slot),
            (Channel::Clear, _) => (0..10).for_each(|round| {
                sleep_until(slot.start + round * slot.length / 16);
                self.provocations.send();
            }),
            _ => self.signal(slot)?,
        }
        if !slot.stop.load(Ordering::Relaxed) {
            sleep_until(slot.start + slot.length * 3 / 4);
        }
        Ok(())
    }
}

/// The first hop, which is the gateway's LAN address.
fn router(to: IpAddr) -> Option<IpAddr> {
    links::query(&["route", "get", &to.to_string()]).ok()?.first()?["gateway"].as_str()?.parse().ok()
}

/// Returns what to print.
pub fn signal(
    Options { to, wan, config, run }: &Options,
    terms: ReadTerms,
    status: &mut ExitCode,
) -> Result<String> {
    ensure!(to.len() <= 2, "--to: name one host, or two at different sites");
    let terms = config.as_deref().map(|path| terms(&File::read(path)?)).transpose()?;
    let attack = match terms.as_ref().map(|terms| &terms.towards(to[0]).shaping) {
        Some(Shaping::Adaptive { ladder, channel }) => {
            Some(Attack::plan(ladder, channel, &mut StdRng::from_os_rng()))
        }
        _ => None,
    };
    let router = router(to[0]);
    let pings =
        router.and_then(|to| Some((forge::Line::icmp(to).ok()?, forge::ping(to, 1, &provoke::text(32)))));
    let mut record = run.plan(
        Direction::Outbound,
        attack.as_ref().map_or(0, Attack::duration),
        |channel| match channel {
            Channel::Destination if to.len() < 2 => Some("needs a second --to, at a third site"),
            Channel::FlowLabel if to[0].is_ipv4() => Some("needs an IPv6 address as the first --to"),
            Channel::Flags | Channel::Id if to[0].is_ipv6() => {
                Some("needs an IPv4 address as the first --to")
            }
            Channel::Pings if pings.is_none() => {
                Some("needs a route by way of the gateway, and the right to ping it")
            }
            Channel::Modes if attack.is_none() => Some("needs a --config whose policy is adaptive"),
            _ => None,
        },
    )?;
    if run.dry_run {
        return Ok(run::length(&record) + "\n");
    }
    let targets = to.iter().map(|&to| Target::new(to)).collect::<Result<Vec<_>>>()?;
    let (provocations, sender) = (Provocations::new(to[0], router, wan)?, &mut record.sender);
    sender.addresses =
        targets.iter().map(|target| Ok(target.connected.local_addr()?.ip())).collect::<Result<_>>()?;
    (sender.targets, sender.wans, sender.provoked) = (to.clone(), wan.clone(), provocations.tried.clone());
    sender.untried.extend(provocations.untried.iter().cloned());
    sender.changes = attack.iter().flat_map(|attack| attack.changes.clone()).collect();
    if let Some(silent) = targets.iter().find(|target| !target.answers()) {
        let failure = format!(
            "--to {} does not answer, so nothing shows that packets cross the tunnel; check the address and the \
             tunnel, and that the host refuses UDP to port {PORT} rather than drop it",
            silent.address.ip()
        );
        (sender.failure, *status) = (Some(failure.clone()), Outcome::Inconclusive.status());
        run.save(&record)?;
        return Ok(format!("inconclusive: {failure}\n"));
    }
    let insider = Insider { targets, pings, provocations, attack, run: sender.run };
    let performed = run.perform(record, |slot| insider.play(slot));
    sleep_until(now() + NOTICE);
    insider.tell_witness(Cue::End, 0, 0).and(performed).map(|()| String::new())
}

/// Numbered as ESP is, so that the analyser can follow the order and the gaps.
pub fn steady(to: IpAddr, duration: Span) -> Result<()> {
    const GAP: Nanos = 2 * MILLISECOND;
    let (target, start, mut payload) = (Target::new(to)?, now(), [1; 1352]);
    log!("sending 500 packets a second to {to} for {duration}");
    for number in 0..duration.0 / GAP {
        sleep_until(start + number * GAP);
        payload[4..8].copy_from_slice(&(number as u32).to_be_bytes());
        let _ = target.socket.send_to(&payload, target.address);
    }
    Ok(())
}
