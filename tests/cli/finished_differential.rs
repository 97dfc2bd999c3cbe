//! Sorting, duplicates, indexes, CRAM and the counts against samtools, on random references, reads and flags.
//!
//! BWTSW_TEST_CASES sets the number of cases and BWTSW_TEST_SEED the first seed.

use std::collections::BTreeSet;

use bwtsw_gpu::testing::*;

use crate::common::*;
use crate::trial::cut_into_contigs;

/// A filter from SAM or BAM to SAM that runs fixmate, sort and markdup, with the flags that follow it, in pysam's samtools.
/// That is the current one, and the samtools of a distribution is often years older.
pub const MARK_WITH_SAMTOOLS: &str = r#"python3 -c '
import sys, pysam.samtools as samtools
samtools.fixmate("-m", "-u", "-", "fixed.bam", catch_stdout=False)
samtools.sort("-u", "-o", "sorted.bam", "fixed.bam", catch_stdout=False)
samtools.markdup(*sys.argv[1:], "sorted.bam", "marked.sam", catch_stdout=False)
print(open("marked.sam").read(), end="")'"#;

/// Pairs from few places, so that many tie or are duplicates, as FASTQ. Some may have clips that are longer than markdup remembers.
pub fn pairs(random: &mut Random, text: &[u8], has_long_clips: bool) -> [String; 2] {
    let places: Vec<_> = (0..40).map(|_| 400 + random.below(text.len() - 1200)).collect();
    let mut files = [String::new(), String::new()];
    for number in 0..600 {
        let start = random.pick(&places);
        let end = start + 200 + 20 * random.below(3);
        let name = format!("m:1:f:1:{}:{}:{}:{number}", random.below(2), random.below(400), random.below(400));
        let is_flipped = random.one_in(2);
        for (mate, file) in files.iter_mut().enumerate() {
            let length = random.pick(&[60, 90, 90]);
            let is_right = (mate == 1) != is_flipped;
            let mut codes =
                if is_right { reverse_complement(&text[end - length..end]) } else { text[start..][..length].into() };
            let elsewhere = &text[random.pick(&places)..];
            match random.below(24) {
                0 | 1 => codes = random.codes(length),
                2 => codes = elsewhere[..length].into(),
                3 => codes = reverse_complement(&codes),
                4 => codes[length / 2..].copy_from_slice(&elsewhere[..length / 2]),
                5 => codes[..8].copy_from_slice(&random.codes(8)),
                6 => codes[length - 8..].copy_from_slice(&random.codes(8)),
                10 if has_long_clips && !is_right => {
                    let clip = random.pick(&[250, 290, 310, 350]);
                    codes = [random.codes(clip), text[start + clip..][..length].into()].concat();
                }
                7..10 => codes = mutate(random, &codes, 20, Changes::WithIndels),
                _ => {}
            }
            let quality = random.pick(&["I", "I", "5", "+"]);
            *file += &format!("@{name}\n{}\n+\n{}\n", letters(&codes), quality.repeat(codes.len()));
        }
    }
    files
}

/// fixmate adds three tags, or moves them to the end. Nothing else may differ.
#[track_caller]
pub fn assert_same_records(ours: &str, theirs: &str, context: &str) {
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        let [our_tags, their_tags] = [ours, theirs].map(|line| line.split('\t').skip(11).collect::<BTreeSet<_>>());
        let is_added = |tag: &&str| ["MC:", "MQ:", "ms:"].contains(&&tag[..3]);
        assert!(
            ours.split('\t').take(11).eq(theirs.split('\t').take(11))
                && our_tags.is_subset(&their_tags)
                && their_tags.difference(&our_tags).all(is_added),
            "{context}\n{ours}\n{theirs}"
        );
    }
    assert_eq!(ours.lines().count(), theirs.lines().count(), "{context}");
}

fn check_counts(scratch: &Scratch, file: &str, context: &str) {
    let mut names = "total primary secondary supplementary duplicates primary_duplicates mapped primary_mapped
        paired_in_sequencing read1 read2 properly_paired with_itself_and_mate_mapped singletons
        with_mate_on_another_contig with_mate_on_another_contig_and_mapq_5"
        .split_whitespace();
    let ours = &scratch.report("report.json")["flagstat"];
    for line in scratch.text(&format!("samtools flagstat {file}")).lines() {
        assert_eq!(ours[names.next().unwrap()].to_string(), line.split(' ').next().unwrap(), "{context}: {line}");
    }
}

fn check_index(scratch: &Scratch, random: &mut Random, file: &str, context: &str) {
    let contigs = scratch.text("cut -f 1 ref.fa.fai");
    let contigs: Vec<_> = contigs.lines().collect();
    let region = |_| {
        let start = 1 + random.below(3) * random.below(10_000);
        format!(" {}:{start}-{}", random.pick(&contigs), start + random.below(9000))
    };
    let regions: String = (0..12).map(region).collect();
    let query = |file: &str| scratch.text(&format!("samtools view {file} {regions} '*'; samtools idxstats {file}"));
    scratch.run(&format!("cp {file} copy.{file}; samtools index copy.{file}"));
    assert!(query(file) == query(&format!("copy.{file}")), "{context}: {regions}");
}

#[test]
#[ignore = "needs samtools, pysam"]
fn random_runs_give_the_records_of_the_samtools_pipeline() {
    let mut seen = BTreeSet::new();
    for seed in seeds(18) {
        let random = &mut Random(seed);
        let scratch = Scratch::new("cpu");
        let mut text = random.codes(50_000);
        text.extend_from_within(..6000);
        scratch.write("ref.fa", cut_into_contigs(random, &text, [300, 3000, 40_000]));
        let files = pairs(random, &text, seed % 6 != 3);
        ["1.fq", "2.fq"].into_iter().zip(files).for_each(|(name, reads)| scratch.write(name, reads));
        // Mate rescue would take most of the time, and makes no other kinds of record.
        let aligner =
            random.pick(&["mem -S", "mem -S", "mem -S -a -Y", "mem -5SP -M", "map", "map -q 15 --strict-sam"]);
        let reads = random.pick(&["1.fq", "1.fq 2.fq", "1.fq 2.fq", "1.fq 2.fq"]);
        // Where filters would leave a read without its mate, strict output is not samtools'.
        let aligner = if seed % 6 == 2 { aligner.trim_end_matches(" --strict-sam") } else { aligner };
        let least = if aligner.ends_with("--strict-sam") { 0 } else { random.pick(&[0, 0, 20]) };
        let (flags, pipeline) = match seed % 6 {
            0 => ("", "cat".into()),
            1 => ("--sort", "samtools sort".into()),
            2 => ("--remove-duplicates", format!("{MARK_WITH_SAMTOOLS} -r")),
            3 => ("--optical-distance 100", format!("{MARK_WITH_SAMTOOLS} -d 100")),
            _ => ("--mark-duplicates", MARK_WITH_SAMTOOLS.into()),
        };
        let file = ["out.bam", "out.cram", "out.sam.gz", "out.bam", "out.cram"][seed as usize % 5];
        // So small a budget makes several blocks.
        let budget = 320 + 40 * rayon::current_num_threads();
        let align = format!("bwtsw-gpu {aligner} --host-memory {budget}MiB ref.fa {reads}");
        let context = format!("seed {seed}: {align} --min-mapq {least} {flags} -f {file}");
        // CRAM has no CIGAR or MAPQ for an unmapped read, whoever writes it.
        let through = if file == "out.cram" {
            "samtools view -C -T ref.fa --output-fmt-option store_md=1 --output-fmt-option store_nm=1"
        } else {
            "cat"
        };
        let theirs = scratch.text(&format!(
            "bwtsw-gpu index --fai ref.fa; {align} | samtools view -u -q {least} | {pipeline} | {through} | samtools view"
        ));
        let ours = scratch
            .text(&format!("{align} --min-mapq {least} {flags} -f {file} --report report.json; samtools view {file}"));
        assert_same_records(&ours, &theirs, &context);
        check_counts(&scratch, file, &context);
        if !flags.is_empty() {
            check_index(&scratch, random, file, &context);
        }
        seen.extend(
            ["dt:Z:SQ", "dt:Z:LB", "\t1123\t", "\t1097\t", "\t1040\t", "SA:Z:"]
                .into_iter()
                .filter(|mark| ours.contains(mark)),
        );
    }
    assert_eq!(seen.len(), 6, "{seen:?}");
}
