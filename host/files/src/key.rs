//! Reads and creates key files, each of which holds 256 random bits as 64 hexadecimal digits.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use purser_core::Digest;

use crate::{AtomicFile, read_text};

/// Fails with `InvalidData` if the file holds anything but a key.
pub fn read(path: &Path) -> io::Result<[u8; 32]> {
    let key = read_text(path)?.trim().parse::<Digest>();
    let malformed = |_| io::Error::new(ErrorKind::InvalidData, "it is not 64 hexadecimal digits");
    key.map(|key| key.0).map_err(malformed)
}

/// Creates a key that only its owner can read. If another process has just created one, this returns that key.
pub fn create(path: &Path) -> io::Result<[u8; 32]> {
    let new = AtomicFile::begin(path)?;
    writeln!(new.file(), "{}", Digest(rand::random()))?;
    match new.create_new() {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => read(path),
    }
}
