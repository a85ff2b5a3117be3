//! Keeping keys out of freed memory, swap and core dumps.

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::{alloc::GlobalAlloc, alloc::Layout, alloc::System, io};

/// Wipes whatever is freed. Libraries keep expanded keys in types that cannot wipe themselves.
pub struct Wiping;

// SAFETY: the system's allocator does the work, and a block is written only while it is still ours.
unsafe impl GlobalAlloc for Wiping {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block has this layout.
        unsafe {
            libc::explicit_bzero(block.cast(), layout.size());
            System.dealloc(block, layout);
        }
    }
}

/// Keeps keys out of core dumps, and away from other processes of the same user.
pub fn hide() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Large buffers get pages of their own, which take no memory until they are used. A hub has some for each peer.
pub fn map_large_blocks() {
    // SAFETY: it takes no pointer.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10) };
}

/// No page that has been used is swapped out, so no key reaches a disk and no pacer waits for one.
pub fn lock() -> io::Result<()> {
    Ok(mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?)
}
