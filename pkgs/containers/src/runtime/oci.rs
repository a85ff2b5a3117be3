//! What an OCI runtime tells its hooks, and whether such a container can be isolated.

use crate::values::{EtcFile, Label};
use serde::Deserialize;
use std::{collections::HashMap, path::PathBuf};
use vpnguard_options::Text;

pub const ANNOTATION: &str = "vpnguard.container";
/// Runtimes set these unasked. The container host has options for them.
pub const DEFAULT_SYSCTLS: [&str; 2] = ["net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range"];
/// In the host's user namespace, each reaches past the hooks or can remove them.
const FORBIDDEN: [&str; 8] = [
    "CAP_NET_ADMIN",
    "CAP_NET_RAW",
    "CAP_SYS_ADMIN",
    "CAP_SYS_MODULE",
    "CAP_SYS_RAWIO",
    "CAP_BPF",
    "CAP_PERFMON",
    "CAP_DAC_READ_SEARCH",
];

#[derive(Deserialize)]
pub struct State {
    pub id: String,
    pub status: String,
    #[serde(default)]
    pub pid: u32,
    #[serde(default)]
    pub bundle: PathBuf,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub hostname: String,
    pub root: Root,
    process: Process,
    mounts: Vec<Mount>,
    linux: Linux,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Linux {
    sysctl: Option<HashMap<String, String>>,
    namespaces: Vec<Namespace>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespace {
    #[serde(rename = "type")]
    kind: String,
    path: String,
}

#[derive(Default, Deserialize)]
pub struct Root {
    pub path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    capabilities: HashMap<String, Option<Vec<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mount {
    #[serde(rename = "type")]
    kind: String,
    options: Option<Vec<String>>,
    source: PathBuf,
    destination: PathBuf,
}

/// Which namespaces are the host's.
#[derive(Clone, Copy, Default)]
pub struct Shared {
    pub mounts: bool,
    pub pids: bool,
    pub users: bool,
    pub cgroups: bool,
}

impl State {
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(name).map(String::as_str)
    }

    pub fn is_podmans(&self) -> bool {
        self.annotation("io.container.manager") == Some("libpod")
    }

    /// The tenant and the name, if it has the annotation.
    pub fn identity(&self) -> Result<Option<(Label, Label)>, String> {
        let Some(value) = self.annotation(ANNOTATION) else { return Ok(None) };
        let short_id = String::from_iter(self.id.chars().filter(char::is_ascii_alphanumeric).take(12));
        let (tenant, name) = value.split_once('/').unwrap_or((value, &short_id));
        let label = |text: &str| Label::parse(&text.trim().to_ascii_lowercase());
        let remedy =
            || format!("{ANNOTATION}={value:.200?}: write TENANT or TENANT/NAME, each {}", Label::EXPECTED);
        label(tenant).zip(label(name)).map(Some).ok_or_else(remedy)
    }
}

/// They would be set in the empty namespace, where the container has no socket.
pub fn check_sysctls<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let is_network = |name: &&String| name.starts_with("net.") || name.starts_with("net/");
    match names.find(|name| is_network(name) && !DEFAULT_SYSCTLS.contains(&name.as_str())) {
        Some(name) => Err(format!("the sysctl {name:?} can only be set for the whole host; remove it")),
        None => Ok(()),
    }
}

impl Spec {
    /// Whether the runtime makes it a network namespace, which has only a loopback.
    pub fn has_new_network(&self) -> bool {
        self.linux.namespaces.iter().any(|one| one.kind == "network" && one.path.is_empty())
    }

    /// The process whose network it joins.
    pub fn joins(&self) -> Option<u32> {
        let network = self.linux.namespaces.iter().find(|one| one.kind == "network")?;
        network.path.strip_prefix("/proc/")?.strip_suffix("/ns/net")?.parse().ok()
    }

    /// The file that podman has made for it in /etc. There is none if the user has their own there.
    pub fn podmans(&self, file: EtcFile) -> Option<&PathBuf> {
        let mount = self.mounts.iter().rfind(|mount| mount.destination == format!("/etc/{file}"))?;
        mount.source.ends_with(format!("userdata/{file}")).then_some(&mount.source)
    }

    pub fn check(&self, shared: Shared) -> Result<(), String> {
        check_sysctls(self.linux.sysctl.iter().flat_map(HashMap::keys))?;
        let sets = || self.process.capabilities.values().flatten().flatten();
        let held = FORBIDDEN.into_iter().filter(|name| sets().any(|held| held.eq_ignore_ascii_case(name)));
        let held = Vec::from_iter(held.filter(|_| shared.users));
        let writes_cgroups = self.mounts.iter().any(|mount| {
            mount.kind.starts_with("cgroup") && !mount.options.iter().flatten().any(|option| option == "ro")
        });
        Err(if !held.is_empty() {
            format!(
                "it could undo its isolation with {}; drop them, or give it a user namespace",
                held.join(", ")
            )
        } else if shared.mounts {
            "it shares the host's mount namespace; give it its own".into()
        } else if shared.pids {
            "it could take sockets from the host's processes; give it its own PID namespace".into()
        } else if shared.cgroups && writes_cgroups {
            "it could change other containers' cgroups; give it a cgroup namespace, or mount the cgroups read-only".into()
        } else {
            return Ok(());
        })
    }
}
