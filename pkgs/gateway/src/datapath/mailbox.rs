//! Commands for a thread that sleeps in `poll`.

use std::{os::fd::AsFd, os::fd::BorrowedFd, sync::Arc};
use vpnguard_sys::wait::Waker;

pub struct Outbox<T>(flume::Sender<T>, Arc<Waker>);
pub struct Inbox<T>(flume::Receiver<T>, Arc<Waker>);

pub fn mailbox<T>() -> std::io::Result<(Outbox<T>, Inbox<T>)> {
    let ((sender, receiver), waker) = (flume::unbounded(), Arc::new(Waker::new()?));
    Ok((Outbox(sender, waker.clone()), Inbox(receiver, waker)))
}

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> Outbox<T> {
    pub fn send(&self, command: T) {
        // The reader lives as long as the process.
        let _ = self.0.send(command);
        self.1.wake();
    }
}

impl<T> Inbox<T> {
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }

    /// `rang` is whether `fd` was readable.
    pub fn take(&self, rang: bool) -> flume::TryIter<'_, T> {
        if rang {
            self.1.reset();
        }
        self.0.try_iter()
    }
}
