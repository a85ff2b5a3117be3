//! Mounting into another process's namespace, by descriptors, so that no path is looked up twice.

use crate::checked;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{ffi::CString, io, os::unix::ffi::OsStrExt, path::Path};

/// A bind mount that is not yet anywhere.
pub struct Tree(OwnedFd);

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// # Safety
/// `result` is that of a call which returns a new descriptor.
unsafe fn owned(result: libc::c_long) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(checked(result)? as _) })
}

impl Tree {
    pub fn of(path: &Path, writable: bool) -> io::Result<Self> {
        let (path, flags) = (c_path(path)?, libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC);
        let inert = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC;
        let attributes = libc::mount_attr {
            attr_set: inert | if writable { 0 } else { libc::MOUNT_ATTR_RDONLY },
            attr_clr: 0,
            propagation: libc::MS_PRIVATE,
            userns_fd: 0,
        };
        // SAFETY: the strings and the attributes are live, and the size is theirs.
        unsafe {
            let tree = owned(libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags))?;
            let (here, size) = (c"".as_ptr(), size_of_val(&attributes));
            checked(libc::syscall(
                libc::SYS_mount_setattr,
                tree.as_raw_fd(),
                here,
                libc::AT_EMPTY_PATH,
                &raw const attributes,
                size,
            ))?;
            Ok(Self(tree))
        }
    }

    pub fn mount_on(self, target: BorrowedFd) -> io::Result<()> {
        let (here, flags) = (c"".as_ptr(), libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH);
        // SAFETY: the string is static.
        checked(unsafe {
            libc::syscall(libc::SYS_move_mount, self.0.as_raw_fd(), here, target.as_raw_fd(), here, flags)
        })
        .map(drop)
    }
}

/// Finds a path as if `root` were the root, whatever its links say. With `create`, makes a file there.
pub fn find_below(root: BorrowedFd, path: &Path, create: bool) -> io::Result<OwnedFd> {
    let path = c_path(path)?;
    // SAFETY: zeroes are a valid open_how. It and the string are live, and the size is its own.
    unsafe {
        let mut how: libc::open_how = std::mem::zeroed();
        how.flags = (libc::O_CLOEXEC | if create { libc::O_CREAT | libc::O_EXCL } else { libc::O_PATH }) as _;
        how.mode = if create { 0o644 } else { 0 };
        how.resolve = libc::RESOLVE_IN_ROOT | libc::RESOLVE_NO_MAGICLINKS;
        owned(libc::syscall(
            libc::SYS_openat2,
            root.as_raw_fd(),
            path.as_ptr(),
            &raw const how,
            size_of_val(&how),
        ))
    }
}

/// The process must have one thread.
pub fn enter_namespace(mounts: BorrowedFd) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::setns(mounts.as_raw_fd(), libc::CLONE_NEWNS) }).map(drop)
}
