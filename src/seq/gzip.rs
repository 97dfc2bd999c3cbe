//! Inflates gzip members in turn, on one core.

use std::io::{self, BufRead, Chain, Cursor, Read};
use std::sync::Arc;

use flate2::bufread::GzDecoder;

use super::gzip_tail::{HarmlessTail, check_tail};

/// Tells the user something about the file.
pub type Warn = Arc<dyn Fn(&str) + Send + Sync>;

const MAGIC: &[u8] = b"\x1f\x8b";

/// Whether `start`, which may be cut short, could be that of a member.
pub fn may_start_member(start: &[u8]) -> bool {
    !start.is_empty() && start.iter().zip(MAGIC).all(|(byte, expected)| byte == expected)
}

/// Reads what follows the last member, and fails if ignoring it would lose data.
pub fn skip_tail(rest: impl BufRead, warn: &Warn) -> io::Result<()> {
    if check_tail(rest)? == HarmlessTail::Unknown {
        warn("the bytes after the last gzip member hold no sequence, and are ignored as bwa ignores them");
    }
    Ok(())
}

pub struct Members<R> {
    /// Reads the bytes that were looked at first, and then the file.
    member: Option<GzDecoder<Chain<Cursor<Vec<u8>>, R>>>,
    warn: Warn,
}

impl<R: BufRead> Members<R> {
    pub fn new(file: R, warn: Warn) -> Self {
        Members { member: Some(GzDecoder::new(Cursor::new(Vec::new()).chain(file))), warn }
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let (_, mut file) = self.member.take().expect("there is one").into_inner().into_inner();
            let mut start = Vec::new();
            file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
            match may_start_member(&start) {
                true => self.member = Some(GzDecoder::new(Cursor::new(start).chain(file))),
                false => skip_tail(Cursor::new(start).chain(file), &self.warn)?,
            }
        }
        Ok(0)
    }
}
