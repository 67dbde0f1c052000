//! A disk cache of embedding vectors, keyed by the digest of their text. Each embedding model has its own
//! file, named by a digest. Processes share the file, and it is safe to delete.
//!
//! A record is the digest followed by little-endian floats. Appending and compacting take a file
//! lock. A record that is not a unit vector is damaged, and its vector is computed again.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use purser_core::Digest;

const KEY_BYTES: usize = 32;

pub(crate) type Vector = Arc<[f32]>;

pub(crate) struct Cache {
    path: PathBuf,
    record_bytes: usize,
    vectors: HashMap<Digest, Vector>,
}

impl Cache {
    pub(crate) fn open(path: PathBuf, dimensions: usize) -> Self {
        let record_bytes = KEY_BYTES + dimensions * size_of::<f32>();
        let bytes = fs::read(&path).unwrap_or_default();
        let vectors = bytes.chunks_exact(record_bytes).filter_map(|record| {
            let (key, floats) = record.split_first_chunk()?;
            let vector: Vector =
                floats.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
            let squared_norm: f32 = vector.iter().map(|x| x * x).sum();
            ((squared_norm - 1.0).abs() < 1e-3).then_some((Digest(*key), vector))
        });
        Self { vectors: vectors.collect(), path, record_bytes }
    }

    pub(crate) fn get(&self, key: &Digest) -> Option<&Vector> {
        self.vectors.get(key)
    }

    /// Adds vectors. They stay in memory even if the file cannot be written.
    pub(crate) fn add(&mut self, new: impl Iterator<Item = (Digest, Vec<f32>)>) -> io::Result<()> {
        let mut records = Vec::new();
        for (key, vector) in new {
            records.extend(key.0.into_iter().chain(vector.iter().flat_map(|x| x.to_le_bytes())));
            self.vectors.insert(key, vector.into());
        }
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // Windows cannot truncate a file that is open for appending.
        let mut file = File::options().create(true).write(true).truncate(false).open(&self.path)?;
        file.lock()?;
        // A writer may have died in the middle of a record.
        let file_size = file.metadata()?.len();
        file.set_len(file_size - file_size % self.record_bytes as u64)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(&records)
    }

    /// Rewrites the file with only the `live` records, if the others make up most of it. All vectors stay
    /// in memory, because another task may be building a search index from them.
    pub(crate) fn compact(&self, mut live: HashSet<Digest>) -> io::Result<()> {
        let mut file = match File::options().read(true).write(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        file.lock()?;
        if file.metadata()?.len() <= (2 * live.len() * self.record_bytes) as u64 {
            return Ok(());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // If two records have one key, the later one replaced a damaged one, so the later is kept.
        let records = bytes.chunks_exact(self.record_bytes).rev().filter(|record| {
            record.first_chunk::<KEY_BYTES>().is_some_and(|key| live.remove(&Digest(*key)))
        });
        let kept: Vec<u8> = records.flatten().copied().collect();
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(&kept)
    }

    /// Removes the cache files of other models that have not been written to for `unused_for`.
    pub(crate) fn remove_other_models(&self, unused_for: Duration) -> io::Result<()> {
        let Some(folder) = self.path.parent() else { return Ok(()) };
        for entry in fs::read_dir(folder).into_iter().flatten() {
            let entry = entry?;
            let is_old = entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > unused_for);
            let is_cache = entry.file_name().to_string_lossy().parse::<Digest>().is_ok();
            if is_old && is_cache && entry.path() != self.path {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacting_keeps_the_live_vectors_and_the_file_of_the_model_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = [1, 2].map(|n| folder.path().join(Digest([n; 32]).to_string()));
        let mut cache = Cache::open(path.clone(), 2);
        cache.add((1..=5).map(|n| (Digest([n; 32]), vec![0.6, 0.8]))).unwrap();
        cache.compact(HashSet::from([Digest([2; 32]), Digest([5; 32])])).unwrap();
        fs::write(&other, "").unwrap();
        for file in [&path, &other] {
            let file = File::options().write(true).open(file).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        cache.remove_other_models(Duration::from_secs(60)).unwrap();

        let cache = Cache::open(path, 2);
        let kept = [1, 2, 3, 4, 5].map(|n| cache.get(&Digest([n; 32])).is_some());
        assert_eq!(kept, [false, true, false, false, true]);
        assert!(!other.exists());
    }

    #[test]
    fn a_truncated_or_corrupt_record_does_not_affect_other_records() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/vectors");
        let record = |n: u8| (Digest([n; 32]), vec![0.6, 0.8]);
        Cache::open(path.clone(), 2).add([1, 2, 3].map(record).into_iter()).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        bytes[KEY_BYTES..KEY_BYTES + 4].fill(0);
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();

        Cache::open(path.clone(), 2).add([record(4)].into_iter()).unwrap();
        let cache = Cache::open(path, 2);
        let kept = [1, 2, 3, 4].map(|n| cache.get(&Digest([n; 32])).map(|vector| vector.to_vec()));
        assert_eq!(kept, [None, Some(vec![0.6, 0.8]), None, Some(vec![0.6, 0.8])]);
    }
}
