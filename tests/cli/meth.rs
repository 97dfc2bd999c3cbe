//! `meth`, and the link named bwameth.py.

use crate::common::*;

/// Makes the sample a directional library in which CpGs are methylated. Some reads are made chimeras, noise, or of the other
/// strand than their mates. A second contig repeats a part of the first.
const READS: &str = r#"
    { echo '>copy with a comment'; sed -n 20,50p ref.fa; } >copy.fa; cat copy.fa >>ref.fa
    convert='NR % 4 == 1 { $0 = $1; sub(/\/[12]$/, "") } NR % 4 == 2 {
        read = (NR + 2) / 4; own = $0; half = int(length($0) / 2)
        if (read % 7 == mate) $0 = substr($0, 1, half - read % 12) substr(last $0, 1, length($0) - half + read % 12)
        if (read % 19 == mate) gsub(/A/, "G")
        gsub(/CG/, "cg"); if (mate == 1) gsub(/C/, "T"); else gsub(/G/, "A")
        if (read % 31 == 0) $0 = substr($0, 1, 30) "N" substr($0, 32)
        last = own } 1'
    for mate in 1 2; do gzip -dc $mate.fq.gz | awk -v mate=$mate "$convert" | sed -n 1,720p >bee_R$mate.fq; done
    paste <(paste - - - - <bee_R1.fq) <(paste - - - - <bee_R2.fq) | tr '\t' '\n' >both.fq
    sed '1~8s/$/\/1/; 5~8s/$/\/2/' both.fq >suffixed.fq
    for mate in 1 2; do
        sed -n "1~4s/\$/_R$mate/; 1,400p" bee_R$mate.fq | gzip >a.r$mate.fastq.gz; sed '1,400d' bee_R$mate.fq >b$mate.fq
    done
    sed '2~4s/./R/20; 2~8s/././40' bee_R1.fq >codes.fq
"#;

/// Each line's name, and its words after the reference. `meth` gives the script's records for these too.
const RIGHT_LINES: &[(&str, &str)] = &[
    ("single", "bee_R1.fq"),
    ("paired", "bee_R1.fq bee_R2.fq"),
    ("interleaved", "-p --read-group bee both.fq -K 10000 -S"),
    ("unpaired", "both.fq -K 10000"),
    ("lists", "-t 2 a.r1.fastq.gz,b1.fq a.r2.fastq.gz,b2.fq -K 10000 -m 1"),
    ("failed", r"--set-as-failed f --read-group '@RG\tID:a\tSM:b' bee_R1.fq bee_R2.fq -T 20 -k 15 -m 1"),
    ("chimeras", "--do-not-penalize-chimeras --set-as-failed r bee_R1.fq bee_R2.fq -T 20 -Y -B 3 -U 9 -V -S"),
    ("secondary", "bee_R1.fq -a -T 20 -k 15"),
];
/// Only the link does for these.
const WRONG_LINES: &[(&str, &str)] = &[("suffixed", "--inter suffixed.fq"), ("codes", "codes.fq")];

fn prepared(device: &'static str) -> Scratch {
    let scratch = Scratch::new(device);
    scratch.run(&format!("{READS} bwtsw-gpu links links; links/bwameth.py index ref.fa"));
    scratch
}

fn digests(scratch: &Scratch, program: &str, lines: &[(&str, &str)]) -> String {
    let digest = |(name, words): &(&str, &str)| {
        format!("{} {name}\n", sha256(&scratch.run(&format!("{program} ref.fa {words} | grep -v ^@PG"))))
    };
    lines.iter().map(digest).collect()
}

/// bwameth.py 0.2.9 around bwa 0.7.19 made tests/fixtures/meth.sha256.
fn each_line_gets_the_scripts_bytes(device: &'static str) {
    let scratch = prepared(device);
    let expected = std::fs::read_to_string("tests/fixtures/meth.sha256").unwrap();
    assert_eq!(digests(&scratch, "links/bwameth.py --reference", &[RIGHT_LINES, WRONG_LINES].concat()), expected);
    let own = digests(&scratch, "bwtsw-gpu meth", RIGHT_LINES);
    assert_eq!(own, expected[..own.len()]);
}

/// A small budget makes several chunks and blocks, between which mates that fail together must not be parted.
fn threads_and_budgets_change_no_record(device: &'static str) {
    let scratch = prepared(device);
    scratch.run("for copy in 1 2 3 4 5; do cat both.fq; done >more.fq");
    let budget = if device == "gpu" { "--gpu-memory 1GiB" } else { "--host-memory 128MiB" };
    let line = "bwtsw-gpu meth --set-as-failed f -K 1000000 ref.fa more.fq";
    assert!(scratch.sam(&format!("{line} -t 2 {budget}")) == scratch.sam(&format!("{line} -t 1 --device cpu")));
}

on_both_devices!(each_line_gets_the_scripts_bytes, threads_and_budgets_change_no_record);

#[test]
fn where_the_script_is_wrong_meth_is_right() {
    let scratch = prepared("cpu");
    let records = |words: &str| scratch.sam(&format!("bwtsw-gpu meth -S --read-group bee ref.fa {words}"));
    let pairs = records("bee_R1.fq bee_R2.fq");
    assert!(records("-p suffixed.fq") == pairs && records("-p bee_R1.fq bee_R2.fq") == pairs);
    // A read without a mate does not turn the later mates round.
    let conversions = "sed 5,8d both.fq | bwtsw-gpu meth -p -S ref.fa - | awk '!/^@/ { print int($2 / 128) % 2, /YC:Z:GA/ }' | sort -u";
    assert_eq!(scratch.text(conversions), "0 0\n1 1\n");
    let letters =
        "bwtsw-gpu meth ref.fa codes.fq | awk '!/^@/ && $2 == 16 { print $10 }' | fold -w 1 | sort -u | xargs";
    assert_eq!(scratch.text(letters), "A C G N T Y\n");
    assert!(
        scratch
            .text("sed '1~4s/$/ RX:Z:ACGT/' bee_R1.fq | bwtsw-gpu meth -C ref.fa -")
            .contains("\tRX:Z:ACGT\tYC:Z:CT\tYD:Z:")
    );
}

#[test]
#[ignore = "needs samtools"]
fn finished_files_and_lanes_hold_the_same_records() {
    let scratch = prepared("cpu");
    let line = "bwtsw-gpu meth --read-group bee ref.fa bee_R1.fq bee_R2.fq -T 20 -S";
    let view = |file: &str| scratch.text(&format!("REF_PATH=. samtools view {file}"));
    scratch.run(&format!(
        "{line} >out.sam; {line} -o out.bam; {line} --sort -o out.cram; {line} --mark-duplicates -o marked.bam"
    ));
    assert!(view("out.bam") == view("out.sam"));
    // CRAM may give the tags in another order.
    let fields = "perl -lane 'print join(qq(\\t), @F[0..10], sort @F[11..$#F])'";
    scratch.run("samtools sort -o sorted.bam out.sam; samtools fixmate -m out.sam - | samtools sort | samtools markdup - theirs.bam");
    assert!(view(&format!("out.cram | {fields}")) == view(&format!("sorted.bam | {fields}")));
    assert!(view("marked.bam | cut -f 1-11") == view("theirs.bam | cut -f 1-11"));

    scratch.run("samtools import -1 bee_R1.fq -2 bee_R2.fq -R bee -o reads.bam");
    scratch.write("sheet", "sample,reads1,reads2,lane\nbee,bee_R1.fq,bee_R2.fq,1\n");
    let untagged = r"grep -v ^@ | sed 's/\tRG:Z:[^\t]*//'";
    for input in ["reads.bam", "--lanes sheet"] {
        let own = scratch.text(&format!("bwtsw-gpu meth ref.fa {input} -T 20 -S | {untagged}"));
        assert!(own == scratch.text(&format!("<out.sam {untagged}")), "{input}");
    }
    let listed = r"grep -oP '\t[SX]A:Z:\K[^,]*' | sort -u";
    assert_eq!(scratch.text(&format!("{line} --strict-sam | {listed} | comm -23 - <(cut -f 1 ref.fa.fai | sort)")), "");
    scratch.refuses(
        &format!("sed '5s/A/T/' ref.fa >other.fa; {line} -o bad.cram --reference other.fa"),
        &["other.fa", "other bases"],
    );
}

#[test]
fn what_cannot_be_done_is_refused_or_handed_on() {
    let scratch = prepared("cpu");
    scratch.run(
        r#"printf '#!/bin/sh\necho real "$@"\n' >real; chmod +x real; bwtsw-gpu index -p plain.bwameth.c2t ref.fa"#,
    );
    for (words, cause) in [
        ("absent.fa bee_R1.fq", "build --format bwa-meth absent.fa"),
        ("plain bee_R1.fq", "not bwa-meth's index"),
        ("ref.fa bee_R1.fq,b1.fq bee_R2.fq", "READS lists 2 files"),
        ("ref.fa bee_R1.fq,absent.fq", "absent.fq"),
        ("ref.fa b1.fq,b1.fq", "doubled"),
        ("ref.fa bee_R1.fq b2.fq", "out of step"),
    ] {
        scratch.refuses(&format!("bwtsw-gpu meth {words} -o out.sam"), &[cause]);
        assert!(!scratch.path("out.sam").exists());
    }
    assert_eq!(scratch.text("links/bwameth.py --version"), "bwa-meth.py 0.2.9\n");
    for (words, cause) in [
        ("index-mem2 ref.fa", "index-mem2"),
        ("--reference ref.fa both.fq bee_R2.fq", "second file unread"),
        ("--reference ref.fa bee_R1.fq -H @CO", "-H"),
    ] {
        assert_eq!(scratch.text(&format!("BWTSW_BWAMETH_PY=real links/bwameth.py {words}")), format!("real {words}\n"));
        scratch.refuses(&format!("PATH=links links/bwameth.py {words}"), &[cause]);
    }
}
