//! Sorted files, CRAM, lanes and the tags of BAM input.

use crate::commands::prepared;
use crate::common::*;
use crate::finished_differential::{MARK_WITH_SAMTOOLS, assert_same_records};

fn the_sample_is_finished_as_by_samtools(device: &'static str) {
    let scratch = Scratch::indexed(device);
    scratch.run("for m in 1 2; do bwtsw-gpu aln ref.fa $m.fq.gz >$m.sai; done");
    for line in ["samse ref.fa 1.sai 1.fq.gz", "sampe ref.fa [12].sai [12].fq.gz"] {
        let theirs = scratch.text(&format!("bwtsw-gpu {line} | {MARK_WITH_SAMTOOLS} | grep -v ^@"));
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

on_both_devices!(the_sample_is_finished_as_by_samtools, cpu: "needs samtools, pysam", gpu: "needs a GPU, samtools, pysam");

#[test]
fn a_file_and_its_index_appear_together_or_not_at_all() {
    let scratch = prepared();
    let listing = || scratch.text("ls -d out*; cat out.bam.csi 2>/dev/null || true");
    scratch.run("echo old >out.bam.csi");
    let map = "bwtsw-gpu map --sort ref.fa -f out.bam";
    scratch.refuses(&format!("{map} 1.fq <(sed 100q 2.fq)"), &["1.fq"]);
    scratch.refuses(&format!("ulimit -f 8; {map} [12].fq.gz"), &["out.bam"]);
    scratch.refuses(&format!("{map} 1.fq --temp-dir absent"), &["absent", "--temp-dir"]);
    scratch.refuses(&format!("{map} out.bam.csi"), &["out.bam.csi is an input"]);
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
    // A large budget checks the file beside the aligning, which may end first. A small one checks it before.
    for budget in ["--host-memory 300MiB", "--host-memory 8GiB"] {
        for reads in ["1.fq", "/dev/null"] {
            let line = format!("bwtsw-gpu map other {reads} -t 2 {budget} -f out.cram --reference");
            scratch.refuses(&format!("{line} ref.fa"), &["ref.fa is not what", "other bases"]);
            let larger = "<(for copy in a b c; do sed \"s/^>/>$copy/\" ref.fa; done)";
            scratch.refuses(&format!("{line} {larger}"), &["is not what", "bases and not"]);
        }
    }
    scratch.refuses(&format!("{map} --reference <(gzip -dc real.fa.gz | sed 2d)"), &["bases and not"]);
    scratch.refuses(r"bwtsw-gpu mem -H '@SQ\tSN:x\tLN:1' ref.fa 1.fq -o out.cram", &["@SQ", "in order"]);
    assert!(!scratch.path("out.cram").exists());
    scratch.run(&format!("{map} --reference real.fa.gz"));
    assert_eq!(scratch.text("grep -ao '@SQ.*' out.cram"), scratch.text("grep @SQ other.dict | cut -f -4"));
    scratch.run(&format!(
        "gzip -d real.fa.gz; bwtsw-gpu index -p other --force --dict real.fa; {map} --reference real.fa"
    ));
    assert_eq!(scratch.text("grep -ao '@SQ.*' out.cram"), scratch.text("grep @SQ other.dict"));
}

#[test]
#[ignore = "needs pysam"]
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
            assert_same_records(&ours, &scratch.text(&format!("({runs}) | {MARK_WITH_SAMTOOLS} | grep -v ^@")), names);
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
            let records = scratch.text(&format!("bwtsw-gpu {line} --keep-tags -f {file}; samtools view {file}"));
            // A reader of CRAM puts NM and MD last.
            assert!(file == "out.cram" || records == expected, "{line}: {file}");
            assert_same_records(&records, &expected, file);
        }
    }
}

#[test]
#[ignore = "needs samtools, bgzip"]
fn cram_names_its_reference_only_if_samtools_can_open_it() {
    let scratch = prepared();
    let user = scratch.unprivileged();
    let expected = scratch.text("bwtsw-gpu mem ref.fa 1.fq | grep -v ^@ | cut -f -11");
    for (number, (prepare, is_named)) in [
        ("cp ../ref.fa 'my ref'; ln -s 'my ref' r", true),
        ("bgzip <../ref.fa >r", true),
        (r"sed 's/$/\r/' ../ref.fa >r; samtools faidx r", true),
        ("cp ../ref.fa r; samtools faidx r; chmod a-w .", true),
        ("mkdir store; cp ../ref.fa store; chmod a-w store; ln -s store/ref.fa r", true),
        ("gzip <../ref.fa >r", false),
        (r"sed '2s/./&\n/' ../ref.fa >r", false),
        (r"sed '1s/^/\xef\xbb\xbf/' ../ref.fa >r", false),
        ("cp ../ref.fa r; chmod a-w .", false),
        ("bgzip <../ref.fa >r; samtools faidx r; rm r.gzi", false),
        ("sed '1s/$/ more/' ../ref.fa >r; samtools faidx r; cp ../ref.fa r", false),
    ]
    .into_iter()
    .enumerate()
    {
        scratch.run(&format!("mkdir -m 777 {number}; cd {number}; {prepare}"));
        scratch.run(&format!(
            "{user} ./bwtsw-gpu mem ref.fa 1.fq --reference {number}/r -o out.cram; chmod -R u+w {number}"
        ));
        assert_eq!(scratch.text("grep -a @SQ out.cram").contains("\tUR:"), is_named, "{prepare}");
        let given = if is_named { "" } else { "-T ref.fa" };
        let view = format!("REF_PATH=absent/%s REF_CACHE=absent/%s {user} samtools view {given} out.cram | cut -f -11");
        assert!(scratch.text(&view) == expected, "{prepare}");
    }
}

#[test]
fn the_logs_shares_are_of_the_reads_that_came_in() {
    let scratch = prepared();
    scratch.run("sed -i '2~8s/[ACGT]/N/g' 1.fq");
    for aligner in ["map", "mem"] {
        let shares = |flags: &str| {
            let log = scratch.attempt(&format!("bwtsw-gpu {aligner} ref.fa 1.fq 2.fq {flags}")).log;
            let parts = log.lines().last().unwrap().split(", ").map(String::from);
            parts.filter(|part| part.ends_with("mapped") || part.ends_with("paired")).collect::<Vec<_>>()
        };
        let records = scratch.text(&format!("bwtsw-gpu {aligner} ref.fa 1.fq 2.fq | grep -v ^@ | cut -f 2"));
        let flags: Vec<_> =
            records.lines().map(|flags| flags.parse::<u16>().unwrap()).filter(|own| *own < 256).collect();
        let share =
            |mask, wanted| 100.0 * flags.iter().filter(|&own| own & mask == wanted).count() as f64 / flags.len() as f64;
        let expected = [format!("{:.2}% of reads mapped", share(4, 0)), format!("{:.2}% properly paired", share(6, 2))];
        for flags in ["", "--min-mapq 25", "--no-unmapped", "--min-mapq 255 --remove-duplicates"] {
            assert_eq!(shares(flags), expected, "{aligner} {flags}");
        }
    }
}
