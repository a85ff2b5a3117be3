//! A compose file that is given a tenant by an override easily leaves a service out. Such a service is refused.
//!
//! Only its labels mark a service. podman does not pass them to a runtime, and `podman inspect` would wait
//! for the start that waits for us. So they are read from podman's database.

use super::oci::{Spec, State};
use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, de::IgnoredAny};
use std::{collections::BTreeMap, os::unix::ffi::OsStrExt};
use vpnguard_service::tool;

/// compose puts its project's and service's names on the images that it builds too, but not this.
const MARK: &str = "com.docker.compose.project.working_dir";
/// An annotation, since a container takes over the labels of its image.
const WAIVER: &str = "vpnguard.tenant";

#[derive(Deserialize)]
struct Record {
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default, rename = "newNetworks")]
    networks: BTreeMap<String, IgnoredAny>,
    /// Whether podman makes it a network. With a user namespace, config.json does not show that.
    #[serde(rename = "createNetNS")]
    is_networked: bool,
}

fn record(State { id, bundle, .. }: &State) -> Result<Record> {
    ensure!(id.bytes().all(|digit| digit.is_ascii_hexdigit()), "its id is not one of podman's");
    // A bundle is STORE/DRIVER-containers/ID/userdata.
    let file = bundle.ancestors().nth(3).context("its bundle is not in podman's store")?.join("db.sql");
    ensure!(
        file.exists(),
        "there is no {}; convert a BoltDB database with podman 5.8's `podman system migrate --migrate-db`, \
         or link the one in podman's static_dir there",
        file.display()
    );
    // By its plain name, sqlite3 3.53 takes a locked *.sql for a script. Read-only, it could not undo a torn write.
    let uri = format!("file:{}?mode=rw", percent_encode(file.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    // As long as podman itself waits for a writer.
    let script = format!(".timeout 100000\nSELECT JSON FROM ContainerConfig WHERE ID = '{id}';");
    let found = tool::run("sqlite3", &["-init", "/dev/null", &uri], &script)?;
    serde_json::from_str(&found).with_context(|| format!("{} has no record of it", file.display()))
}

/// For a container of podman's in no tenant, with a network namespace other than the host's.
pub fn check(state: &State, spec: &Spec) -> Result<()> {
    let waiver = state.annotation(WAIVER);
    if waiver == Some("none") {
        return Ok(());
    }
    if let Some(value) = waiver {
        bail!("{WAIVER}={value:.200?}: the only value is none; put it on a tenant's network instead");
    }
    let Record { name, labels, networks, is_networked } = record(state).with_context(|| {
        format!("it lacks the annotation {WAIVER}=none, and only podman's database tells whether it is a compose service")
    })?;
    if !labels.contains_key(MARK) || !is_networked && spec.has_new_network() {
        return Ok(());
    }
    let remedy = match networks.keys().find(|network| *network != "podman") {
        Some(network) => {
            format!("give its network {network} `driver: vpnguard` and `driver_opts: {{tenant: TENANT}}`")
        }
        None => "name a tenant's network in its `networks`, and take out any `network_mode`".into(),
    };
    bail!(
        "{name} is a compose service in no tenant; take the project down and {remedy}, \
         or give the service the annotation {WAIVER}=none to do without one"
    )
}
