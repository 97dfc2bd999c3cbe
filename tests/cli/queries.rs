//! `count`, `locate` and `info`. src/query/tests.rs compares their answers with a naive search.

use crate::common::*;

fn small() -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", ">one a comment\nGATTACAGGNNNNGAATTCCC\n>two\ntttgtaatcAGG\n");
    scratch.run("bwtsw-gpu index ref.fa");
    scratch
}

#[test]
fn sites_are_bed6_and_counts_a_table() {
    let scratch = small();
    assert_eq!(
        scratch.text("bwtsw-gpu locate ref.fa gattaca GAATTC"),
        "one\t0\t7\tgattaca\t0\t+\ntwo\t2\t9\tgattaca\t0\t-\none\t13\t19\tGAATTC\t0\t+\none\t13\t19\tGAATTC\t0\t-\n"
    );
    assert_eq!(scratch.text("bwtsw-gpu locate -k 1 ref.fa GATCACNGG"), "one\t0\t9\tGATCACNGG\t1\t+\n");
    // These are in the indexed text: across the two contigs, and over the bases that stand for N.
    assert_eq!(
        scratch.text("bwtsw-gpu count ref.fa CCCTTT AGGNNNNGAA TRTAATC"),
        "CCCTTT\t0\nAGGNNNNGAA\t0\nTRTAATC\t2\n"
    );
}

#[test]
fn a_guide_needs_its_pam_and_may_bulge() {
    let scratch = Scratch::new("cpu");
    // The guide with AGG; with two mismatches on the other strand; with AGT; with an extra base; and after TTTC.
    let sites =
        ["GACGCATAAAGATGAGACGCAGG", "CCAGCGTCTCATGTTTATGCGTA", "GACGCATAAAGATGAGACGCAGT", "GACGCATAAAGACTGAGACGCTGG"];
    scratch.write("ref.fa", format!(">a\n{}\n>b\nTTTCGACGCATAAAGATGAGACGC\n", sites.join("NN")));
    scratch.write("guides", ">g\nGACGCATAAAGATGAGACGC\n");
    scratch.run("bwtsw-gpu index ref.fa");
    for (line, expected) in [
        (
            "locate --pam NGG -k 2 --sequence",
            "a 0 23 g 0 + GACGCATAAAGATGAGACGCAGG|a 25 48 g 2 - tACGCATAAAcATGAGACGCTGG|",
        ),
        ("locate --pam TTTV --pam-side 5", "b 0 24 g 0 +|"),
        ("locate --pam TGG --bulges 1,0", "a 75 99 g 0 + DNA 1 12|"),
        (
            "locate --pam AGG --bulges 1 --sequence",
            "a 0 23 g 0 + GACGCATAAAGATGAGACGCAGG X 0 0|a 1 23 g 0 + -ACGCATAAAGATGAGACGCAGG RNA 1 0|",
        ),
        ("count --pam NGG -k 3", "g 2|"),
        ("count --pam NGG -k 3 --by-mismatches", "g 1 0 1 0|"),
        ("count -k 2 --by-mismatches", "g 3 0 1|"),
        ("locate -k 2 --sequence | grep -e -", "a 28 48 g 2 - tACGCATAAAcATGAGACGC|"),
    ] {
        let (command, flags) = line.split_once(' ').unwrap();
        let text = scratch.text(&format!("bwtsw-gpu {command} ref.fa guides {flags}"));
        assert_eq!(text.replace('\t', " ").replace('\n', "|"), expected, "{line}");
    }
    for (flags, words) in [
        ("ACGT --pam NXG", &["PAM", "'X'"][..]),
        ("ACGT --pam ''", &["PAM", "NGG"]),
        ("ACGT --pam-side 5", &["--pam"]),
        ("ACGT --bulges 5", &["0 to 4"]),
        ("GACGCATAAAGATGAGACGCNGG --pam NGG", &["GACGCATAAAGATGAGACGCNGG", "guide alone"]),
        ("NNNNGACGCATAAAGATGAGACGC --pam TTTV --pam-side 5", &["guide alone"]),
        ("$(printf 'A%.0s' {1..65}) --bulges 1", &["64 bases"]),
    ] {
        scratch.refuses(&format!("bwtsw-gpu locate ref.fa {flags} -o out"), words);
        assert!(!scratch.path("out").exists());
    }
}

#[test]
fn patterns_come_from_files_as_people_save_them() {
    let scratch = small();
    let plain = "GATTACA\t2\ncagg\t2\n";
    let named = "a\t2\nb\t2\n";
    for (text, expected) in [
        ("GATTACA\ncagg", plain),
        ("\u{feff}GATTACA \r\n\r\ncagg\r\n", plain),
        ("\n>a first\r\nGATT\r\nACA\r\n>b\r\ncagg", named),
        ("@a\nGATTACA\n+\nIIIIIII\n@b\ncagg\n+\nIIII\n", named),
        ("", ""),
    ] {
        scratch.write("patterns", text);
        assert_eq!(scratch.text("bwtsw-gpu count ref.fa patterns"), expected);
        assert_eq!(scratch.text("gzip <patterns | bwtsw-gpu count ref.fa -"), expected);
    }
}

#[test]
fn an_empty_pattern_or_a_foreign_letter_is_named() {
    let scratch = small();
    scratch.write("lines", "ACGT\n\nAC-GT\n");
    scratch.write("empty.fa", ">good\nACGT\n>lost\n>next\nA\n");
    scratch.write("foreign.fa", ">probe\nACXT\n");
    for command in ["count", "locate"] {
        for (patterns, words) in [
            ("ACGT ''", &["is empty"][..]),
            ("ACGT ACXT", &["'X' at position 3", "ACXT"]),
            ("lines", &["lines, line 3", "'-'"]),
            ("empty.fa", &["empty.fa", "lost", "is empty"]),
            ("foreign.fa", &["foreign.fa", "probe", "'X'"]),
            ("absent.txt", &["absent.txt"]),
            ("<(head -c 100001 /dev/zero | tr '\\0' A)", &["limit"]),
            ("ACGT -k 17", &["16"]),
        ] {
            scratch.refuses(&format!("bwtsw-gpu {command} ref.fa {patterns} -o out"), words);
            assert!(!scratch.path("out").exists());
        }
    }
}

#[test]
fn millions_of_sites_stream_within_the_budget() {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", format!(">a\n{}\n", random_bases(3, 3_000_000)));
    let lines = "bwtsw-gpu locate ref.fa NN -t 2 --host-memory 80MiB --report report.json | wc -l";
    assert_eq!(scratch.text(&format!("bwtsw-gpu index ref.fa; {lines}")), "5999998\n");
    assert!(scratch.report("report.json")["peak_host_bytes"].as_u64() < Some(80 << 20));
    assert_eq!(scratch.text(&lines.replace("NN", "N --pam N")), "5999998\n");
    assert!(scratch.report("report.json")["peak_host_bytes"].as_u64() < Some(80 << 20));
}

#[test]
fn info_describes_every_index_on_a_prefix() {
    let scratch = small();
    scratch.run("bwtsw-gpu build --format bowtie2 ref.fa; bwtsw-gpu info ref.fa --json >info.json");
    let indexes = &scratch.report("info.json")["indexes"];
    assert_eq!([&indexes[0]["format"], &indexes[1]["format"], &indexes[0]["builder"]], ["bwa", "bowtie2", "bwtsw-gpu"]);
    assert_eq!(
        indexes[0]["contigs"],
        serde_json::json!([{"name": "one", "length": 21}, {"name": "two", "length": 12}])
    );
    assert_eq!(indexes[0]["source"]["bytes"], scratch.read("ref.fa").len());
    assert_eq!(format!("{}\n", indexes[1]["bytes"]), scratch.text("cat *.bt2 | wc -c"));
    let text = scratch.text("rm ref.fa.bwtsw; bwtsw-gpu info ref.fa");
    assert!(text.contains("builder\tunknown") && text.contains("bases\t33\ncontigs\t2\ncontig\tone\t21\n"), "{text}");
    scratch.refuses("bwtsw-gpu info absent", &["no index at absent"]);
}

#[test]
#[ignore = "needs the emulator"]
fn a_sweep_is_the_same_on_a_card_that_is_small_or_slow_or_fails_or_joins_late() {
    let scratch = Scratch::new("cpu");
    let text = random_bases(5, 600_000);
    scratch.write("ref.fa", format!(">a\n{text}\n"));
    let guide = |number: usize| format!(">{number:0>900}\n{}\n", &text[number * 1000..][..20]);
    scratch.write("guides", (0..500).map(guide).collect::<String>());
    scratch.run("bwtsw-gpu index ref.fa; head -n 20 guides >few");
    let swept_on_gpu = || scratch.report("report.json")["counts"]["swept_on_gpu"].as_u64().unwrap_or(0);
    for command in ["count", "locate"] {
        let line = format!("bwtsw-gpu {command} ref.fa few --pam NAGG -k 6 --report report.json");
        let expected = scratch.run(&line);
        assert!(expected.len() > 900);
        for (card, device, swept) in [
            ("", "gpu", 600_000..=600_000),
            ("EMULATOR_DISPLAY=1 EMULATOR_STEP_NANOSECONDS=5000", "gpu", 300_000..=600_000),
            ("EMULATOR_DISPLAY=1 EMULATOR_STEP_NANOSECONDS=50000", "gpu -t 1", 0..=100_000),
            ("EMULATOR_FAIL=launch:2", "auto", 0..=0),
        ] {
            let output = scratch.run(&format!("{card} {line} --gpu-memory 660MiB --device {device}"));
            assert!(output == expected && swept.contains(&swept_on_gpu()), "{card} {line}: {}", swept_on_gpu());
        }
    }
    // These guides make two batches. Nothing reads the first one's lines until the GPU is there, which holds the job up.
    scratch.run(
        "line='bwtsw-gpu count ref.fa guides --pam NAAAAGG -k 4 --bulges 4 --host-memory 2300MiB'; $line >expected; : >log
        $line --device auto --report report.json 2>log |
            { timeout 60 bash -c 'until grep -q \"on GPU\" log; do sleep 0.05; done'; cat; } | cmp - expected",
    );
    let report = scratch.report("report.json");
    assert!(report["device"].as_str().unwrap().starts_with("CPU, then GPU") && swept_on_gpu() > 0, "{report}");
}
