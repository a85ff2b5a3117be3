//! A compose file that is given a tenant by an override easily leaves a service out. Such a service is refused.
//!
//! Only its labels mark a service. podman does not pass them to a runtime, and `podman inspect` would wait
//! for the start that waits for us. So they are read from podman's database.

use super::{hook, hook::MAX_JSON, oci::PODMANS};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::HashMap, fs, os::unix::process::parent_id, path::Path, path::PathBuf};
use vpnguard_options::read;
use vpnguard_service::tool;

/// compose puts its project's and service's names on the images that it builds too, but not this.
const MARK: &str = "com.docker.compose.project.working_dir";
/// An annotation, since a container takes over the labels of its image.
const WAIVER: (&str, &str) = ("vpnguard.tenant", "none");

#[derive(Deserialize)]
struct Record {
    name: String,
    #[serde(default)]
    labels: HashMap<String, String>,
    /// Whether podman makes it a network. With a user namespace, config.json does not show that.
    #[serde(rename = "createNetNS")]
    is_networked: bool,
}

/// The one that the calling podman has open, since several settings move it.
fn database() -> Result<PathBuf> {
    let files = fs::read_dir(format!("/proc/{}/fd", parent_id()))?.flatten();
    files.filter_map(|file| fs::read_link(file.path()).ok()).find(|path| path.ends_with("db.sql")).context(
        "podman has no SQLite database to tell whether it is a compose service; run `podman system migrate --migrate-db`",
    )
}

fn record(id: &str) -> Result<Record> {
    ensure!(id.bytes().all(|digit| digit.is_ascii_hexdigit()), "its id is not one of podman's");
    // As long as podman itself waits for a writer.
    let script = format!(".timeout 100000\nSELECT JSON FROM ContainerConfig WHERE ID = '{id}';");
    let options = ["-init", "/dev/null", "-readonly", &database()?.display().to_string()];
    let found = tool::run("sqlite3", &options, &script)?;
    hook::read_json(Ok(found), "podman's record of it")
}

/// For a container that crun has made, and is about to start.
pub fn check(id: &str, pid: u32, bundle: &Path) -> Result<()> {
    // The hook has judged these.
    if hook::is_in_empty_namespace(pid)? || hook::shares(pid, "net")? {
        return Ok(());
    }
    let config: Value =
        hook::read_json(read::regular_file(&bundle.join("config.json"), MAX_JSON), "its config.json")?;
    let has = |(name, value): (&str, &str)| config["annotations"][name] == value;
    // The steps of `podman build` come this way too, and are not podman's containers.
    if !has(PODMANS) || has(WAIVER) {
        return Ok(());
    }
    let Record { name, labels, is_networked } = record(id)?;
    let mut namespaces = config["linux"]["namespaces"].as_array().into_iter().flatten();
    let is_offline = !is_networked && namespaces.any(|one| *one == json!({"type": "network"}));
    if !labels.contains_key(MARK) || is_offline {
        return Ok(());
    }
    bail!(
        "{name} is a compose service in no tenant; in compose.override.yaml, give its network (`default`, if it names none) \
         `driver: vpnguard` and a tenant, or give the service the annotation `{}: {}` to do without one; \
         then take the project down, and remove its old network with `podman network rm`",
        WAIVER.0,
        WAIVER.1
    )
}
