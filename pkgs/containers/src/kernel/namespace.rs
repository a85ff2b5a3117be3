//! The empty network namespace that all containers start in.

use anyhow::{Context, Result};
use std::{fs, os::unix::fs::MetadataExt};
use vpnguard_service::tool;

pub const PATH: &str = "/run/netns/vpnguard";
const NSFS_MAGIC: u32 = 0x6e73_6673;

/// `None` if there is no namespace at its path.
pub fn inode() -> Option<u64> {
    // The DaemonSet's pod has a /run of its own.
    [PATH.to_string(), format!("/proc/1/root{PATH}")].iter().find_map(|path| {
        rustix::fs::statfs(path).ok().filter(|found| found.f_type as u32 == NSFS_MAGIC)?;
        Some(fs::metadata(path).ok()?.ino())
    })
}

pub fn ensure() -> Result<()> {
    if inode().is_none() {
        tool::run("ip", &["netns", "add", "vpnguard"], "").with_context(|| {
            format!("there is no {PATH}, so no container can start; run `ip netns add vpnguard`")
        })?;
    }
    Ok(())
}

/// Of the namespace that this process is in.
pub fn has_addresses(pid: u32) -> bool {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/net/{file}")).unwrap_or_default();
    read("fib_trie").contains("LOCAL") || !read("if_inet6").is_empty()
}
