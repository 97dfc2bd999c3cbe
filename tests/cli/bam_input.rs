//! BAM as input: its pairs in any order, its read groups and its tags. src/seq/collate_tests.rs tries many more orders.

use bwtsw_gpu::testing::Random;

use crate::common::*;

/// Holds 200 pairs of the sample in 1.fq and 2.fq, and as unaligned BAM in pairs.bam.
fn with_pairs() -> Scratch {
    let scratch = Scratch::indexed("cpu");
    scratch.run(
        "for m in 1 2; do gzip -dc $m.fq.gz | sed -n 1,800p >$m.fq; done; samtools import -1 1.fq -2 2.fq -o pairs.bam",
    );
    scratch
}

/// Each primary record's name, role, bases and qualities as they were sequenced, in sorted order.
fn reads_of(scratch: &Scratch, script: &str) -> String {
    scratch.text(&format!("{script} | samtools fastq -N - | paste - - - - | sort"))
}

#[test]
#[ignore = "needs samtools"]
fn any_order_of_the_records_gives_the_same_pairs_or_a_refusal() {
    let scratch = with_pairs();
    // Chimeric reads give supplementary records, and every 20th pair loses a mate.
    scratch.run(
        r"bwtsw-gpu mem -S ref.fa pairs.bam | awk '/^@/ || NR % 40' >old.sam
        sed 's/^@SRR/@single/' 1.fq | paste - - - - - - - - | awk -F '\t' '{ print $1 ORS $2 $6 ORS $3 ORS $4 $8 }' >single.fq
        bwtsw-gpu mem -S -a ref.fa single.fq | grep -v ^@ >>old.sam; test $(samtools view -c -f 0x800 old.sam) -gt 9",
    );
    let expected = reads_of(&scratch, "samtools view -b old.sam | bwtsw-gpu mem -S ref.fa -");
    assert_eq!(expected.lines().count(), 490);
    assert_eq!([expected.matches("/1\t").count(), expected.matches("/2\t").count()], [190; 2]);
    let old = scratch.text("cat old.sam");
    let (header, mut records): (Vec<_>, Vec<_>) = old.split_inclusive('\n').partition(|line| line.starts_with('@'));
    let mut random = Random(1);
    (1..records.len()).for_each(|place| records.swap(place, random.below(place + 1)));
    scratch.write("shuffled.sam", header.concat() + &records.concat());
    for order in [
        "samtools sort old.sam",
        "samtools sort -n old.sam",
        "samtools view -b shuffled.sam",
        "(grep ^@ old.sam; grep -v ^@ old.sam | tac) | samtools view -b",
    ] {
        scratch.run(&format!("{order} >in.bam"));
        for line in [
            "mem -S -K 3000 ref.fa in.bam ./in.bam",
            "map -n 1 -b ref.fa in.bam in.bam",
            "map -n 1 -b --interleaved ref.fa in.bam",
        ] {
            assert_eq!(reads_of(&scratch, &format!("bwtsw-gpu {line}")), expected, "{order}: {line}");
        }
        scratch.refuses(
            "for m in 1 2; do bwtsw-gpu aln -n 1 -b -$m ref.fa in.bam >$m.sai; done; bwtsw-gpu sampe ref.fa [12].sai in.bam in.bam",
            &["not in pairs", "samtools collate"],
        );
    }
}

#[test]
#[ignore = "needs samtools"]
fn mates_keep_their_roles_and_their_order() {
    let scratch = with_pairs();
    scratch.run(
        "(samtools view -H pairs.bam; samtools view pairs.bam | sed -n 'h; n; p; g; p') | samtools view -o turned.bam
        samtools view -f 64 -o 1.bam pairs.bam; samtools view -f 128 -o 2.bam pairs.bam; samtools cat -o joined.bam 1.bam 2.bam
        samtools view -h pairs.bam | awk -v OFS='\t' '!/^@/ { $2 = 4 } 1' | samtools view -o unflagged.bam",
    );
    for (aligner, flag) in [("mem -S", ""), ("map -n 1", "-b")] {
        let expected = scratch.sam(&format!("bwtsw-gpu {aligner} ref.fa 1.fq 2.fq"));
        for files in ["turned.bam turned.bam", "joined.bam joined.bam", "1.bam 2.bam", "--interleaved unflagged.bam"] {
            assert_eq!(
                scratch.sam(&format!("bwtsw-gpu {aligner} {flag} ref.fa {files}")),
                expected,
                "{aligner} {files}"
            );
        }
        scratch.refuses(&format!("bwtsw-gpu {aligner} {flag} ref.fa 2.bam 1.bam"), &["other order"]);
        scratch
            .refuses(&format!("bwtsw-gpu {aligner} {flag} ref.fa pairs.bam <(cat pairs.bam)"), &["paired with itself"]);
    }
    scratch.refuses("samtools cat pairs.bam 1.bam 1.bam | bwtsw-gpu mem -S ref.fa -", &["same mate", "ambiguous"]);
    // The search of a .sai file keeps bwa's records, and only the output can leave the repeated reads out.
    scratch.run("(samtools view -h 1.bam; samtools view 1.bam | sed 's/\t77\t/\t333\t/') | samtools view -o twice.bam");
    for (flags, records) in [("", "400\n"), ("--keep-tags", "200\n"), ("--mark-duplicates", "200\n")] {
        let script = format!(
            "bwtsw-gpu aln -n 1 -b ref.fa twice.bam | bwtsw-gpu samse {flags} ref.fa - twice.bam | samtools view -c"
        );
        assert_eq!(scratch.text(&script), records);
    }
}

#[test]
#[ignore = "needs samtools"]
fn read_groups_are_kept_unless_others_are_given() {
    let scratch = with_pairs();
    // Both libraries have the same reads under the same names.
    let groups = "@RG\tID:a\tSM:s\tLB:A\n@RG\tID:b\tSM:s\tLB:B\n";
    scratch.write("groups", groups);
    scratch.write("sheet", "sample\treads1\ns\tin.bam\n");
    scratch.run(
        "(cat groups; for group in a b; do samtools view pairs.bam | sed s/$/\\\\tRG:Z:$group/; done) | samtools sort -n -o in.bam
        for m in 1 2; do bwtsw-gpu aln -n 1 -b -$m ref.fa in.bam >$m.sai; done",
    );
    let seen = |line: &str| {
        let sam = scratch.text(&format!("bwtsw-gpu {line}"));
        let lines: String = sam.split_inclusive('\n').filter(|line| line.starts_with("@RG")).collect();
        (lines, ["RG:Z:", "RG:Z:b"].map(|tag| sam.matches(tag).count()))
    };
    assert_eq!(seen("mem -S ref.fa in.bam"), (groups.into(), [800, 400]));
    assert_eq!(
        seen(r"mem -S -H '@RG\tID:b\tSM:t' ref.fa in.bam"),
        ("@RG\tID:b\tSM:t\n@RG\tID:a\tSM:s\tLB:A\n".into(), [800, 400])
    );
    assert_eq!(seen(r"mem -S --keep-tags -R '@RG\tID:c' ref.fa in.bam"), ("@RG\tID:c\n".into(), [800, 0]));
    assert_eq!(seen("mem -S ref.fa --lanes sheet"), ("@RG\tID:s.1\tSM:s\tLB:s\n".into(), [800, 0]));
    for (line, records) in [
        ("map -n 1 -b ref.fa in.bam in.bam", 800),
        ("samse ref.fa 1.sai in.bam", 400),
        ("sampe ref.fa 1.sai 2.sai in.bam in.bam", 800),
    ] {
        assert_eq!(seen(line), (String::new(), [0, 0]), "{line}");
        for flag in ["--keep-tags", "--mark-duplicates"] {
            assert_eq!(seen(&format!("{line} {flag}")), (groups.into(), [records, records / 2]), "{line} {flag}");
        }
    }
}

#[test]
#[ignore = "needs samtools"]
fn per_base_tags_stay_with_their_bases() {
    let scratch = with_pairs();
    scratch.run(
        r#"paste - - - - - - - - <1.fq | awk -F '\t' '{ print $1 ORS $2 $6 ORS $3 ORS $4 $8 }' | cat - 2.fq | samtools import -0 - |
            awk -v OFS='\t' '!/^@/ { $12 = "MM:Z:C+m;\tOQ:Z:" $11 "\tE2:Z:" $10 } 1' | samtools view -o in.bam
        bwtsw-gpu mem -S --keep-tags ref.fa in.bam --sort -o aligned.bam"#,
    );
    for line in ["mem -S -a ref.fa in.bam", "mem -S -a ref.fa aligned.bam", "map -n 1 -b ref.fa aligned.bam"] {
        let sam = scratch.text(&format!("bwtsw-gpu {line} --keep-tags | grep -v ^@"));
        let (mut reverse, mut clipped) = (0, 0);
        for record in sam.lines() {
            let fields: Vec<_> = record.split('\t').collect();
            let tag = |name| fields[11..].iter().find_map(|field| field.strip_prefix(name)).unwrap_or("*");
            assert_eq!([tag("E2:Z:"), tag("OQ:Z:")], fields[9..11], "{record}");
            assert_eq!(tag("MM:Z:") == "*", fields[5].contains('H') || fields[9] == "*", "{record}");
            reverse += usize::from(fields[1].parse::<u16>().unwrap() & 0x10 != 0);
            clipped += usize::from(fields[5].contains('H'));
        }
        assert!(reverse > 20 && (clipped > 9 || line.starts_with("map")), "{line}: {reverse} {clipped}");
    }
}

#[test]
#[ignore = "needs samtools"]
fn only_tags_of_the_old_alignment_or_of_this_aligner_are_dropped() {
    let scratch = with_pairs();
    let old = "NM:i:77\tXS:i:77\tX0:i:77\tNH:i:77\tYT:Z:77\tPG:Z:77\tXA:Z:77\tdt:Z:LB\tXG:Z:CT";
    let own = "XC:Z:ACGT\tXM:Z:TTGG\tXT:i:31\tXR:Z:TAG\tdt:Z:NNN\tOA:Z:a,1,+,9M,0,0;";
    scratch.run(&format!("samtools import -0 1.fq | sed '/^@/!s/$/\t{old}\t{own}/' | samtools view -o in.bam"));
    for (line, displaced) in [
        ("mem -S", &[][..]),
        ("mem -S -V --optical-distance 9", &["XR", "dt"]),
        ("map -n 1 -b", &["XM", "XT"]),
        ("map -n 1 -b -q 5", &["XC", "XM", "XT"]),
    ] {
        let Outcome { output, log, .. } = scratch.attempt(&format!("bwtsw-gpu {line} --keep-tags ref.fa in.bam"));
        let sam = String::from_utf8(output).unwrap();
        let count = |tag| sam.split(['\t', '\n']).filter(|field| *field == tag).count();
        old.split('\t').filter(|tag| !tag.starts_with("dt")).for_each(|tag| assert_eq!(count(tag), 0, "{line}: {tag}"));
        for tag in own.split('\t') {
            let is_displaced = displaced.contains(&&tag[..2]);
            assert_eq!(count(tag) >= 200, !is_displaced, "{line}: {tag}");
            assert_eq!(log.contains(&format!("writes {} tags", &tag[..2])), is_displaced, "{log}");
        }
    }
}
