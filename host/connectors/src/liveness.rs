//! Tells which processes of a home (Purser's data directory) are alive. A process keeps a file locked, and
//! the operating system releases the lock however the process ends. A worker id is a process's name.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::WorkerId;

use crate::folders::paths_in;

/// A younger file is never removed, because its process may be about to lock it.
const MIN_AGE_TO_REMOVE: Duration = Duration::from_mins(1);

pub(crate) struct Liveness {
    folder: PathBuf,
    /// This process's locked file, once it has been marked alive.
    lock: Mutex<Option<File>>,
}

impl Liveness {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, lock: Mutex::default() }
    }

    /// The first call locks this process's file, and removes the files of processes that have ended.
    pub(crate) fn mark_alive(&self, worker: &WorkerId) -> io::Result<()> {
        let mut lock = self.lock.lock();
        if lock.is_some() {
            return Ok(());
        }
        fs::create_dir_all(&self.folder)?;
        for path in paths_in(&self.folder) {
            if is_old(&path) && !is_locked(&path) {
                fs::remove_file(path).ok();
            }
        }
        let file = File::create(self.path(worker))?;
        file.lock()?;
        *lock = Some(file);
        Ok(())
    }

    pub(crate) fn mark_ended(&self) {
        *self.lock.lock() = None;
    }

    pub(crate) fn is_alive(&self, worker: &WorkerId) -> bool {
        is_locked(&self.path(worker))
    }

    fn path(&self, worker: &WorkerId) -> PathBuf {
        self.folder.join(format!("{worker}.lock"))
    }
}

/// The test takes a shared lock, so that two processes which test at once do not see each other's.
fn is_locked(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn is_old(path: &Path) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MIN_AGE_TO_REMOVE))
}
