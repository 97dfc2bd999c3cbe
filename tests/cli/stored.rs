//! Damaged or mismatched indexes and .sai files, and the indexes that earlier versions wrote.

use crate::common::*;

#[test]
fn a_wrong_sai_is_refused() {
    let scratch = Scratch::indexed("cpu");
    scratch.run("for m in 1 2; do bwtsw-gpu aln ref.fa $m.fq.gz >$m.sai; done; bwtsw-gpu build -p old ref.fa; tac ref.fa | sed '1i>a' | grep -v gi >other.fa; bwtsw-gpu index other.fa");
    let cases = [
        ("true", "truncated"),
        ("head -c -3 1.sai", "truncated"),
        ("gzip -dc 1.fq.gz | sed -n 1,40p | bwtsw-gpu aln --quiet ref.fa -", "ends after 10 records"),
        ("cat 1.fq.gz 1.fq.gz | bwtsw-gpu aln --quiet ref.fa -", "goes on after 4000 records"),
        ("echo '[bwa_aln] 17bp reads: max_diff = 2'; cat 1.sai", "log text"),
        ("head -c 68 1.sai; echo '[bwa_aln_core] calculate SA coordinate...'; tail -c +69 1.sai", "log text"),
        ("cat 1.sai; echo '[main] Real time: 0.1 sec'", "goes on"),
        ("cat 2.sai", "other reads"),
        ("bwtsw-gpu aln --quiet other.fa 1.fq.gz", "another"),
        ("bwtsw-gpu aln --quiet old 1.fq.gz", "classic index"),
    ];
    for (damage, word) in cases {
        for command in ["samse ref.fa bad.sai 1.fq.gz", "sampe ref.fa bad.sai 2.sai [12].fq.gz"] {
            scratch.refuses(
                &format!("({damage}) >bad.sai; bwtsw-gpu {command} -f out.sam"),
                &["bad.sai", word, "run `align` again"],
            );
            assert!(!scratch.path("out.sam").exists());
        }
    }
    scratch.refuses("bwtsw-gpu samse old 1.sai 1.fq.gz", &["made with a bwa index"]);
}

#[test]
fn a_missing_short_or_foreign_index_file_is_named() {
    let scratch = Scratch::indexed("cpu");
    scratch.refuses("bwtsw-gpu aln absent 1.fq.gz", &["absent.64.bwt", "absent.bwt"]);
    scratch.run("head -n 100 ref.fa >other.fa; bwtsw-gpu index other.fa; bwtsw-gpu aln ref.fa 1.fq.gz >1.sai; mkdir whole; cp ref.fa.* whole");
    for extension in ["bwt", "sa", "pac", "ann", "amb"] {
        for damage in ["rm ref.fa.$e", ": >ref.fa.$e", "truncate -s -4 ref.fa.$e", "cp other.fa.$e ref.fa.$e"] {
            for (manifest, command) in [
                ("", "samse ref.fa 1.sai 1.fq.gz"),
                ("rm *.bwtsw;", "map ref.fa [12].fq.gz"),
                ("rm *.bwtsw;", "verify ref.fa"),
            ] {
                let script = format!("cp whole/* .; e={extension}; {damage}; {manifest} bwtsw-gpu {command}");
                scratch.refuses(&script, &[&format!("ref.fa.{extension}"), "bwtsw-gpu build"]);
            }
        }
    }
}

#[test]
fn a_stale_or_damaged_manifest_says_what_to_do() {
    let scratch = Scratch::indexed("cpu");
    scratch.run("cp ref.fa.bwtsw old; sed -i 2d ref.fa; bwtsw-gpu index ref.fa");
    scratch.refuses("cp old ref.fa.bwtsw; bwtsw-gpu aln ref.fa 1.fq.gz", &["another indexer", "delete ref.fa.bwtsw"]);
    scratch.refuses(
        "truncate -s -1 ref.fa.bwtsw; bwtsw-gpu aln ref.fa 1.fq.gz",
        &["ref.fa.bwtsw", "damaged", "delete it"],
    );
    scratch.run("bwtsw-gpu index ref.fa; bwtsw-gpu verify ref.fa");
}

/// Swapping symbols within a block keeps every count right, and cuts the LF mapping into cycles.
fn a_scrambled_bwt_neither_hangs_nor_passes(device: &'static str) {
    let scratch = Scratch::new(device);
    scratch
        .run("bwtsw-gpu index --sa-interval 1073741824 ref.fa; rm ref.fa.bwtsw; bwtsw-gpu aln ref.fa 1.fq.gz >1.sai");
    let mut bwt = scratch.read("ref.fa.bwt");
    bwt[40..].chunks_exact_mut(64).take(600).for_each(|block| block[32..].reverse());
    scratch.write("ref.fa.bwt", bwt);
    scratch.refuses("gzip -dc 1.fq.gz | sed -n 1,200p | cut -c 1-6 | bwtsw-gpu map ref.fa -", &["damaged"]);
    scratch.refuses("bwtsw-gpu verify ref.fa", &["disagree"]);
    scratch.refuses(
        "printf XXXX | dd of=ref.fa.bwt bs=1 seek=1000 conv=notrunc status=none; bwtsw-gpu aln ref.fa 1.fq.gz",
        &["counts do not match"],
    );
}

on_both_devices!(a_scrambled_bwt_neither_hangs_nor_passes);

/// tests/fixtures/v1 holds the first release's files. They must never be regenerated.
#[test]
fn the_first_releases_indexes_open() {
    let scratch = Scratch::new("cpu");
    scratch.run(&format!("cp '{}'/* .", std::path::absolute("tests/fixtures/v1").unwrap().display()));
    for format in ["bwa", "classic"] {
        let verified = scratch.attempt(&format!("bwtsw-gpu verify {format}"));
        assert!(verified.code == Some(0) && verified.log.contains("match the manifest"), "{}", verified.log);
        let places = scratch.sam(&format!("bwtsw-gpu samse {format} {format}.sai reads.fa | grep -v ^@ | cut -f 1-6"));
        assert_eq!(places, "forward\t0\tfirst\t1\t37\t40M\ngapped\t16\tsecond\t11\t37\t25M1D24M\n");
    }
}
