//! The adversary on the WAN: a bump in the cable between two interfaces.

use crate::{meddle, meddle::Fate, record::Channel, record::Direction, run, run::Options};
use anyhow::{Context, Result, ensure};
use socket2::Socket;
use std::{collections::BTreeMap, io::Read, net::IpAddr, os::fd::AsFd};
use vpnguard_options::Nanos;
use vpnguard_sys::{craft, craft::FRAME_PREFIX, now, wait};

struct Bump<'a> {
    near: Socket,
    far: Socket,
    gateway: &'a [IpAddr],
    frame: Vec<u8>,
    /// By release time, then by order of arrival.
    held: BTreeMap<(Nanos, u64), Vec<u8>>,
    count: u64,
}

impl Bump<'_> {
    /// A frame that cannot be sent is lost, as on any link.
    fn pass_until(&mut self, end: Nanos, channel: Option<Channel>) {
        while now() < end {
            let wake = self.held.keys().next().map_or(end, |key| key.0.min(end));
            wait::readable(
                [Some(self.near.as_fd()), Some(self.far.as_fd())],
                Some(wake.saturating_sub(now())),
            );
            while let Some(due) = self.held.first_entry().filter(|entry| entry.key().0 <= now()) {
                let _ = self.near.send(&due.remove());
            }
            if let Ok(length) = (&self.near).read(&mut self.frame) {
                let _ = self.far.send(&self.frame[..length]);
            }
            let Ok(length @ FRAME_PREFIX..) = (&self.far).read(&mut self.frame) else { continue };
            let (frame, now) = (&mut self.frame[..length], now());
            self.count += 1;
            match channel.map_or(Fate::Forward(now), |channel| {
                meddle::signal(channel, self.gateway, &mut frame[FRAME_PREFIX..], now)
            }) {
                Fate::Forward(at) if at <= now => drop(self.near.send(frame)),
                Fate::Forward(at) => drop(self.held.insert((at, self.count), frame.to_vec())),
                Fate::Refuse(answer) => {
                    drop(self.far.send(&[&[0; FRAME_PREFIX], answer.as_slice()].concat()))
                }
                Fate::Drop => {}
            }
        }
    }
}

pub fn signal([near, far]: [&str; 2], gateway: &[IpAddr], options: &Options) -> Result<String> {
    ensure!(near != far, "--far {far}: this is also --near; name the two ends of the cut cable");
    let record = options.plan(Direction::Inbound, 0, |_| None)?;
    if options.dry_run {
        return Ok(run::length(&record) + "\n");
    }
    let open = |option, name| {
        craft::port(name).with_context(|| format!("{option} {name}: name an interface, and run as root"))
    };
    let (near, far) = (open("--near", near)?, open("--far", far)?);
    let mut bump = Bump { near, far, gateway, frame: vec![0; 1 << 17], held: BTreeMap::new(), count: 0 };
    options.perform(record, |slot| {
        bump.pass_until(slot.start, None);
        // The last quarter lets held cells out, so that they do not blur the next slot.
        bump.pass_until(slot.start + slot.length * 3 / 4, slot.bit.then_some(slot.channel));
        bump.pass_until(slot.start + slot.length, None);
        Ok(())
    })?;
    Ok(String::new())
}
