//! `map`, BAM output and the options that change records.

use crate::common::*;

fn fields(line: &str) -> Vec<&str> {
    line.split('\t').collect()
}

fn records(sam: &str) -> impl Iterator<Item = Vec<&str>> {
    sam.lines().filter(|line| !line.starts_with('@')).map(fields)
}

fn flags(record: &[&str]) -> u16 {
    record[1].parse().unwrap()
}

fn map_equals_the_separate_stages(device: &'static str) {
    for format in ["bwa", "classic"] {
        let scratch = Scratch::new(device);
        scratch.run(&format!("bwtsw-gpu build --format {format} ref.fa; for m in 1 2; do bwtsw-gpu aln -l 1024 -n 0.01 -o 2 -q 9 ref.fa $m.fq.gz >$m.sai; done"));
        let single = scratch.sam("bwtsw-gpu samse -n 1 ref.fa 1.sai 1.fq.gz");
        assert!(single == scratch.sam("bwtsw-gpu map --preset ancient -q 9 --max-alternatives 1 ref.fa - <1.fq.gz"));
        let paired = scratch.sam("bwtsw-gpu sampe -N 1 -o 3 ref.fa [12].sai [12].fq.gz");
        let map = "bwtsw-gpu map --preset ancient -q 9 --max-discordant-alternatives 1 --max-occurrences 3 ref.fa";
        assert!(paired == scratch.sam(&format!("{map} [12].fq.gz")));
        let interleave =
            r"paste <(gzip -dc 1.fq.gz | paste - - - -) <(gzip -dc 2.fq.gz | paste - - - -) | tr '\t' '\n'";
        assert!(paired == scratch.sam(&format!("{interleave} | {map} --interleaved -")));
    }
}

on_both_devices!(map_equals_the_separate_stages);

#[test]
fn a_classic_index_places_confident_pairs_as_a_bwa_index_does() {
    let scratch = Scratch::indexed("cpu");
    let new = scratch.sam("bwtsw-gpu map ref.fa [12].fq.gz");
    let classic = scratch.sam("bwtsw-gpu build -p old ref.fa; bwtsw-gpu map old [12].fq.gz");
    let confident: Vec<_> =
        records(&new).zip(records(&classic)).filter(|(new, _)| new[4].parse::<u8>().unwrap() >= 25).collect();
    let same = confident
        .iter()
        .filter(|(new, classic)| new[2..4] == classic[2..4] && (flags(new) ^ flags(classic)) & 0x14 == 0)
        .count();
    assert!(confident.len() > 500 && same * 1000 >= confident.len() * 995, "{same} of {}", confident.len());
}

/// The sample with its reference cut into contigs of 700 bases, so that many reads bridge two.
fn fragmented() -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.run(r#"awk '/^>/ { n++ } n == 1 && !/^>/ { if (lines++ % 10 == 0) print ">c" lines; print }' ref.fa >cut.fa; bwtsw-gpu index cut.fa"#);
    scratch
}

#[test]
#[ignore = "needs samtools"]
fn bam_holds_the_same_records_as_sam() {
    let scratch = fragmented();
    scratch.run("gzip -dc 1.fq.gz | sed -n '1~4s/^@/>/p; 2~4p' >1.fa; bwtsw-gpu aln cut.fa 1.fa >1.sai");
    for command in [r"map -q 15 -B 3 -r '@RG\tID:a' cut.fa [12].fq.gz", "samse cut.fa 1.sai 1.fa"] {
        let sam = scratch.sam(&format!("bwtsw-gpu {command}"));
        assert!(
            sam == scratch
                .sam(&format!("bwtsw-gpu {command} -f out.bam; samtools quickcheck out.bam; samtools view -h out.bam"))
        );
    }
}

#[test]
#[ignore = "needs PicardCommandLine"]
fn strict_output_mends_bridging_reads_and_passes_picard() {
    let scratch = fragmented();
    let placed_but_unmapped = |sam: &str| {
        records(sam).filter(|record| flags(record) & 4 != 0 && (record[4] != "0" || record[5] != "*")).count()
    };
    for reads in ["1.fq.gz", "[12].fq.gz"] {
        let map = format!(r"bwtsw-gpu map -q 15 -r '@RG\tID:a\tSM:b\tPL:ILLUMINA' cut.fa {reads}");
        let plain = scratch.sam(&map);
        let strict = scratch.sam(&format!("{map} --strict-sam"));
        assert!(placed_but_unmapped(&plain) > 50 && placed_but_unmapped(&strict) == 0);
        assert_eq!(records(&plain).count(), records(&strict).count());
        scratch.run(&format!(
            "{map} --strict-sam -f out.bam; PicardCommandLine ValidateSamFile I=out.bam IGNORE_WARNINGS=true >&2"
        ));
    }
}

#[test]
#[ignore = "needs PicardCommandLine, samtools"]
fn strict_output_counts_differences_against_the_fasta_and_not_its_filled_bases() {
    let scratch = Scratch::new("cpu");
    scratch.run("sed -i '/^>/!s/./N/20; /^>/!s/./r/50' ref.fa; bwtsw-gpu index --fai --dict ref.fa");
    let map = r"bwtsw-gpu map --strict-sam -r '@RG\tID:a\tSM:b\tPL:ILLUMINA' ref.fa [12].fq.gz";
    let spells = |letter| {
        scratch
            .sam(map)
            .split(['\t', '\n'])
            .filter(|tag| tag.strip_prefix("MD:Z:").is_some_and(|text| text.contains(letter)))
            .count()
    };
    assert!(spells('N') > 100 && spells('R') > 100);
    scratch.run(&format!(
            "{map} | samtools sort -o out.bam; PicardCommandLine ValidateSamFile I=out.bam R=ref.fa IGNORE_WARNINGS=true >&2"
        ));
}

#[test]
fn no_unmapped_keeps_the_mates_of_mapped_reads_and_the_report_counts_them_all() {
    let scratch = Scratch::indexed("cpu");
    for (reads, dropped) in [("1.fq.gz", 4), ("[12].fq.gz", 12)] {
        let all = scratch.sam(&format!("bwtsw-gpu map ref.fa {reads}"));
        let kept = scratch.sam(&format!("bwtsw-gpu map --no-unmapped --report report.json ref.fa {reads}"));
        assert!(
            records(&all).filter(|record| flags(record) & 12 != dropped).eq(records(&kept)) && kept.len() < all.len()
        );
        let report = scratch.report("report.json");
        let mapped = || records(&all).filter(|record| flags(record) & 4 == 0);
        assert_eq!(report["counts"]["reads"], records(&all).count());
        assert_eq!(report["counts"]["mapped"], mapped().count());
        assert_eq!(report["counts"]["repeats"], mapped().filter(|record| record.contains(&"XT:A:R")).count());
        assert_eq!(report["insert_size"]["mean"].is_f64(), dropped == 12);
    }
}
