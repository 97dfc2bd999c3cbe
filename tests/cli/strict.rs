//! Output under --strict-sam is valid, whatever the other flags, the header and the lanes are.
//!
//! BWTSW_TEST_CASES sets the number of random cases and BWTSW_TEST_SEED the first seed.

use bwtsw_gpu::testing::*;

use crate::commands::prepared;
use crate::common::*;
use crate::finished_differential::pairs;
use crate::trial::cut_into_contigs;

const GROUP: &str = r"'@RG\tID:a\tSM:s\tLB:x\tPL:ILLUMINA'";

/// Writes the reads, and gives the flags that name them and their read groups. The `kind` says how the groups arrive.
fn reads_and_groups(scratch: &Scratch, random: &mut Random, text: &[u8], is_mem: bool, kind: u64) -> String {
    for lane in ["a", "b"] {
        for (mate, reads) in (1..).zip(pairs(random, text, true)) {
            let comment = format!("RG:Z:{lane}\tNM:i:77\tMC:Z:1M\tRX:Z:AC\tAS:i:1\tRX:Z:AC\tdt:Z:LB");
            let line = |(number, line)| match number % 4 {
                0 => format!("@{lane}{} {comment}\n", &str::to_string(line)[1..]),
                _ => format!("{line}\n"),
            };
            scratch.write(&format!("{lane}{mate}.fq"), reads.lines().enumerate().map(line).collect::<String>());
        }
    }
    let groups = "@RG\tID:a\tSM:s\tLB:x\tPL:ILLUMINA\n@RG\tID:b\tSM:s\tLB:y\tPL:illumina\n";
    scratch.write("groups", groups);
    scratch.run("for m in 1 2; do cat [ab]$m.fq >$m.fq; done");
    let files = random.pick(&["1.fq", "[12].fq", "[12].fq", "[12].fq"]);
    match (kind, is_mem) {
        (0, true) => format!("-C -R {GROUP} {files}"),
        (0, false) => format!("-r {GROUP} {files}"),
        (1, true) => format!("-C -H groups {files}"),
        (2, _) => {
            let second = random.pick(&["b2.fq", ""]);
            let rows = format!("s\ta\tx\tILLUMINA\ta1.fq\ta2.fq\ns\tb\ty\tillumina\tb1.fq\t{second}\n");
            scratch.write("sheet", format!("sample\tlane\tlibrary\tplatform\treads1\treads2\n{rows}"));
            format!("--lanes sheet {}", if is_mem { "-C" } else { "" })
        }
        _ => {
            scratch.run("bwtsw-gpu mem -S --strict-sam -C -H groups --mark-duplicates ref.fa [12].fq -o in.bam");
            format!("--keep-tags {}", if is_mem { "in.bam" } else { "-b in.bam in.bam" })
        }
    }
}

#[test]
#[ignore = "needs PicardCommandLine"]
fn random_strict_runs_pass_picards_validator() {
    for seed in seeds(4) {
        let random = &mut Random(seed);
        let scratch = Scratch::new("cpu");
        let mut text = random.codes(30_000);
        text.extend_from_within(..6000);
        scratch.write("ref.fa", cut_into_contigs(random, &text, [300, 3000, 40_000]));
        scratch.run("bwtsw-gpu index --fai --dict ref.fa");
        let is_mem = seed % 3 != 2;
        let mut line = match is_mem {
            true => random.pick(&["mem -S", "mem -S -a -Y", "mem -5SP -M", "mem -S -q -T 0 -V", "mem -S -u"]),
            false => random.pick(&["map", "map -q 15", "map --preset ancient"]),
        }
        .to_string();
        line += &format!(" --strict-sam ref.fa {}", reads_and_groups(&scratch, random, &text, is_mem, seed % 4));
        if is_mem {
            scratch.run(&format!("bwtsw-gpu mem --sort -R {GROUP} ref.fa /dev/null >earlier"));
            for header in ["earlier", "ref.dict", r"'@CO\tsome text'", r"'@PG\tID:bwtsw-gpu'", r"'@HD\tSO:queryname'"] {
                // One set of @SQ lines is enough.
                if random.one_in(2) && !(header == "ref.dict" && line.contains("earlier")) {
                    line += &format!(" -H {header}");
                }
            }
        }
        let finishes =
            ["--remove-duplicates", "", "--mark-duplicates", "--sort", "--remove-duplicates --optical-distance 100"];
        let filter = random.pick(&["", "", "--no-unmapped", "--min-mapq 1", "--min-mapq 30"]);
        let finish = finishes[seed as usize % 5];
        // Given a reference, Picard checks NM too, and fails on any file that is not sorted. CRAM needs a reference.
        let (reference, cram) = if finish.is_empty() { ("", "out.bam") } else { ("R=ref.fa", "out.cram") };
        let file = random.pick(&["out.bam", "out.bam", cram, "out.sam", "out.sam.gz"]);
        let line = format!("bwtsw-gpu {line} {finish} {filter} -f {file}");
        // The JVM's optimising compiler would only slow so short a run.
        let picard = "JAVA_OPTIONS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' PicardCommandLine ValidateSamFile";
        scratch.run(&format!(
            ": seed {seed}; {line}; {picard} I={file} {reference} IGNORE_WARNINGS=true MAX_OUTPUT=5 >&2"
        ));
    }
}

#[test]
fn copied_tags_repeat_no_tag_of_the_record() {
    let scratch = prepared();
    let run = |comment: &str| {
        format!(
            r"sed -n '1s/ .*//; 1s/$/ {comment}/; 1,4p' 1.fq | bwtsw-gpu mem --strict-sam -C -R {GROUP} ref.fa - | grep -v ^@"
        )
    };
    let mended = scratch.text(&run(r"RG:Z:old\tBC:Z:AC\tNM:i:99\tAS:i:1\tBC:Z:AC\tSA:Z:old"));
    assert_eq!(mended, scratch.text(&run("BC:Z:AC")));
    assert!(mended.ends_with("\tRG:Z:a\tBC:Z:AC\n"));
    scratch.refuses(&run(r"BC:Z:AC\tBC:Z:GT"), &["BC:Z:GT", "rename"]);
    scratch.refuses(&run("XS:Z:mine"), &["XS:Z:mine", "rename"]);
}

#[test]
fn filters_leave_no_pair_with_one_read() {
    let scratch = prepared();
    // Each pair twice, and every other one with a second mate that cannot map.
    scratch.run("sed -i '2~8s/./N/g' 2.fq; for m in 1 2; do (cat $m.fq; sed '1~4s/@/@again/' $m.fq) >twice$m.fq; done");
    let records = |flags: &str| {
        let text = scratch.text(&format!("bwtsw-gpu mem {flags} ref.fa twice[12].fq | awk '!/^@/ && $2 < 256'"));
        text.lines().map(|line| line.split('\t').map(String::from).collect::<Vec<_>>()).collect::<Vec<_>>()
    };
    let orphans = |records: &[Vec<String>]| {
        let is_alone = |record: &&Vec<String>| records.iter().filter(|other| other[0] == record[0]).count() == 1;
        records.iter().filter(is_alone).cloned().collect::<Vec<_>>()
    };
    let filtered = orphans(&records("--strict-sam --min-mapq 1"));
    assert_eq!(filtered.len(), orphans(&records("--min-mapq 1")).len());
    assert!(filtered.len() > 10);
    for record in filtered {
        assert!(["0", "16"].contains(&&*record[1]) && record[6..9] == ["*", "0", "0"], "{record:?}");
        assert!(!record.iter().any(|tag| tag.starts_with("MC:") || tag.starts_with("MQ:")), "{record:?}");
    }
    let [loose, strict] = ["--remove-duplicates", "--remove-duplicates --strict-sam"].map(records);
    assert!(orphans(&loose).len() > 10 && orphans(&strict).is_empty());
    assert_eq!(strict.len(), loose.len() - orphans(&loose).len());
}

#[test]
fn secondary_records_have_their_bases() {
    let scratch = Scratch::new("cpu");
    let read = random_bases(1, 60);
    scratch.write("ref.fa", format!(">a\n{read}{}{read}\n", random_bases(2, 200)));
    scratch.write("read.fa", format!(">r\n{read}\n"));
    let bases =
        scratch.text("bwtsw-gpu index ref.fa; bwtsw-gpu mem -a --strict-sam ref.fa read.fa | grep -v ^@ | cut -f 2,10");
    assert_eq!(bases, format!("0\t{read}\n256\t{read}\n"));
}
