//! Picard's rules, `--duplicate-metrics` and `--qc` against Picard and samtools, on crafted records.
//!
//! BWTSW_TEST_CASES sets the number of cases and BWTSW_TEST_SEED the first seed.

use std::collections::BTreeSet;

use bwtsw_gpu::testing::*;

use crate::common::*;
use crate::crafted_records::crafted_sam;

/// A JVM is slow to start, so many cases share a file.
const CASES_IN_FILE: usize = 50;
const PICARD: &str = "JAVA_OPTIONS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx400m' PicardCommandLine";
const QUIETLY: &str =
    "VALIDATION_STRINGENCY=SILENT VERBOSITY=ERROR QUIET=true USE_JDK_INFLATER=true USE_JDK_DEFLATER=true >&2";

/// The records of a SAM file in an order of their own, and with their tags sorted, as Picard reorders those.
fn records(scratch: &Scratch, file: &str) -> Vec<String> {
    let text = scratch.text(&format!("grep -v ^@ {file}"));
    let with_sorted_tags = |line: &str| {
        let mut fields: Vec<_> = line.split('\t').collect();
        fields[11..].sort();
        fields.join("\t")
    };
    let mut lines: Vec<_> = text.lines().map(with_sorted_tags).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_same_tables(scratch: &Scratch, files: [&str; 2], context: &str) {
    let [ours, theirs] = files.map(|file| scratch.text(&format!("sed -n '/^## METRICS CLASS/,$p' {file}")));
    assert!(!ours.is_empty() && ours == theirs, "{context}\n{ours}\n{theirs}");
}

#[test]
#[ignore = "needs PicardCommandLine, samtools"]
fn crafted_records_get_picards_flags_tags_and_metrics() {
    let all: Vec<u64> = seeds(CASES_IN_FILE as u64).collect();
    let mut seen = BTreeSet::new();
    for seeds in all.chunks(CASES_IN_FILE) {
        let scratch = Scratch::new("cpu");
        let file_number = seeds[0] as usize / CASES_IN_FILE;
        for (run, rule) in (file_number..).zip(["picard", "picard-queryname"]) {
            // Over the files, each rule meets each mix of these.
            let distance = [100, 2500][run % 2];
            let has_libraries = run % 3 != 1;
            let (our_barcodes, barcodes) = if run % 5 < 3 { ("--barcode-tag RX", "BARCODE_TAG=RX") } else { ("", "") };
            scratch.write("in.sam", crafted_sam(seeds, distance, has_libraries));
            let (prepare, order) = match rule {
                "picard" => ("samtools sort in.sam -o picard.in.sam", "coordinate"),
                _ => ("cp in.sam picard.in.sam", "queryname"),
            };
            scratch.run(&format!(
                "{prepare}; {PICARD} MarkDuplicates I=picard.in.sam O=theirs.sam M=theirs.txt ASSUME_SORT_ORDER={order} {barcodes} \
                OPTICAL_DUPLICATE_PIXEL_DISTANCE={distance} TAGGING_POLICY=All ADD_PG_TAG_TO_READS=false {QUIETLY}"
            ));
            let theirs = records(&scratch, "theirs.sam");
            for input in ["picard.in.sam", "in.sam"] {
                let line = format!(
                    "bwtsw-gpu finish {input} -o ours.sam --duplicate-rule {rule} --optical-distance {distance} {our_barcodes} \
                    --duplicate-metrics ours.txt --qc ours"
                );
                let context = format!("seeds from {}: {line}", seeds[0]);
                scratch.run(&line);
                let ours = records(&scratch, "ours.sam");
                ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{context}"));
                assert_eq!(ours.len(), theirs.len(), "{context}");
                assert_same_tables(&scratch, ["ours.txt", "theirs.txt"], &context);
            }
            let marks = ["DT:Z:SQ", "DT:Z:LB", "\t1097\t", "\t1157\t", "\t3169\t"];
            seen.extend(marks.into_iter().filter(|mark| theirs.iter().any(|line| line.contains(mark))));
        }
        // Picard has R draw a chart, which takes longer than the rest.
        scratch.run(&format!(
            "samtools flagstat ours.sam | diff - ours.flagstat >&2; samtools idxstats ours.sam | diff - ours.idxstats >&2
            ln -s $(type -P true) Rscript; PATH=$PWD:$PATH {PICARD} CollectInsertSizeMetrics I=ours.sam O=sizes.txt H=sizes.pdf {QUIETLY}"
        ));
        assert_same_tables(&scratch, ["ours.insert_size_metrics", "sizes.txt"], &format!("seeds from {}", seeds[0]));
    }
    assert_eq!(seen.len(), 5, "{seen:?}");
}
