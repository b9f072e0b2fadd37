//! The state folder, which one process has to itself.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};
use tracing::error;

const REMEDY: &str = "set --state-dir to a folder that this user may write (`chown` it, or in Kubernetes set \
    the pod's `fsGroup`), or to `none` to keep nothing";

#[derive(Debug, thiserror::Error)]
pub enum StateFolderError {
    #[error("--state-dir {} is a file, and must be a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("--state-dir {} is in use by another process; each needs its own", .0.display())]
    InUse(PathBuf),
    #[error("cannot write in --state-dir {}: {cause}; {REMEDY}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("this user has no home folder, and XDG_STATE_HOME is not set; {REMEDY}")]
    NoHome,
}

pub struct StateFolder {
    path: PathBuf,
}

impl StateFolder {
    /// Makes the folder if it is missing, and locks it until the process ends.
    ///
    /// One that cannot be written is an error only while it is empty. What it holds is better read than lost.
    pub fn open(path: &Path) -> Result<Self, StateFolderError> {
        if path.is_file() {
            return Err(StateFolderError::NotAFolder(path.to_owned()));
        }
        let unwritable = |cause| StateFolderError::Unwritable { path: path.to_owned(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unwritable)?;
        let lock = File::open(path).map_err(unwritable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(StateFolderError::InUse(path.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(unwritable(cause)),
        }
        if let Err(cause) = access(path, Access::WRITE_OK) {
            if !has_files(path) {
                return Err(unwritable(cause.into()));
            }
            error!(
                folder = %path.display(),
                %cause,
                remedy = REMEDY,
                "the state folder cannot be written; its files are read, and limits are enforced"
            );
        }
        // The kernel lets go of the lock when the process ends, however it does.
        std::mem::forget(lock);
        Ok(Self { path: path.to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// A new volume is not quite empty: it has a folder `lost+found`.
fn has_files(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|entries| entries.flatten().any(|entry| entry.path().is_file()))
}
