//! Waking when the kernel log grows, be it the device or a plain file.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::Path,
};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::{Interest, unix::AsyncFd};

pub(crate) struct KmsgWatcher {
    descriptor: AsyncFd<OwnedFd>,
    is_inotify: bool,
}

impl KmsgWatcher {
    pub(crate) fn on(log: &Path) -> io::Result<Self> {
        let is_inotify = log.metadata()?.is_file();
        let descriptor = if is_inotify {
            // Its folder, since the file can be replaced.
            let watch = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            watch.add_watch(
                log.parent().unwrap_or(log),
                AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_MOVED_TO,
            )?;
            watch.into()
        } else {
            File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(log)?.into()
        };
        #[allow(unsafe_code)]
        // SAFETY: an OwnedFd is open, and the same, until the AsyncFd drops it.
        let descriptor =
            unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self { descriptor, is_inotify })
    }

    /// The device is never read here: its readiness is edge-triggered, so each record rings anew.
    pub(crate) async fn rings(&self) -> io::Result<()> {
        self.descriptor.readable().await?.clear_ready();
        while self.is_inotify
            && nix::unistd::read(self.descriptor.get_ref(), &mut [0; 4096]).is_ok()
        {}
        Ok(())
    }
}
