//! Sorted files, CRAM, lanes and the tags of BAM input.

use crate::commands::prepared;
use crate::common::*;
use crate::finished_differential::assert_same_records;

const MARKING: &str = "samtools fixmate -m - - | samtools sort | samtools markdup - - | samtools view";

fn the_sample_is_finished_as_by_samtools(device: &'static str) {
    let scratch = Scratch::indexed(device);
    scratch.run("for m in 1 2; do bwtsw-gpu aln ref.fa $m.fq.gz >$m.sai; done");
    for line in ["samse ref.fa 1.sai 1.fq.gz", "sampe ref.fa [12].sai [12].fq.gz"] {
        let theirs = scratch.text(&format!("bwtsw-gpu {line} | {MARKING}"));
        let Outcome { output, log, .. } =
            scratch.attempt(&format!("bwtsw-gpu {line} --mark-duplicates --report report.json"));
        let (header, ours): (String, String) =
            str::from_utf8(&output).unwrap().split_inclusive('\n').partition(|line| line.starts_with('@'));
        assert!(header.starts_with("@HD\tVN:1.5\tSO:coordinate\n"));
        assert_same_records(&ours, &theirs, line);
        let report = scratch.report("report.json");
        let [duplicates, mapped] = ["duplicates", "mapped"].map(|name| report["flagstat"][name].as_f64().unwrap());
        assert!(
            duplicates > 0.0 && (report["duplicates"]["rate"].as_f64().unwrap() - duplicates / mapped).abs() < 1e-9
        );
        assert!(
            log.lines().last().unwrap().contains(&format!("{:.2}% duplicates", 100.0 * duplicates / mapped)),
            "{log}"
        );
    }
    let sizes = scratch.text("bwtsw-gpu sampe ref.fa [12].sai [12].fq.gz --mark-duplicates | samtools view -f 2 -F 12 | awk '$9 > 0 { print $9 }' | sort -n");
    let sizes: Vec<_> = sizes.lines().collect();
    let reported = &scratch.report("report.json")["insert_sizes"];
    assert_eq!(reported["pairs"], sizes.len());
    assert_eq!(reported["median"].to_string(), sizes[(sizes.len() - 1) / 2]);
}

on_both_devices!(the_sample_is_finished_as_by_samtools, cpu: "needs samtools", gpu: "needs a GPU, samtools");

#[test]
#[ignore = "needs PicardCommandLine"]
fn picard_passes_strict_bam_and_cram() {
    let scratch = Scratch::new("cpu");
    scratch.run("sed -i '/^>/!s/./N/20' ref.fa; bwtsw-gpu index --fai --dict ref.fa");
    for line in [r"map -f out.bam -r", r"mem -o out.cram -R"] {
        let file = line.split(' ').nth(2).unwrap();
        scratch.run(&format!(
            r"bwtsw-gpu {line} '@RG\tID:a\tSM:b\tPL:ILLUMINA' --strict-sam --mark-duplicates ref.fa [12].fq.gz
            PicardCommandLine ValidateSamFile I={file} R=ref.fa IGNORE_WARNINGS=true >&2"
        ));
    }
}

#[test]
fn a_file_and_its_index_appear_together_or_not_at_all() {
    let scratch = prepared();
    let listing = || scratch.text("ls -d out*; cat out.bam.csi 2>/dev/null || true");
    scratch.run("echo old >out.bam.csi");
    let map = "bwtsw-gpu map --sort ref.fa -f out.bam";
    scratch.refuses(&format!("{map} 1.fq <(sed 100q 2.fq)"), &["1.fq"]);
    scratch.refuses(&format!("ulimit -f 8; {map} [12].fq.gz"), &["out.bam"]);
    scratch.refuses(&format!("{map} 1.fq --temp-dir absent"), &["absent", "--temp-dir"]);
    scratch.refuses(&format!("{map} out.bam.csi"), &["both an input and the output"]);
    scratch.refuses("bwtsw-gpu mem --shard 1/2 --mark-duplicates ref.fa 1.fq -o out.bam", &["--shard"]);
    assert_eq!(listing(), "out.bam.csi\nold\n");
    scratch.run(&format!("{map} 1.fq"));
    assert_eq!(listing(), "out.bam\nout.bam.bai\n");
    scratch.run("rm out.*; mkfifo out.bam; cat out.bam >/dev/null & bwtsw-gpu map --sort ref.fa 1.fq -f out.bam; wait");
    assert_eq!(listing(), "out.bam\n");
}

#[test]
fn cram_has_the_fastas_checksums_and_needs_the_same_fasta() {
    let scratch = prepared();
    scratch.run(
        "sed '/^>/!s/./n/20; /^>/!s/./R/50' ref.fa | gzip >real.fa.gz; bwtsw-gpu index -p other --dict real.fa.gz",
    );
    let map = "bwtsw-gpu map other 1.fq -f out.cram";
    scratch.refuses(map, &["--reference"]);
    scratch.refuses(&format!("{map} --reference ref.fa"), &["ref.fa is not what", "other bases"]);
    scratch.refuses(&format!("{map} --reference <(gzip -dc real.fa.gz | sed 2d)"), &["bases and not"]);
    scratch.refuses(r"bwtsw-gpu mem -H '@SQ\tSN:x\tLN:1' ref.fa 1.fq -o out.cram", &["@SQ", "in order"]);
    assert!(!scratch.path("out.cram").exists());
    scratch.run(&format!("{map} --reference real.fa.gz"));
    assert_eq!(scratch.text("grep -ao '@SQ.*' out.cram"), scratch.text("grep @SQ other.dict"));
}

#[test]
#[ignore = "needs samtools"]
fn each_lane_has_the_records_of_its_own_run_and_duplicates_are_within_a_library() {
    let scratch = prepared();
    scratch
        .run("mkdir lanes; for l in a b c; do for m in 1 2; do sed \"1~4s/@/@$l/\" $m.fq >lanes/$l$m.fq; done; done");
    let sheet = "\u{feff}sample\tlane\tlibrary\treads1\treads2\t\r\ns\ta\tx\ta1.fq\ta2.fq\r\n\r\ns\tb\ty\tb1.fq\tb2.fq\r\ns\t\t\"x\"\tc1.fq\r\n";
    scratch.write("lanes/sheet.tsv", sheet);
    for (aligner, flag) in [("map", "-r"), ("mem", "-R")] {
        let alone = |id, reads| format!(r"bwtsw-gpu {aligner} {flag} '@RG\tID:{id}' ref.fa lanes/{reads}.fq");
        let [a, b, c] = [alone("a", "a[12]"), alone("b", "b[12]"), alone("s.3", "c1")];
        let together = format!("bwtsw-gpu {aligner} --lanes lanes/sheet.tsv ref.fa");
        assert_eq!(
            scratch.text(&format!("{together} | grep -v ^@")),
            scratch.text(&format!("({a}; {b}; {c}) | grep -v ^@"))
        );
        assert_eq!(
            scratch.text(&format!("{together} | grep ^@RG")),
            "@RG\tID:a\tSM:s\tLB:x\n@RG\tID:b\tSM:s\tLB:y\n@RG\tID:s.3\tSM:s\tLB:x\n"
        );
        for (names, runs) in [("ac", format!("{a}; {c} | grep -v ^@")), ("b", b)] {
            let ours = scratch.text(&format!("{together} --mark-duplicates | grep '^[{names}]'"));
            assert_same_records(&ours, &scratch.text(&format!("({runs}) | {MARKING}")), names);
        }
    }
}

#[test]
fn a_faulty_sheet_is_refused_by_its_line() {
    let scratch = prepared();
    for (sheet, words) in [
        ("sample reads1\ns 1.fq\n", ["no line has the columns", "tabs or commas"]),
        ("sample\treads1\tread2\n", ["line 1", "\"read2\" is unknown"]),
        ("sample\treads1\n", ["sheet", "no lanes"]),
        ("sample\treads1\ns\t1.fq\t2.fq\n", ["line 2", "under no column"]),
        ("sample\treads1\ns\t1.fq\nt\t2.fq\n", ["line 3", "a run of its own"]),
        ("sample\treads1\ns\t1.fq\ns\t1.fq\n", ["line 3", "listed twice"]),
        ("sample\treads1\ns\t1.fq\ns\t3.fq\n", ["line 3", "3.fq"]),
        ("sample\treads1\tlane\ns\t1.fq\tl\ns\t2.fq\tl\n", ["line 3", "two lanes"]),
        ("sample\treads1\n\"s\tLB:x\"\t1.fq\n", ["line 2", "control character"]),
    ] {
        scratch.write("sheet", sheet);
        scratch.refuses("bwtsw-gpu mem --lanes sheet ref.fa", &words);
    }
}

#[test]
#[ignore = "needs samtools"]
fn the_tags_of_bam_input_are_kept_but_for_those_of_an_alignment() {
    let scratch = prepared();
    scratch.refuses("bwtsw-gpu mem --keep-tags ref.fa 1.fq", &["not BAM"]);
    let tags = "RX:Z:AC GT\txa:A:c\txi:i:-70000\txf:f:0.25\txb:B:s,-1,300\txh:H:1A";
    scratch
        .run(&format!("samtools import -0 1.fq | sed '/^@/!s/$/\tNM:i:9\t{tags}\tXS:i:9/' | samtools view -o in.bam"));
    for line in ["mem ref.fa in.bam", "map -b ref.fa in.bam", "map -b ref.fa in.bam --sort"] {
        let expected = scratch.text(&format!("bwtsw-gpu {line} | grep -v ^@")).replace('\n', &format!("\t{tags}\n"));
        for file in ["out.sam", "out.bam", "out.cram"] {
            assert_eq!(
                scratch.text(&format!("bwtsw-gpu {line} --keep-tags -f {file}; samtools view {file}")),
                expected
            );
        }
    }
}
