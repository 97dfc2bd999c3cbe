//! `build-set` and `merge-set`, and `info` and `verify` on their files.

use crate::common::*;

/// What each run must write to standard output. tests/fixtures/sets.sha256 has ropebwt3 3.10's digests.
const RUNS: [(&str, &str); 6] = [
    ("reads.txt", "[12].fq.gz"),
    ("reads.fmd", "[12].fq.gz --format fmd"),
    ("forward.txt", "1.fq.gz --forward-only"),
    ("mixed.fmd", "ref.fa 1.fq.gz long.fa --format fmd"),
    ("copies.fmd", "copies.fa --format fmd"),
    ("one.fmd", "one.fa --format fmd --forward-only"),
];

/// Long runs, which need the wider block headers, and the smallest set.
const INPUTS: &str = r#"
    awk 'BEGIN { print ">a"; for (i = 0; i < 3000; i++) print "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"; print ">n\nnnRYuacgt" }' >long.fa
    awk 'BEGIN { for (i = 0; i < 20000; i++) print ">r\nGATTACAGGCTTAGCATCGA" }' >copies.fa
    printf '>a\nC\n' >one.fa"#;

fn sets_give_ropebwt3s_bytes(device: &'static str) {
    let scratch = Scratch::new(device);
    let digests = std::fs::read_to_string("tests/fixtures/sets.sha256").unwrap();
    scratch.run(INPUTS);
    let choices = if device == "gpu" {
        &[
            "",
            "--bucketer host --gpu-memory 660MiB",
            "--bucketer device --device 0,0",
            "--bucketer device --gpu-memory 646MiB",
        ][..]
    } else {
        &[""]
    };
    for (name, arguments) in RUNS {
        for choice in choices {
            let line =
                format!("{}  {name}", sha256(&scratch.run(&format!("bwtsw-gpu build-set {arguments} {choice} -o -"))));
            assert!(digests.lines().any(|expected| expected == line), "{name} {choice}");
        }
    }
}

fn samples_are_those_of_ropebwt3_ssa(device: &'static str) {
    let scratch = Scratch::new(device);
    let digests = std::fs::read_to_string("tests/fixtures/sets.sha256").unwrap();
    scratch.run(INPUTS);
    for (name, arguments) in [
        ("reads.ssa", "[12].fq.gz"),
        ("mixed.ssa", "ref.fa 1.fq.gz long.fa --ssa-shift 3"),
        ("one.ssa", "one.fa --forward-only"),
        ("every-row.ssa", "one.fa --ssa-shift 0"),
    ] {
        let samples = scratch.run(&format!("bwtsw-gpu build-set {arguments} --ssa -o out.fmd; cat out.fmd.ssa"));
        assert!(digests.contains(&format!("{}  {name}\n", sha256(&samples))), "{name}");
    }
    scratch.write("set.fa", ">a comment\nAGG\n>empty\n>b\nAC\n");
    assert_eq!(scratch.text("bwtsw-gpu build-set set.fa --ssa -o out.fmd; gzip -dc out.fmd.len.gz"), "a\t3\nb\t2\n");
}

fn end_markers_name_their_strings(device: &'static str) {
    let scratch = Scratch::new(device);
    scratch.write("set.fa", ">a\nAGG\n>empty\n>b\nAGC\n");
    scratch.run("bwtsw-gpu build-set set.fa -o bwt --end-markers markers");
    // The whole strings in order are AGC, AGG, CCT and GCT.
    assert_eq!(
        (&scratch.read("bwt")[..], &scratch.read("markers")[..]),
        (&b"GTCT$$G$CGGA$ACC\n"[..], &b"2\n0\n1\n3\n"[..])
    );
}

fn parts_appends_and_merges_give_ropebwt3s_bytes(device: &'static str) {
    let scratch = Scratch::new(device);
    let digests = std::fs::read_to_string("tests/fixtures/sets.sha256").unwrap();
    scratch.run(INPUTS);
    scratch.run("bwtsw-gpu build-set ref.fa --names -o a.fmd; bwtsw-gpu build-set 1.fq.gz --names -o b.fmd");
    for (name, script) in [
        ("mixed.fmd", "cat ref.fa | bwtsw-gpu build-set - 1.fq.gz long.fa --part-size 300K --format fmd -o -"),
        ("mixed.fmd", "cp a.fmd out.fmd; bwtsw-gpu build-set -i out.fmd 1.fq.gz long.fa -o out.fmd; cat out.fmd"),
        ("copies.fmd", "bwtsw-gpu build-set copies.fa --part-size 300K -o out.fmd; cat out.fmd"),
        ("reads.txt", "bwtsw-gpu build-set -i <(cat b.fmd) 2.fq.gz -o -"),
        (
            "mixed.ssa",
            "bwtsw-gpu build-set long.fa --names -o c.fmd; bwtsw-gpu merge-set [abc].fmd --ssa --ssa-shift 3 -o a.fmd
            bwtsw-gpu verify a.fmd; cat a.fmd.ssa",
        ),
    ] {
        assert!(digests.contains(&format!("{}  {name}\n", sha256(&scratch.run(script)))), "{script}");
    }
}

/// The copies are more than a part of this budget. On the CPU, the unrelated strings after them fill the dictionary.
fn near_copies_are_read_as_phrases_within_the_budget(device: &'static str) {
    let scratch = Scratch::new(device);
    let text = random_bases(1, 50_000);
    let copy = |number: usize| format!(">s\n{}N{}\n", &text[..number * 79], &text[number * 79..]);
    let unrelated = |number| format!(">u\n{}\n", random_bases(number, 50_000));
    let (name, others, budget) = match device {
        "cpu" => ("near-and-far.fmd", 2..50, "--host-memory 120MiB"),
        _ => ("near.fmd", 0..0, "--gpu-memory 700MiB"),
    };
    scratch.write("in.fa", (0..600).map(copy).chain(others.map(unrelated)).collect::<String>());
    let build = format!("bwtsw-gpu build-set - --format fmd -o - -t 2 {budget}");
    let bwt = scratch.run(&format!("cat in.fa | {build} --report report.json"));
    let digests = std::fs::read_to_string("tests/fixtures/sets.sha256").unwrap();
    assert!(digests.contains(&format!("{}  {name}\n", sha256(&bwt))));
    let report = scratch.report("report.json");
    let count = |name: &str| report["counts"][name].as_u64().unwrap_or(0);
    assert!(count("phrases") > count("symbols") / 200, "{report}");
    let peak = report["peak_host_bytes"].as_u64().unwrap();
    assert!(device != "cpu" || (count("merges") > 0 && peak < 120 << 20), "{report}");
}

on_both_devices!(
    near_copies_are_read_as_phrases_within_the_budget,
    sets_give_ropebwt3s_bytes,
    samples_are_those_of_ropebwt3_ssa,
    end_markers_name_their_strings,
    parts_appends_and_merges_give_ropebwt3s_bytes,
);

#[test]
#[ignore = "needs a GPU"]
fn long_strings_that_exceed_the_card_are_sorted_in_parts() {
    let scratch = Scratch::new("gpu");
    let record = |number: u64| format!(">s{number}\n{}\n", random_bases(number, 20_000));
    scratch.write("in.fa", (0..15).map(record).collect::<String>());
    scratch.run("bwtsw-gpu build-set in.fa -o whole.fmd --device cpu");
    scratch.run("bwtsw-gpu build-set in.fa -o parts.fmd --gpu-memory 654MiB --report report.json; cmp *.fmd");
    let report = scratch.report("report.json");
    assert!(report["counts"]["parts"].as_u64() > Some(1) && report["bucketer"] == "resident", "{report}");
}

#[test]
fn near_copies_are_sorted_by_their_phrases_with_the_result_of_a_merge() {
    let scratch = Scratch::new("cpu");
    // Neither file has copies within it, so all its suffixes are sorted.
    scratch.run(
        "sed '2~50s/A/C/' ref.fa >near.fa; for name in ref near; do bwtsw-gpu build-set $name.fa -o $name.fmd; done",
    );
    scratch.run("cp ref.fmd again.fmd; bwtsw-gpu merge-set {ref,near,again}.fmd -o merged");
    scratch.run("cat {ref,near,ref}.fa | bwtsw-gpu build-set - -o - --report report.json | cmp - merged");
    let counts = &scratch.report("report.json")["counts"];
    assert!(counts["dictionary_symbols"].as_u64().unwrap() < counts["symbols"].as_u64().unwrap() / 2, "{counts}");
}

#[test]
fn a_killed_run_goes_on_from_its_parts_and_refuses_other_input() {
    let scratch = Scratch::new("cpu");
    let record = |number: u64| format!(">s{number}\n{}\n", random_bases(number % 7, 20_000 + number as usize));
    scratch.write("in.fa", (0..16).map(record).collect::<String>());
    let build = "bwtsw-gpu build-set --host-memory 200MiB -t 2 --part-size 100K --ssa -o out.fmd";
    // The pipe stays open, so the run cannot end.
    scratch.run(&format!(
        "mkfifo slow; : >log; {build} slow 2>log & exec 7>slow; cat in.fa >&7; head -c 600000 /dev/zero | tr '\\0' '\\n' >&7
        until grep -q 'sorted part 2' log || ((SECONDS > 60)); do sleep 0.01; done; kill -9 $!; wait $! || :"
    ));
    for other in ["sed 2s/A/C/ in.fa", "head -n 2 in.fa", "cat ref.fa in.fa"] {
        scratch.refuses(&format!("{other} >other.fa; {build} other.fa"), &["out.fmd.parts", "other input"]);
    }
    scratch.refuses(&format!("{build} in.fa --forward-only"), &["other input"]);
    scratch.refuses(&format!("bwtsw-gpu build-set ref.fa --names -o a.fmd; {build} in.fa -i a.fmd"), &["other input"]);
    // Another budget cuts the rest of the input elsewhere.
    let resumed = scratch.attempt("bwtsw-gpu build-set in.fa --ssa -o out.fmd --report report.json");
    assert!(
        resumed.log.contains("going on after") && scratch.report("report.json")["counts"]["parts"] == 1,
        "{}",
        resumed.log
    );
    scratch
        .run("bwtsw-gpu build-set in.fa --ssa -o whole.fmd; for e in '' .ssa .len.gz; do cmp {out,whole}.fmd$e; done");
    assert_eq!(scratch.text("echo out*"), "out.fmd out.fmd.len.gz out.fmd.ssa\n");
}

#[test]
fn a_damaged_or_foreign_set_is_refused_and_the_earlier_one_stays() {
    let scratch = Scratch::new("cpu");
    scratch.run("bwtsw-gpu build-set ref.fa --ssa -o old.fmd; printf '>a\\nGATTACA\\n' >new.fa; bwtsw-gpu build-set new.fa -o new.fmd");
    let before = scratch.text("cksum old*");
    let overwrite = |file: &str, offset: u64| format!("printf U | dd of={file} bs=1 seek={offset} conv=notrunc");
    for (make, word) in [
        ("head -c -8 old.fmd >bad.fmd".into(), "should have"),
        (format!("cp old.fmd bad.fmd; {}", overwrite("bad.fmd", 5020)), "damaged"),
        ("gzip <old.fmd >bad.fmd".into(), "decompress"),
        ("cp ref.fa bad.fmd".into(), "FASTA"),
        (": >bad.fmd".into(), "not an FMD file"),
    ] {
        scratch.run(&make);
        for line in ["merge-set new.fmd bad.fmd -o new.fmd", "build-set -i bad.fmd new.fa -o out.fmd", "verify bad.fmd"]
        {
            scratch.refuses(&format!("bwtsw-gpu {line}"), &["bad.fmd", word]);
        }
    }
    for (line, word) in [
        ("build-set -i old.fmd <(gzip -dc 1.fq.gz | head -c -20) -o old.fmd", "truncated"),
        ("build-set -i old.fmd new.fa --forward-only -o old.fmd", "--forward-only"),
        ("merge-set old.fmd new.fmd -o old.fmd", "old.fmd.len.gz would be lost"),
        ("merge-set old.fmd new.fmd --ssa -o out.fmd", "new.fmd.len.gz is missing"),
        ("merge-set old.fmd new.fmd -o out.fmd --end-markers old.fmd.ssa", "both an input"),
        ("merge-set old.fmd ./old.fmd -o out.fmd", "doubled"),
    ] {
        scratch.refuses(&format!("bwtsw-gpu {line}"), &[word]);
    }
    assert_eq!(scratch.text("cksum old*; find . -name 'out*'"), before);

    assert!(scratch.text("bwtsw-gpu info new.fmd").contains("strings\t2\nsymbols\t16\nsymbol\t$\t2\nsymbol\tA\t5\n"));
    scratch.run("bwtsw-gpu info --json old.fmd >info.json");
    assert_eq!(scratch.report("info.json")["indexes"][0]["strings"], 8);
    let swapped = "gzip -dc old.fmd.len.gz | tac | gzip >list; mv list old.fmd.len.gz; bwtsw-gpu verify old.fmd";
    scratch.refuses(swapped, &["old.fmd.len.gz", "other lengths"]);
    scratch.refuses(&format!("{}; bwtsw-gpu verify old.fmd", overwrite("old.fmd.ssa", 99)), &["old.fmd.ssa"]);
}

#[test]
fn a_set_that_cannot_be_built_leaves_no_file() {
    let scratch = Scratch::new("cpu");
    scratch.refuses("bwtsw-gpu build-set 1.fq.gz absent.fq -o out", &["absent.fq"]);
    scratch.refuses("bwtsw-gpu build-set /dev/null -o out", &["no sequences"]);
    scratch.refuses("bwtsw-gpu build-set 1.fq.gz -o out --host-memory 10MiB", &["this needs", "--host-memory"]);
    scratch.refuses("bwtsw-gpu build-set 1.fq.gz -o out --end-markers out", &["two outputs"]);
    assert_eq!(scratch.text("ls"), "1.fq.gz\n2.fq.gz\nref.fa\n");
}
