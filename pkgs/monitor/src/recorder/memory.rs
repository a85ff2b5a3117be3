//! The latest packets, and which of them an alert makes worth saving. It does no I/O.
//!
//! An alert starts a watch on each of its hosts, and one on the two as a pair. A host's watch takes all but bulk,
//! which only a pair's takes. Bulk waits in a ring of its own, so a download pushes out nothing else.

use std::{collections::HashMap, collections::VecDeque, net::IpAddr};
use vpnguard_options::{Nanos, SECOND};

/// For each watch, before its alert and again after it.
pub const WATCH_BYTES: usize = 8 << 20;
const MOST_WATCHES: usize = 8192;
/// An alert is read this long after its packet, at most.
const LAG: Nanos = 10 * SECOND;

pub struct Packet {
    pub time: Nanos,
    pub hosts: [IpAddr; 2],
    pub is_bulk: bool,
    pub length: u32,
    pub tag: u32,
    pub frame: Box<[u8]>,
}

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub before: Nanos,
    pub after: Nanos,
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Host(IpAddr),
    Pair(IpAddr, IpAddr),
}

struct Watch {
    at: Nanos,
    until: Nanos,
    /// What is left for before and after.
    room: [usize; 2],
}

#[derive(Default)]
struct Ring {
    /// One that has been saved leaves its place empty.
    packets: VecDeque<Option<Packet>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Memory {
    pub limits: Limits,
    rings: [Ring; 2],
    watches: HashMap<Subject, Watch>,
    has_new_watch: bool,
    /// Alerts that found no room for a watch.
    pub unwatched: u64,
}

const PLACE: usize = size_of::<Option<Packet>>();

fn pair([one, other]: [IpAddr; 2]) -> Subject {
    Subject::Pair(one.min(other), one.max(other))
}

/// Charges the packet to a watch that wants it before its alert, or else after.
fn is_wanted(watches: &mut HashMap<Subject, Watch>, packet: &Packet, before: Option<Nanos>) -> bool {
    let subjects = [pair(packet.hosts), Subject::Host(packet.hosts[0]), Subject::Host(packet.hosts[1])];
    subjects[..if packet.is_bulk { 1 } else { 3 }].iter().any(|subject| {
        let Some(watch) = watches.get_mut(subject) else { return false };
        let (times, room) = match before {
            Some(before) => (watch.at.saturating_sub(before)..=watch.at, &mut watch.room[0]),
            None => (watch.at..=watch.until, &mut watch.room[1]),
        };
        let is_wanted = times.contains(&packet.time) && *room > 0;
        *room = room.saturating_sub(if is_wanted { packet.frame.len() } else { 0 });
        is_wanted
    })
}

impl Ring {
    fn trim(&mut self, most: usize, oldest: Nanos) {
        while let Some(front) = self.packets.front()
            && (self.bytes > most || front.as_ref().is_none_or(|packet| packet.time < oldest))
        {
            self.bytes -= PLACE + self.packets.pop_front().flatten().map_or(0, |packet| packet.frame.len());
        }
    }
}

impl Memory {
    /// Gives the packet back if it is to be saved now.
    pub fn take(&mut self, packet: Packet) -> Option<Packet> {
        if !self.watches.is_empty() && is_wanted(&mut self.watches, &packet, None) {
            return Some(packet);
        }
        let ring = &mut self.rings[usize::from(packet.is_bulk)];
        ring.bytes += PLACE + packet.frame.len();
        ring.packets.push_back(Some(packet));
        ring.trim(self.limits.bytes / 2, 0);
        None
    }

    /// `hosts` are the ends that are worth a watch of their own.
    pub fn alert(&mut self, ends: Option<[IpAddr; 2]>, hosts: &[IpAddr], at: Nanos) {
        let (until, mut is_unwatched) = (at + self.limits.after, false);
        for subject in hosts.iter().map(|&host| Subject::Host(host)).chain(ends.map(pair)) {
            let is_full = self.watches.len() >= MOST_WATCHES;
            match self.watches.get_mut(&subject) {
                // Alerts without end get no more room than one in each such time.
                Some(watch) if at < watch.at + self.limits.after => watch.until = watch.until.max(until),
                None if is_full => is_unwatched = true,
                _ => {
                    self.watches.insert(subject, Watch { at, until, room: [WATCH_BYTES; 2] });
                    self.has_new_watch = true;
                }
            }
        }
        self.unwatched += u64::from(is_unwatched);
    }

    /// Hands over what the new watches want, beginning nearest to their alerts, and forgets what is too old.
    pub fn settle(&mut self, now: Nanos, mut save: impl FnMut(Packet)) {
        let is_due = std::mem::take(&mut self.has_new_watch);
        for Ring { packets, bytes } in self.rings.iter_mut().filter(|_| is_due) {
            let mut offer = |place: &mut Option<Packet>, before| {
                if let Some(packet) = place.take_if(|packet| is_wanted(&mut self.watches, packet, before)) {
                    *bytes -= packet.frame.len();
                    save(packet);
                }
            };
            packets.iter_mut().rev().for_each(|place| offer(place, Some(self.limits.before)));
            packets.iter_mut().for_each(|place| offer(place, None));
        }
        self.watches.retain(|_, watch| now < watch.until + LAG);
        let oldest = now.saturating_sub(self.limits.before + LAG);
        self.rings.iter_mut().for_each(|ring| ring.trim(self.limits.bytes / 2, oldest));
    }
}
