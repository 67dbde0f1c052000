//! Vectors by the digest of their text, in a file that processes share and that may be deleted.
//!
//! A record is the digest and then little-endian floats. The file is only ever added to, under a
//! lock. A record that is not a unit vector is damaged, and is made again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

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
                floats.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)).collect();
            let length: f32 = vector.iter().map(|it| it * it).sum();
            ((length - 1.0).abs() < 1e-3).then_some((Digest(*key), vector))
        });
        Self { vectors: vectors.collect(), path, record_bytes }
    }

    pub(crate) fn get(&self, key: &Digest) -> Option<&Vector> {
        self.vectors.get(key)
    }

    /// They are kept in memory even if they cannot be written.
    pub(crate) fn add(&mut self, new: impl Iterator<Item = (Digest, Vec<f32>)>) -> io::Result<()> {
        let mut records = Vec::new();
        for (key, vector) in new {
            records.extend(key.0.into_iter().chain(vector.iter().flat_map(|it| it.to_le_bytes())));
            self.vectors.insert(key, vector.into());
        }
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        file.lock()?;
        // A writer may have died in the middle of a record.
        let length = file.metadata()?.len();
        file.set_len(length - length % self.record_bytes as u64)?;
        file.write_all(&records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_or_damaged_record_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/vectors");
        let record = |n: u8| (Digest([n; 32]), vec![0.6, 0.8]);
        Cache::open(path.clone(), 2).add([1, 2, 3].map(record).into_iter()).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        bytes[KEY_BYTES..KEY_BYTES + 4].fill(0);
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();

        Cache::open(path.clone(), 2).add([record(4)].into_iter()).unwrap();
        let cache = Cache::open(path, 2);
        let kept = [1, 2, 3, 4].map(|n| cache.get(&Digest([n; 32])).map(|it| it.to_vec()));
        assert_eq!(kept, [None, Some(vec![0.6, 0.8]), None, Some(vec![0.6, 0.8])]);
    }
}
