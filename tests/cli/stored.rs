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
    let replaced = scratch.attempt("cp old ref.fa.bwtsw; bwtsw-gpu aln ref.fa 1.fq.gz");
    assert!(replaced.code == Some(0) && replaced.log.contains("another program has replaced"), "{}", replaced.log);
    scratch.refuses(
        "truncate -s -1 ref.fa.bwtsw; bwtsw-gpu aln ref.fa 1.fq.gz",
        &["ref.fa.bwtsw", "damaged", "delete it"],
    );
    scratch.run("bwtsw-gpu index ref.fa; bwtsw-gpu verify ref.fa");
}

#[test]
#[ignore = "needs bwa"]
fn an_index_that_bwa_built_over_ours_is_used() {
    for (ours, change) in [
        ("index", "sed -i 2d ref.fa"),
        ("index", "sed -i 1s/gi/GI/ ref.fa"),
        ("index --sa-interval 8", "true"),
        ("build", "true"),
    ] {
        let scratch = Scratch::new("cpu");
        scratch
            .run(&format!("bwtsw-gpu {ours} ref.fa; {change}; sleep 0.02; bwa index ref.fa; bwtsw-gpu verify ref.fa"));
        assert!(
            scratch.sam("bwtsw-gpu map ref.fa 1.fq.gz")
                == scratch.sam("bwa aln ref.fa 1.fq.gz | bwa samse ref.fa - 1.fq.gz")
        );
    }
}

#[test]
fn every_command_refuses_an_index_or_a_part_in_which_a_byte_has_changed() {
    let scratch = crate::commands::prepared();
    for usage in crate::commands::USAGES.iter().filter(|usage| usage.loads_index() || usage.name() == "join-sai") {
        let name = if usage.loads_index() { "ref.fa.bwt" } else { "1.part" };
        let whole = scratch.read(name);
        for place in (0..whole.len()).rev().step_by(whole.len() / 20) {
            let mut damaged = whole.clone();
            damaged[place] ^= 1;
            scratch.write(name, damaged);
            scratch.refuses(&format!("bwtsw-gpu {} # byte {place}", usage.line), &[]);
        }
        scratch.write(name, whole);
    }
}

#[test]
fn verify_misses_no_file_that_the_manifest_lists() {
    let scratch = Scratch::new("cpu");
    scratch.run("mkdir whole; bwtsw-gpu build --format bwa,bwa-mem2,minibwa --fai --dict -p whole/i ref.fa");
    for name in scratch.text("ls whole").lines().filter(|name| *name != "i.bwtsw") {
        for damage in ["rm", "echo junk >"] {
            scratch.refuses(&format!("cp whole/* .; {damage} {name}; bwtsw-gpu verify i"), &[name]);
        }
    }
    scratch.refuses("cp whole/* .; rm i.bwt i.sa; bwtsw-gpu verify i", &["i.bwt"]);
}

#[test]
fn no_file_of_the_old_reference_outlives_a_rebuild_unnoticed() {
    let scratch = Scratch::new("cpu");
    let log = scratch
        .attempt("bwtsw-gpu index --fai --dict ref.fa; cp ref.fa.fai old; sed -i 2d ref.fa; bwtsw-gpu index ref.fa")
        .log;
    assert!(log.contains("ref.dict is of the old") && !scratch.path("ref.fa.fai").exists(), "{log}");
    scratch.refuses(
        "cp old ref.fa.fai; touch ref.fa; bwtsw-gpu build --format minibwa ref.fa",
        &["ref.fa.fai describes another"],
    );
    let log = scratch.attempt("bwtsw-gpu verify ref.fa; bwtsw-gpu index --force ref.fa").log;
    assert!(log.contains("ref.fa.fai describes another") && scratch.path("ref.fa.fai").exists(), "{log}");
    scratch.run("rm ref.fa.fai; bwtsw-gpu index -6 ref.fa; bwtsw-gpu index ref.fa");
    scratch.refuses("sed -i 2d ref.fa; bwtsw-gpu index ref.fa", &["ref.fa.64.*", "--force"]);
    scratch.run("bwtsw-gpu index --force ref.fa; test ! -e ref.fa.64.bwt");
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

/// tests/fixtures/v1 holds the first release's files, and v2 the parts with a checksum. They must never be regenerated.
#[test]
fn the_first_releases_indexes_open() {
    let scratch = Scratch::new("cpu");
    scratch.run(&format!("cp '{}'/* .", std::path::absolute("tests/fixtures/v1").unwrap().display()));
    for format in ["bwa", "classic"] {
        let verified = scratch.attempt(&format!("bwtsw-gpu verify {format}"));
        assert!(verified.code == Some(0) && verified.log.contains("match the manifest"), "{}", verified.log);
        let places = scratch.sam(&format!("bwtsw-gpu samse {format} {format}.sai reads.fa | grep -v ^@ | cut -f 1-6"));
        assert_eq!(places, "forward\t0\tfirst\t1\t37\t40M\ngapped\t16\tsecond\t11\t37\t25M1D24M\n");
        for part in [
            format!("{format}.part"),
            std::path::absolute(format!("tests/fixtures/v2/{format}.part")).unwrap().display().to_string(),
        ] {
            assert!(scratch.run(&format!("bwtsw-gpu join-sai '{part}'")) == scratch.read(&format!("{format}.sai")));
        }
    }
}
