//! The header lines of -H, and how they meet the contigs, the read groups and the budget.

use crate::commands::prepared;
use crate::common::*;

/// The header for `flags`, without the contigs and without the fields that name this run.
fn header(scratch: &Scratch, flags: &str) -> String {
    scratch.text(&format!(r"bwtsw-gpu mem {flags} ref.fa 1.fq | grep ^@ | grep -v ^@SQ | sed 's/\tPN:bwtsw-gpu.*//'"))
}

#[test]
fn contig_lines_that_contradict_the_records_are_refused_and_the_link_warns() {
    let scratch = prepared();
    scratch.run("bwtsw-gpu mem ref.fa 1.fq | grep ^@SQ >all; ln -s $(command -v bwtsw-gpu) bwa");
    let numbered = ["-o out.bam", "-o out.cram", "--sort"];
    for (lines, words, is_valid_sam) in [
        ("sed 1d all", "lack", false),
        ("sed '2s/LN:/LN:1/' all", "LN differs", false),
        ("sed 1p all", "twice", false),
        ("tac all", "is contig 1", true),
        (r"(cat all; printf '@SQ\tSN:more\tLN:5\n')", "and not", true),
    ] {
        scratch.run(&format!("{lines} >given"));
        for flags in numbered.iter().chain(if is_valid_sam { &[][..] } else { &["", "--strict-sam"] }) {
            scratch.refuses(&format!("bwtsw-gpu mem -H given {flags} ref.fa 1.fq"), &["@SQ", words]);
        }
        let Outcome { code, log, .. } = scratch.attempt("./bwa mem -H given ref.fa 1.fq | grep ^@SQ | cmp - given");
        assert!(code == Some(0) && log.contains("@SQ") != is_valid_sam, "{lines}: {log}");
    }
    assert_eq!(scratch.text("find . -name 'out*'"), "");
    for flags in numbered {
        scratch.run(&format!("bwtsw-gpu mem -H all {flags} ref.fa 1.fq"));
    }
}

#[test]
fn an_earlier_runs_header_is_kept_as_in_bwa_or_else_made_valid() {
    let scratch = prepared();
    let earlier = "@HD\tVN:1.6\tSO:coordinate\n@RG\tID:a\tSM:s\n@PG\tID:bwtsw-gpu\tCL:-R @RG\\tID:a\n";
    scratch.write("earlier", earlier);
    let flags = r"-H earlier -H earlier -H '@PG\tID:bwtsw-gpu\tCL:two\t' -R '@RG\tSM:s\tID:a'";
    let as_given = format!("{earlier}{earlier}@PG\tID:bwtsw-gpu\tCL:two\t\n@RG\tSM:s\tID:a\n@PG\tID:bwtsw-gpu\n");
    assert_eq!(header(&scratch, flags), as_given.replace(r"\t", "\t"));
    let rest =
        "@RG\tID:a\tSM:s\n@PG\tID:bwtsw-gpu\tCL:-R @RG\\tID:a\n@PG\tID:bwtsw-gpu.1\tCL:two\n@PG\tID:bwtsw-gpu.2\n";
    for (flag, order) in [("--strict-sam", "SO:unsorted\tGO:query"), ("--sort", "SO:coordinate")] {
        assert_eq!(header(&scratch, &format!("{flags} {flag}")), format!("@HD\tVN:1.6\t{order}\n{rest}"));
    }
}

#[test]
fn lines_that_readers_reject_are_refused() {
    let scratch = prepared();
    for (flags, word) in [
        (r"-H '@RG ID:a' -o out.bam", "a tab"),
        (r"-H '@XY\tID:a' --sort", "must start with"),
        (r"-H '@RG\tSM:s' -o out.bam", "no ID"),
        (r"-H '@PG\tID:a\tmy program' -o out.bam", "not a field"),
        (r"-H '@RG\tID:a\tLB:x' -R '@RG\tID:a\tLB:y' --mark-duplicates", "two different @RG"),
        (r"-R '@RG\tID:a\tSM:s\tSM:t' --strict-sam", "two SM"),
        (r"-R '@RG\tID:a\tPL:NovaSeq' --strict-sam", "ILLUMINA"),
        (r"-R '@RG\tID:a\tPI:long' --strict-sam", "PI"),
    ] {
        scratch.refuses(&format!("bwtsw-gpu mem {flags} ref.fa 1.fq"), &[word]);
    }
    let odd = "sed '1s/>/>a,b/' ref.fa >odd.fa; bwtsw-gpu index odd.fa; bwtsw-gpu map --strict-sam odd.fa 1.fq";
    scratch.refuses(odd, &["contig name", "a,b"]);
}

#[test]
fn a_header_file_is_read_as_editors_save_it_or_refused() {
    let scratch = prepared();
    scratch.write("clean", "@RG\tID:a\n@CO\tä\n");
    scratch.write("saved", "\u{feff}@RG\tID:a\r\n\r\nread\t4\t*\r\n@CO\tä");
    assert_eq!(header(&scratch, "-H saved"), header(&scratch, "-H clean"));
    assert_eq!(header(&scratch, "--sort -H <(sed 's/$/ /' clean)"), header(&scratch, "--sort -H clean"));
    for (file, word) in [
        ("gzip <clean", "not plain text"),
        ("iconv -f UTF-8 -t UTF-16 clean", "not plain text"),
        ("iconv -f UTF-8 -t LATIN1 clean", "line 2"),
        ("sed 's/^/ /' clean", "before its '@'"),
        (r#"sed 's/.*/"&"/' clean"#, "before its '@'"),
    ] {
        scratch.refuses(&format!("{file} >given; bwtsw-gpu mem -H given ref.fa 1.fq"), &["-H given", word]);
    }
}

#[test]
fn a_header_file_of_any_size_keeps_to_the_budget() {
    let scratch = prepared();
    let line = |budget: u64, file| {
        format!("bwtsw-gpu mem -t 2 --host-memory {budget}MiB --report report.json -H {file} ref.fa 1.fq -o out.bam")
    };
    let peak = || scratch.report("report.json")["peak_host_bytes"].as_u64().unwrap() >> 20;
    // The records of a SAM file are skipped, however long they are.
    scratch.run(&line(130, r"<(printf '@CO\ta\n'; head -c 150M /dev/zero | tr '\0' A)"));
    assert!(peak() <= 130);
    scratch.write("large", format!("@CO\t{}\n", random_bases(1, 1000)).repeat(25_000));
    let refusal = scratch.attempt(&line(130, "large")).log;
    let named = refusal.split_once("this needs ").and_then(|(_, rest)| rest.split_once("MiB")?.0.parse().ok());
    let named = named.unwrap_or_else(|| panic!("{refusal}"));
    scratch.run(&line(named, "large"));
    assert!(peak() <= named, "{} MiB in {named}", peak());
    assert_eq!(scratch.text("gzip -dc out.bam | grep -ac '@CO\t'"), "25000\n");
}
