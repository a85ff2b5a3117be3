//! `vpnguard status`.

use crate::parts;
use anyhow::Result;
use serde_json::{Value, json};
use std::path::Path;
use vpnguard_service::{log, socket, socket::NotRunning};

pub fn run(runtime: &Path, json: bool) -> Result<String> {
    let (mut all, mut texts, mut errors) =
        (json!({ "version": env!("CARGO_PKG_VERSION") }), Vec::new(), Vec::new());
    for entry in parts::ALL {
        let answer =
            socket::status(runtime, entry.part).and_then(|status| Ok(((entry.show)(&status)?, status)));
        all[entry.part.name] = match answer {
            Ok((text, status)) => {
                texts.push(text);
                status
            }
            Err(error) => {
                // A part that has run here before is the one to name.
                errors.insert(if entry.part.folder(runtime).exists() { 0 } else { errors.len() }, error);
                Value::Null
            }
        };
    }
    if let Some(version) = all["gateway"].as_object_mut().and_then(|gateway| gateway.remove("version")) {
        all["version"] = version;
    }
    // One part that hangs must not hide the others.
    let (mut absent, mut faults): (Vec<_>, Vec<_>) =
        errors.into_iter().partition(|error| error.is::<NotRunning>());
    if texts.is_empty() {
        return Err(if faults.is_empty() {
            absent.remove(0).context("no part is running")
        } else {
            faults.remove(0)
        });
    }
    faults.iter().for_each(|fault| log!("error: {fault:#}"));
    Ok(if json { format!("{all:#}\n") } else { texts.join("\n") })
}
