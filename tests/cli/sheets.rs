//! Sheets of lanes and lists of patterns as spreadsheets save them, and files that are named twice.

use crate::common::*;

fn with_reads() -> Scratch {
    let scratch = Scratch::indexed("cpu");
    scratch.run("for m in 1 2; do gzip -dc $m.fq.gz | sed -n 1,40p >$m.fq; done; ln -s 1.fq soft.fq; ln 1.fq hard.fq");
    scratch
}

#[test]
fn a_sheet_is_read_however_it_was_saved() {
    let scratch = with_reads();
    let result = |sheet: &[u8]| {
        scratch.write("sheet", sheet);
        scratch.sam("bwtsw-gpu map ref.fa --lanes sheet")
    };
    let expected = result(b"sample\treads1\treads2\tlibrary\ns\t1.fq\t2.fq\ta, b\n");
    assert!(expected.contains("@RG\tID:s.1\tSM:s\tLB:a, b\n") && expected.matches("RG:Z:s.1").count() == 20);
    for sheet in [
        &b"\xef\xbb\xbfSample,Reads1,Reads2,Library\r\ns,1.fq,2.fq,\"a, b\"\r\n,,,\r\n"[..],
        b"Run 7 (\xe9t\xe9), sample s;;;\n;;;\n;SAMPLE;Reads 1;reads_2;LIBRARY;Notes\n\n; s ;1.fq;2.fq;a, b;\xe9t\xe9",
        b"Sample\r\r\"library\"\t\"reads2\"\t\"reads1\"\t\"sample\"\ra, b\t2.fq\t1.fq\ts\r",
    ] {
        assert_eq!(result(sheet), expected, "{}", sheet.escape_ascii());
    }
    scratch.write("sheet", "Lanes\r\n\r\nsample,reads1\r\n\r\ns,absent.fq\r\n");
    scratch.refuses("bwtsw-gpu mem ref.fa --lanes sheet", &["line 5", "absent.fq"]);
    scratch.write("sorted", "s,1.fq\nsample,reads1\ns,2.fq\n");
    scratch.refuses("bwtsw-gpu mem ref.fa --lanes sorted", &["line 1", "above the columns' titles"]);
    scratch.refuses("iconv -t UTF-16 sheet >wide; bwtsw-gpu mem ref.fa --lanes wide", &["UTF-16"]);
}

#[test]
fn a_sheet_gives_every_field_of_a_read_group() {
    let scratch = with_reads();
    let group = "bwtsw-gpu map ref.fa --lanes sheet | grep ^@RG | tr '\t' '|'";
    scratch.write(
        "sheet",
        "Platform unit,reads1,RGID,SM,lb,PL,model,barcode,Center,DS,Run date,FO,KS,PG,insert size,description\n\
         f.1,1.fq,a,s,l,ILLUMINA,X,AC-GT,here,a\\tb,2024/5/1 09:30:00,TACG,TCAG,p,350.0,a note\n,2.fq,,s\n",
    );
    assert_eq!(
        scratch.text(group),
        "@RG|ID:a|SM:s|LB:l|PL:ILLUMINA|PU:f.1|PM:X|BC:AC-GT|CN:here|DS:a\\tb|DT:2024-05-01T09:30:00|FO:TACG|KS:TCAG|PG:p|PI:350\n\
         @RG|ID:s.2|SM:s|LB:s\n"
    );
    for (titles, cells, cause) in
        [("date", "01/02/2024", "in that order"), ("PI", "2.000", "whole number"), ("unit,PU", "a,b", "repeated")]
    {
        scratch.write("sheet", format!("sample,reads1,{titles}\ns,1.fq,{cells}\n"));
        scratch.refuses(group, &[cause]);
    }
}

#[test]
fn one_file_is_refused_in_two_lanes_or_as_both_mates() {
    let scratch = with_reads();
    scratch.run("bwtsw-gpu aln ref.fa 1.fq >1.sai; ln -s $(command -v bwtsw-gpu) bwa");
    for other in ["1.fq", "./1.fq", "$PWD/1.fq", "soft.fq", "hard.fq"] {
        for command in ["mem ref.fa", "map ref.fa", "sampe ref.fa 1.sai 1.sai"] {
            scratch.refuses(&format!("bwtsw-gpu {command} 1.fq {other}"), &["same file", "paired with itself"]);
        }
        scratch.refuses(&format!("bwtsw-gpu build-set 1.fq 2.fq {other} -o set"), &["same file", "doubled"]);
        for (rows, word) in
            [(format!(r"s,1.fq,{other}"), "paired with itself"), (format!(r"s,1.fq\ns,2.fq,{other}"), "listed twice")]
        {
            scratch.refuses(
                &format!(r#"printf "sample,reads1,reads2\n{rows}" >sheet; bwtsw-gpu mem ref.fa --lanes sheet"#),
                &[word],
            );
        }
    }
    scratch.refuses("bwtsw-gpu mem -p ref.fa 1.fq 2.fq", &["2.fq would not be read"]);
    scratch.refuses("bwtsw-gpu mem ref.fa - 1.fq <1.fq", &["same file"]);
    assert_eq!(scratch.text("./bwa mem ref.fa 1.fq 1.fq | grep -c ^SRR"), "20\n", "the link does what bwa does");
}

#[test]
fn a_later_lane_of_the_wrong_format_is_refused_before_the_first_is_aligned() {
    let scratch = with_reads();
    scratch.write("sheet", "sample,reads1\ns,1.fq\ns,2.bam\n");
    scratch.run("bwtsw-gpu map ref.fa 2.fq -f 2.bam");
    let Outcome { code, output, log } = scratch.attempt("bwtsw-gpu map ref.fa --lanes sheet");
    assert!(code == Some(1) && output.is_empty() && log.contains("2.bam: this is a BAM or CRAM file"), "{log}");
}

fn with_small_index() -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", ">one\nGATTACAGGCCTTAACCGGTTGAATTCCC\n");
    scratch.run("bwtsw-gpu index ref.fa");
    scratch
}

#[test]
fn a_list_may_have_titles_and_names() {
    let scratch = with_small_index();
    let plain = "GATTACAGGCCTTAACC\t1\nGAATTC\t2\n";
    let named = "KRAS\t1\nMYC\t2\n";
    for (list, expected) in [
        ("sgRNA\r\nGATTACAGGCCTTAACC\r\nGAATTC\r\n", plain),
        ("KRAS\n\nSEQUENCE\nGATTACAGGCCTTAACC\nsgRNAs\nGAATTC\n", plain),
        ("\u{feff}Our list, May 2024\n\"GATTACAGGCCTTAACC\"\n,\n\"GAATTC\"", plain),
        ("sgRNA\rGATTACAGGCCTTAACC\rGAATTC\r", plain),
        ("name,sequence\nMYC,GAATTC", "MYC\t2\n"),
        ("# two sites\nGATTACAGGCCTTAACC\nGAATTC\n", plain),
        ("KRAS\tGATTACAGGCCTTAACC\nMYC\tGAATTC\n", named),
        ("GATTACAGGCCTTAACC, KRAS\nGAATTC, MYC\n", named),
        ("Guides;;\r\n;;\r\nsgRNA;Sequence;Strand\r\nKRAS;GATTACAGGCCTTAACC;+\r\n;;\r\nMYC;GAATTC;-\r\n", named),
        ("PAM,Guide name,sgRNA\nTGG,KRAS,GATTACAGGCCTTAACC\nAGG,MYC,GAATTC\n", named),
        ("name,pattern\n\"a, b\",GAATTC\n,GAATTC\n", "a, b\t2\nGAATTC\t2\n"),
        ("pattern\nGGNCC\nGATTACAGGCCTTAACC\n", "GGNCC\t0\nGATTACAGGCCTTAACC\t1\n"),
    ] {
        scratch.write("list", list);
        assert_eq!(scratch.text("bwtsw-gpu count ref.fa list"), expected, "{list}");
    }
}

#[test]
fn an_ambiguous_or_faulty_list_is_refused() {
    let scratch = with_small_index();
    for (list, words) in [
        ("Kras\nGAATTC\n", ["\"Kras\" in line 1", "title or a pattern"]),
        ("BRCA\nGATTACAGGCCTTAACC\n", ["\"BRCA\" in line 1", "title or a pattern"]),
        ("name,forward,reverse\np1,GATTACA,GAATTC\n", ["columns 2 and 3", "title"]),
        ("GATTXCA\nGAATTC\n", ["line 1", "'X'"]),
        ("name,sequence\r\n\r\nfirst,\r\nsecond,GAATTC\r\n", ["line 3", "empty"]),
        ("GATTACAGGCCTTAACC\n>second\nGAATTC\n", ["above the first '>'", "give them a title"]),
    ] {
        scratch.write("list", list);
        scratch.refuses("bwtsw-gpu locate ref.fa list", &words);
    }
    scratch.refuses("echo GAATTC >dna; bwtsw-gpu count ref.fa dna", &["both a pattern and a file", "./dna"]);
}
