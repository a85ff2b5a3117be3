//! The trial of a NixOS switch, and `vpnguard confirm`. modules/gateway/trial.sh knows the way back.

use super::reload::Loaded;
use super::trial::{Docket, Record, SETTLE, Verdict};
use crate::{PART, status::Change, status::Request, status::Status};
use anyhow::{Result, bail};
use std::{path::Path, path::PathBuf, thread, time::Duration};
use vpnguard_service::{arguments::RuntimeDir, socket};
use vpnguard_sys::now;

const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct TrialDir {
    /// Where the trial of a NixOS switch is recorded
    #[arg(
        long = "trial-dir",
        value_name = "DIR",
        env = "VPNGUARD_TRIAL_DIR",
        default_value = "/var/lib/vpnguard-trial"
    )]
    pub folder: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Step {
    /// Note the tunnels that are up, before a switch to this configuration
    Begin { config: PathBuf },
    /// Wait for the verdict. Print why the switch must be undone, or nothing
    Watch,
    /// Note that the system before it is running again
    Close,
}

pub fn run(step: Step, folder: &Path, runtime: &Path) -> Result<String> {
    let (docket, status) = (Docket::new(folder), || socket::status::<Status>(runtime, PART).ok());
    match step {
        Step::Begin { config } => {
            let (new, before) = (Loaded::read(&config)?, socket::status(runtime, PART).unwrap_or_default());
            let record = Record::new(&new.checked.options, &new.digest, &before, docket.read().as_ref());
            let (lacks, timeout) = (record.status(now()).lacks(), new.checked.options.rollback.timeout);
            docket.change(|old| *old = Some(record))?;
            Ok(format!("vpnguard: this switch is undone after {timeout}, unless {lacks} by then\n"))
        }
        Step::Watch => {
            docket.change(|record| {
                record.iter_mut().filter(|one| one.is_pending()).for_each(|one| one.start(now()))
            })?;
            loop {
                match docket.judge(status().as_ref(), now())? {
                    Some(Verdict::Pending) => thread::sleep(PAUSE),
                    _ => {
                        return Ok(docket
                            .read()
                            .filter(Record::is_busy)
                            .and_then(|one| one.undone)
                            .unwrap_or_default());
                    }
                }
            }
        }
        Step::Close => docket.change(|record| {
            record.take_if(|one| one.is_pending());
            record.iter_mut().for_each(Record::close);
            String::new()
        }),
    }
}

#[derive(clap::Args)]
pub struct Confirm {
    /// Keep it even if some tunnels have not returned
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    runtime: RuntimeDir,
    #[command(flatten)]
    trial: TrialDir,
}

/// Waits a little for the tunnels, since a change that has cut one off must not pass for kept.
pub fn confirm(Confirm { force, runtime, trial }: Confirm) -> Result<String> {
    let switch = Docket::new(&trial.folder);
    let is_switch = switch.read().is_some_and(|record| record.is_pending());
    let look = || match is_switch {
        true => Ok(switch.read().map(|record| record.status(now()))),
        false => socket::status::<Status>(&runtime.dir, PART).map(|status| status.change),
    };
    if look()?.is_none() {
        return Ok("no change is on trial\n".into());
    }
    match is_switch {
        true => switch.confirm(force)?,
        false => socket::ask(&runtime.dir, PART, &Request::Confirm(force))?,
    }
    let patience = now() + 6 * SETTLE;
    loop {
        match look()? {
            None => return Ok("the change is kept\n".into()),
            Some(change @ Change { undone: Some(_), .. }) => bail!(change.text()),
            Some(change) if now() > patience => bail!("{}; to keep it anyway, add --force", change.text()),
            Some(_) => thread::sleep(PAUSE / 4),
        }
    }
}
