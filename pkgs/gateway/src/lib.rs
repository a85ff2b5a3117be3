//! The gateway: a guide for whoever audits it.
//!
//! The promise is that whatever LAN hosts do, the WAN sees only sealed cells and a few listed frames, whose size
//! and timing say no more than the stated bound. It rests on seven claims. Read their files in this order. Paths
//! are below each crate's `src`: `tunnel` decides, with no I/O and no clock, and `gateway` runs it on threads and
//! sockets.
//!
//! # 1. The LAN has no way out but the tunnels
//!
//! - `gateway/confine/firewall.nft` is the first lock, and `gateway/confine/firewall.rs` fills it in, with
//!   `gateway/confine/nft.rs`.
//! - `../c/wan.h` and `../c/inside.h` are the second, the port lock. `gateway/confine/programs.rs` loads it, and
//!   `gateway/confine/ports.rs` keeps it on the ports.
//!   `../c/callers.h` says who on the inside may speak to the gateway itself.
//! - `gateway/confine/routes.rs` leads the LAN's packets into the TUN device, with `gateway/confine/route_tables.rs`.
//! - `gateway/confine/host.rs` keeps the LAN from filling the neighbour table that the WAN shares.
//! - `gateway/confine/confinement.rs` loads all this, and puts it back if something removes it.
//!
//! # 2. A LAN packet decides only what is inside a cell
//!
//! - `gateway/datapath/lan.rs` reads packets, and `tunnel/selectors.rs` says which peer may have them.
//! - `tunnel/outbound/queue.rs` queues them, and `tunnel/outbound/lan.rs` feeds them to a ring of bytes,
//!   by turns with `tunnel/outbound/reserve.rs`. That ring is the only way in which LAN data reaches a pacer.
//! - `tunnel/outbound/stream.rs` says which cells are due, without looking at the ring.
//! - `tunnel/wire/cell.rs` fills each from the ring and pads it, and `tunnel/wire/esp.rs` seals it.
//!   `tunnel/repair/coder.rs` puts repair in place of the padding, with `tunnel/repair/field.rs` and
//!   `tunnel/repair/format.rs`.
//!
//! # 3. Cells leave at times that the LAN cannot move
//!
//! - `tunnel/outbound/pacer.rs` keeps the ticks. `tunnel/chance.rs` draws the jitter, and
//!   `tunnel/outbound/turns.rs` spaces the bursts within a tick.
//! - `tunnel/wire/outer.rs` writes each outer field, and `gateway/datapath/pacers.rs` sends.
//! - `gateway/cores/placement.rs` picks the pacer's core. `gateway/cores/isolate.rs` clears it, and
//!   `gateway/cores/interrupts.rs` checks that no packet is received there. `gateway/cores/vigil.rs` keeps it awake.
//!
//! # 4. The rate changes only as the bound allows
//!
//! - `tunnel/leakage/mode.rs` is what the WAN may see, and `tunnel/leakage/bound.rs` counts the bits in it.
//! - `tunnel/leakage/shaping.rs` turns the budget into tokens, which `tunnel/leakage/bucket.rs` holds.
//! - `tunnel/leakage/adaptive.rs` spends them. `tunnel/leakage/schedule.rs` goes by the clock, and needs none.
//! - `gateway/modes.rs` runs either. It is the one place where the LAN's demand can change a rate.
//! - `tunnel/leakage/state.rs` and `gateway/store.rs` save a spent token before its change is sent.
//!
//! The WAN may lower the rate or the cell size too, by what it alone has done:
//!
//! - `gateway/datapath/wan.rs` reads cells, `tunnel/inbound/receiver.rs` opens them, and
//!   `tunnel/inbound/order.rs` refuses replays.
//! - `tunnel/path/listener.rs` and `tunnel/path/loss.rs` sum them up by the kernel's arrival times.
//! - `tunnel/path/governor.rs` acts on that at fixed instants, through `tunnel/path/ceiling.rs`,
//!   `tunnel/path/cause.rs`, `tunnel/path/drain.rs` and `tunnel/path/mtu.rs`. `tunnel/wire/report.rs` carries it to the peer.
//!
//! # 5. Key exchange does not follow the LAN either
//!
//! - `gateway/ike/charon.rs` starts strongSwan with no privilege and no socket, on `gateway/ike/strongswan.conf`.
//!   Its messages come to the daemon, by way of our plugin in `../strongswan/plugin`.
//! - `gateway/ike/connection.rs` has the algorithms, and no timer that counts traffic.
//! - `tunnel/ike/sas.rs` holds the keys, and never lets a nonce repeat. `gateway/snapshot.rs` sees to that in a VM.
//! - `gateway/control.rs` hands SAs and modes to the other threads, and `gateway/daemon.rs` starts them.
//!
//! # 6. Nor do the answers to the WAN's questions
//!
//! - `tunnel/ike/door.rs` reads each `tunnel/ike/message.rs`, and keeps strangers from charon unless they bring a
//!   `tunnel/ike/knock.rs`.
//!   `gateway/ike/doorman.rs` tells it who is known, and sends charon's messages on `gateway/datapath/sockets.rs`.
//! - `gateway/datapath/voice.rs` takes what the port lock has held back, and `tunnel/voice/drafts.rs` vets it.
//! - `tunnel/voice/rounds.rs` says when an answer may show, and `tunnel/voice/outbox.rs` holds it until then.
//! - `gateway/steering.rs` does the same for a change of a tunnel's SA or addresses.
//!
//! Nor does a move to another line, or to the other gateway of a pair:
//!
//! - `gateway/failover/lines.rs` sends and answers each `tunnel/failover/hail.rs`, and `tunnel/failover/ways.rs` picks
//!   the way by them.
//! - `tunnel/failover/standing.rs` weighs a claim to lead, and `gateway/failover/keepalived.rs` has it settled, on
//!   `gateway/failover/keepalived.conf`. `tunnel/failover/members.rs` is the peer's side.
//!
//! # 7. A missed deadline is paid for
//!
//! - `tunnel/leakage/watch.rs` notices it, with `tunnel/leakage/dependence.rs`.
//! - `tunnel/leakage/deadlines.rs` prices it and sheds work, and `gateway/timekeeper.rs` halts the cells.
//!
//! # The rest
//!
//! These cannot put a packet on the WAN or time one, except by asking the files above.
//!
//! - What the WAN can say inwards: `tunnel/inbound/delivery.rs`, `tunnel/inbound/backlog.rs`,
//!   `tunnel/inbound/retime.rs`, `tunnel/repair/shuffle.rs` and `tunnel/inbound_bound.rs`.
//! - Working lost cells out: `tunnel/repair/mender.rs` and `tunnel/repair/solver.rs`.
//! - Packet formats: `tunnel/wire/ip.rs`, `tunnel/wire/icmp.rs` and `tunnel/wire/offload.rs`.
//! - Calling peers: `gateway/ike/supervisor.rs`, `gateway/ike/caller.rs`, `gateway/ike/rotation.rs`,
//!   `gateway/ike/survey.rs` and `gateway/ike/twins.rs`.
//! - Talking to charon: `tunnel/ike/plugin.rs`, `tunnel/ike/vici.rs`, `gateway/plugin_socket.rs`,
//!   `gateway/ike/event.rs` and `gateway/sa_requests.rs`.
//! - Reading keys: `gateway/keys.rs`, `gateway/psk.rs`, `gateway/certificates/own.rs` and
//!   `gateway/certificates/bundle.rs`.
//! - Who a peer is: `gateway/ike/vouchers.rs`, `gateway/certificates/trust.rs`, `gateway/certificates/life.rs`,
//!   `gateway/certificates/clock.rs` and `gateway/options/identity.rs`.
//! - Options: `gateway/options/sets.rs`, `gateway/options/values.rs`, `gateway/options/rules.rs`,
//!   `gateway/options/links.rs`, `gateway/options/access.rs`, `gateway/options/inside_rules.rs`,
//!   `tunnel/leakage/options.rs`, `tunnel/outbound/options.rs`, `tunnel/inbound/options.rs`,
//!   `gateway/options/failover.rs`, `gateway/options/failover_rules.rs`,
//!   `tunnel/repair/options.rs`, `tunnel/path/options.rs` and `tunnel/terms.rs`.
//! - Who on the LAN does what: `../c/hosts.h` counts and caps, `gateway/hosts/census.rs` reads that, and
//!   `tunnel/leakage/blame.rs` charges tokens, with `gateway/hosts/name.rs`, `gateway/hosts/owners.rs` and
//!   `gateway/hosts/limits.rs`. `gateway/hosts/findings.rs` tells a monitor.
//! - Who may reach whom: `gateway/confine/access.nft` and `gateway/confine/access.rs`.
//! - Undoing a change: `gateway/change/trial.rs`, `gateway/change/reload.rs` and `gateway/change/switch.rs`.
//! - Starting dnsmasq and pppd: `gateway/helpers/dhcp.rs` and `gateway/helpers/pppoe.rs`.
//! - Status: `tunnel/counters.rs`, `gateway/peer.rs`, `gateway/peer_pages.rs`, `gateway/health.rs` and
//!   `gateway/status.rs`.
//! - Plumbing: `gateway/main.rs`, `gateway/command.rs`, `gateway/datapath/workers.rs`,
//!   `gateway/datapath/inbounds.rs`, `gateway/datapath/mailbox.rs`, and `gateway/spi_table.rs`, which tells a filter of the tunnels.
#![deny(unsafe_code)]

pub mod certificates;
pub mod change;
pub mod command;
pub mod confine;
mod control;
pub mod cores;
mod daemon;
mod datapath;
mod failover;
mod health;
pub mod helpers;
mod hosts;
mod ike;
pub mod keys;
mod modes;
pub mod options;
mod peer;
mod peer_pages;
mod plugin_socket;
pub mod psk;
mod sa_requests;
mod snapshot;
mod spi_table;
pub mod status;
mod steering;
mod store;
mod timekeeper;

pub use ike::connection::Outline;

use vpnguard_service::part::Part;

pub const PART: Part = Part { name: "gateway", noun: "gateway" };
