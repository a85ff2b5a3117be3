//! Loading one session of the tap.

use anyhow::{Context, Result};
use libbpf_rs::skel::SkelBuilder;
use libbpf_rs::{MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder, skel::OpenSkel};
use std::{mem::MaybeUninit, os::fd::AsFd, os::fd::OwnedFd, path::Path, time::Duration};
use types::{layout, record, settings, state};
use vpnguard_bpf::{REFUSED, Table, skeleton, value};

/// The pin of a session's counters, with their layout's version.
pub const STATE: &str = "state-v1";
const CAPTURE_BUFFER: u32 = 32 << 20;

skeleton!(record, state);

/// Loaded, but attached nowhere.
pub struct Program {
    pub ingress: OwnedFd,
    pub egress: OwnedFd,
    pub finish: OwnedFd,
    pub guard: OwnedFd,
    pub deafen: OwnedFd,
    pub send: OwnedFd,
    pub states: Table<u32, state>,
    captured: MapHandle,
}

impl Program {
    /// It goes on with the counters that are pinned in `folder`, if there are any.
    pub fn load(folder: Option<&Path>, settings: settings, layout: layout, rules: &[u64]) -> Result<Self> {
        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::TapSkelBuilder::default().open(&mut storage)?;
        let constants = open.maps.rodata_data.as_mut().context("the tap has no settings")?;
        (constants.settings, constants.layout) = (settings, layout);
        open.maps.rules.set_value_size(size_of_val(rules) as u32)?;
        if settings.duplicate_window == 0 {
            open.maps.sightings.set_max_entries(1)?;
        }
        if settings.target == 0 {
            open.maps.captured.set_max_entries(CAPTURE_BUFFER)?;
        }
        if let Some(pin) = folder.map(|folder| folder.join(STATE)).filter(|pin| pin.exists()) {
            open.maps.states.reuse_pinned_map(pin)?;
        }
        let loaded = open.load().context(REFUSED)?;
        let rules = Vec::from_iter(rules.iter().flat_map(|word| word.to_ne_bytes()));
        loaded.maps.rules.update(&[0; 4], &rules, MapFlags::ANY)?;
        let programs = &loaded.progs;
        Ok(Self {
            ingress: programs.vpnguard_tap_in.as_fd().try_clone_to_owned()?,
            egress: programs.vpnguard_tap_out.as_fd().try_clone_to_owned()?,
            finish: programs.vpnguard_finish.as_fd().try_clone_to_owned()?,
            guard: programs.vpnguard_guard.as_fd().try_clone_to_owned()?,
            deafen: programs.vpnguard_deafen.as_fd().try_clone_to_owned()?,
            send: programs.vpnguard_send.as_fd().try_clone_to_owned()?,
            states: Table::new((&loaded.maps.states).try_into()?)?,
            captured: (&loaded.maps.captured).try_into()?,
        })
    }

    /// For a session with no target. `take` gets each copy, and says whether it wants more.
    pub fn captures<'a>(&self, mut take: impl FnMut(&record, &[u8]) -> bool + 'a) -> Result<Captures<'a>> {
        let mut builder = RingBufferBuilder::new();
        builder.add(&self.captured, move |bytes| {
            let record: record = value(bytes);
            if take(&record, &bytes[size_of::<record>()..][..record.kept as usize]) {
                0
            } else {
                -libc::ECANCELED
            }
        })?;
        Ok(Captures(builder.build()?))
    }
}

pub struct Captures<'a>(RingBuffer<'a>);

impl Captures<'_> {
    /// Hands over what comes within the time. Returns whether more is wanted.
    pub fn poll(&self, timeout: Duration) -> bool {
        self.0.poll_raw(timeout) != -libc::ECANCELED
    }
}
