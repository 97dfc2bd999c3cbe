//! Reads and flags as people have them, and damaged ones.

use crate::common::*;

/// Every command that reads a file of reads, here `in`. 1.sai holds the hits of the clean `clean.fq`.
const READERS: [&str; 8] = [
    "align ref.fa in -f out",
    "samse ref.fa 1.sai in -f out",
    "sampe ref.fa 1.sai 1.sai clean.fq in -f out",
    "map ref.fa in -f out",
    "map ref.fa in clean.fq -f out",
    "mem ref.fa in -o out",
    "mem ref.fa in clean.fq -o out",
    "build-set in -o out",
];

fn with_clean_reads() -> Scratch {
    let scratch = Scratch::indexed("cpu");
    scratch.run("gzip -dc 1.fq.gz | sed -n 1,400p >clean.fq; bwtsw-gpu aln ref.fa clean.fq >1.sai");
    scratch
}

#[test]
#[ignore = "needs bgzip, zstd"]
fn ordinary_variations_give_the_clean_files_result() {
    let scratch = with_clean_reads();
    let results = |variation: &str| {
        READERS.map(|command| scratch.run(&format!("({variation}) >in; bwtsw-gpu {command}; cat out")))
    };
    let variations = [
        r"sed 's/$/\r/' clean.fq",
        r"sed '4~4G' clean.fq; echo",
        r"head -c -1 clean.fq",
        r"sed '2~2s/.\{30\}/&\n/g' clean.fq",
        r"sed '2~4s/.\{10\}/& /g; 4~4s/$/ /' clean.fq",
        r"sed '2~4y/ACGTN/acgt-/; 1~4s/$/ a comment/; 3~4s/$/another name/' clean.fq",
        r"printf '\357\273\277'; cat clean.fq",
        r"head -c 1000 clean.fq | gzip; tail -c +1001 clean.fq | gzip",
        "bgzip <clean.fq",
        "zstd <clean.fq",
    ];
    let expected = results("cat clean.fq");
    variations.into_iter().for_each(|variation| assert!(results(variation) == expected, "{variation}"));

    let without_qualities = |reads| scratch.sam(&format!("bwtsw-gpu map ref.fa {reads} | cut -f 1-10,12-"));
    scratch.run(r"echo a title >in; sed -n '1~4s/^@/>/p; 2~4s/.\{50\}/&\n/p' clean.fq >>in");
    assert_eq!(without_qualities("in"), without_qualities("clean.fq"));
}

#[test]
fn damage_is_refused_by_every_command_and_leaves_no_output() {
    let scratch = with_clean_reads();
    let cases: [(&str, &[&str]); 15] = [
        (r"head -n 200 clean.fq | gzip; printf X; tail -n 200 clean.fq | gzip | tail -c +2", &["damaged member"]),
        ("head -n 200 clean.fq | gzip; tail -n 200 clean.fq", &["would be lost"]),
        ("sed '8s/.$//' clean.fq", &["record 2", "do not match"]),
        ("sed '8s/$/I/' clean.fq", &["line 8", "record 2", "do not match"]),
        ("sed '8s/./ /5' clean.fq", &["line 8", "quality"]),
        ("sed 7,8d clean.fq", &["line 7", "no '+' line"]),
        ("sed 5d clean.fq", &["line 5", "expected a title"]),
        ("sed 1,2d clean.fq", &["truncated"]),
        ("head -c -20 clean.fq", &["record 100", "truncated"]),
        ("head -n -2 clean.fq", &["record 100", "truncated"]),
        ("head -n -3 clean.fq", &["record 100", "truncated"]),
        ("head -c 3000 <(gzip <clean.fq)", &["truncated"]),
        (r"tr '\n' '\r' <clean.fq", &["carriage return"]),
        ("iconv -t UTF-16 clean.fq", &["UTF-16"]),
        ("cat ref.fa.bwt", &["in"]),
    ];
    for (damage, words) in cases {
        for command in READERS {
            scratch.refuses(&format!("({damage}) >in || true; bwtsw-gpu {command}"), &[words, &["error: in"]].concat());
            assert_eq!(scratch.text("find . -name 'out*'"), "", "{damage}: {command}");
        }
    }
}

#[test]
fn gzip_from_a_pipe_gives_the_files_records_unless_it_is_cut() {
    let scratch = Scratch::indexed("cpu");
    // This budget reads the pipe in many pieces.
    let map = |reads: &str| format!("bwtsw-gpu map -t 2 --host-memory 300MiB ref.fa {reads} -f out.sam");
    let records = |reads| scratch.text(&format!("{}; grep -v ^@ out.sam", map(reads)));
    scratch.run("cat 1.fq.gz 2.fq.gz >both.fq.gz");
    assert!(records("<(cat both.fq.gz)") == records("both.fq.gz"));
    scratch.refuses(&map("<(head -c -9 1.fq.gz)"), &["truncated"]);
}

#[test]
fn empty_files_and_empty_reads() {
    let scratch = with_clean_reads();
    assert_eq!(scratch.run("bwtsw-gpu aln ref.fa /dev/null | tee none.sai").len(), 68);
    for command in [
        "samse ref.fa none.sai /dev/null",
        "sampe ref.fa none.sai none.sai /dev/null /dev/null",
        "map ref.fa /dev/null",
        "mem ref.fa /dev/null /dev/null",
    ] {
        assert_eq!(
            scratch.sam(&format!("bwtsw-gpu {command}")).lines().map(|line| &line[..3]).collect::<Vec<_>>(),
            ["@SQ"; 4]
        );
    }
    let with_empty = scratch.attempt(r"sed '4s/$/\n@nothing\n\n+\n/' clean.fq >in; bwtsw-gpu aln ref.fa in");
    assert!(
        with_empty.output == scratch.read("1.sai") && with_empty.log.contains("1 reads are empty"),
        "{}",
        with_empty.log
    );
    scratch.refuses("bwtsw-gpu sampe ref.fa 1.sai 1.sai clean.fq in", &["\"nothing\"", "empty"]);
}

#[test]
#[ignore = "needs bwa, samtools"]
fn what_bwa_takes_gives_bwas_bytes() {
    let scratch = crate::commands::prepared();
    scratch.run("sed -i 's/^>/> /' ref.fa; bwtsw-gpu index ref.fa; sed -i '6s/.*//; 8s/.*//' 1.fq 2.fq");
    scratch.run(r#"samtools import -1 1.fq -2 2.fq -o pairs.bam; cp pairs.bam copy.bam; samtools view pairs.bam | grep '\*	\*$'"#);
    let stages = [
        "for m in 1 2; do bwa aln ref.fa $m.fq | tee $m.sai | cksum; done; bwa sampe ref.fa [12].sai [12].fq",
        "for m in 1 2; do bwa aln -b -$m ref.fa pairs.bam | tee $m.sai | cksum; done; bwa samse ref.fa 1.sai pairs.bam",
        "bwa sampe ref.fa [12].sai pairs.bam pairs.bam",
    ];
    stages
        .iter()
        .for_each(|script| assert_eq!(scratch.sam(&script.replace("bwa ", "bwtsw-gpu ")), scratch.sam(script)));
    assert_eq!(scratch.sam("bwtsw-gpu map -b ref.fa pairs.bam ./pairs.bam"), scratch.sam(stages[2]));
    scratch.refuses("bwtsw-gpu map -b ref.fa pairs.bam copy.bam", &["paired with itself"]);
}

#[test]
fn mates_out_of_step_are_refused() {
    let scratch = with_clean_reads();
    for command in ["sampe ref.fa 1.sai 1.sai", "map ref.fa", "mem ref.fa"] {
        scratch.refuses(
            &format!("head -n 360 clean.fq >in; bwtsw-gpu {command} clean.fq in"),
            &["clean.fq and in", "100 and 90"],
        );
        scratch.refuses(
            &format!("sed 5,8d clean.fq >in; bwtsw-gpu {command} in clean.fq"),
            &["pair 2", "SRR059298.25003", "SRR059298.25002"],
        );
    }
    scratch.refuses("bwtsw-gpu map --interleaved ref.fa clean.fq", &["pair 1", "out of step"]);
    scratch.refuses("head -n 4 clean.fq | bwtsw-gpu map --interleaved ref.fa -", &["even number"]);
}

#[test]
fn users_text_stays_text() {
    let scratch = with_clean_reads();
    scratch.refuses(r"sed '5s/R/\x01/' clean.fq >in; bwtsw-gpu map ref.fa in", &["record 2", "control character"]);
    for group in [r"@RG\tID:a\n@SQ\tSN:b", "@RG\\tID:a\nb", "@RG\tID:a", r"@RG\tSM:a", "ID:a"] {
        scratch.refuses(&format!("bwtsw-gpu samse -r '{group}' ref.fa 1.sai clean.fq"), &["read group"]);
    }
    let header =
        scratch.text("cp clean.fq $'a\\tb\\nc'; bwtsw-gpu map -r '@RG\\tID:a' ref.fa $'a\\tb\\nc' | grep -v SRR");
    let last_two: Vec<_> = header.lines().skip(5).collect();
    assert!(
        last_two.len() == 2
            && last_two[0] == "@RG\tID:a"
            && last_two[1].split('\t').count() == 5
            && last_two[1].ends_with(r"a\tb\nc"),
        "{header}"
    );
}

#[test]
fn flags_that_bwa_would_misread_are_refused() {
    let scratch = with_clean_reads();
    let cases = [
        ("-n 1e-2", "0.01"),
        ("-m 2e6", "exponent"),
        ("-B 64", "63"),
        ("-I", "Phred+64"),
        ("-n 251", "250"),
        ("-M 1001", "1000"),
        ("-b", "not a BAM"),
    ];
    for (flags, word) in cases {
        scratch.refuses(&format!("bwtsw-gpu aln {flags} ref.fa clean.fq"), &[word]);
    }
    scratch.refuses("bwtsw-gpu map ref.fa clean.fq -f out.bam; bwtsw-gpu aln --quiet ref.fa out.bam", &["BAM", "-b"]);
    scratch.refuses(
        "gzip -dc out.bam | head -c -9 >cut.bam; bwtsw-gpu aln -b ref.fa cut.bam",
        &["cut.bam", "record 100", "truncated"],
    );
    scratch.refuses("bwtsw-gpu aln ref.fa clean.fq -f ./clean.fq", &["both an input and the output"]);
    assert!(scratch.attempt("bwtsw-gpu aln -m 50 ref.fa clean.fq").log.contains("may have lost a hit"));
}

fn reads_of_any_length_give_bwas_bytes(device: &'static str) {
    let scratch = Scratch::new(device);
    let bases = random_bases(3, 20_000);
    scratch.write("ref.fa", format!(">a\n{bases}\n"));
    let read = |length: usize| {
        format!(">r{length}\n{}{}\n", &bases[100..][..length / 2], &bases[101 + length / 2..][..length.div_ceil(2)])
    };
    scratch.write("reads.fa", [1, 127, 128, 150, 151, 255, 256, 257, 1000, 2048, 2049, 16_383].map(read).concat());
    let ours = scratch
        .sam("bwtsw-gpu index ref.fa; bwtsw-gpu aln ref.fa reads.fa >1.sai; bwtsw-gpu samse ref.fa 1.sai reads.fa");
    assert_eq!(ours.matches("M1D").count(), 11);
    assert!(ours == scratch.sam("bwa aln ref.fa reads.fa | cmp - 1.sai; bwa samse ref.fa 1.sai reads.fa"));
}

on_both_devices!(reads_of_any_length_give_bwas_bytes, cpu: "needs bwa", gpu: "needs a GPU, bwa");

/// Most of these inputs never end, so only a refusal at the limit passes.
#[test]
fn input_past_a_limit_is_refused_quickly() {
    let scratch = with_clean_reads();
    let cases = [
        ("cat /dev/zero", "neither FASTQ nor FASTA"),
        ("yes text", "neither FASTQ nor FASTA"),
        ("printf @; tr '\\0' a </dev/zero", "1 MiB"),
        ("echo @a; tr '\\0' A </dev/zero", "16383"),
        ("echo '>a'; yes ACGT", "16383"),
        ("printf '@a\\nA\\n+\\n'; tr '\\0' I </dev/zero", "do not match"),
        ("printf '>%05000d\\nACGT\\n' 1", "4096"),
    ];
    for (input, word) in cases {
        scratch.refuses(&format!("ulimit -d 1500000; bwtsw-gpu aln -t 2 ref.fa - < <({input})"), &[word]);
    }
    scratch.refuses("printf '>%0255d\\nACGT\\n' 1 | bwtsw-gpu map ref.fa - -f out.bam", &["254"]);
}
