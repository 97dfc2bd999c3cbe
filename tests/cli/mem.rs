//! `mem` as pipelines run it.

use crate::common::*;

/// The command lines of nf-core/sarek, GATK's practice, Hi-C, bwa-meth and nf-core/eager, through a link named bwa.
const PIPELINES: &str = r#"
    paste <(gzip -dc 1.fq.gz | paste - - - -) <(gzip -dc 2.fq.gz | paste - - - -) | tr '\t' '\n' >both.fq
    group='@RG\tID:lane\tSM:bee'
    bwa mem -K 100000000 -Y -R $group -t 2 ref.fa 1.fq.gz 2.fq.gz >sarek.sam
    bwa mem -K 100000000 -p -v 3 -t 16 -Y ref.fa /dev/stdin - <both.fq >gatk.sam
    bwa mem -5SP -T0 -K 30000 ref.fa 1.fq.gz 2.fq.gz >hic.sam
    sed '1~4s/ .*//; 1~4s/$/ YC:Z:CT/' both.fq | bwa mem -T 40 -B 2 -L 10 -CM -U 100 -p -R $group -t 2 ref.fa - >bwameth.sam
    bwa mem -t 2 ref.fa 1.fq.gz -R $group >eager.sam
    for name in sarek gatk hic bwameth eager; do echo $(grep -v ^@PG $name.sam | sha256sum | cut -c -64) $name; done
"#;

/// bwa 0.7.19 made tests/fixtures/mem.sha256.
fn each_pipeline_gets_bwa_mems_bytes(device: &'static str) {
    let scratch = Scratch::indexed(device);
    let digests = scratch
        .text(&format!("mkdir links; ln -s $(command -v bwtsw-gpu) links/bwa; PATH=$PWD/links:$PATH; {PIPELINES}"));
    assert_eq!(digests, std::fs::read_to_string("tests/fixtures/mem.sha256").unwrap());
}

/// The first batch is of one-base pairs, and is only read.
fn ties_from_pair_8388608_on_go_as_in_bwa(device: &'static str) {
    let scratch = Scratch::new(device);
    let copy = random_bases(1, 400);
    scratch.write("ref.fa", format!(">a\n{copy}{}{copy}\n", random_bases(2, 2000)));
    let complement = |base| match base {
        'A' => 'T',
        'C' => 'G',
        'G' => 'C',
        _ => 'A',
    };
    let mates = [copy[..100].into(), copy[300..].chars().rev().map(complement).collect::<String>()];
    for (name, bases) in ["1.fa", "2.fa"].into_iter().zip(mates) {
        scratch.write(name, ">a\nA\n".repeat(1 << 23) + &format!(">b\n{bases}\n").repeat(40));
    }
    let positions = scratch.text("bwtsw-gpu index ref.fa; bwtsw-gpu mem -I 400 -K 16777216 --shard 2/2 ref.fa 1.fa 2.fa | awk '$2 == 99 { printf $4 == 1 }'");
    assert_eq!(positions, "1101100011110110010101111110110000110101", "as bwa 0.7.19 has them");
}

/// Reads of a repeat need more room than a small GPU budget has at once. The six long reads are the CPU's.
fn threads_and_budgets_change_no_record(device: &'static str) {
    let scratch = Scratch::new(device);
    let unit = random_bases(2, 40);
    let text = random_bases(1, 20_000) + &(3..303).map(|seed| random_bases(seed, 150) + &unit).collect::<String>();
    scratch.write("ref.fa", format!(">a\n{text}\n"));
    let read = |number: usize| match number % 500 {
        0 => format!(">r{number}\n{}{}\n", &text[number..][..2000], &text[number + 2060..][..2000]),
        1..120 => format!(">r{number}\n{unit}\n"),
        _ => format!(">r{number}\n{}\n", &text[number * 6..][..40]),
    };
    scratch.write("reads.fa", (0..3000).map(read).collect::<String>());
    let expected = scratch.sam("bwtsw-gpu index ref.fa; bwtsw-gpu mem --device cpu -t 1 -k 10 ref.fa reads.fa");
    assert!(expected.contains("M60D") && expected.lines().count() > 3000);
    let budget = if device == "gpu" { "--gpu-memory 708MiB" } else { "--host-memory 200MiB" };
    assert!(
        scratch.sam(&format!("bwtsw-gpu mem -t 3 {budget} -k 10 --report report.json ref.fa reads.fa")) == expected
    );
    let counts = &scratch.report("report.json")["counts"];
    assert!(
        device == "cpu" || (counts["finished_in_later_passes"].as_u64() > Some(0) && counts["finished_on_cpu"] == 6),
        "{counts}"
    );
}

on_both_devices!(
    each_pipeline_gets_bwa_mems_bytes,
    ties_from_pair_8388608_on_go_as_in_bwa,
    threads_and_budgets_change_no_record
);

#[test]
fn shards_are_the_batches_of_one_run() {
    let scratch = Scratch::indexed("cpu");
    let records = |flags: &str| format!("bwtsw-gpu mem -K 20000 {flags} ref.fa 1.fq.gz 2.fq.gz | grep -v ^@");
    let shards = scratch.text(&format!("for shard in 1 2 3; do {}; done | sort", records("--shard $shard/3")));
    assert!(shards == scratch.text(&format!("{} | sort", records(""))));
    assert!(shards != scratch.text(&format!("{} | sort", records("-K 10000000"))));
}

#[test]
#[ignore = "needs samtools"]
fn bam_goes_in_and_out_with_the_records_of_sam() {
    let scratch = crate::commands::prepared();
    scratch.run(r"sed -i '1~4s/ .*//; 1~4s/$/ XI:i:-300\tXF:f:0.5\tXB:B:s,-1,2\tXA:A:x\tXZ:Z:a b/' 1.fq 2.fq");
    let expected = scratch.sam("bwtsw-gpu mem -C -a -T 0 ref.fa 1.fq 2.fq");
    assert_eq!(scratch.sam("bwtsw-gpu mem -C -a -T 0 ref.fa 1.fq 2.fq -o out.bam; samtools view -h out.bam"), expected);
    let expected = scratch.sam("bwtsw-gpu mem ref.fa 1.fq 2.fq");
    assert_eq!(scratch.sam("bwtsw-gpu mem ref.fa out.bam"), expected);
    assert_eq!(scratch.sam("bwtsw-gpu mem ref.fa out.bam ./out.bam"), expected);
    scratch.run("samtools fasta out.bam >reads.fa; bwtsw-gpu mem ref.fa reads.fa -o plain.bam");
    let qualities = scratch.text("bwtsw-gpu mem ref.fa plain.bam | grep -v ^@ | cut -f 11 | uniq");
    assert_eq!(qualities, "*\n", "missing qualities stay missing");
    for flags in ["-o out.bam", "--strict-sam"] {
        scratch.refuses(
            &format!("sed '1s/$/\t1:N:0/' 1.fq | bwtsw-gpu mem -C {flags} ref.fa -"),
            &["1:N:0", "leave -C out"],
        );
    }
}

#[test]
#[ignore = "needs samtools"]
fn a_contig_with_more_operations_than_bam_counts_keeps_them_all() {
    let scratch = Scratch::new("cpu");
    let text = random_bases(1, 1_400_000);
    scratch.write("ref.fa", format!(">a\n{text}\n"));
    let pieces =
        (0..text.len()).step_by(80).map(|start| format!("{}{}T", &text[start..][..40], &text[start + 41..][..39]));
    scratch.write("contig.fa", format!(">contig\n{}\n", pieces.collect::<String>()));
    let line = "bwtsw-gpu mem -w 5 -k 39 -y 0 -W 100000 ref.fa contig.fa";
    let expected = scratch.sam(&format!("bwtsw-gpu index ref.fa; {line}"));
    assert!(expected.matches('M').count() > 33_000);
    assert!(scratch.sam(&format!("{line} -o out.bam; samtools view -h out.bam")) == expected);
}

#[test]
#[ignore = "needs PicardCommandLine"]
fn strict_output_passes_picard() {
    let scratch = crate::commands::prepared();
    // A split read, and an empty one.
    scratch.run(r#"awk 'NR % 8 == 2 || NR % 8 == 4 { held[NR % 4] = $0 } NR % 8 == 6 || NR % 8 == 0 { $0 = $0 held[NR % 4] } 1' 1.fq | sed '2s/.*//; 4s/.*//' >split.fq"#);
    let line = r"bwtsw-gpu mem -H '@HD\tVN:1.6' -R '@RG\tID:a\tSM:b\tPL:ILLUMINA' ref.fa split.fq 2.fq";
    let strict = scratch.text(&format!("{line} --strict-sam | tee out.sam"));
    assert!(strict.starts_with("@HD\tVN:1.6\n") && strict.contains("\tSA:Z:") && strict != scratch.text(line));
    scratch.run(
        "samtools sort -o out.bam out.sam; PicardCommandLine ValidateSamFile -I out.bam -R ref.fa -IGNORE_WARNINGS >&2",
    );
}

#[test]
fn what_mem_cannot_do_is_refused_by_name() {
    let scratch = crate::commands::prepared();
    let cases = [
        ("-K 1e8", "exponent"),
        ("-A 40", "-B"),
        ("-O 1,2,3", "number"),
        ("-x illumina", "pacbio"),
        ("-I 300,x", "MEAN"),
        ("-H absent", "absent"),
        (r"-H '@CO\tone\ntwo'", "no header line"),
        (r"-R '@RG\tID:a\\nb'", "read group"),
    ];
    cases.iter().for_each(|(flags, word)| scratch.refuses(&format!("bwtsw-gpu mem {flags} ref.fa 1.fq"), &[word]));
    // The limit falls as -A rises, and this input never ends.
    scratch.refuses("bwtsw-gpu mem -A 127 -B 1 ref.fa - < <(echo '>a'; yes ACGTACGTACGTACGT)", &["8454660 bases"]);
    let crowded = "mem -t 215 --host-memory 8G ref.fa 1.fq 2.fq";
    assert!(scratch.sam(&format!("bwtsw-gpu {crowded}")) == scratch.sam("bwtsw-gpu mem ref.fa 1.fq 2.fq"));
    let overflowing = scratch.attempt(&format!("ln -s $(command -v bwtsw-gpu) bwa; ./bwa {crowded}"));
    assert!(
        overflowing.log.contains("overflows") && overflowing.log.contains("100 reads in 50 of"),
        "{}",
        overflowing.log
    );
}

#[test]
fn an_empty_read_is_written_as_unmapped() {
    let scratch = Scratch::indexed("cpu");
    scratch.write("empty.fq", "@empty\n\n+\n\n");
    assert_eq!(scratch.text("bwtsw-gpu mem ref.fa empty.fq | grep -v ^@ | cut -f 1-3"), "empty\t4\t*\n");
}
