//! Mounting into a container, by descriptors, so that no path is looked up twice.

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::move_into_link_name_space;
use rustix::{mount::MoveMountFlags, mount::move_mount, thread::LinkNameSpaceType};
use std::{fs::File, os::fd::AsFd, os::fd::OwnedFd, path::Path};

/// A detached mount, and the path that it is to cover.
pub type Mount = (OwnedFd, String);

/// The process must have one thread. It comes back to its own mount namespace.
pub fn furnish(pid: u32, root: &Path, mounts: Vec<Mount>) -> Result<()> {
    let own = File::open("/proc/self/ns/mnt")?;
    let mounted = mount_inside(pid, root, mounts);
    move_into_link_name_space(own.as_fd(), Some(LinkNameSpaceType::Mount))?;
    mounted
}

fn mount_inside(pid: u32, root: &Path, mounts: Vec<Mount>) -> Result<()> {
    move_into_link_name_space(
        File::open(format!("/proc/{pid}/ns/mnt"))?.as_fd(),
        Some(LinkNameSpaceType::Mount),
    )?;
    let root = File::open(root).with_context(|| format!("cannot find its root, {}", root.display()))?;
    // Whatever the image's links say, a path stays below its root.
    let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    for (tree, path) in mounts {
        let open =
            |flags, mode| openat2(&root, &path, OFlags::CLOEXEC | flags, Mode::from_raw_mode(mode), inside);
        let target = match open(OFlags::PATH, 0) {
            // With no /proc or /sys there is nothing to cover, and a read-only image may have no /etc.
            Err(rustix::io::Errno::NOENT) => {
                match path.starts_with("/etc/").then(|| open(OFlags::CREATE | OFlags::EXCL, 0o644)) {
                    Some(Ok(made)) => Ok(made),
                    _ => continue,
                }
            }
            found => found,
        };
        target
            .and_then(|target| move_mount(&tree, "", target, "", by_descriptor))
            .with_context(|| format!("cannot mount over {path}"))?;
    }
    Ok(())
}
