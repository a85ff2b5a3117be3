//! Arguments that several commands share.

use crate::part::Part;
use std::path::PathBuf;

pub const RUNTIME_DIR: &str = "/run/vpnguard";
pub const BPF_DIR: &str = "/sys/fs/bpf/vpnguard";

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The services.vpnguard tree, as JSON
    #[arg(
        long = "config",
        value_name = "FILE",
        env = "VPNGUARD_CONFIG",
        default_value = "/etc/vpnguard/config.json"
    )]
    pub file: PathBuf,
}

#[derive(clap::Args)]
pub struct RuntimeDir {
    /// Where the daemons keep their sockets
    #[arg(
        long = "runtime-dir",
        value_name = "DIR",
        env = "VPNGUARD_RUNTIME_DIR",
        default_value = RUNTIME_DIR,
        global = true
    )]
    pub dir: PathBuf,
}

#[derive(clap::Args)]
pub struct BpfDir {
    /// Where eBPF links and maps are pinned, on a bpf filesystem
    #[arg(
        long = "bpf-dir",
        value_name = "DIR",
        env = "VPNGUARD_BPF_DIR",
        default_value = BPF_DIR
    )]
    pub pins: PathBuf,
}

impl BpfDir {
    pub fn of(&self, part: Part) -> PathBuf {
        part.folder(&self.pins)
    }
}
