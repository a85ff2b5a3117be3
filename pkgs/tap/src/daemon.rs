//! The tap's daemon. Packets are copied whether or not it runs, but only it finds new sources.

use crate::findings::Findings;
use crate::{options::Tap, options::VXLAN_DEVICE, route, session::Running, show, status::Status};
use anyhow::Result;
use std::{collections::BTreeMap, fs, path::Path, path::PathBuf};
use vpnguard_bpf::hooks;
use vpnguard_options::{Checked, File, Name, Problem, Site};
use vpnguard_service::{daemon::Service, lifecycle, links::Devices, log};

type Sessions = BTreeMap<Name, Running>;

pub struct Daemon {
    config: PathBuf,
    folder: PathBuf,
    checked: Checked<Tap>,
    sessions: Sessions,
    findings: Findings,
}

fn load(tap: &Tap, folder: &Path, earlier: &Sessions) -> Result<Sessions> {
    let load = |name: &Name| {
        Ok((name.clone(), Running::load(tap, name, folder.join(name.as_str()), earlier.get(name))?))
    };
    tap.sessions.keys().map(load).collect()
}

/// Removes other sessions, and VXLAN devices that none of these uses.
pub fn keep_only(folder: &Path, options: &Tap, devices: &Devices) -> Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        if !options.sessions.keys().any(|name| entry.file_name() == name.as_str()) {
            hooks::keep_only(&entry.path(), [])?;
            fs::remove_dir_all(entry.path())?;
        }
    }
    let used = Vec::from_iter(
        options.sessions.values().filter_map(|session| Some(session.to.vxlan.as_ref()?.device())),
    );
    let devices = devices.0.iter().filter(|device| device.is_ours() && device.name.starts_with(VXLAN_DEVICE));
    devices.filter(|device| !used.contains(&device.name)).try_for_each(|device| device.delete())
}

impl Daemon {
    pub fn start(config: PathBuf, runtime: &Path, folder: PathBuf, checked: Checked<Tap>) -> Result<Self> {
        let (sessions, findings) =
            (load(&checked.options, &folder, &Sessions::new())?, Findings::listen(runtime)?);
        let mut daemon = Self { sessions, config, folder, checked, findings };
        daemon.install()?;
        Ok(daemon)
    }

    /// Returns the warnings.
    fn install(&mut self) -> Result<Vec<String>> {
        self.follow_links()?;
        let status = self.status()?;
        status.sessions.iter().for_each(|(name, session)| log!("session {name}: {}", show::way(session)));
        status.warnings.iter().for_each(|warning| log!("warning: {warning}"));
        let problems = status.sessions.iter().flat_map(|(name, session)| {
            session.problems.iter().map(move |problem| format!("session {name}: {problem}"))
        });
        Ok(problems.chain(status.warnings.clone()).collect())
    }
}

impl Service for Daemon {
    type Status = Status;

    fn status(&self) -> Result<Status> {
        let devices = Devices::read()?;
        let describe = |(name, session): (&Name, &Running)| {
            Ok((name.to_string(), session.describe(&self.checked.options, &devices)?))
        };
        let sessions: BTreeMap<_, _> = self.sessions.iter().map(describe).collect::<Result<_>>()?;
        Ok(Status {
            pid: std::process::id(),
            healthy: sessions.values().all(|session| session.problems.is_empty()),
            sessions,
            warnings: self.checked.warnings.iter().map(Problem::to_string).collect(),
        })
    }

    fn reload(&mut self) -> Result<Vec<String>> {
        let prepare = || {
            let (checked, devices) = (Checked::<Tap>::read(&self.config)?, Devices::read()?);
            let tap = &checked.options;
            let danger = |(name, session)| route::danger(tap, name, session, &devices);
            match &Vec::from_iter(tap.sessions.iter().filter_map(danger))[..] {
                [] => load(tap, &self.folder, &self.sessions).map(|sessions| (checked, sessions)),
                dangers => Err(vpnguard_options::refusal(dangers)),
            }
        };
        let refusal = match prepare() {
            Ok(prepared) => {
                (self.checked, self.sessions) = prepared;
                return self.install();
            }
            Err(error) => lifecycle::refused(error),
        };
        // The gateway may have taken the new file, and the old sessions must keep off its WAN.
        if let Ok(Ok(Some(site))) = File::read(&self.config).as_ref().map(Site::of) {
            self.checked.options.site = Some(site);
            self.follow_links()?;
        }
        Err(refusal)
    }

    fn tick(&mut self, second: u64) -> Result<()> {
        for frame in self.findings.due(second) {
            let mut told =
                self.sessions.iter().filter(|(name, _)| self.checked.options.sessions[*name].findings);
            told.try_for_each(|(_, session)| session.send(frame))?;
        }
        Ok(())
    }

    fn follow_links(&mut self) -> Result<()> {
        let mut devices = Devices::read()?;
        // One that fails stops no other.
        let results = Vec::from_iter(
            self.sessions.values_mut().map(|session| session.converge(&self.checked.options, &mut devices)),
        );
        keep_only(&self.folder, &self.checked.options, &devices)?;
        results.into_iter().collect()
    }
}
