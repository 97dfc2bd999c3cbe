//! The command lines of real pipelines, run by bwa and by a link named `bwa`.

use crate::common::*;

/// Each leaves what it made in files named out*. BWTSW_TEST_DATA may name a folder with another
/// ref.fa, 1.fq.gz and 2.fq.gz to run them on, and an index of the reference.
const PIPELINES: &[(&str, &str)] = &[
    ("eager", r#"bwa aln -t 2 ref.fa 1.fq.gz -n 0.01 -l 1024 -k 2 -o 2 -f out.sai; bwa samse -r "@RG\tID:a\tSM:b\tPL:illumina" ref.fa out.sai 1.fq.gz >out.sam"#),
    ("eager, circular", "bwa aln -t 2 ref.fa 2.fq.gz -n 0.01 -l 1024 -k 2 -f out.sai; bwa samse ref.fa out.sai 2.fq.gz >out.sam"),
    ("nf-core modules", r"for m in 1 2; do bwa aln -t 2 -f out$m.sai ref.fa $m.fq.gz; done; bwa sampe -r '@RG\tID:a' ref.fa out[12].sai [12].fq.gz >out.sam"),
    ("PALEOMIX", "bwa aln ref.fa 1.fq.gz -t 2 -l 65535 >out.sai; bwa samse ref.fa - 1.fq.gz <out.sai >out.sam"),
    ("mapache", r"for m in 1 2; do bwa aln -l 1024 -t 2 ref.fa -f out$m.sai $m.fq.gz; done
        bwa samse -n 3 -r '@RG\tID:a' ref.fa out1.sai 1.fq.gz >out1.sam; bwa sampe -r '@RG\tID:a' ref.fa out[12].sai [12].fq.gz >out.sam"),
    ("ENCODE", "for m in 1 2; do bwa aln -q 5 -l 32 -k 2 -t 2 ref.fa $m.fq.gz >out$m.sai; done
        bwa samse ref.fa out1.sai 1.fq.gz >out1.sam; bwa sampe ref.fa out[12].sai [12].fq.gz >out.sam"),
    ("GDC", r"for m in 1 2; do bwa aln -t 8 -I ref.fa old$m.fq >out$m.sai; done; bwa sampe -r '@RG\tID:a' ref.fa out[12].sai old[12].fq >out.sam"),
    ("CRISPOR", "gzip -dc 1.fq.gz | awk 'NR % 40 == 2 && !/N/ { print \">g\" NR; print substr($0, 1, 20) }' >guides.fa
        bwa aln -o 0 -m 2000000.0000000002 -n 4 -k 4 -N -l 20 ref.fa guides.fa >out.sai; bwa samse -n 60000 ref.fa out.sai guides.fa >out.sam"),
    ("Galaxy, full mode", r"bwa aln -t 2 -n 0.04 -o 1 -e -1 -i 5 -d 10 -l 32 -k 2 -m 2000000 -M 3 -O 11 -E 4 -R 30 -q 10 -B 4 -L ref.fa 1.fq.gz >out.sai
        bwa samse -r '@RG\tID:a' ref.fa out.sai 1.fq.gz >out.sam"),
    ("Galaxy, BAM", "for m in 0 1 2; do bwa aln -t 2 -b -$m ref.fa pairs.bam >out$m.sai; done
        bwa aln -b -0 ref.fa single.bam >out.sai; bwa samse ref.fa out.sai single.bam >out0.sam
        bwa sampe ref.fa out[12].sai pairs.bam pairs.bam >out.sam"),
];

const INDEXING: &str = "gzip -c <small.fa >packed.fa; ln -sf packed.fa link.fa
    bwa index -a bwtsw -b 51200M -p out1 small.fa; bwa index small.fa -p out2; bwa index -a is link.fa; bwa index -6 small.fa
    for file in bwt sa pac ann amb; do mv link.fa.$file out3.$file; mv small.fa.64.$file out4.$file; done";

/// Aligned pairs, so that some are reversed, and single reads. Also the reads with Phred+64 qualities.
const OTHER_INPUTS: &str = r#"
    bwtsw-gpu map ref.fa [12].fq.gz -f pairs.bam; bwtsw-gpu map ref.fa 2.fq.gz -f single.bam
    for m in 1 2; do
        gzip -dc $m.fq.gz | paste - - - - >table; cut -f 4 table | tr '!-_' '@-~' | paste <(cut -f 1-3 table) - | tr '\t' '\n' >old$m.fq
    done"#;

fn link_as_bwa(scratch: &Scratch) {
    scratch.run("mkdir links; ln -s $(command -v bwtsw-gpu) links/bwa");
}

fn each_pipeline_gets_bwas_bytes(device: &'static str) {
    let scratch = Scratch::indexed(device);
    link_as_bwa(&scratch);
    scratch.run("cp ref.fa small.fa");
    if let Ok(folder) = std::env::var("BWTSW_TEST_DATA") {
        scratch.run(&format!("rm ref.fa* [12].fq.gz; ln -s '{folder}'/* ."));
    }
    scratch.run(OTHER_INPUTS);
    let digests = r"; for file in out*; do echo $file; grep -av -e '^@PG' -e '^@HD' $file | sha256sum; done; rm out*";
    for (name, script) in PIPELINES.iter().chain(&[("indexing", INDEXING)]) {
        let ours = scratch.text(&format!("PATH=$PWD/links:$PATH; {script}; rm -f *.bwtsw {digests}"));
        assert_eq!(ours, scratch.text(&format!("{script}{digests}")), "{name}");
    }
}

on_both_devices!(each_pipeline_gets_bwas_bytes, cpu: "needs bwa", gpu: "needs a GPU, bwa");

#[test]
fn the_link_passes_version_checks_and_hands_on_other_commands() {
    let scratch = Scratch::new("cpu");
    link_as_bwa(&scratch);
    let usage = scratch.attempt("links/bwa");
    let versions: Vec<_> = usage.log.lines().filter(|line| line.contains("Version")).collect();
    assert!(usage.code == Some(1) && versions.len() == 1 && versions[0].starts_with("Version: 0.7.19-bwtsw-gpu"));
    scratch.run("mkdir real; printf '#!/bin/sh\\necho real \"$@\"\\n' >real/bwa; chmod +x real/bwa");
    assert_eq!(scratch.text("PATH=links:real bwa fastmap -l 2 'a b'"), "real fastmap -l 2 a b\n");
    assert_eq!(scratch.text("BWTSW_BWA=real/bwa links/bwa bwasw"), "real bwasw\n");
    scratch.refuses("PATH=links bwa fastmap", &["real bwa", "BWTSW_BWA"]);
    scratch.refuses("BWTSW_BWA=links/bwa links/bwa fastmap", &["real bwa"]);
}

#[test]
fn a_device_that_was_asked_for_is_never_replaced() {
    let scratch = Scratch::indexed("auto");
    scratch.refuses("bwtsw-gpu aln -C 99 ref.fa 1.fq.gz", &["cannot use the GPU"]);
    scratch.refuses("CUDA_VISIBLE_DEVICES= bwtsw-gpu aln --device gpu ref.fa 1.fq.gz", &["cannot use the GPU"]);
    let fallback = scratch.attempt("CUDA_VISIBLE_DEVICES= bwtsw-gpu aln ref.fa 1.fq.gz");
    assert!(fallback.code == Some(0) && fallback.log.matches("running on CPU").count() == 1, "{}", fallback.log);
}

#[test]
#[ignore = "needs a GPU"]
fn an_index_too_large_for_the_budget_runs_on_the_cpu() {
    let scratch = Scratch::indexed("auto");
    let fallback = scratch.attempt("bwtsw-gpu aln --gpu-memory 700MiB ref.fa 1.fq.gz");
    assert!(
        fallback.log.lines().filter(|line| line.contains("running on CPU") && line.contains("of GPU memory")).count()
            == 1,
        "{}",
        fallback.log
    );
    assert!(fallback.output == scratch.run("bwtsw-gpu aln --device gpu ref.fa 1.fq.gz"));
    scratch.refuses("bwtsw-gpu aln --device gpu --gpu-memory 700MiB ref.fa 1.fq.gz", &["this needs", "--gpu-memory"]);
}
