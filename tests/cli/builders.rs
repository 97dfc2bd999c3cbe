//! The other aligners' indexes: their links, their flags and annotations, and what the aligners make of them.

use crate::common::*;

const LINKS: &str =
    "mkdir links; for name in bowtie2-build bowtie-build hisat2-build STAR bismark_genome_preparation; do
    ln -s $(command -v bwtsw-gpu) links/$name; done";
const STAR: &str = "--genomeSAindexNbases 5 --genomeChrBinNbits 9";

/// The sample, with two transcripts on its first contig.
fn annotated(device: &'static str) -> Scratch {
    let scratch = Scratch::new(device);
    let name = scratch.text("sed -n '1{s/>//; s/ .*//p}' ref.fa");
    let exon = |(start, end, transcript)| {
        format!("{}\tx\texon\t{start}\t{end}\t.\t+\t.\tgene_id \"g\"; transcript_id \"{transcript}\";\n", name.trim())
    };
    scratch.write(
        "genes.gtf",
        [(100, 400, "a"), (900, 1300, "a"), (2000, 2500, "a"), (100, 400, "b"), (2000, 2400, "b")].map(exon).concat(),
    );
    scratch.run(LINKS);
    scratch
}

/// tests/fixtures/builders.sha256 has the digests of the real builders' files.
fn one_command_builds_every_format_from_shared_sorts(device: &'static str) {
    let scratch = annotated(device);
    let build = format!(
        "bwtsw-gpu build --format bwa,bowtie2,bowtie,hisat2,star,bismark,bwa-meth {STAR} --sjdbGTFfile genes.gtf --report report.json ref.fa"
    );
    scratch.run(&format!(
        "{build}; bwtsw-gpu verify ref.fa; bwtsw-gpu verify .; test ! ref.fa.bwameth.c2t -nt ref.fa.bwameth.c2t.amb"
    ));
    scratch.write("sums", std::fs::read("tests/fixtures/builders.sha256").unwrap());
    assert_eq!(scratch.text("sha256sum -c sums | wc -l"), "54\n");
    // Bowtie's three builders share their forward text, which leaves ten sorts of one block each.
    assert_eq!(scratch.report("report.json")["counts"]["blocks"], 10);

    assert!(scratch.attempt(&build).log.contains("up to date"));
    for change in [
        "sed -i 1d genes.gtf",
        "rm ref.fa.star/SA",
        "touch ref.fa.1.bt2l",
        "echo >>Bisulfite_Genome/GA_conversion/BS_GA.3.bt2",
    ] {
        assert!(scratch.attempt(&format!("{change}; {build}")).log.contains("wrote the star index"), "{change}");
    }
    scratch.refuses("echo >>ref.fa.star/Genome; bwtsw-gpu verify ref.fa.star", &["Genome", "manifest"]);
    scratch.refuses("rm index.bwtsw; bwtsw-gpu verify .", &["no manifest", "bismark"]);
}

on_both_devices!(one_command_builds_every_format_from_shared_sorts);

#[test]
fn a_build_removes_the_files_of_another_variant() {
    let scratch = annotated("cpu");
    scratch.run(
        "bwtsw-gpu build --format bowtie2 -p i ref.fa; bwtsw-gpu build --format bowtie2 --large-index -p i ref.fa",
    );
    assert_eq!(scratch.text("echo i.*.bt2*"), "i.1.bt2l i.2.bt2l i.3.bt2l i.4.bt2l i.rev.1.bt2l i.rev.2.bt2l\n");
    let star = format!("bwtsw-gpu build --format star {STAR} -p a/b ref.fa");
    assert_eq!(scratch.text(&format!("{star} --sjdbGTFfile genes.gtf; {star}; ls a/b | wc -l")), "9\n");
}

#[test]
#[ignore = "needs bowtie2, bowtie, hisat2, STAR"]
fn links_take_the_builders_command_lines_and_the_aligners_give_the_same_records() {
    let scratch = annotated("cpu");
    scratch
        .run("gzip -dc 1.fq.gz | sed -n 1,2000p >1.fq; csplit -s ref.fa '/>/' '{1}'; gzip -k xx02; mkdir ours theirs");
    let star =
        format!("--runThreadN 2 --limitGenomeGenerateRAM 9000000000 {STAR} --sjdbGTFfile genes.gtf --sjdbOverhang 50");
    let cases = [
        (
            "bowtie2-build --threads 2 -q -o 3 -t 7 --bmax 999 -p xx01,xx02.gz $out/i".into(),
            "bowtie2 -x $out/i -U 1.fq",
        ),
        ("bowtie2-build -f --large --seed 4 xx01 xx02 $out/l".into(), "bowtie2 -x $out/l -U 1.fq"),
        ("bowtie-build --threads 2 -t7 --dcv 64 xx01,xx02 $out/b".into(), "bowtie -S -x $out/b 1.fq"),
        ("hisat2-build -p 2 --localoffrate 2 ref.fa $out/h".into(), "hisat2 -x $out/h -U 1.fq"),
        (
            format!("STAR --runMode genomeGenerate --genomeDir $out --genomeFastaFiles xx01 xx02 {star}"),
            "links/STAR --genomeDir $out --readFilesIn 1.fq --outStd SAM | grep -v ^@CO",
        ),
    ];
    for (build, align) in cases {
        let [ours, theirs] = [("ours", "links/"), ("theirs", "")]
            .map(|(out, folder)| scratch.sam(&format!("out={out}; {folder}{build} >/dev/null; {align}")));
        assert!(ours == theirs && ours.matches("NM:i:").count() + ours.matches("nM:i:").count() > 100, "{build}");
    }
    scratch
        .run("sed -i 1d */genomeParameters.txt; diff -r -x '*.bwtsw' -x Log.out ours theirs; test -e ours/index.bwtsw");

    scratch.run("mkdir g; mv xx02 g/a.fa; mv xx01 g/B.fa; cp ref.fa g/c.fasta; links/bismark_genome_preparation --parallel 2 --hisat2 g");
    scratch.run("bwtsw-gpu build --format bismark --bismark-hisat2 --join -p j g/a.fa g/B.fa; diff -r g/Bisulfite_Genome j/Bisulfite_Genome");
}

#[test]
fn flags_and_files_that_do_not_suit_the_formats_are_refused() {
    let scratch = annotated("cpu");
    scratch.refuses("bwtsw-gpu build --format bowtie2 --sa-interval 4 ref.fa", &["--sa-interval", "bwa"]);
    scratch.refuses("bwtsw-gpu build --format bowtie2 --sjdbGTFfile genes.gtf ref.fa", &["--sjdbGTFfile", "star"]);
    scratch.refuses("bwtsw-gpu build --format bowtie2 --localoffrate 2 ref.fa", &["--localoffrate", "hisat2"]);
    scratch.refuses("cp ref.fa b.fa; bwtsw-gpu build --format bismark ref.fa b.fa", &["--join"]);
    scratch.refuses("bwtsw-gpu build --format bowtie2 --join ref.fa b.fa", &["b.fa: line 1", "line 1 of ref.fa"]);
    for format in ["bowtie2", "star"] {
        scratch
            .refuses(&format!(r"printf '>a\nNNNN\n' | bwtsw-gpu build --format {format} -p i -"), &["no A, C, G or T"]);
    }
    scratch.refuses("sed '2s/$/ /' ref.fa >odd.fa; bwtsw-gpu build --format bismark odd.fa", &["blanks"]);
}

#[test]
#[ignore = "needs strace"]
fn a_full_disk_is_refused_with_the_space_that_star_needs() {
    let scratch = Scratch::new("cpu");
    let full = "strace -f -o /dev/null -e inject=fallocate:error=ENOSPC:when=2+ bwtsw-gpu build --format star --genomeSAindexNbases 14 -p full ref.fa";
    scratch.refuses(full, &["need 1495MiB of free space"]);
    assert!(!scratch.path("full").exists());
}
