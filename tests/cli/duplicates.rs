//! Libraries, and the memory of deep piles of duplicates.

use crate::commands::prepared;
use crate::common::*;
use crate::finished_differential::{MARK_WITH_SAMTOOLS, assert_same_records};

/// The sample's pairs three times in all1.fq and all2.fq: in the read groups a, b and c, whose names they start with.
fn three_groups() -> Scratch {
    let scratch = prepared();
    scratch.run(r#"for m in 1 2; do for g in a b c; do sed "1~4s/ .*//; 1~4s/@/@$g/; 1~4s/$/ XY:i:1\tRG:Z:$g/" $m.fq; done >all$m.fq; done"#);
    scratch
}

#[test]
#[ignore = "needs samtools, pysam"]
fn a_records_library_is_its_read_groups_however_that_arrived() {
    let scratch = three_groups();
    // Groups without a library have their sample's.
    for [a, b, c] in [["SM:s\tLB:x", "SM:s\tLB:y", "LB:x\tSM:s"], ["SM:s", "SM:t", "SM:s"]] {
        scratch.write("groups", format!("@RG\tID:a\t{a}\n@RG\tID:b\t{b}\n@RG\tID:c\t{c}\n"));
        scratch.run("(cat groups; samtools import -T RG -1 all1.fq -2 all2.fq | grep -v ^@) | samtools view -o in.bam");
        for line in
            ["mem -C -H groups ref.fa all[12].fq", "mem ref.fa in.bam", "map -b --keep-tags ref.fa in.bam in.bam"]
        {
            scratch.run(&format!("bwtsw-gpu {line} >plain.sam; bwtsw-gpu {line} --remove-duplicates >ours.sam"));
            for names in ["ac", "b"] {
                let theirs = format!("grep '^[@{names}]' plain.sam | {MARK_WITH_SAMTOOLS} -r | grep -v ^@");
                assert_same_records(
                    &scratch.text(&format!("grep '^[{names}]' ours.sam")),
                    &scratch.text(&theirs),
                    line,
                );
            }
        }
    }
}

#[test]
fn a_read_group_without_a_header_line_has_no_library_and_is_refused() {
    let scratch = three_groups();
    for flag in ["--mark-duplicates", "--strict-sam"] {
        let line = format!(r"bwtsw-gpu mem -C -H '@RG\tID:a' {flag} ref.fa all[12].fq -o out.bam");
        scratch.refuses(&line, &["read group \"b\"", "-H", "-R"]);
        assert!(!scratch.path("out.bam").exists());
    }
    // -R puts all reads into one library.
    let records = |flag| {
        scratch.text(&format!(
            r"bwtsw-gpu mem {flag} -R '@RG\tID:new' --remove-duplicates ref.fa all[12].fq | grep -v ^@ | cut -f -11"
        ))
    };
    assert!(records("-C") == records(""));
}

#[test]
fn a_pile_whose_names_pass_the_budget_is_searched_for_optical_duplicates_within_it() {
    let scratch = Scratch::new("cpu");
    let text = random_bases(1, 1000);
    scratch.write("ref.fa", format!(">a\n{text}\n"));
    // The reads lie at 100 spots on the flow cell, far from each other, and one of each spot is not optical.
    let read =
        |number: usize| format!(">{}:1:f:1:1:{}:7:{number}\n{}\n", "m".repeat(220), number % 100 * 300, &text[..30]);
    scratch.write("pile.fa", (0..450_000).map(read).collect::<String>());
    let line =
        "bwtsw-gpu mem -t 2 -y 0 --optical-distance 100 --remove-duplicates --host-memory 160MiB --report report.json";
    assert_eq!(scratch.text(&format!("bwtsw-gpu index ref.fa; {line} ref.fa pile.fa | grep -vc ^@")), "1\n");
    let report = scratch.report("report.json");
    assert_eq!([&report["duplicates"]["reads"], &report["duplicates"]["optical"]], [449_999, 449_900]);
    assert!(report["peak_host_bytes"].as_u64().unwrap() <= 160 << 20, "{report}");
}
