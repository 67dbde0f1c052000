//! The high-water mark: a file that names the last journal (event log) record known to be flushed.
//! A journal that lacks that record has been rolled back.
//!
//! The file is overwritten in place and never flushed. A loss of power can only leave an earlier mark
//! or none, and neither causes a false alarm.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use parking_lot::Mutex;
use purser_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// Every mark is padded to this length, which is within one disk sector.
const FILE_BYTES: usize = 192;

/// The content of the mark's file, as JSON. The field names are a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HighWaterMark {
    pub(crate) number: u64,
    /// The record's HMAC, which tells it from another that gets the same number after a rollback.
    pub(crate) seal: Digest,
    pub(crate) at: Timestamp,
}

/// The open file of the mark, which all processes that use one data directory share.
pub(super) struct HighWaterMarkFile(Mutex<File>);

impl HighWaterMarkFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        Ok(Self(Mutex::new(file)))
    }

    /// Runs `work` while no other thread or process uses the file.
    pub(super) fn locked<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let file = self.0.lock();
        file.lock()?;
        let done = work(&file);
        file.unlock()?;
        done
    }

    pub(super) fn read(&self) -> io::Result<Option<HighWaterMark>> {
        self.locked(read)
    }

    /// Stores `new` in place of `checked`, the mark that was compared with the journal. If another
    /// process has replaced that mark meanwhile, the higher of the two is kept.
    pub(super) fn advance(
        &self,
        checked: Option<HighWaterMark>,
        new: HighWaterMark,
    ) -> io::Result<()> {
        self.locked(|mut file| {
            let stored = read(file)?;
            if stored != checked && stored.is_some_and(|stored| stored.number >= new.number) {
                return Ok(());
            }
            let mut bytes = serde_json::to_vec(&new)?;
            bytes.resize(FILE_BYTES - 1, b' ');
            bytes.push(b'\n');
            file.rewind()?;
            file.write_all(&bytes)
        })
    }
}

fn read(mut file: &File) -> io::Result<Option<HighWaterMark>> {
    let mut bytes = [0; FILE_BYTES];
    file.rewind()?;
    match file.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        filled => filled.map(|()| serde_json::from_slice(&bytes).ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_process_does_not_lower_the_mark_and_a_torn_mark_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mark");
        let [one, other] = [(); 2].map(|()| HighWaterMarkFile::open(&path).unwrap());
        let mark = |number| HighWaterMark { number, seal: Digest([1; 32]), at: Timestamp::NEVER };
        one.advance(None, mark(u64::MAX)).unwrap();
        other.advance(None, mark(6)).unwrap();
        assert_eq!(other.read().unwrap(), Some(mark(u64::MAX)));

        std::fs::write(&path, [0; FILE_BYTES]).unwrap();
        assert_eq!(one.read().unwrap(), None);
    }
}
