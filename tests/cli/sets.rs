//! `build-set`.

use crate::common::*;

/// What each run must write to standard output. tests/fixtures/sets.sha256 has ropebwt3 3.10's digests.
const RUNS: [(&str, &str); 6] = [
    ("reads.txt", "[12].fq.gz"),
    ("reads.fmd", "[12].fq.gz --format fmd"),
    ("forward.txt", "1.fq.gz --forward-only"),
    ("mixed.fmd", "ref.fa 1.fq.gz long.fa --format fmd"),
    ("copies.fmd", "copies.fa --format fmd"),
    ("one.fmd", "one.fa --format fmd --forward-only"),
];

/// Long runs, which need the wider block headers, and the smallest set.
const INPUTS: &str = r#"
    awk 'BEGIN { print ">a"; for (i = 0; i < 3000; i++) print "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"; print ">n\nnnRYuacgt" }' >long.fa
    awk 'BEGIN { for (i = 0; i < 20000; i++) print ">r\nGATTACAGGCTTAGCATCGA" }' >copies.fa
    printf '>a\nC\n' >one.fa"#;

fn sets_give_ropebwt3s_bytes(device: &'static str) {
    let scratch = Scratch::new(device);
    let digests = std::fs::read_to_string("tests/fixtures/sets.sha256").unwrap();
    scratch.run(INPUTS);
    let choices = if device == "gpu" {
        &[
            "",
            "--bucketer host --gpu-memory 660MiB",
            "--bucketer device --device 0,0",
            "--bucketer device --gpu-memory 646MiB",
        ][..]
    } else {
        &[""]
    };
    for (name, arguments) in RUNS {
        for choice in choices {
            let line =
                format!("{}  {name}", sha256(&scratch.run(&format!("bwtsw-gpu build-set {arguments} {choice} -o -"))));
            assert!(digests.lines().any(|expected| expected == line), "{name} {choice}");
        }
    }
}

fn samples_are_those_of_ropebwt3_ssa(device: &'static str) {
    let scratch = Scratch::new(device);
    let digests = std::fs::read_to_string("tests/fixtures/sets.sha256").unwrap();
    scratch.run(INPUTS);
    for (name, arguments) in [
        ("reads.ssa", "[12].fq.gz"),
        ("mixed.ssa", "ref.fa 1.fq.gz long.fa --ssa-shift 3"),
        ("one.ssa", "one.fa --forward-only"),
        ("every-row.ssa", "one.fa --ssa-shift 0"),
    ] {
        let samples = scratch.run(&format!("bwtsw-gpu build-set {arguments} --ssa -o out.fmd; cat out.fmd.ssa"));
        assert!(digests.contains(&format!("{}  {name}\n", sha256(&samples))), "{name}");
    }
    scratch.write("set.fa", ">a comment\nAGG\n>empty\n>b\nAC\n");
    assert_eq!(scratch.text("bwtsw-gpu build-set set.fa --ssa -o out.fmd; gzip -dc out.fmd.len.gz"), "a\t3\nb\t2\n");
}

fn end_markers_name_their_strings(device: &'static str) {
    let scratch = Scratch::new(device);
    scratch.write("set.fa", ">a\nAGG\n>empty\n>b\nAGC\n");
    scratch.run("bwtsw-gpu build-set set.fa -o bwt --end-markers markers");
    // The whole strings in order are AGC, AGG, CCT and GCT.
    assert_eq!(
        (&scratch.read("bwt")[..], &scratch.read("markers")[..]),
        (&b"GTCT$$G$CGGA$ACC\n"[..], &b"2\n0\n1\n3\n"[..])
    );
}

on_both_devices!(sets_give_ropebwt3s_bytes, samples_are_those_of_ropebwt3_ssa, end_markers_name_their_strings);

#[test]
fn a_set_that_cannot_be_built_leaves_no_file() {
    let scratch = Scratch::new("cpu");
    scratch.refuses("bwtsw-gpu build-set 1.fq.gz absent.fq -o out", &["absent.fq"]);
    scratch.refuses("bwtsw-gpu build-set /dev/null -o out", &["no sequences"]);
    scratch.refuses("bwtsw-gpu build-set 1.fq.gz -o out --host-memory 10MiB", &["this needs", "--host-memory"]);
    scratch.refuses("bwtsw-gpu build-set 1.fq.gz -o out --end-markers out", &["two outputs"]);
    assert_eq!(scratch.text("ls"), "1.fq.gz\n2.fq.gz\nref.fa\n");
}
