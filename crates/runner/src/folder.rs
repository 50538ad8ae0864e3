//! The files of a work folder. All of them lie in one subfolder that no other user can enter.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    hash::{BuildHasher, RandomState},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

pub(crate) const SOCKET: &str = "keeper.sock";
const LOCK: &str = "agent.lock";

/// An open work folder, which no other agent has.
pub struct WorkFolder {
    private: Private,
    epoch: String,
    _lock: File,
}

impl WorkFolder {
    /// Makes the folder if need be.
    pub fn open(work_dir: &Path) -> io::Result<Self> {
        let private = Private::open(work_dir)?;
        let lock = private.lock(LOCK)?.ok_or_else(|| io::Error::other("another agent is using it"))?;
        let known = private.recall("id").filter(|_| private.path("journal").exists());
        let mut folder = Self { private, epoch: String::new(), _lock: lock };
        match known {
            Some(id) => folder.epoch = epoch(&id)?,
            None => folder.begin_epoch()?,
        }
        Ok(folder)
    }

    /// For when records are about to be dropped that may still be asked for.
    pub fn begin_epoch(&mut self) -> io::Result<()> {
        let id = format!("{:016x}", RandomState::new().hash_one(std::process::id()));
        self.remember("id", &id)?;
        self.epoch = epoch(&id)?;
        Ok(())
    }

    /// Changes whenever the record of a task that was started may have been lost.
    pub fn epoch(&self) -> &str {
        &self.epoch
    }

    /// Whether its files are gone, as after `git clean`. A running keeper then keeps no output.
    pub fn is_removed(&self) -> bool {
        fs::exists(self.path(LOCK)).is_ok_and(|exists| !exists)
    }

    /// A short text that the agent keeps across restarts.
    pub fn recall(&self, name: &str) -> Option<String> {
        self.private.recall(name)
    }

    pub fn remember(&self, name: &str, text: &str) -> io::Result<()> {
        self.private.remember(name, text)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.private.path(name)
    }
}

/// Records are not synced, so those of an earlier boot may have gaps.
fn epoch(folder_id: &str) -> io::Result<String> {
    Ok(format!("{folder_id}/{}", boot_id()?))
}

pub(crate) fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

/// The subfolder, held open. Whoever may rename what is above it cannot lead a later access elsewhere.
pub(crate) struct Private(File);

impl Private {
    pub fn open(work_dir: &Path) -> io::Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(io::Error::other("jobs run only on Linux"));
        }
        fs::create_dir_all(work_dir)?;
        let path = work_dir.join("keeper");
        DirBuilder::new().mode(0o700).recursive(true).create(&path)?;
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(&path);
        let folder = folder.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        let found = folder.metadata()?;
        if found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("{} belongs to another user", path.display())));
        }
        if found.mode() & 0o077 != 0 {
            folder.set_permissions(fs::Permissions::from_mode(0o700))?;
        }
        Ok(Self(folder))
    }

    /// It is also short, as a socket's path must be.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }

    /// `None` if another process has it.
    pub fn lock(&self, name: &str) -> io::Result<Option<File>> {
        let file = File::options().create(true).append(true).open(self.path(name))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn recall(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok().filter(|text| !text.is_empty())
    }

    fn remember(&self, name: &str, text: &str) -> io::Result<()> {
        let next = self.path(&format!("{name}.next"));
        fs::write(&next, text).and_then(|()| fs::rename(next, self.path(name)))
    }
}
