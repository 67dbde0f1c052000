//! Writes a file so that readers, and the next start after a crash, see all of it or none of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// A temporary file beside its destination. Dropping it leaves the destination as it was.
pub struct AtomicFile {
    temporary: NamedTempFile,
    destination: PathBuf,
}

impl AtomicFile {
    /// Begins a file that only its owner can read. Creates the destination's folder if it is missing.
    pub fn begin(destination: &Path) -> io::Result<Self> {
        Self::begin_with(destination, |folder| NamedTempFile::new_in(folder))
    }

    /// Like [`Self::begin`], but the file has the permissions that any new file gets.
    pub fn begin_with_default_permissions(destination: &Path) -> io::Result<Self> {
        Self::begin_with(destination, |folder| {
            tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
        })
    }

    fn begin_with(
        destination: &Path,
        create_in: fn(&Path) -> io::Result<NamedTempFile>,
    ) -> io::Result<Self> {
        let destination = std::path::absolute(destination)?;
        let folder = destination.parent().unwrap_or(&destination);
        fs::create_dir_all(folder)?;
        Ok(Self { temporary: create_in(folder)?, destination })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Flushes the file, and renames it over the destination.
    pub fn replace(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.temporary.persist(&self.destination)?;
        flush_folder_of(&self.destination)
    }

    /// Like [`Self::replace`], but a loss of power may undo it, or leave the file empty.
    pub fn replace_unflushed(self) -> io::Result<()> {
        Ok(self.temporary.persist(&self.destination).map(drop)?)
    }

    /// Like [`Self::replace`], but fails with `AlreadyExists` if the destination exists.
    pub fn create_new(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.temporary.persist_noclobber(&self.destination)?;
        flush_folder_of(&self.destination)
    }
}

pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let new = AtomicFile::begin(path)?;
    new.file().write_all(bytes)?;
    new.replace()
}

/// A rename survives a loss of power only once its folder is flushed. Windows cannot open a folder.
fn flush_folder_of(path: &Path) -> io::Result<()> {
    path.parent().filter(|_| cfg!(unix)).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
