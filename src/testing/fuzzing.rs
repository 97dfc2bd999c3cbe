//! What must hold for any bytes given to the parsers. `cargo fuzz` and a seeded test both run these.
//!
//! Each returns whether the bytes were accepted, for a parser that refuses everything would pass too.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;

use super::Runner;
use crate::machine::{Device, Machine, Resources};
use crate::seq::input::Input;
use crate::seq::layout::Detail;
use crate::seq::reads::{BatchSize, ReadOptions, Reader, Shard};
use crate::seq::reference::{ParseOptions, Reference, SoftMasking};
use crate::support::monitor::{Monitor, Verbosity};

static MACHINE: LazyLock<Arc<Machine>> = LazyLock::new(|| {
    Machine::new(Resources { device: Device::Cpu, ..Resources::default() }, Monitor::new(Verbosity::Silent))
});

static RUNNER: LazyLock<Runner> = LazyLock::new(|| Runner::new("cpu"));

/// An input that yields `bytes` in chunks of `size`.
pub(crate) fn input_in_chunks(bytes: &[u8], size: usize) -> Input {
    let mut input = Input::of_text("test", bytes.chunks(size).map(Into::into).collect());
    input.is_bam = bytes.starts_with(b"BAM\x01");
    input
}

/// A reference is refused or read the same wherever its chunks are cut, and its parts add up.
pub fn reference(data: &[u8]) -> bool {
    let [size, fasta @ ..] = data else { return false };
    let read = |size| {
        let options = ParseOptions {
            case: SoftMasking::Recorded,
            lines: [Detail::EveryLine, Detail::None][size % 2],
            ..ParseOptions::up_to(1 << 20)
        };
        let mut reference =
            Reference::read([Ok(input_in_chunks(&[b">", fasta].concat(), size))], &options, &MACHINE).ok()?;
        reference.fill_holes("A", || 0);
        assert_eq!(reference.contigs.iter().map(|contig| contig.length).sum::<u64>(), reference.text.len());
        Some((
            reference.contigs,
            reference.holes,
            reference.lower_case,
            reference.layouts,
            reference.lines,
            reference.text.words()[..=reference.length as usize / 32].to_vec(),
        ))
    };
    // Protein is recognised as soon as a chunk shows it, so that refusal may depend on the cuts.
    let cut = read(usize::from(*size) + 1);
    let whole = read((1 << 20) + usize::from(*size) + 1);
    assert!(cut == whole || (cut.is_none() && fasta.iter().any(|letter| b"EFILPQefilpq".contains(letter))));
    whole.is_some()
}

/// FASTQ, FASTA or BAM reads are refused or read the same wherever the chunks are cut, and fit SAM.
pub fn reads(data: &[u8]) -> bool {
    let [size, flags, bytes @ ..] = data else { return false };
    let read = |size| -> Result<Vec<_>> {
        let input = input_in_chunks(bytes, size);
        let has = |bit: u8| flags >> bit & 1 == 1;
        let trim_quality = i32::from(flags & 1) * 20;
        let barcode_bases = flags & 6;
        let options = ReadOptions {
            trim_quality,
            barcode_bases,
            illumina_qualities: has(3),
            drop_filtered: has(4),
            bam: input.is_bam,
            paired: has(5),
            ..ReadOptions::default()
        };
        let mut reads = Vec::new();
        for batch in Reader::new(input, options, &MACHINE)?
            .batches(BatchSize { reads: 3, bytes: 1000, working_bytes: 0, in_flight: 1 }, Shard::ALL)
        {
            let batch = batch?;
            for read in (0..batch.len()).map(|index| batch.read(index)) {
                assert!(
                    (read.codes.len().min(1)..=read.codes.len()).contains(&read.length)
                        && [0, read.codes.len()].contains(&read.qualities.len())
                );
                assert!(
                    read.barcode.iter().chain(read.qualities).all(u8::is_ascii_graphic)
                        && !read.name.iter().any(u8::is_ascii_control)
                );
                reads.push([read.name, read.barcode, read.codes, read.qualities].concat());
            }
        }
        Ok(reads)
    };
    let whole = read(1 << 20).ok();
    assert_eq!(read(usize::from(*size) + 1).ok(), whole);
    whole.is_some()
}

/// Compressed input, and BGZF above all, is refused or gives what a plain gzip decoder does.
pub fn compressed(data: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, data).unwrap();
    let Ok(Ok(chunks)) =
        Input::open(file.path(), &MACHINE).map(|input| input.chunks.take(8).collect::<Result<Vec<_>>>())
    else {
        return false;
    };
    if data.starts_with(&[0x1f, 0x8b]) && chunks.len() < 8 {
        let mut expected = Vec::new();
        let mut rest = data;
        while rest.starts_with(&[0x1f, 0x8b]) {
            std::io::Read::read_to_end(&mut flate2::bufread::GzDecoder::new(&mut rest), &mut expected).unwrap();
        }
        assert_eq!(chunks.concat(), expected.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&expected));
    }
    true
}

/// The files that `stored` can replace, in the order of its first byte.
const STORED: [&str; 10] = ["bwt", "sa", "pac", "ann", "amb", "sai", "bwtsw", "part", "rbwt", "rsa"];

/// With one file of a small index or its .sai replaced, every command ends without a panic.
pub fn stored(data: &[u8]) -> bool {
    let [choice, bytes @ ..] = data else { return false };
    let folder = tempfile::tempdir().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1");
    let format = ["bwa", "classic"][usize::from(choice & 1)];
    let replaced = STORED[usize::from(choice >> 1) % STORED.len()];
    let index = folder.path().join("i").display().to_string();
    let reads = fixtures.join("reads.fa").display().to_string();
    // The manifest would refuse any other file before it is parsed.
    for extension in
        STORED.into_iter().chain(["rpac"]).filter(|&extension| extension != replaced && extension != "bwtsw")
    {
        std::os::unix::fs::symlink(fixtures.join(format!("{format}.{extension}")), format!("{index}.{extension}"))
            .unwrap();
    }
    let checksum = if replaced == "bwtsw" { &crc32fast::hash(bytes).to_le_bytes()[..] } else { &[] };
    std::fs::write(format!("{index}.{replaced}"), [bytes, checksum].concat()).unwrap();
    let commands = match replaced {
        "part" => vec![format!("join-sai {index}.part -f /dev/null")],
        "sai" => vec![
            format!("samse {index} {index}.sai {reads} -f /dev/null"),
            format!("sampe {index} {index}.sai {index}.sai {reads} {reads} -f /dev/null"),
        ],
        _ => vec![format!("verify {index}"), format!("map {index} {reads} -f /dev/null")],
    };
    commands.iter().filter(|command| RUNNER.run(command).is_ok()).count() > 0
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::testing::check_property;

    /// Runs `property` on seeds with a few bytes changed, cut out, repeated or dropped from the end. It must accept
    /// the seeds as they are, and neither all nor none of the others.
    fn mutate_and_check(seeds: &[Vec<u8>], cases: u32, property: fn(&[u8]) -> bool) {
        seeds.iter().for_each(|seed| assert!(property(seed), "{}", seed.escape_ascii()));
        let edits = prop::collection::vec((any::<Index>(), 0..6u8, 0..10usize), 1..4);
        let accepted = Cell::new(0);
        check_property(cases, (any::<Index>(), edits), |(seed, edits)| {
            let mut bytes = seed.get(seeds).clone();
            for (place, kind, amount) in edits {
                let at = place.index(bytes.len());
                let span = at..bytes.len().min(at + amount);
                match kind {
                    0 => bytes[at] = b"\n\r>@+ N\0\xff1"[amount],
                    1 if at > 0 => drop(bytes.drain(span)),
                    2 => drop(bytes.splice(at..at, bytes[span].to_vec())),
                    3 => bytes.truncate(at + 1),
                    _ => bytes[at] ^= 1 << (amount % 8),
                }
            }
            accepted.update(|accepted| accepted + u32::from(property(&bytes)));
        });
        assert!((cases / 100..cases * 9 / 10).contains(&accepted.get()), "{accepted:?} of {cases} were accepted");
    }

    fn fixture(prefix: &[u8], name: &str) -> Option<Vec<u8>> {
        Some([prefix, &std::fs::read(Path::new("tests/fixtures").join(name)).ok()?].concat())
    }

    #[test]
    fn mutated_references_hold() {
        mutate_and_check(
            &[b"\x03a b\nACGTNN\nNNacgt\nac\n>c\r\nRYAC\r\n".to_vec(), b"\x08a\nAC GT\n\nnnAC\n>b\n>c\nN".to_vec()],
            1500,
            reference,
        );
    }

    #[test]
    fn mutated_reads_hold() {
        let fastq = format!(
            "\x05\x13@a/1 1:N:0\n{}\n+\n{}##\n@b\r\nAC\r\nGT\r\n+b\r\n@I\r\n+I\r\n",
            "ACGTN".repeat(8),
            "I".repeat(38)
        );
        mutate_and_check(
            &[
                fastq.into(),
                b"\x02\0>a\nAC\nGT\n>b\nN-".to_vec(),
                fixture(b"\x09\x01", "reads.uncompressed-bam").unwrap(),
            ],
            3000,
            reads,
        );
    }

    #[test]
    fn mutated_compression_holds() {
        mutate_and_check(&[fixture(b"", "reads.bam").unwrap()], 1000, compressed);
    }

    #[test]
    fn mutated_indexes_hold() {
        let seed = |choice: u8| {
            let extension = STORED[usize::from(choice >> 1)];
            let bytes = fixture(&[choice], &format!("v1/{}.{extension}", ["bwa", "classic"][usize::from(choice & 1)]))?;
            // `stored` gives a manifest its checksum.
            Some(bytes[..bytes.len() - if extension == "bwtsw" { 4 } else { 0 }].to_vec())
        };
        mutate_and_check(&(0..20).filter_map(seed).collect::<Vec<_>>(), 1000, stored);
    }
}
