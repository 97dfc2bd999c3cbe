//! GTF, GFF3 and tables of introns, as `build --format star` and the STAR link read them.

use crate::common::*;

const BUILD: &str = "bwtsw-gpu build --format star --genomeChrBinNbits 9 ref.fa";
const COMPARE: &str = "diff -r -x '*.bwtsw' -x 'genomeP*' clean out";

/// Gene g has the transcripts a and b, which share their first exon. Gene h is on the second contig.
const GTF: &str = r#"one|x|exon|100|400|.|+|.|gene_id "g"; transcript_id "a"; gene_name "Gee"; gene_type "coding";
one|x|exon|100|400|.|+|.|gene_id "g"; transcript_id "b"; gene_name "Gee"; gene_type "coding";
one|x|exon|900|1300|.|+|.|gene_id "g"; transcript_id "a"; gene_name "Gee"; gene_type "coding";
one|x|exon|2000|2400|.|+|.|gene_id "g"; transcript_id "b"; gene_name "Gee"; gene_type "coding";
two|x|exon|50|90|.|-|.|gene_id "h"; transcript_id "c"; gene_name "Aitch"; gene_type "lnc";
two|x|exon|300|390|.|-|.|gene_id "h"; transcript_id "c"; gene_name "Aitch"; gene_type "lnc";
"#;

/// The same genes in Ensembl's style and then in NCBI's, with parents that follow their children.
const GFF3: &str = "##gff-version 3
one|x|gene|100|2400|.|+|.|ID=gene:g;Name=Gee;biotype=coding;gene_id=g
one|x|mRNA|100|1300|.|+|.|ID=transcript:a;Parent=gene:g;Name=Gee-1;transcript_id=a
one|x|mRNA|100|2400|.|+|.|ID=transcript:b;Parent=gene:g;Name=Gee-2;transcript_id=b
one|x|exon|100|400|.|+|.|Parent=transcript:a,transcript:b;Name=e1
one|x|exon|900|1300|.|+|.|Parent=transcript:a
one|x|CDS|900|1000|.|+|0|ID=cds;Parent=transcript:a
one|x|exon|2000|2400|.|+|.|Parent=transcript:b
###
two|Curated Genomic|exon|50|90|.|-|.|ID=e5;Parent=rna-c;Note=its gene_id is new;transcript_id=c
two|Curated Genomic|exon|300|390|.|-|.|ID=e6;Parent=rna-c;transcript_id=c
two|Curated Genomic|lnc_RNA|50|390|.|-|.|ID=rna-c;Parent=h;transcript_id=c
two|Curated Genomic|gene|50|390|.|-|.|ID=h;Name=%41itch;gene_biotype=lnc
##FASTA
>one
ACGT
";

fn annotated() -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", format!(">one\n{}\n>two\n{}\n", random_bases(1, 3000), random_bases(2, 3000)));
    scratch.write("genes.gtf", GTF.replace('|', "\t"));
    scratch.write("genes.gff3", GFF3.replace('|', "\t"));
    scratch.run(&format!("ln -s $(command -v bwtsw-gpu) STAR; {BUILD} -p clean --sjdbGTFfile genes.gtf"));
    scratch
}

#[test]
fn gtf_and_gff3_as_users_save_them_give_one_index() {
    let scratch = annotated();
    assert_eq!(scratch.text("cat clean/sjdbList.out.tab"), "one\t401\t899\t+\none\t401\t1999\t+\ntwo\t91\t299\t-\n");
    assert_eq!(scratch.text("cat clean/geneInfo.tab"), "2\ng\tGee\tcoding\nh\tAitch\tlnc\n");
    for variation in [
        "cat genes.gff3",
        "sed 1d genes.gff3 | gzip",
        r"sed 's/;$/\r/' genes.gtf",
        r"sed '1s/^/\xef\xbb\xbf/; 2s/^/\n#\n\t\t\n/' genes.gtf",
        "head -c -1 genes.gtf",
        r"tr '\t' ' ' <genes.gtf",
        r"sed 's/\tx\t/\tBest Guess\t/' genes.gtf",
        r#"sed 's/gene_id/note "the transcript_id is; new"; &/' genes.gtf"#,
        r#"sed 's/"/""/g; s/gene_id.*/"&"/' genes.gtf"#,
        r#"sed 's/"/\\"/g; s/[^\t]*/"&"/g' genes.gtf"#,
        r#"tr -d '"' <genes.gtf"#,
        "sed '1s/exon/Exon/; 3s/900/900.0/; 4s/2000/2e+03/' genes.gtf",
        r#"sed '3s/gene_id "g";//' genes.gtf"#,
    ] {
        scratch.run(&format!("{BUILD} -p out --sjdbGTFfile <({variation}); {COMPARE}"));
    }
    let manual = "--sjdbGTFfile genes.gff3 --sjdbGTFtagExonParentTranscript Parent";
    scratch.run(&format!("{BUILD} -p out {manual}; cmp clean/SA out/SA; cmp clean/geneInfo.tab out/geneInfo.tab"));
}

#[test]
fn no_name_is_cut_and_no_junction_joins_two_contigs() {
    let scratch = annotated();
    let renamed = r#"sed 's/"g"/"gene 1"/; s/"h"/"gene 2"/; s/"c"/"a"/' genes.gtf"#;
    scratch.run(&format!("{BUILD} -p out --sjdbGTFfile <({renamed}); cmp clean/SA out/SA"));
    assert_eq!(scratch.text("cut -f 1 out/{gene,transcript}Info.tab | xargs"), "2 gene_1 gene_2 3 a b a_dup1\n");
    let single_exons = r#"sed -n '1p; 5s/transcript_id "c";//p' genes.gtf"#;
    scratch.run(&format!("{BUILD} -p out --sjdbGTFfile <({single_exons})"));
    assert_eq!(scratch.text("cut -f 1 out/transcriptInfo.tab | xargs"), "2 a h\n");
}

#[test]
fn an_annotation_that_is_cut_or_of_another_reference_is_refused_by_its_line() {
    let scratch = annotated();
    let faults = [
        ("sed '3s/900/9.0E+02/' genes.gtf", "line 3: \"9.0E+02\" is not a position"),
        ("sed '3s/900/1900/' genes.gtf", "line 3: the start, 1900, is after"),
        ("sed '4s/+/plus/' genes.gtf", "line 4: the strand"),
        (r"tr '\t' , <genes.gtf", "line 1: it has too few fields"),
        (r"tr '\n' '\r' <genes.gtf", "line 1: it is over the limit of 1 MiB, or has a carriage return"),
        (r"sed '2s/x/my source/' genes.gtf | tr '\t' ' '", "line 2: its feature is in the fourth field"),
        ("sed s/exon/CDS/ genes.gtf", "--sjdbGTFfeatureExon"),
        ("cut -f 1-8 genes.gtf", "there would be no gene"),
        ("cut -f 1-8 genes.gff3", "there would be no gene"),
        ("cut -d ';' -f 1 genes.gtf", "line 1: the exon has no attribute transcript_id"),
        (r#"awk '{ sub(/transcript_id "/, "&" NR) } 1' genes.gtf"#, "there would be no junction"),
        ("head -n 6 genes.gff3 | head -c -4", "line 6: no feature has the ID"),
        ("sed s/^/scaffold_/ genes.gtf", "line 1: neither \"scaffold_one\""),
        ("sed s/^two/chrTwo/ genes.gtf", "line 5: the reference calls the contig \"chrTwo\" \"two\""),
        ("sed s/2400/3001/ genes.gtf", "line 4: the exon ends at 3001"),
    ];
    for (fault, words) in faults {
        scratch.refuses(&format!("{fault} >bad; {BUILD} -p new/folder --sjdbGTFfile bad"), &["bad: ", words]);
        assert!(!scratch.path("new").exists());
    }
    // A cut anywhere in the last line before its transcript is whole.
    for cut in (39..88).step_by(3) {
        scratch.refuses(&format!("head -c -{cut} genes.gtf >bad; {BUILD} --sjdbGTFfile bad"), &["bad: line 6"]);
    }
    scratch.refuses(&format!("{BUILD} --sjdbGTFfile genes.gtf --sjdbGTFtagExonParentGene locus"), &["locus"]);
    scratch.refuses(&format!("{BUILD} --sjdbOverhang 9"), &["--sjdbGTFfile"]);
    scratch.refuses(&format!("{BUILD} --sjdbGTFfile genes.gtf --limitSjdbInsertNsj 2"), &["--limitSjdbInsertNsj 3"]);
}

#[test]
fn an_endless_annotation_is_refused_at_the_budget() {
    let scratch = annotated();
    let endless = "--sjdbGTFfile <(yes \"$(head -n 1 genes.gtf)\")";
    scratch.refuses(&format!("ulimit -d 1000000; {BUILD} -t 1 --host-memory 80MiB {endless}"), &["host memory"]);
}

#[test]
fn a_table_of_introns_is_read_as_spreadsheets_save_it() {
    let scratch = annotated();
    scratch.run(&format!("cp clean/sjdbList.out.tab table; {BUILD} -p clean --sjdbFileChrStartEnd table"));
    for variation in [
        r"tr '\t' ,",
        r#"sed 's/[^\t]*/"&"/g; s/\t/;/g; s/$/\r/'"#,
        r"sed 's/\t/, /g; 1i Chromosome,Start,End,Strand' | sed '$a,,,'",
        r"sed 's/+$/1\t1\t0/; s/-$/2\t0\t0/; 1i # from a first pass'",
    ] {
        scratch.run(&format!("{BUILD} -p out --sjdbFileChrStartEnd <(<table cat | {variation}); {COMPARE}"));
    }
    for (line, words) in [
        ("nowhere 5 9 +", "line 1: the reference has no contig \"nowhere\""),
        ("one 5 3001 +", "line 1: contig \"one\" has only 3000"),
        ("one 5 90 junction1 0 +", "line 1: the strand"),
        ("one\t1 200\t1 900\t+", "line 1: \"1 200\" is not a position"),
        ("one:5-90", "no line has positions"),
        ("", "there is no intron"),
    ] {
        scratch.refuses(&format!("echo '{line}' >bad; {BUILD} --sjdbFileChrStartEnd bad"), &["bad: ", words]);
    }
}

#[test]
#[ignore = "needs STAR"]
fn the_link_loses_what_star_loses_and_says_so() {
    let scratch = annotated();
    let flags = "--runMode genomeGenerate --genomeSAindexNbases 4 --genomeFastaFiles ref.fa --sjdbGTFfile genes.gff3";
    let log = scratch.attempt(&format!("./STAR {flags} --genomeDir ours")).log;
    assert!(log.contains("line 10: exons with a blank") && log.contains("line 5: the junctions"), "{log}");
    scratch.run(&format!(
        "sed -i '/##FASTA/,$d' genes.gff3; STAR {flags} --genomeDir theirs; diff -r -x '*.bwtsw' -x Log.out -I '^### .*STAR' ours theirs"
    ));
}
