//! `finish` against the samtools pipeline, on random records in every order and on the output of real aligners.
//!
//! BWTSW_TEST_CASES sets the number of cases and BWTSW_TEST_SEED the first seed.

use bwtsw_gpu::testing::*;

use crate::common::*;
use crate::finished_differential::{assert_same_records, pairs};

/// Reads lines of a name, 1 if the file NAME.sam needs `collate`, the least MAPQ and the flags of `markdup`. Writes NAME.bam
/// with the same records, and NAME.theirs with those of the pipeline, in pysam's samtools.
const PIPELINE: &str = r#"python3 -c '
import sys, pysam, pysam.samtools
pysam.set_verbosity(1)
def samtools(line):
    command, *words = line.split()
    getattr(pysam.samtools, command)(*words, catch_stdout=False)
for name, collates, least, *flags in map(str.split, sys.stdin):
    samtools(f"view -1 -o {name}.bam {name}.sam")
    samtools(f"view -u -q {least} -o kept.bam {name}.bam")
    if collates == "1":
        samtools("collate -u -o collated.bam kept.bam")
    samtools("fixmate -m -u %s.bam fixed.bam" % ("collated" if collates == "1" else "kept"))
    samtools("sort -u -o sorted.bam fixed.bam")
    samtools(" ".join(["markdup -c -O sam", *flags, "sorted.bam", name + ".theirs"]))' <cases"#;

const CONTIG_BASES: usize = 3000;
/// All are of 20 bases.
const CIGARS: [&str; 13] = [
    "20M",
    "20M",
    "20M",
    "20M",
    "3S17M",
    "17M3S",
    "5M400N15M",
    "8=1X11=",
    "4H10M2I8M",
    "10M10M",
    "10M0D2D10M4H",
    "10M1P2I8M",
    "*",
];

/// A line of SAM whose mate's fields and tags are as an aligner or a filter might have left them.
fn record(random: &mut Random, name: &str, flags: usize, place: (&str, usize), more_tags: &str) -> String {
    let is_unmapped = flags & 4 != 0;
    let (contig, position) = if is_unmapped && random.one_in(2) { ("*", 0) } else { place };
    let is_near_end = position + 500 > CONTIG_BASES;
    // Where samtools cuts a gap off at a contig's end, it writes a CIGAR that it cannot read.
    let cigar = random.pick(if is_near_end { &["20M", "3S17M", "17M3S", "10M2I8M4H"] } else { &CIGARS[..] });
    let mapq = random.pick(&[0, 30, 60, 60]);
    let qualities = random.pick(&["I", "I", "5", "+"]).repeat(20);
    let qualities = if random.one_in(30) { "*" } else { &qualities };
    let mate = if flags & 1 == 0 { "*\t0\t0" } else { random.pick(&["=\t7\t50", "b\t9\t0"]) };
    let tags =
        random.pick(&["", "\tNM:i:1\tMD:Z:20", "\tMC:Z:7S100M\tMQ:i:3\tms:i:1", "\tXB:B:s,-3,4\tXF:f:0.5\tAS:i:-300"]);
    let flags = flags | random.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 0x200, 0x400]);
    let bases = "ACGTNACGTTACGGTACRTA";
    format!("{name}\t{flags}\t{contig}\t{position}\t{mapq}\t{cigar}\t{mate}\t{bases}\t{qualities}{tags}{more_tags}\n")
}

/// The records of single reads and pairs from few places, grouped by name.
fn random_records(random: &mut Random) -> Vec<String> {
    let mut lines = Vec::new();
    for number in 0..900 {
        let name = format!("m:1:f:1:{}:{}:{}:{number}", random.below(2), random.below(400), random.below(400));
        let place = |random: &mut Random| {
            let position =
                random.pick(&[1, 100, 103, 400, 403, 900, CONTIG_BASES - 15, CONTIG_BASES - 9, CONTIG_BASES + 1]);
            (random.pick(&["a", "a", "a", "b"]), position)
        };
        let mut template = Vec::new();
        for &mate in random.pick(&[&[0][..], &[0x43, 0x83], &[0x43, 0x83], &[0x41, 0x81], &[0x43, 0x83], &[0x49]]) {
            let flags = mate | random.pick(&[0, 16]) | if random.one_in(8) { 4 } else { 0 };
            let other = random.pick(&[0, 0, 0, 0, 0, 0, 0x100, 0x800]);
            let own = place(random);
            template.push(record(random, &name, flags, own, if other == 0x800 { "\tSA:Z:a,1,+,20M,0,0;" } else { "" }));
            if other != 0 {
                // Two records of one read at one place would have no fixed order in `samtools collate`.
                let elsewhere = ("b", 1500 + random.below(2));
                template.push(record(random, &name, mate | other, elsewhere, ""));
            }
        }
        if random.one_in(4) {
            template.reverse();
        }
        lines.extend(template);
    }
    lines
}

fn records_of(sam: &str) -> String {
    sam.split_inclusive('\n').filter(|line| !line.starts_with('@')).collect()
}

#[test]
#[ignore = "needs pysam"]
fn random_records_in_any_order_give_those_of_the_samtools_pipeline() {
    let scratch = Scratch::new("cpu");
    let (mut cases, mut commands) = (String::new(), Vec::new());
    for seed in seeds(12) {
        let random = &mut Random(seed);
        let mut lines = random_records(random);
        let field = |line: &String, number| line.split('\t').nth(number).unwrap().to_string();
        let order = ["", "@HD\tVN:1.6\tSO:coordinate\n", "@HD\tVN:1.6\tSO:unsorted\n"][seed as usize % 3];
        match seed % 3 {
            0 => {}
            1 => lines.sort_by_cached_key(|line| {
                (field(line, 2).replace('*', "z"), field(line, 3).parse::<usize>().unwrap())
            }),
            _ => lines.sort_by_cached_key(|_| random.below(1 << 30)),
        }
        let header = format!("{order}@SQ\tSN:a\tLN:{CONTIG_BASES}\n@SQ\tSN:b\tLN:{CONTIG_BASES}\n");
        let (first, second) = lines.split_at(lines.len() / 2 + random.below(100));
        for (name, lines) in [("", &lines[..]), (".1", first), (".2", second)] {
            scratch.write(&format!("{seed}{name}.sam"), header.clone() + &lines.concat());
        }
        let least = random.pick(&[0, 0, 20]);
        // `markdup -d` crashes on some of these files, so optical duplicates are compared only on the records of `mem`.
        let (flags, theirs) = random.pick(&[("", ""), ("--remove-duplicates", "-r")]);
        cases += &format!("{seed} {} {least} {theirs}\n", u8::from(seed % 3 > 0));
        let inputs = ["N.sam", "N.bam", "N.1.sam <(gzip <N.2.sam)", "- <N.bam"][seed as usize / 3 % 4]
            .replace('N', &seed.to_string());
        // So small a budget makes many pieces.
        commands
            .push((seed, format!("bwtsw-gpu finish -t 2 --host-memory 140MiB --min-mapq {least} {flags} {inputs}")));
    }
    scratch.write("cases", cases);
    scratch.run(PIPELINE);
    for (seed, command) in commands {
        let theirs = records_of(&scratch.text(&format!("cat {seed}.theirs")));
        assert_same_records(&records_of(&scratch.text(&command)), &theirs, &format!("seed {seed}: {command}"));
    }
}

#[test]
#[ignore = "needs bwa, bowtie2, STAR, pysam"]
fn the_output_of_real_aligners_gives_the_records_of_the_samtools_pipeline() {
    let scratch = Scratch::new("cpu");
    let random = &mut Random(1);
    let mut text = random.codes(20_000);
    text.extend_from_within(..3000);
    // The reads are of a transcript, from which the reference has introns.
    let files = pairs(random, &text, false);
    ["1.fq", "2.fq"].into_iter().zip(files).for_each(|(name, reads)| scratch.write(name, reads));
    let intron = format!("GT{}AG", letters(&random.codes(300)));
    scratch.write("ref.fa", format!(">a\n{}\n", text.chunks(900).map(letters).collect::<Vec<_>>().join(&intron)));
    scratch.run(
        "bwtsw-gpu build --format bwa,bowtie2 ref.fa; bwtsw-gpu build --format star --genomeSAindexNbases 5 -p star ref.fa
        bwa mem ref.fa 1.fq 2.fq >bwa.sam; bowtie2 --no-unal --local -k 2 -x ref.fa -1 1.fq -2 2.fq >bowtie2.sam
        STAR --genomeDir star --readFilesIn 1.fq 2.fq --outSAMattributes NH NM MD MC jM --outStd SAM >STAR.sam
        printf '%s 0 0\\n' bwa bowtie2 STAR >cases",
    );
    scratch.run(PIPELINE);
    for aligner in ["bwa", "bowtie2", "STAR"] {
        let ours = records_of(&scratch.text(&format!("bwtsw-gpu finish {aligner}.sam")));
        assert_same_records(&ours, &records_of(&scratch.text(&format!("cat {aligner}.theirs"))), aligner);
        assert!(ours.contains("\t1123\t") && (aligner != "STAR" || ours.contains("M304N")), "{aligner}");
    }
}
