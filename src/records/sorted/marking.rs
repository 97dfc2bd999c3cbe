//! Holds sorted pieces back until it is known which of their records are duplicates.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use super::duplicates::{Finder, Verdict};
use crate::records::entry::entries;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, generate};
use crate::support::quote;
use crate::support::spill::{Spill, Spilled};

enum Held {
    Memory(Vec<u8>),
    /// Any number of reads may lie at one place.
    File(Spilled),
}

/// Each piece with a verdict for each entry. Those past `most_bytes` wait in a file in `folder`.
pub fn with_verdicts(
    mut pieces: TryIter<Vec<u8>>,
    mut finder: Finder,
    most_bytes: usize,
    folder: PathBuf,
    monitor: Arc<Monitor>,
) -> TryIter<(Vec<u8>, Vec<Verdict>)> {
    let mut waiting = VecDeque::<(usize, Held)>::new();
    let mut held_bytes = 0;
    let mut spill = None;
    generate(move || {
        loop {
            if let Some(verdicts) = waiting.front().and_then(|(count, _)| finder.take(*count)) {
                let piece = match waiting.pop_front().expect("there is one").1 {
                    Held::Memory(piece) => {
                        held_bytes -= piece.len();
                        piece
                    }
                    Held::File(spilled) => spilled.load()?,
                };
                return Ok(Some((piece, verdicts)));
            }
            let Some(piece) = pieces.next().transpose()? else {
                if !waiting.is_empty() {
                    finder.forget_up_to(i64::MAX);
                    continue;
                } else if let Some(name) = finder.odd_name.as_deref().map(quote) {
                    monitor.warn(format_args!(
                        "names such as {name} are not Illumina's, so their reads are never optical duplicates"
                    ));
                }
                return Ok(None);
            };
            let count =
                monitor.time(Stage::MarkDuplicates, || entries(&piece).inspect(|entry| finder.add(entry)).count());
            if held_bytes < most_bytes {
                held_bytes += piece.len();
                waiting.push_back((count, Held::Memory(piece)));
            } else {
                let file = spill.take().map_or_else(|| Spill::create(&folder), Ok)?;
                waiting.push_back((count, Held::File(spill.insert(file).store(&piece)?)));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::entry::Signature;
    use crate::records::stored::Fixed;
    use crate::testing::silent;

    /// The entry of a forward read with no bases, which has `number` for its name.
    fn entry(number: usize, contig: i32, position: i32, signature: Signature) -> Vec<u8> {
        let name = format!("{number}\0");
        let size = (size_of::<Fixed>() - 4 + name.len()) as u32;
        let fixed = Fixed { size, contig, position, name_length: name.len() as u8, ..bytemuck::Zeroable::zeroed() };
        [bytemuck::bytes_of(&signature), bytemuck::bytes_of(&fixed), name.as_bytes()].concat()
    }

    #[test]
    fn a_deep_pile_waits_in_a_file_for_its_best_read() {
        let read = |number: usize| {
            let signature = Signature { score: number as u32 % 997, ..Signature::default() };
            entry(number, 0, number as i32 / 1000 * 400, signature)
        };
        let all: Vec<_> = (0..3000).map(read).collect();
        let pieces: Vec<_> = all.chunks(30).map(|some| Ok(some.concat())).collect();
        let marked =
            with_verdicts(Box::new(pieces.into_iter()), Finder::new(None), 5000, std::env::temp_dir(), silent().into());
        let (pieces, verdicts): (Vec<_>, Vec<_>) = marked.map(Result::unwrap).unzip();
        assert_eq!(pieces.concat(), all.concat());
        let originals = (0..).zip(verdicts.concat()).filter(|(_, verdict)| *verdict == Verdict::Original);
        assert_eq!(originals.map(|(number, _)| number).collect::<Vec<_>>(), [996, 1993, 2990]);
    }
}
