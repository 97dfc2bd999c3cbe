//! Input on which a real builder writes a wrong index: `build` writes the right one or refuses.

use crate::common::*;

/// Builds `format` from both files, and compares all but the manifests and STAR's list of its flags.
fn assert_same_index(scratch: &Scratch, format: &str, odd: &str, plain: &str) {
    scratch.write("odd.fa", odd);
    scratch.write("plain.fa", plain);
    scratch.run(&format!(
        "for name in odd plain; do rm -rf $name; mkdir $name; bwtsw-gpu build --format {format} -p $name/i $name.fa; done
        diff -r -x '*.bwtsw' -x 'genomeP*' odd plain"
    ));
}

#[test]
fn no_letter_loses_its_position_and_no_contig_its_name() {
    let scratch = Scratch::new("cpu");
    let [first, second] = [1, 2].map(|seed| random_bases(seed, 700));
    let plain = format!(">a x\n{first}NNNN{second}\n>b\n{second}\n");
    let rna = plain.replace('T', "U").replacen('U', "u", 9).replacen('U', "T", 9);
    assert_same_index(&scratch, "bowtie2,bowtie,hisat2,star", &rna, &plain);
    assert_same_index(&scratch, "bowtie2,bowtie,hisat2,star", &plain.replace("NNNN", "Z.*j"), &plain);
    assert_same_index(&scratch, "bowtie2,bowtie,hisat2,star,minibwa,bwa-meth", &plain.replace('>', "> "), &plain);
    assert_same_index(&scratch, "bowtie2,bowtie,hisat2", &plain.replace(">b", ">empty\n>b"), &plain);

    scratch.write("odd.fa", ">a\n>b\nACGT\n");
    let converted = scratch.text("bwtsw-gpu build --format bwa-meth odd.fa; cat odd.fa.bwameth.c2t");
    assert_eq!(converted, ">ra\n>fa\n>rb\nACAT\n>fb\nATGT\n");
}

#[test]
fn a_text_with_u_as_t_changes_no_other_format_of_its_build() {
    let scratch = Scratch::new("cpu");
    scratch.run(
        "sed -i '2s/T/U/; 3s/A/N/' ref.fa; mkdir together apart; bwtsw-gpu build --format bwa,bowtie2,star,bwa-meth -p together/i ref.fa
        for format in bwa bowtie2 star bwa-meth; do bwtsw-gpu build --format $format -p apart/i ref.fa; done
        diff -r -x '*.bwtsw' -x 'genomeP*' together apart",
    );
}

#[test]
fn what_a_format_cannot_hold_is_refused_or_named() {
    let scratch = Scratch::new("cpu");
    scratch
        .write("rna.fa", format!(">dna\n{}\n>rna\n{}\n", random_bases(1, 900), random_bases(2, 22).replace('T', "U")));
    for format in ["classic", "bwa", "bwa-mem2", "minibwa", "bismark", "bwa-meth"] {
        scratch.refuses(&format!("bwtsw-gpu build --format {format} rna.fa"), &["\"rna\" is RNA", "change U to T"]);
    }
    scratch.refuses("sed 's/>/> /' ref.fa >odd.fa; bwtsw-gpu build --format bismark odd.fa", &["blank after its '>'"]);
    scratch.refuses("sed 1d ref.fa >odd.fa; bwtsw-gpu index odd.fa", &["bases above the first '>'"]);
    let log = scratch.attempt(r"printf '>gaps\nNNNN\n' >>ref.fa; bwtsw-gpu build --format hisat2 ref.fa").log;
    assert!(log.contains("warning: contig \"gaps\" has no A, C, G or T"), "{log}");
}

#[test]
fn a_link_keeps_the_quirks_and_build_does_not_keep_its_index() {
    let scratch = Scratch::new("cpu");
    scratch.run("ln -s $(command -v bwtsw-gpu) bowtie-build");
    for (fasta, words) in [(">a\nAC.GT\n", "no position"), (">a\n>b\nACGT\n", "part of the next")] {
        scratch.write("odd.fa", fasta);
        assert!(scratch.attempt("./bowtie-build odd.fa i").log.contains(words), "{fasta}");
        scratch.run("cp i.1.ebwt kept; bwtsw-gpu build --format bowtie -p i odd.fa; ! cmp i.1.ebwt kept");
    }
}

#[test]
fn star_gets_the_sizes_of_its_manual_unless_flags_give_others() {
    let scratch = Scratch::new("cpu");
    let contigs = (0..5001).map(|number| format!(">c{number}\n{}\n", random_bases(number, 200)));
    scratch.write("many.fa", contigs.collect::<String>());
    let build = |arguments: &str| {
        let outcome = scratch.attempt(&format!(
            "bwtsw-gpu build --force --format star -p out {arguments}; grep -E '^genome(SAindexNbases|ChrBinNbits)' out/genomeP* | cut -f 2 | xargs"
        ));
        (String::from_utf8(outcome.output).unwrap(), outcome.log.matches("manual asks for").count())
    };
    assert_eq!(build("ref.fa"), ("6 18\n".into(), 0));
    assert_eq!(build("many.fa"), ("8 7\n".into(), 0));
    assert_eq!(build("--genomeSAindexNbases 9 --genomeChrBinNbits 9 many.fa"), ("9 9\n".into(), 2));
}
