//! No build leaves an index of the old reference unnoticed, and none removes an index that is still right.

use crate::common::*;

/// One base changes, so that no name or length does.
const CHANGE: &str = "sed -i '2s/A/C/' ref.fa";

#[test]
fn an_index_of_the_old_reference_stops_a_build_or_goes_with_force() {
    for (old, new, file) in [
        ("star", "bwa", "ref.fa.star"),
        ("bwa", "star", "ref.fa.pac"),
        ("bowtie2", "bowtie", "ref.fa.1.bt2"),
        ("bismark,hisat2", "hisat2", "Bisulfite_Genome/CT_conversion/BS_CT.1.bt2"),
    ] {
        let scratch = Scratch::new("cpu");
        let build = format!("bwtsw-gpu build --format {new} ref.fa");
        let name = old.split(',').next().unwrap();
        scratch.run(&format!("bwtsw-gpu build --format {old} ref.fa; {CHANGE}"));
        scratch.refuses("bwtsw-gpu verify ref.fa", &["ref.fa has changed"]);
        scratch.refuses(&build, &[&format!("{name} index of another reference"), "--force"]);
        scratch.run(&format!("test -e {file}; {build} --force; test ! -e {file}; bwtsw-gpu verify ref.fa"));
    }
}

#[test]
fn a_reference_that_is_only_stored_otherwise_outdates_nothing() {
    let scratch = Scratch::new("cpu");
    scratch.run(
        "bwtsw-gpu build --format bowtie2,star ref.fa; sed '/^>/!{y/ACGTN/acgtn/; s/a/a\\n/}' ref.fa | gzip >masked
        mv masked ref.fa; bwtsw-gpu index ref.fa; bwtsw-gpu verify ref.fa; test -e ref.fa.1.bt2 -a -e ref.fa.star/SA",
    );
}

#[test]
fn an_index_without_a_manifest_is_judged_by_its_contigs() {
    for format in ["bowtie2 --large-index", "bowtie", "hisat2", "star", "bwa-meth", "bwa"] {
        let scratch = Scratch::new("cpu");
        let build = "bwtsw-gpu build --format minibwa ref.fa";
        scratch.run(&format!(
            r"printf '>gaps\nNNN\n' >>ref.fa; bwtsw-gpu build --format {format} ref.fa; find -name '*.bwtsw' -delete; {build}"
        ));
        scratch.refuses(&format!(r"printf '>spike\nACGT\n' >>ref.fa; {build}"), &["index of another reference"]);
    }
}

#[test]
fn a_link_leaves_other_indexes_alone_and_verify_refuses_the_mix() {
    let scratch = Scratch::new("cpu");
    scratch.run(&format!(
        "ln -s $(command -v bwtsw-gpu) bwa; bwtsw-gpu build --format classic,star -p i ref.fa; {CHANGE}"
    ));
    let Outcome { code, log, .. } = scratch.attempt("./bwa index -p i ref.fa; test -e i/SA -a ! -e i.rbwt");
    assert!(code == Some(0) && log.contains("warning: i holds a star index of another"), "{log}");
    scratch.refuses("bwtsw-gpu verify i", &["bwa index i and the star index i are of two references"]);
}

#[test]
fn a_small_bowtie_index_does_not_hide_a_large_one() {
    let scratch = Scratch::new("cpu");
    let large = "bwtsw-gpu build --format bowtie2 --large-index ref.fa";
    scratch.run(&format!("{large}; bwtsw-gpu build --format bowtie2 -p small ref.fa; cp small.1.bt2 ref.fa.1.bt2"));
    scratch.refuses("bwtsw-gpu verify ref.fa", &["ref.fa.1.bt2 is not of the bowtie2 index"]);
    scratch.run(&format!("{large}; test ! -e ref.fa.1.bt2; bwtsw-gpu verify ref.fa"));
}

#[test]
fn removing_an_index_that_is_linked_from_a_store_leaves_the_store_whole() {
    let scratch = Scratch::new("cpu");
    scratch.run(&format!(
        "mkdir store; bwtsw-gpu build --format bowtie2,minibwa -p store/ref.fa ref.fa; ln -s store/*.{{bt2,mbw,l2b}} .; cp store/*.bwtsw .
        {CHANGE}; bwtsw-gpu build --force --format bowtie2 --large-index ref.fa; bwtsw-gpu verify store/ref.fa"
    ));
    assert_eq!(scratch.text("find -type l"), "");
}

#[test]
fn both_bismark_indexes_share_a_folder_and_another_genome_does_not_replace_them() {
    let scratch = Scratch::new("cpu");
    scratch.run(
        "ln -s $(command -v bwtsw-gpu) bismark_genome_preparation; mkdir g; cp ref.fa g
        ./bismark_genome_preparation --bowtie2 g; ./bismark_genome_preparation --hisat2 g
        bwtsw-gpu build --format bismark,bismark-hisat2 -p both ref.fa; diff -r {g,both}/Bisulfite_Genome
        sed -i '2s/A/A\\n/' g/ref.fa; bwtsw-gpu build --format bismark --bismark-hisat2 g/ref.fa; bwtsw-gpu verify g
        test -e g/Bisulfite_Genome/GA_conversion/BS_GA.1.bt2",
    );
    let other =
        "sed 2d ref.fa >other.fa; bwtsw-gpu build --format bismark ref.fa; bwtsw-gpu build --format bismark other.fa";
    scratch.refuses(other, &["may be ./ref.fa", "a folder of its own"]);
}

#[test]
fn a_prefix_and_a_folder_share_the_manifest_of_one_name() {
    let scratch = Scratch::new("cpu");
    let builds = "bwtsw-gpu index --fai -p g/index ref.fa; bwtsw-gpu build --format star -p g other.fa";
    scratch.run(&format!("mkdir g; sed 2d ref.fa >other.fa; {builds}; bwtsw-gpu verify g/index; bwtsw-gpu verify g"));
    assert_eq!(scratch.attempt(builds).log.matches("up to date").count(), 2);
    scratch.refuses("cp ref.fa index; bwtsw-gpu build --format bwa,bismark index", &["share the manifest"]);
}

#[test]
fn a_skipped_build_leaves_no_file_older_than_its_inputs() {
    let scratch = Scratch::new("cpu");
    let build = "bwtsw-gpu build --format bwa,bwa-meth,star --fai ref.fa";
    let older = "find ref.fa.* -type f ! -newer mark";
    scratch
        .run(&format!("{build}; find ref.fa.* -exec touch -d '2 hours ago' {{}} +; touch -d '1 hour ago' ref.fa mark"));
    assert!(scratch.attempt(build).log.contains("up to date"));
    assert_eq!(scratch.text(&format!("{older}; test ! ref.fa.bwameth.c2t -nt ref.fa.bwameth.c2t.amb")), "");
    // Files that are new enough keep their times, so that make does not run what depends on them again.
    let times = "find ref.fa.* -type f -printf '%p %T@\\n'";
    assert_eq!(scratch.text(times), scratch.text(&format!("{build}; {times}")));
}

/// tests/fixtures/checksums holds a manifest with its reference's checksum. It must never be regenerated.
#[test]
fn a_stored_checksum_still_knows_its_reference() {
    let scratch = Scratch::new("cpu");
    let fixtures = std::path::absolute("tests/fixtures").unwrap();
    scratch.run(&format!(
        "f='{}'; cp \"$f\"/v1/bwa.* .; cp \"$f\"/checksums/bwa.bwtsw .; gzip <\"$f\"/v1/ref.fa >bwa; bwtsw-gpu verify bwa",
        fixtures.display()
    ));
    scratch.refuses("cp ref.fa bwa; bwtsw-gpu verify bwa", &["has changed"]);
}
