//! Mounting and unmounting. Nothing here follows a link at a target, or removes anything but an empty folder.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    path::Path,
};

use nix::{
    errno::Errno,
    libc,
    mount::{MntFlags, MsFlags, mount, umount2},
};

/// A small folder that only we can write to. Its `source` shows in the mount table.
pub(super) fn mount_folder(source: &str, target: &Path) -> io::Result<()> {
    create_folder(target)?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    Ok(mount(Some(source), target, Some("tmpfs"), flags, Some("size=64k,mode=0755"))?)
}

fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
    })
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_NOFOLLOW | libc::O_DIRECTORY)
        .open(path)
}

/// The mount gets its flags before it is attached: a remount afterwards would not reach the pod's copy.
pub(super) fn bind(source: &Path, target: &Path, read_only: bool) -> io::Result<()> {
    let tree = detached_copy(&open_folder(source)?, read_only)?;
    create_folder(target)?;
    open_folder(target)
        .and_then(|folder| attach(&tree, &folder))
        .inspect_err(|_| drop(fs::remove_dir(target)))
}

#[allow(unsafe_code, reason = "nix has no wrappers for the new mount calls")]
fn detached_copy(source: &File, read_only: bool) -> io::Result<OwnedFd> {
    let flags =
        libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_EMPTY_PATH.cast_unsigned();
    // SAFETY: the descriptor is open, and the path is a C string.
    let copy = Errno::result(unsafe {
        libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags)
    })?;
    let copy = copy.try_into().map_err(io::Error::other)?;
    // SAFETY: the call has just returned this descriptor, and nothing else owns it.
    let tree = unsafe { OwnedFd::from_raw_fd(copy) };
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_NOSUID
            | libc::MOUNT_ATTR_NODEV
            | if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 },
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    // SAFETY: as above, and the size is that of the structure, which outlives the call.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(tree)
}

#[allow(unsafe_code, reason = "nix has no wrappers for the new mount calls")]
fn attach(tree: &OwnedFd, target: &File) -> io::Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both descriptors are open, and both paths are C strings.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree.as_raw_fd(),
            c"".as_ptr(),
            target.as_raw_fd(),
            c"".as_ptr(),
            flags,
        )
    })?;
    Ok(())
}

/// Never lazily: that would hide the mount while writes to it go on.
pub(super) fn unmount(target: &Path) -> io::Result<()> {
    match umount2(target, MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => {}
        Err(error) => return Err(error.into()),
    }
    fs::remove_dir(target)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
