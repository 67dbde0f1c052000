//! Verifies the checksums of a write-ahead log, whose format is at <https://sqlite.org/fileformat2.html>.
//!
//! SQLite verifies the checksums only when the first process opens the database. A checkpoint does not
//! verify frames, so it would copy a corrupt frame into the database.

use std::io::{self, Read};

const MAX_PAGE_SIZE: u32 = 1 << 16;

fn big_endian(bytes: &[u8]) -> u32 {
    u32::from_be_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

struct Checksum {
    sums: [u32; 2],
    is_big_endian: bool,
}

impl Checksum {
    fn add(&mut self, bytes: &[u8]) {
        for pair in bytes.as_chunks::<8>().0 {
            let words = [big_endian(&pair[..4]), big_endian(&pair[4..])];
            let words = if self.is_big_endian { words } else { words.map(u32::swap_bytes) };
            self.sums[0] = self.sums[0].wrapping_add(words[0]).wrapping_add(self.sums[1]);
            self.sums[1] = self.sums[1].wrapping_add(words[1]).wrapping_add(self.sums[0]);
        }
    }

    fn matches(&self, stored: &[u8]) -> bool {
        self.sums == [big_endian(stored), big_endian(&stored[4..])]
    }
}

/// Returns whether the log's header and its first `count` frames are as SQLite wrote them.
pub(crate) fn checksums_match(mut log: impl Read, count: u64) -> io::Result<bool> {
    let mut header = [0_u8; 32];
    log.read_exact(&mut header)?;
    let mut checksum = Checksum { sums: [0; 2], is_big_endian: header[3] & 1 == 1 };
    checksum.add(&header[..24]);
    let page_size = big_endian(&header[8..]);
    if !checksum.matches(&header[24..]) || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
        return Ok(false);
    }
    let mut frame = vec![0_u8; 24 + page_size as usize];
    for _ in 0..count {
        log.read_exact(&mut frame)?;
        checksum.add(&frame[..8]);
        checksum.add(&frame[24..]);
        if !checksum.matches(&frame[16..]) {
            return Ok(false);
        }
    }
    Ok(true)
}
