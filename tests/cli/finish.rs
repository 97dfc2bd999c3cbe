//! `finish`: its headers, its refusals, and its agreement with the aligners' own sorting and marking.

use bwtsw_gpu::testing::{Random, seeds};

use crate::common::*;

/// Has the sample's pairs, aligned with a read group, as in.sam and in.bam.
fn aligned() -> Scratch {
    let scratch = Scratch::indexed("cpu");
    scratch.run(
        r"for end in sam bam; do bwtsw-gpu map -n 0 -r '@RG\tID:one\tSM:s' ref.fa 1.fq.gz 2.fq.gz -f in.$end; done",
    );
    scratch
}

#[test]
fn it_gives_what_the_aligners_give_with_the_same_flags() {
    let scratch = Scratch::indexed("cpu");
    scratch.run("for m in 1 2; do gzip -dc $m.fq.gz | sed -n 1,2400p >part; (cat part; sed '1~4s/^@/@again/' part) >$m.fq; done");
    let align = r"bwtsw-gpu mem -S -R '@RG\tID:one\tSM:s' ref.fa 1.fq 2.fq";
    scratch.run(&format!("{align} -o in.bam; {align} --strict-sam >strict.sam"));
    for (input, flags) in [
        ("in.bam", "--sort --no-unmapped"),
        ("in.bam", "--mark-duplicates --min-mapq 20"),
        ("strict.sam", "--strict-sam --remove-duplicates --min-mapq 20"),
    ] {
        assert!(
            scratch.sam(&format!("bwtsw-gpu finish {input} {flags}")) == scratch.sam(&format!("{align} {flags}")),
            "{flags}"
        );
    }
    scratch.run("bwtsw-gpu finish in.bam -o out.bam --report report.json; test -s out.bam.bai");
    assert!(scratch.report("report.json")["duplicates"]["reads"].as_u64() > Some(100));
}

#[test]
fn no_budget_and_no_way_of_saving_changes_the_records() {
    let scratch = aligned();
    scratch.run(
        r#"grep ^@ in.sam >many.sam; for copy in $(seq 6); do sed -n "s/^[^@]/$copy&/p" in.sam; done >>many.sam
        bwtsw-gpu finish --sort many.sam -o sorted.bam"#,
    );
    for input in ["many.sam", "sorted.bam"] {
        let small = format!("bwtsw-gpu finish {input} -t 1 --host-memory 100MiB --report report.json");
        assert!(scratch.sam(&small) == scratch.sam(&format!("bwtsw-gpu finish {input} -t 3")), "{input}");
        assert!(scratch.report("report.json")["counts"]["spills"].as_u64() > Some(0));
    }
    let clean = scratch.sam("bwtsw-gpu finish in.sam");
    for saved in [
        r"sed 's/$/\r/' in.sam",
        "sed G in.sam",
        r"(printf '\xef\xbb\xbf'; cat in.sam)",
        "gzip <in.sam",
        "gzip -dc <in.bam",
    ] {
        assert!(scratch.sam(&format!("{saved} | bwtsw-gpu finish -")) == clean, "{saved}");
    }
}

#[test]
fn headers_are_joined_and_records_follow_their_programs() {
    let scratch = Scratch::new("cpu");
    let file = |lane: &str, version: u8| {
        format!(
            "@SQ\tSN:a\tLN:99\n@RG\tID:{lane}\tSM:s\n@PG\tID:aln\tVN:{version}\n@PG\tID:next\tPP:aln\n@CO\tnote\n\
             r\t0\ta\t1\t9\t2M\t*\t0\t0\tAC\tII\tRG:Z:{lane}\tPG:Z:next\n"
        )
    };
    for (name, text) in [("1.sam", file("x", 1)), ("2.sam", file("y", 2)), ("3.sam", file("x", 2))] {
        scratch.write(name, text);
    }
    assert_eq!(
        scratch.text("bwtsw-gpu finish [123].sam | grep -v PN:bwtsw-gpu | cut -f 1-3,12- | tr '\t' ' '"),
        "@HD VN:1.5 SO:coordinate\n@SQ SN:a LN:99\n@RG ID:x SM:s\n@PG ID:aln VN:1\n@PG ID:next PP:aln\n@CO note\n\
         @RG ID:y SM:s\n@PG ID:aln.1 VN:2\n@PG ID:next.1 PP:aln.1\n\
         r 0 a RG:Z:x PG:Z:next\nr 1024 a RG:Z:y PG:Z:next.1\nr 1024 a RG:Z:x PG:Z:next.1\n"
    );
}

#[test]
fn damaged_mislabelled_and_disagreeing_input_is_refused_and_leaves_nothing() {
    let scratch = aligned();
    scratch.run("bwtsw-gpu finish --sort in.sam -o sorted.sam");
    let cases: [(&str, &[&str]); 19] = [
        (": ", &["empty"]),
        ("head -c 30 in.sam", &["truncated"]),
        ("head -c -4 in.sam", &["line", "truncated"]),
        ("head -n -1 in.sam", &["every read but the last", "truncated"]),
        ("head -c -28 in.bam", &["end marker"]),
        ("head -c 50000 in.bam", &["truncated"]),
        ("gzip -dc <in.bam | head -c -7", &["record", "truncated"]),
        ("cat in.sam in.sam", &["a header line stands among the records"]),
        ("grep -v ^@SQ in.sam", &["no @SQ line"]),
        ("grep -v ^@RG in.sam", &["no @RG line"]),
        ("cat 1.fq.gz", &["not valid SAM or BAM"]),
        (r"sed 's/\t\([0-9]*\)M\t/\t1\1M\t/' in.sam", &["line", "its CIGAR has"]),
        ("sed 1s/unsorted/coordinate/ in.sam", &["line", "out of order"]),
        ("sed 1s/coordinate/queryname/ sorted.sam", &["lie apart"]),
        ("sed '/^@/!p' sorted.sam", &["ambiguous"]),
        ("sed 2s/LN:/LN:1/ in.sam", &["contigs are not those", "bases and not"]),
        ("sed '2{h;d};3G' in.sam", &["contigs are not those", "contig 1 is"]),
        ("sed s/SM:s/SM:t/ in.sam", &["read group \"one\"", "addreplacerg"]),
        ("sed '2s/$/\\tM5:1/' in.sam >other.sam; sed '2s/$/\\tM5:2/' in.sam", &["M5", "references differ"]),
    ];
    for (number, (make, words)) in cases.into_iter().enumerate() {
        let before = if number < 15 { "" } else { "other.sam" };
        let script = format!("cp in.sam other.sam; ({make}) >bad; bwtsw-gpu finish {before} bad -o out.bam");
        scratch.refuses(&script, &[words, &["bad"]].concat());
        assert_eq!(scratch.text("find . -name 'out*'"), "", "{make}");
    }
    scratch.refuses("bwtsw-gpu finish in.sam ./in.sam", &["the same file"]);
}

#[test]
fn a_long_cigar_survives_and_a_gap_past_a_contigs_end_is_cut_off() {
    let scratch = Scratch::new("cpu");
    let line = |position: u32, cigar: &str, bases: usize| {
        format!("r\t0\ta\t{position}\t9\t{cigar}\t*\t0\t0\t{}\t*\n", "A".repeat(bases))
    };
    let long = line(1, &"1M1I".repeat(40_000), 80_000);
    scratch.write("in.sam", format!("@SQ\tSN:a\tLN:50000\n{long}{}", line(49_996, "8M3D2M1H", 10)));
    let records = scratch.sam("bwtsw-gpu finish in.sam -o out.bam; bwtsw-gpu finish out.bam | grep -v ^@");
    assert!(records == long + &line(49_996, "5M5S1H", 10));
}

#[test]
fn random_damage_gives_a_readable_file_or_a_message() {
    let scratch = Scratch::new("cpu");
    let pair = "p\t99\ta\t5\t9\t1S2M9N1M\t=\t90\t0\tACGT\tIIII\tMC:Z:4M\tXB:B:c,1\tSA:Z:a,1;\np\t147\ta\t97\t9\t4M\t=\t5\t0\tACGT\t*\tRG:Z:g\n";
    scratch.write("in.sam", format!("@SQ\tSN:a\tLN:99\n@RG\tID:g\n{pair}{}", pair.replace("p\t", "q\t")));
    scratch.run("bwtsw-gpu finish --sort in.sam -o sorted.bam");
    let files = [scratch.read("in.sam"), scratch.run("gzip -dc <sorted.bam")];
    let mut accepted = 0;
    for seed in seeds(36) {
        let random = &mut Random(seed);
        let mut bytes = files[seed as usize % 2].clone();
        for _ in 0..=random.below(2) {
            let place = bytes.len() - 1 - random.below(bytes.len().min(300));
            bytes[place] = random.pick(b"\0\x01\x04\x7f\x80\xff\t\n*-09");
        }
        scratch.write("bad", bytes);
        let flags = random.pick(&["--sort", "--mark-duplicates", "--duplicate-rule picard-queryname --qc qc"]);
        let Outcome { code, log, .. } = scratch.attempt(&format!("bwtsw-gpu finish -t 1 {flags} bad -o out.bam"));
        if code == Some(0) {
            accepted += 1;
            scratch.run("bwtsw-gpu finish -t 1 --sort out.bam");
        } else {
            assert!(code == Some(1) && log.contains("error: bad"), "seed {seed}: {log}");
        }
    }
    assert!(accepted > 0);
}
