//! The choice of a duplicate rule, barcodes, and the files of counts, where no differential test reaches.

use std::collections::{BTreeMap, BTreeSet};

use bwtsw_gpu::testing::*;

use crate::commands::prepared;
use crate::common::*;
use crate::crafted_records::crafted_sam;
use crate::finished_differential::{MARK_WITH_SAMTOOLS, assert_same_records, pairs};

const RULES: [&str; 4] = ["samtools", "picard", "picard-queryname", "both-ends"];

/// An index, and pairs with many duplicates in 1.fq and 2.fq, whose comments are RX tags.
fn with_umis() -> Scratch {
    let scratch = Scratch::new("cpu");
    let random = &mut Random(1);
    let text = random.codes(20_000);
    scratch.write("ref.fa", format!(">a\n{}\n", letters(&text)));
    ["1.fq", "2.fq"].into_iter().zip(pairs(random, &text, false)).for_each(|(name, reads)| scratch.write(name, reads));
    scratch.run(r"sed -i '1~8s/$/ RX:Z:AACC/; 5~12s/$/ RX:Z:GGTT/; s/ RX.* / /' [12].fq; bwtsw-gpu index ref.fa");
    scratch
}

fn flags_of(line: &str) -> u16 {
    line.split('\t').nth(1).unwrap().parse().unwrap()
}

fn marked_names(sam: &str) -> BTreeSet<&str> {
    let marked = sam.lines().filter(|line| !line.starts_with('@') && flags_of(line) & 0x400 != 0);
    marked.map(|line| line.split('\t').next().unwrap()).collect()
}

#[test]
fn an_aligner_marks_and_counts_as_finish_does_on_its_output() {
    let scratch = with_umis();
    for aligner in ["mem -S -C", "map"] {
        scratch.run(&format!("bwtsw-gpu {aligner} ref.fa 1.fq 2.fq >plain.sam"));
        for rule in &RULES[1..] {
            let barcodes = if aligner == "map" { "" } else { "--barcode-tag RX" };
            let flags = format!("--duplicate-rule {rule} {barcodes} --optical-distance 9 --duplicate-metrics m --qc q");
            let all_of = |line: &str| scratch.sam(&format!("bwtsw-gpu {line} {flags} | cut -f -11; cat m q.*"));
            let direct = all_of(&format!("{aligner} ref.fa 1.fq 2.fq"));
            assert!(direct == all_of("finish plain.sam") && direct.contains("\t1123\t"), "{aligner} {flags}");
        }
        // Unsorted records are counted as the aligner hands them over.
        let counts = |line: &str| scratch.text(&format!("bwtsw-gpu {line} --qc q >/dev/null; cat q.*"));
        assert_eq!(counts(&format!("{aligner} ref.fa 1.fq 2.fq")), counts("finish --sort plain.sam"));
    }
}

#[test]
#[ignore = "needs pysam"]
fn the_samtools_rule_takes_barcodes_as_markdup_does() {
    let scratch = with_umis();
    let mem = "bwtsw-gpu mem -S -C ref.fa 1.fq 2.fq";
    let theirs = scratch.text(&format!("{mem} | {MARK_WITH_SAMTOOLS} --barcode-tag RX -d 100 | grep -v ^@"));
    let ours =
        scratch.text(&format!("{mem} --barcode-tag RX --optical-distance 100 --duplicate-metrics m | grep -v ^@"));
    assert_same_records(&ours, &theirs, mem);
    let count = |mask: u16, bits: u16, tag: &str| {
        theirs.lines().filter(|line| flags_of(line) & mask == bits && line.contains(tag)).count()
    };
    let duplicates = [count(0x40c, 0x408, ""), count(0x40c, 0x400, "") / 2, count(0x40c, 0x400, "dt:Z:SQ") / 2];
    assert_eq!(
        scratch.text("grep ^Unknown m | cut -f 6-8"),
        duplicates.map(|count| count.to_string()).join("\t") + "\n"
    );
}

#[test]
fn umis_that_go_unused_and_barcodes_that_are_missing_are_told() {
    let scratch = with_umis();
    for rule in RULES {
        let log = |flags: &str| {
            scratch.text(&format!("bwtsw-gpu mem -S {flags} --duplicate-rule {rule} ref.fa 1.fq 2>&1 >out"))
        };
        assert_eq!(log("-C").matches("pass --barcode-tag RX").count(), 1);
        assert!(!log("").contains("RX") && log("-C --barcode-tag RX").contains("reads have no RX tag"));
    }
    scratch.run("bwtsw-gpu mem -C ref.fa 1.fq -o in.bam");
    for (flags, remedy) in [("", "--keep-tags --barcode-tag RX"), ("--keep-tags", "--barcode-tag RX")] {
        let log = scratch.text(&format!("bwtsw-gpu mem {flags} --mark-duplicates ref.fa in.bam 2>&1 >out"));
        assert!(log.matches("have UMIs").count() == 1 && log.contains(&format!("pass {remedy}")), "{log}");
    }
    scratch.refuses("bwtsw-gpu mem --barcode-tag RX ref.fa 1.fq", &["--barcode-tag", "-C", "--keep-tags"]);
    scratch.refuses("bwtsw-gpu mem -C --barcode-tag BX ref.fa 1.fq -o new.bam", &["no read has the BX tag"]);
    scratch.refuses("bwtsw-gpu mem -C --barcode-tag AS ref.fa 1.fq -o new.bam", &["AS tag", "not text"]);
    scratch.refuses("bwtsw-gpu mem -C --barcode-tag RX:Z ref.fa 1.fq", &["two characters"]);
    assert!(!scratch.path("new.bam").exists());
}

/// The unclipped ends of a mapped record, the 5' end first, each with the contig and the strand.
fn unclipped_ends<'a>(fields: &[&'a str], is_reverse: bool) -> [(&'a str, i64, bool); 2] {
    let start: i64 = fields[3].parse().unwrap();
    let mut ends = [start, start - 1];
    for part in fields[5].split_inclusive(|letter: char| !letter.is_ascii_digit()) {
        let (length, operation) = part.split_at(part.len() - 1);
        match operation {
            "I" => {}
            "S" | "H" if ends[1] < start => ends[0] -= length.parse::<i64>().unwrap(),
            _ => ends[1] += length.parse::<i64>().unwrap(),
        }
    }
    ends.rotate_left(is_reverse.into());
    ends.map(|end| (fields[2], end, is_reverse))
}

#[test]
fn both_ends_keeps_the_best_of_each_molecule_and_marks_all_records_of_the_others() {
    let scratch = Scratch::new("cpu");
    let input = crafted_sam(&seeds(10).collect::<Vec<_>>(), 100, false);
    // One sample is one library.
    scratch.write("in.sam", input.replace("\tSM:s1", "").replace("\tSM:s2", "").replace("\tSM:s0", ""));
    let output = scratch.text("bwtsw-gpu finish --duplicate-rule both-ends in.sam | grep -v ^@");
    let marked = marked_names(&output);
    let mut fragments = BTreeMap::<_, (Vec<_>, i32)>::new();
    for line in output.lines() {
        let (fields, flags): (Vec<_>, _) = (line.split('\t').collect(), flags_of(line));
        assert_eq!(flags & 0x400 != 0, marked.contains(fields[0]), "{line}");
        if flags & 0x904 == 0 {
            let (ends, score) = fragments.entry(fields[0]).or_default();
            ends.push(unclipped_ends(&fields, flags & 0x10 != 0));
            *score += fields[10].bytes().map(|letter| i32::from(letter - b'!')).filter(|&own| own >= 15).sum::<i32>();
            *score -= if flags & 0x200 != 0 { 16_384 } else { 0 };
        }
    }
    let mut molecules = BTreeMap::<_, Vec<_>>::new();
    for (name, (mut reads, score)) in fragments {
        reads.sort();
        let ends = if let [first, second] = reads[..] { [first[0], second[0]] } else { reads[0] };
        molecules.entry((reads.len(), ends)).or_default().push((score, !marked.contains(name)));
    }
    assert!(marked.len() > 200);
    for (molecule, members) in molecules {
        let kept = members.iter().filter(|(_, is_kept)| *is_kept).count();
        assert!(kept == 1 && members.iter().max().unwrap().1, "{molecule:?}: {members:?}");
    }
}

#[test]
fn only_picard_3_5_orders_coordinates_above_16_bits_by_their_value() {
    let scratch = Scratch::new("cpu");
    let read = |x| format!("m:1:1:{x}:5\t0\ta\t9\t60\t4M\t*\t0\t0\tACGT\tIIII\n");
    scratch.write("in.sam", format!("@SQ\tSN:a\tLN:99\n{}{}", read(40_000), read(7)));
    for (version, marked) in [("", 7), ("--picard-version 2.26.10", 7), ("--picard-version 3.5.0", 40_000)] {
        let output = scratch.text(&format!("bwtsw-gpu finish in.sam --duplicate-rule picard {version}"));
        assert_eq!(marked_names(&output), [&*format!("m:1:1:{marked}:5")].into());
    }
    scratch.refuses("bwtsw-gpu finish in.sam --duplicate-rule picard --picard-version 4.6.2.0", &["not of GATK"]);
    scratch.refuses("bwtsw-gpu finish in.sam --picard-version 3.5.0", &["--duplicate-rule"]);
}

#[test]
fn strict_removal_leaves_no_read_without_its_mate_under_any_rule() {
    let scratch = with_umis();
    for rule in RULES {
        let line =
            format!("bwtsw-gpu mem -S --strict-sam --remove-duplicates --duplicate-rule {rule} ref.fa 1.fq 2.fq");
        let output = scratch.text(&format!("{line} | grep -v ^@"));
        let mut mates = BTreeMap::<_, u32>::new();
        for line in output.lines().filter(|line| flags_of(line) & 0x900 == 0) {
            *mates.entry(line.split('\t').next()).or_default() += 1;
        }
        assert!(mates.values().all(|&count| count == 2) && (100..500).contains(&mates.len()), "{rule}");
    }
}

#[test]
fn the_files_of_counts_appear_with_the_output_or_not_at_all_and_spare_the_inputs() {
    let scratch = prepared();
    let line = "bwtsw-gpu mem ref.fa --duplicate-metrics out.txt --qc out";
    scratch.run(&format!("{line} 1.fq 2.fq -o out.bam"));
    let files = "out.bam\nout.bam.bai\nout.flagstat\nout.idxstats\nout.insert_size_metrics\nout.txt\n";
    assert_eq!(scratch.text("LC_ALL=C ls -d out*"), files);
    assert_eq!(scratch.text("grep -c ' INPUT=out$' out.txt out.insert*"), "out.txt:1\nout.insert_size_metrics:1\n");
    let before = scratch.text("cksum out*");
    scratch.refuses(&format!("head -c -9 1.fq | {line} - -o out.bam"), &["truncated"]);
    scratch.refuses(&format!("{line} 1.fq -o /dev/full"), &["No space left"]);
    scratch
        .refuses("ln -s /dev/full full.idxstats; bwtsw-gpu mem ref.fa 1.fq --qc full -o out.bam", &["full.idxstats"]);
    scratch.refuses(&format!("{line} 1.fq -o out.flagstat"), &["two outputs"]);
    scratch.refuses("cp 1.fq in.idxstats; bwtsw-gpu map ref.fa in.idxstats --qc in", &["both an input and the output"]);
    scratch.refuses("bwtsw-gpu map ref.fa 1.fq --qc ./", &["qc/sample"]);
    assert_eq!(scratch.text("cksum out*"), before);
    assert_eq!(scratch.text("ls -d full*"), "full.idxstats\n");
}
