//! Other aligners' formats, samtools' companions, re-indexing, several GPUs, and shards.

use crate::common::*;

/// Many contigs, some empty, with ambiguous and lower-case runs at their starts, middles and ends.
fn ambiguous_reference() -> String {
    let contig = |number: u64| {
        let bases = random_bases(number, number as usize * 37 % 190);
        let odd = ["NNn", "RYKM", "", "acgtn", "u-"][number as usize % 5];
        let (first, second) = bases.split_at(bases.len() / 2);
        let parts = [[odd, first, second], [first, odd, second], [first, second, odd]][number as usize % 3];
        format!(">c{number}{}\n{}\n", ["", " a comment"][number as usize % 2], parts.concat().replace("GAT", "gat"))
    };
    (1..200).map(contig).collect()
}

/// tests/fixtures/formats.sha256 has the digests of bwa-mem2 2.2.1's and minibwa 0.7's own files.
fn other_aligners_get_their_own_bytes(device: &'static str) {
    let scratch = Scratch::new(device);
    let digests = std::fs::read_to_string("tests/fixtures/formats.sha256").unwrap();
    scratch.write("odd.fa", ambiguous_reference());
    scratch.write("plain.fa", format!(">a\n{}\n", random_bases(1, 64 * 33)));
    let runs = [
        "bwa-mem2 ref.fa odd.fa plain.fa; bwtsw-gpu build --format minibwa",
        "minibwa,bwa,bwa-mem2 --force --sa-interval 4",
    ];
    for formats in runs {
        scratch.run(&format!("bwtsw-gpu build --format {formats} ref.fa odd.fa plain.fa; bwtsw-gpu verify odd.fa"));
        assert_eq!(digests.lines().count(), 21);
        for (digest, name) in digests.lines().filter_map(|line| line.split_once("  ")) {
            assert_eq!(sha256(&scratch.read(name)), digest, "{name} of {formats}");
        }
    }
    scratch.refuses("echo >>odd.fa.mbw; bwtsw-gpu verify odd.fa", &["odd.fa.mbw", "manifest"]);
}

fn shards_join_into_the_sai_of_one_run(device: &'static str) {
    let scratch = Scratch::new(device);
    for (format, shards) in [("bwa", 3), ("classic", 1), ("classic", 2)] {
        scratch.run(&format!("rm -f *.part; bwtsw-gpu build --force --format {format} ref.fa"));
        scratch.run(&format!("for shard in $(seq {shards}); do bwtsw-gpu aln -q 9 --shard $shard/{shards} ref.fa 1.fq.gz >$shard.part; done"));
        assert!(scratch.run("bwtsw-gpu join-sai $(ls -r *.part)") == scratch.run("bwtsw-gpu aln -q 9 ref.fa 1.fq.gz"));
    }
    scratch.refuses("bwtsw-gpu join-sai 1.part", &["the 2 parts"]);
    scratch.refuses("bwtsw-gpu join-sai 1.part 1.part", &["each once"]);
    scratch.refuses("head -c -1 2.part >cut; bwtsw-gpu join-sai 1.part cut -f out", &["cut", "truncated"]);
    scratch.refuses(
        "bwtsw-gpu aln --shard 2/2 ref.fa 1.fq.gz >other; bwtsw-gpu join-sai 1.part other",
        &["their options"],
    );
    scratch.refuses(
        "bwtsw-gpu aln -q 9 --shard 2/2 ref.fa 2.fq.gz >other; bwtsw-gpu join-sai 1.part other -f out",
        &["different files"],
    );
    scratch.refuses("bwtsw-gpu samse ref.fa 1.part 1.fq.gz", &["join-sai"]);
    assert!(!scratch.path("out").exists());
}

on_both_devices!(other_aligners_get_their_own_bytes, shards_join_into_the_sai_of_one_run);

#[test]
#[ignore = "needs a GPU"]
fn one_card_named_twice_gives_the_same_bytes() {
    let scratch = Scratch::new("gpu");
    scratch.write("long.fa", format!(">a\n{}\n", random_bases(4, 9_000_000)));
    scratch.run("cat ref.fa >>long.fa; for copy in $(seq 70); do cat 1.fq.gz; done | tee mates.fq.gz >many.fq.gz");
    let script =
        "bwtsw-gpu index --force --report report.json long.fa; cat long.fa.{bwt,sa}; bwtsw-gpu aln long.fa many.fq.gz
        bwtsw-gpu map long.fa many.fq.gz mates.fq.gz | grep -v ^@PG; bwtsw-gpu build-set many.fq.gz -o -
        bwtsw-gpu mem -K 1000000 long.fa many.fq.gz mates.fq.gz | grep -v ^@PG";
    assert!(scratch.run(script) == scratch.run(&format!("export BWTSW_DEVICE=0,0; {script}")));
    let report = scratch.report("report.json");
    assert!(
        report["counts"]["blocks"].as_u64() > Some(3)
            && report["device"].as_str().unwrap().matches("GPU 0").count() == 2
    );
}

#[test]
#[ignore = "needs samtools, bgzip"]
fn companions_are_samtools_own() {
    let scratch = Scratch::new("cpu");
    scratch.write("odd.fa", ambiguous_reference().replace('\n', "\r\n") + ">last\nACGT\nAC");
    scratch.write("long.fa", format!(">a\n{}\n", random_bases(5, 300_000)));
    scratch.run("fold long.fa | bgzip >long.fasta.gz; bwtsw-gpu build --fai --dict ref.fa odd.fa long.fasta.gz; mkdir ours; mv *.fai *.gzi *.dict ours");
    scratch.run(
        "for file in ref.fa odd.fa long.fasta.gz; do samtools faidx $file; samtools dict $file >${file%%.*}.dict; done",
    );
    assert_eq!(scratch.text("cd ours; sha256sum *"), scratch.text("sha256sum $(ls *.fai *.gzi *.dict)"));
    scratch.refuses(
        "sed '3s/A//' ref.fa >ragged.fa; bwtsw-gpu build --fai ragged.fa",
        &["ragged.fa", "different lengths"],
    );
    scratch.refuses("gzip -k ref.fa; bwtsw-gpu build --fai ref.fa.gz", &["bgzip"]);
}

#[test]
fn a_build_is_skipped_only_if_nothing_has_changed() {
    let scratch = Scratch::indexed("cpu");
    let skipped = |script: &str| {
        let outcome = scratch.attempt(script);
        assert_eq!(outcome.code, Some(0), "{}", outcome.log);
        outcome.log.contains("up to date")
    };
    assert!(skipped("touch ref.fa; bwtsw-gpu index ref.fa") && !skipped("bwtsw-gpu index --force ref.fa"));
    let changes = [
        ("true", "--sa-interval 8"),
        ("true", "--dict"),
        ("rm ref.dict", "--dict"),
        ("sed -i '2y/A/C/' ref.fa", "--dict"),
        ("rm ref.fa.amb", ""),
        ("printf X | dd of=ref.fa.sa bs=1 seek=99 conv=notrunc", ""),
    ];
    for (change, flags) in changes {
        assert!(
            !skipped(&format!("{change}; bwtsw-gpu index {flags} ref.fa"))
                && skipped(&format!("bwtsw-gpu index {flags} ref.fa")),
            "{change}"
        );
    }
}

#[test]
fn shared_files_do_not_change_under_another_format() {
    let scratch = Scratch::indexed("cpu");
    scratch.run("bwtsw-gpu build --format bwa-mem2 ref.fa; bwtsw-gpu verify ref.fa; sed -i 2d ref.fa");
    scratch.refuses("bwtsw-gpu index ref.fa", &["bwa-mem2", "--force"]);
    scratch.refuses("rm ref.fa.bwtsw; bwtsw-gpu build --format bwa-mem2 ref.fa", &["holds a bwa index", "--force"]);
    let files = scratch.text("bwtsw-gpu build --force --format bwa-mem2 ref.fa; echo ref.fa.*");
    assert_eq!(files, "ref.fa.0123 ref.fa.amb ref.fa.ann ref.fa.bwt.2bit.64 ref.fa.bwtsw ref.fa.pac\n");
}

#[test]
fn man_pages_and_completions_cover_the_subcommands() {
    let scratch = Scratch::new("cpu");
    assert!(scratch.text("bwtsw-gpu man-pages man; cat man/bwtsw-gpu-sampe.1").contains("Longest insert"));
    assert!(scratch.text("bwtsw-gpu completions bash | tee script; bash -n script").contains("--strict-sam"));
}
