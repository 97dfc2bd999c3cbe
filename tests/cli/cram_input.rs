//! CRAM as input: it gives what the same records give as BAM, and needs its own reference.

use crate::common::*;
use crate::cram_output::{CONVERT_WITH_PICARD, LOCAL_ONLY};

/// The sample's first pairs on a reference with ambiguous letters, as aligned.bam and sorted.bam.
fn aligned() -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.run(
        r"sed -i '/^>/!s/./n/20; 3s/./R/50' ref.fa; bwtsw-gpu index --fai ref.fa
        for m in 1 2; do gzip -dc $m.fq.gz | sed -n 1,240p >$m.fq; done
        bwtsw-gpu mem -R '@RG\tID:a\tSM:s' ref.fa [12].fq -o aligned.bam; samtools sort -o sorted.bam aligned.bam",
    );
    scratch
}

fn write_cram(scratch: &Scratch, from: &str, options: &str) {
    scratch
        .run(&format!("{LOCAL_ONLY}; samtools view -T ref.fa -O cram,seqs_per_slice=20,{options} -o in.cram {from}"));
}

#[track_caller]
fn assert_read_as_by_samtools(scratch: &Scratch, context: &str) {
    let theirs =
        scratch.text(&format!("{LOCAL_ONLY}; samtools view -u -T ref.fa in.cram | samtools sort | samtools view"));
    let ours = scratch.text("cat in.cram | bwtsw-gpu finish --sort -t 3 --reference ref.fa - | grep -v ^@");
    assert!(ours == theirs && ours.lines().count() >= 120, "{context}");
}

#[test]
#[ignore = "needs samtools"]
fn the_files_of_samtools_give_its_records() {
    let scratch = aligned();
    for from in ["aligned.bam", "sorted.bam"] {
        for options in [
            "version=3.0",
            "version=3.0,use_bzip2=1,slices_per_container=3",
            "version=3.1,multi_seq_per_slice=1",
            "version=3.1,archive",
            "no_ref=1",
        ] {
            write_cram(&scratch, from, options);
            assert_read_as_by_samtools(&scratch, &format!("{from} {options}"));
        }
    }
    scratch.run(
        "mv in.cram part.cram; samtools view -H -o empty.cram part.cram; samtools cat -o in.cram empty.cram part.cram",
    );
    assert_read_as_by_samtools(&scratch, "samtools cat");
    assert_eq!(scratch.text("bwtsw-gpu finish empty.cram | samtools view -c"), "0\n");
}

#[test]
#[ignore = "needs samtools, PicardCommandLine"]
fn the_files_of_picard_give_the_records_of_samtools() {
    let scratch = aligned();
    scratch.run(&format!("samtools dict ref.fa >ref.dict; {CONVERT_WITH_PICARD} I=sorted.bam O=in.cram"));
    assert_read_as_by_samtools(&scratch, "Picard");
}

#[test]
#[ignore = "needs samtools"]
fn each_aligner_takes_cram_as_it_takes_bam() {
    let scratch = aligned();
    write_cram(&scratch, "aligned.bam", "version=3.1");
    scratch.run("cp aligned.bam in.bam; sed '2s/[ACGT]/N/' ref.fa >new.fa; bwtsw-gpu index new.fa");
    for (index, flag) in [("ref.fa", ""), ("new.fa", "--input-reference ref.fa")] {
        for line in [
            "bwtsw-gpu mem $A in.$F",
            "bwtsw-gpu map -b --keep-tags $A in.$F in.$F",
            "bwtsw-gpu aln -b $A in.$F | bwtsw-gpu samse $A - in.$F",
            "for m in 1 2; do bwtsw-gpu aln -b -$m $A pairs.$F >$m.sai; done; bwtsw-gpu sampe $A [12].sai pairs.$F pairs.$F",
        ] {
            let records = |format: &str| {
                let pairs = format!("samtools view -F 0x900 -T ref.fa -o pairs.{format} in.bam");
                scratch.sam(&format!("{LOCAL_ONLY}; A='{flag} {index}' F={format}; {pairs}; {line}"))
            };
            assert!(records("cram") == records("bam"), "{line} on {index}");
        }
    }
    // Reads that are stored whole, or with their reference, need none.
    for options in ["no_ref=1", "embed_ref=1"] {
        write_cram(&scratch, "sorted.bam", options);
        assert!(
            scratch.sam("bwtsw-gpu mem new.fa in.cram") == scratch.sam("bwtsw-gpu mem new.fa sorted.bam"),
            "{options}"
        );
    }
    scratch.refuses("bwtsw-gpu map ref.fa in.cram", &["CRAM", "-b"]);
    scratch.refuses("bwtsw-gpu index in.cram", &["CRAM", "FASTA"]);
}

#[test]
#[ignore = "needs samtools"]
fn another_reference_is_refused_by_its_cause() {
    let scratch = aligned();
    scratch.run(
        "sed '/^>/!s/A/C/' ref.fa >changed.fa; sed 2d ref.fa >short.fa; sed 's/^>/>x/' ref.fa >renamed.fa
        bwtsw-gpu index changed.fa",
    );
    for from in ["aligned.bam", "sorted.bam"] {
        write_cram(&scratch, from, "version=3.0");
        // The header's UR leads to the right file, and is only quoted.
        scratch.refuses("bwtsw-gpu finish in.cram -o out.bam", &["in.cram", "none is given", "--reference", "/ref.fa"]);
        scratch.refuses(
            "bwtsw-gpu mem changed.fa in.cram -o out.bam",
            &["in.cram", "the index changed.fa", "M5", "--input-reference"],
        );
        for (fasta, cause) in
            [("changed.fa", "other bases"), ("short.fa", "bases and not"), ("renamed.fa", "has no contig")]
        {
            scratch.refuses(
                &format!("bwtsw-gpu finish in.cram --reference {fasta} -o out.bam"),
                &["in.cram", fasta, cause],
            );
        }
    }
    assert!(!scratch.path("out.bam").exists());
}

#[test]
#[ignore = "needs samtools"]
fn a_cut_or_damaged_file_is_refused() {
    let scratch = aligned();
    write_cram(&scratch, "sorted.bam", "version=3.0");
    let whole = scratch.read("in.cram");
    let finish = "bwtsw-gpu finish bad.cram --reference ref.fa -o out.bam";
    // The last 38 bytes are the container that marks the end.
    for length in [10, 40, whole.len() / 2, whole.len() - 38, whole.len() - 1] {
        scratch.write("bad.cram", &whole[..length]);
        scratch.refuses(finish, &["bad.cram", "truncated", "again"]);
    }
    for place in [27, 60].into_iter().chain((1..=20).map(|step| whole.len() * step / 20 - 1)) {
        let mut bytes = whole.clone();
        bytes[place] ^= 0x10;
        scratch.write("bad.cram", bytes);
        scratch.refuses(finish, &["bad.cram", "CRAM data is", "again"]);
    }
    scratch.run("samtools view -T ref.fa -O cram,version=2.1 -o bad.cram sorted.bam");
    scratch.refuses(finish, &["CRAM 2.1", "samtools view"]);
    assert!(!scratch.path("out.bam").exists());
}
