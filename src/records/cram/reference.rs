//! The reference that a CRAM file leaves out, and that its header names.

use std::io::Write;
use std::ops::Range;

use md5::{Digest, Md5};

/// Wherever the reference's bases are kept.
pub trait ReferenceBases: Send + Sync {
    /// Replaces `letters` with a range of a contig in upper case, as far as the contig goes.
    fn spell(&self, contig: usize, range: Range<u64>, letters: &mut Vec<u8>);

    /// The MD5 digest of the same letters.
    fn checksum(&self, contig: usize, range: Range<u64>) -> [u8; 16] {
        let mut hasher = Md5::new();
        let mut letters = Vec::new();
        for start in range.clone().step_by(1 << 16) {
            self.spell(contig, start..range.end.min(start + (1 << 16)), &mut letters);
            hasher.update(&letters);
        }
        hasher.finalize().into()
    }
}

pub struct CramReference {
    pub bases: Box<dyn ReferenceBases>,
    /// The MD5 digest of each whole contig.
    pub checksums: Vec<[u8; 16]>,
    /// The UR field with the tab before it, or nothing if readers have no file to open.
    pub address_field: String,
}

impl CramReference {
    /// Gives each @SQ line of `header`, which are those of the contigs in order, the true M5 and UR fields.
    pub fn with_checksums(&self, header: Vec<u8>) -> Vec<u8> {
        let mut checksums = self.checksums.iter();
        let mut text = Vec::with_capacity(header.len());
        for line in header.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let checksum = line.starts_with(b"@SQ\t").then(|| checksums.next()).flatten();
            let is_kept =
                |field: &&[u8]| checksum.is_none() || !(field.starts_with(b"M5:") || field.starts_with(b"UR:"));
            text.extend(line.split(|&byte| byte == b'\t').filter(is_kept).collect::<Vec<_>>().join(&b'\t'));
            if let Some(&checksum) = checksum {
                write!(text, "\tM5:{:032x}{}", u128::from_be_bytes(checksum), self.address_field)
                    .expect("writing to a Vec cannot fail");
            }
            text.push(b'\n');
        }
        text
    }
}
