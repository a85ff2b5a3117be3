//! Counts that one thread writes and others read.

use serde::{Deserialize, Serialize};
use std::{sync::atomic::AtomicU64, sync::atomic::Ordering::Relaxed};
use vpnguard_options::Nanos;

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Counter(AtomicU64);

impl Counter {
    /// With one writer, no locked instruction is needed.
    pub fn add(&self, count: usize) {
        self.set(self.get() + count as u64);
    }

    /// For one that several threads write.
    pub fn add_shared(&self, count: usize) {
        if count != 0 {
            self.0.fetch_add(count as u64, Relaxed);
        }
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn set_share(&self, share: f64) {
        self.set((share * 1e6) as u64);
    }

    pub fn share(&self) -> f64 {
        self.get() as f64 / 1e6
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Clone for Counter {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}

macro_rules! counters {
    ($($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident),* $(,)? })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        // Own cache lines, so that LAN-driven counting never stalls the pacer.
        #[repr(align(128))]
        pub struct $name { $($(#[$doc])* pub $field: Counter),* }
    )*};
}

counters! {
    /// Packets from the LAN for one peer.
    Queued {
        packets,
        bytes,
        /// What now waits, in nanoseconds at the current rate.
        delay_nanos,
        dropped_early,
        dropped_full,
        dropped_no_tunnel,
        dropped_selector,
    }
    /// Cells to one peer.
    Sent {
        cells,
        /// Whole outer IP packets.
        bytes,
        /// The part of `bytes` that was LAN packets.
        data_bytes,
        /// The rest of the room for them, whether or not it carried repair.
        padding_bytes,
        repair_cells,
        mode_changes,
        rekeys,
        failed,
    }
    /// Cells from one peer.
    Received {
        cells,
        packets,
        data_bytes,
        lost,
        /// Lost data cells that were worked out from others, and those that could not be.
        repaired,
        unrepaired,
        reordered,
        /// Their outer DS or ECN bits were set, and ignored.
        marked,
        /// Times that re-timed delivery moved to follow the path's delay.
        retime_moves,
        /// Which of a pair is listened to: 1 or 2, or 0 for a single gateway.
        member,
        dropped_truncated,
        dropped_forged,
        dropped_replayed,
        dropped_late,
        dropped_amplified,
        dropped_unshuffled,
        dropped_overload,
        /// From one of a pair, while the other was listened to.
        dropped_second_leader,
        dropped_malformed,
        dropped_selector,
    }
    /// What the WAN allows towards one peer. Zero means unknown.
    PathGauges {
        kind,
        ceiling_bits,
        rtt_nanos,
        loss_interval,
        /// These three are in millionths: the loss, the part of it that is the line's own, and the cells kept for repair.
        loss,
        line_loss,
        repair_share,
        /// When a report last showed that the peer hears us, and how long ago that is.
        answered,
        unheard,
        tripped,
        breaker_trips,
        mtu,
        mtu_by_icmp,
        mtu_changes,
    }
    /// Packets from the LAN that belong to no peer.
    LanStrays { dropped_malformed, dropped_selector }
    /// Datagrams from the WAN that belong to no peer, and packets that the kernel would not take.
    WanStrays { dropped_truncated, dropped_port_zero, dropped_unknown_spi, dropped_hail, dropped_ike, dropped_stranger, dropped_checksum, dropped_overflow, dropped_undeliverable }
    /// How well the pacer keeps time.
    Lateness {
        ticks,
        /// Ticks more than 50 µs late.
        late_ticks,
        total_nanos,
        worst_nanos,
        /// Times that it fell so far behind that it left cells out.
        stalls,
        bursts,
        /// Bursts that were not ready by their deadline or outlasted their turn, so that the machine's load set their time.
        late_bursts,
    }
    /// What the WAN can see of a pacer's lateness.
    Strain {
        bursts,
        /// Those that left in the second half of the jitter's range, which is half of them if none is late.
        later,
        /// Those that were too late for the jitter to hide, and by how much in all.
        exposed,
        exposed_nanos,
        /// Those that were late because the one before had taken too long, and by how much in all.
        crowded,
        crowded_nanos,
        stalls,
    }
}

impl Strain {
    /// Of a burst that was to leave `delay` after its tick, or `is_queued` when the turn before it ended.
    pub fn note(&self, delay: Nanos, late: Nanos, is_queued: bool, jitter: Nanos) {
        self.bursts.add(1);
        self.later.add(usize::from(delay + late >= jitter / 2));
        if late > jitter / 2 {
            self.exposed.add(1);
            self.exposed_nanos.add(late as usize);
        }
        if is_queued && late > 0 {
            self.crowded.add(1);
            self.crowded_nanos.add(late as usize);
        }
    }
}

impl Lateness {
    pub fn include(&self, other: &Self) {
        let sums = [
            (&self.ticks, &other.ticks),
            (&self.late_ticks, &other.late_ticks),
            (&self.total_nanos, &other.total_nanos),
            (&self.stalls, &other.stalls),
            (&self.bursts, &other.bursts),
            (&self.late_bursts, &other.late_bursts),
        ];
        sums.into_iter().for_each(|(sum, part)| sum.set(sum.get() + part.get()));
        self.worst_nanos.set(self.worst_nanos.get().max(other.worst_nanos.get()));
    }
}
