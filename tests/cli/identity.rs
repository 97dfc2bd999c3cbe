//! The sample's index, .sai and SAM files against digests of bwa's own.

use crate::common::*;

/// The files that tests/fixtures/sample.sha256 lists. bwa 0.7.19 made those in bwa/, and 0.5.10 the rest.
const SAMPLE_RUN: &str = r"
    mkdir bwa classic
    bwtsw-gpu index -p bwa/ref ref.fa
    bwtsw-gpu build -p classic/ref ref.fa
    for format in bwa classic; do
        bwtsw-gpu aln $format/ref 1.fq.gz >$format/1.sai
        bwtsw-gpu aln -l 1024 -n 0.01 -o 2 $format/ref 2.fq.gz >$format/2.sai
    done
    bwtsw-gpu samse bwa/ref bwa/1.sai 1.fq.gz | grep -v '^@PG' >bwa/single.sam
    bwtsw-gpu sampe bwa/ref bwa/1.sai bwa/2.sai 1.fq.gz 2.fq.gz | grep -v '^@PG' >bwa/paired.sam
    bwtsw-gpu samse classic/ref classic/1.sai 1.fq.gz | grep -v -e '^@' -e 'XO:i:[1-9]' | cut -f 1-6 >classic/ungapped.tsv
";

fn the_sample_gives_the_stored_digests(device: &'static str) {
    let scratch = Scratch::new(device);
    scratch.run(SAMPLE_RUN);
    let digests = std::fs::read_to_string("tests/fixtures/sample.sha256").unwrap();
    assert_eq!(digests.lines().count(), 20);
    for (digest, name) in digests.lines().filter_map(|line| line.split_once("  ")) {
        assert_eq!(sha256(&scratch.read(name)), digest, "{name}");
    }
}

fn the_sibling_binaries_equal_the_subcommands(device: &'static str) {
    let scratch = Scratch::indexed(device);
    scratch.run("bwtsw-align -n 3 -f 1.sai ref.fa 1.fq.gz");
    assert!(scratch.read("1.sai") == scratch.run("bwtsw-gpu align -n 3 ref.fa 1.fq.gz"));
    assert!(scratch.sam("bwtsw-samse ref.fa 1.sai 1.fq.gz") == scratch.sam("bwtsw-gpu samse ref.fa - 1.fq.gz <1.sai"));
}

/// The budget that a refusal names works, takes several blocks, and changes no byte.
fn the_least_budget_gives_the_same_index(device: &'static str) {
    let scratch = Scratch::new(device);
    let flag = if device == "gpu" { "--gpu-memory" } else { "--host-memory" };
    let repeat = random_bases(1, 100_000);
    scratch.write("hard.fa", format!(">a\n{repeat}{}\n>b\n{repeat}\n", "A".repeat(1_000_000)));
    let refusal = scratch.attempt(&format!("bwtsw-gpu index {flag} 1MiB hard.fa")).log;
    let least = refusal.split_once("this needs ").unwrap_or_else(|| panic!("{refusal}")).1.split(' ').next().unwrap();
    scratch
        .run(&format!("bwtsw-gpu index {flag} {least} --report small.json -p small hard.fa; bwtsw-gpu index hard.fa"));
    scratch.run("for file in bwt sa pac; do cmp small.$file hard.fa.$file; done; bwtsw-gpu verify small");
    let counts = &scratch.report("small.json")["counts"];
    let [blocks, splits, ties] = ["blocks", "split_buckets", "cover_ties"].map(|name| counts[name].as_u64().unwrap());
    assert!((2..20).contains(&blocks) && splits < blocks && ties > 100_000, "{counts}");
}

on_both_devices!(
    the_sample_gives_the_stored_digests,
    the_sibling_binaries_equal_the_subcommands,
    the_least_budget_gives_the_same_index
);

#[test]
fn the_thread_count_changes_only_its_field_of_the_header() {
    let scratch = Scratch::indexed("cpu");
    let mut expected = scratch.run("bwtsw-gpu align ref.fa 1.fq.gz");
    expected[56] = 3;
    assert!(scratch.run("bwtsw-gpu align -t 3 ref.fa 1.fq.gz") == expected);
}

#[test]
fn an_index_without_a_manifest_loads() {
    let scratch = Scratch::indexed("cpu");
    assert!(
        scratch.sam("bwtsw-gpu map ref.fa 1.fq.gz") == scratch.sam("rm ref.fa.bwtsw; bwtsw-gpu map ref.fa 1.fq.gz")
    );
}

#[test]
fn a_missing_or_malformed_reference_leaves_the_index_whole() {
    let scratch = Scratch::indexed("cpu");
    let before = scratch.text("sha256sum ref.fa*");
    scratch.refuses("bwtsw-gpu index -p ref.fa absent.fa", &["absent.fa"]);
    scratch.run("gzip <ref.fa >cut.gz; truncate -s 3000 cut.gz");
    scratch.refuses("bwtsw-gpu index -p ref.fa cut.gz", &["cut.gz", "truncated"]);
    assert_eq!(scratch.text("sha256sum ref.fa*"), before);
}
