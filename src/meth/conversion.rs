//! Converts the reads for the aligner: C to T in a first mate or a single read, and G to A in a second mate.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::options::MethOptions;
use crate::mem::ReadChunk;
use crate::run::lanes::LaneInput;
use crate::seq::input::Input;
use crate::seq::patterns::bases_of;
use crate::seq::{AMBIGUOUS, Role, encode};
use crate::support::declined::declined;
use crate::support::monitor::Monitor;
use crate::support::quote;

/// The script's test of a file looks at no more than this.
const MOST_PEEKED_BYTES: usize = 1 << 24;

/// Which reads of a lane are second mates.
#[derive(Clone, Copy, PartialEq)]
enum SecondMates {
    /// Those of the second file, or those that BAM flags so.
    AsGiven,
    /// Each read that has the name of a first mate just before it.
    ByName,
    /// As `ByName` if the first two reads have one name, and otherwise none.
    Undecided,
    /// Every other read, whatever its name.
    ByTurns,
    None,
}

/// Whether the script takes a file to be interleaved: its first and its fifth line agree up to the first space.
fn script_sees_mates(file: &mut Input) -> Result<bool> {
    let mut start = Vec::new();
    while start.len() < MOST_PEEKED_BYTES
        && memchr::memchr_iter(b'\n', &start).nth(4).is_none()
        && let Some(chunk) = file.chunks.next().transpose().context(file.name.clone())?
    {
        start.extend(chunk);
    }
    let mut words = start.split_inclusive(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').next());
    let sees_mates = words.next().is_some_and(|first| words.nth(3) == Some(first));
    let rest = std::mem::replace(&mut file.chunks, Box::new(std::iter::empty()));
    file.chunks = Box::new((!start.is_empty()).then_some(Ok(start)).into_iter().chain(rest));
    Ok(sees_mates)
}

pub struct ReadConverter {
    second_mates: SecondMates,
    stands_for_script: bool,
    /// The name of the last read, and whether that was a second mate.
    last_name: Vec<u8>,
    was_second: bool,
    has_warned: bool,
    monitor: Arc<Monitor>,
}

impl ReadConverter {
    pub fn new(input: &mut LaneInput, options: &MethOptions, monitor: &Arc<Monitor>) -> Result<ReadConverter> {
        let stands_for_script = options.stands_for_script;
        let second_mates = match input {
            LaneInput::Two([first, _]) => {
                if stands_for_script && !first.is_bam && script_sees_mates(first)? {
                    return Err(declined(anyhow!(
                        "{}: the first two reads have one name, so bwameth.py would leave the second file unread; give one interleaved file with -p, or two of mates",
                        first.name
                    )));
                }
                SecondMates::AsGiven
            }
            LaneInput::BamOfPairs(_) => SecondMates::AsGiven,
            LaneInput::One(file) | LaneInput::Interleaved(file) if file.is_bam => SecondMates::AsGiven,
            LaneInput::One(file) | LaneInput::Interleaved(file) if stands_for_script => {
                if script_sees_mates(file)? {
                    SecondMates::ByTurns
                } else {
                    SecondMates::None
                }
            }
            LaneInput::One(_) => SecondMates::Undecided,
            LaneInput::Interleaved(_) => SecondMates::ByName,
        };
        let monitor = Arc::clone(monitor);
        Ok(ReadConverter {
            second_mates,
            stands_for_script,
            last_name: Vec::new(),
            was_second: true,
            has_warned: false,
            monitor,
        })
    }

    /// Says once that neighbours of one name are not converted and aligned as a pair.
    fn warn_of_mates(&mut self, name: &[u8], is_paired: bool) {
        if std::mem::replace(&mut self.has_warned, true) {
            return;
        }
        let outcome = match is_paired {
            true => "bwameth.py converts the second as a first mate, which is matched here; use `bwtsw-gpu meth`",
            false => "they are not aligned as a pair; pass -p if the file is interleaved, or give them two names",
        };
        self.monitor.warn(format_args!("two neighbouring reads are named {}, and {outcome}", quote(name)));
    }

    /// Converts the chunk's reads, gives second mates that role, and leaves the bases as they were in `unconverted`.
    pub fn convert(&mut self, chunk: &mut ReadChunk) {
        let ReadChunk { reads, fragments, unconverted, .. } = chunk;
        *unconverted = reads.codes().into();
        // `mem` shows any letter but an IUPAC code as N, and so does `meth`.
        if !self.stands_for_script && unconverted.iter().fold(0, |most, &code| code.max(most)) > AMBIGUOUS {
            let is_foreign = |code: &&mut u8| **code > AMBIGUOUS && bases_of(**code).count_ones() < 2;
            unconverted.iter_mut().filter(is_foreign).for_each(|code| *code = AMBIGUOUS);
        }
        if self.second_mates == SecondMates::Undecided {
            let has_mates = reads.len() > 1 && reads.read(0).name == reads.read(1).name;
            self.second_mates = if has_mates { SecondMates::ByName } else { SecondMates::None };
        }
        for fragment in fragments {
            for (mate, &number) in fragment.members().iter().enumerate() {
                let read = reads.read(number as usize);
                let has_last_name = read.name == self.last_name;
                let is_second = match self.second_mates {
                    SecondMates::AsGiven => mate == 1 || read.role == Role::SecondMate,
                    SecondMates::ByName => mate == 1 || (!fragment.is_pair() && has_last_name && !self.was_second),
                    SecondMates::ByTurns => !self.was_second,
                    SecondMates::Undecided | SecondMates::None => false,
                };
                if has_last_name && !(mate == 1 && is_second) {
                    self.warn_of_mates(read.name, mate == 1);
                }
                self.was_second = is_second;
                read.name.clone_into(&mut self.last_name);
                let [from, to] = if is_second { *b"GA" } else { *b"CT" }.map(encode);
                let role = if is_second { Role::SecondMate } else { Role::Single };
                reads.change(number as usize, role, |code| if code == from { to } else { code.min(AMBIGUOUS) });
            }
        }
    }
}
