//! Machines that are not at hand, as tests/emulator/driver.cpp makes them up. Only scripts/test-kernels runs these.

use crate::commands::*;
use crate::common::*;

/// Without a budget for the GPU, jobs this small would start on the CPU.
const AUTO: &str = "export BWTSW_DEVICE=auto BWTSW_GPU_MEMORY=3GiB;";

/// What the command wrote, without the lines that name the device, and without Centrifuger's date and its digest.
fn result(scratch: &Scratch, settings: &str, line: &str) -> (Vec<u8>, String) {
    let script = format!(
        "rm -rf new.* set; {settings} bwtsw-gpu --quiet {line} | sed /^@PG/d; rm -f new.db.4.cfr new.db.bwtsw; find new.* set -type f 2>/dev/null | sort | xargs -r cat || true"
    );
    let outcome = scratch.attempt(&script);
    assert_eq!(outcome.code, Some(0), "{script}\n{}", outcome.log);
    (outcome.output, outcome.log)
}

/// The settings that make the card fail from its `nth` call of a kind on, and that log those calls.
fn failing(call: &str, nth: usize) -> String {
    format!("rm -f calls; touch calls; EMULATOR_LOG=calls EMULATOR_FAIL={call}:{nth}")
}

/// More calls than any of these runs makes.
const NEVER: usize = 1 << 30;

/// How many calls of the last run were logged as `done` or as `failed`.
fn calls(scratch: &Scratch, outcome: &str) -> usize {
    scratch.text("cat calls").lines().filter(|line| *line == outcome).count()
}

#[test]
#[ignore = "needs the emulator"]
fn when_a_card_fails_the_cpu_finishes_with_a_warning() {
    let scratch = prepared();
    for usage in USAGES.iter().filter(|usage| usage.uses_a_device()) {
        let (expected, _) = result(&scratch, "", usage.line);
        result(&scratch, &format!("{AUTO} {}", failing("launch", NEVER)), usage.line);
        let launches = calls(&scratch, "done");
        let mut failures = vec![("allocate", 1), ("launch", 1), ("launch", launches.div_ceil(2)), ("launch", launches)];
        failures.dedup();
        for (call, nth) in failures {
            let (output, log) = result(&scratch, &format!("{AUTO} {}", failing(call, nth)), usage.line);
            let case = format!("{}, failing at {call} {nth}: {log}", usage.line);
            assert!(calls(&scratch, "failed") > 0, "no failure was injected into {case}");
            assert!(log.matches("warning: running on CPU").count() == 1 && log.contains("LAUNCH_FAILED"), "{case}");
            assert!(output == expected, "{case}");
        }
        scratch.refuses(
            &format!("EMULATOR_FAIL=launch:1 bwtsw-gpu --device gpu {} >/dev/null", usage.line),
            &["LAUNCH_FAILED"],
        );
    }
}

#[test]
#[ignore = "needs the emulator"]
fn a_sort_goes_on_from_the_block_at_which_the_card_failed() {
    let scratch = Scratch::indexed("cpu");
    let script = "bwtsw-gpu index --device auto --gpu-memory 641MiB --report report.json -p new ref.fa";
    scratch.run(&format!("{} {script}", failing("launch", NEVER)));
    let blocks = |scratch: &Scratch| scratch.report("report.json")["counts"]["blocks"].as_u64().unwrap();
    assert!(blocks(&scratch) > 3);
    let late = failing("launch", calls(&scratch, "done") * 3 / 4);
    scratch.run(&format!("rm new.*; {late} {script}; cmp new.bwt ref.fa.bwt; cmp new.sa ref.fa.sa"));
    // The CPU sorts this text as one block, so the others are the card's.
    assert!(calls(&scratch, "failed") > 0 && blocks(&scratch) > 2 && scratch.report("report.json")["device"] == "CPU");
}

#[test]
#[ignore = "needs the emulator"]
fn the_sort_of_phrases_goes_on_from_inside_a_group_of_ties() {
    let scratch = Scratch::new("cpu");
    // Most suffixes are in one bucket, which the card cuts among tied ones that stand for different numbers of rows.
    let repeat = format!("C{}", "A".repeat(15)).repeat(70);
    let copies = |number: u64| {
        let [left, right] = [number, number + 400].map(|seed| random_bases(seed, 30));
        format!(">s\n{left}{repeat}{right}\n").repeat(1 + number as usize * 7 % 13)
    };
    scratch.write("in.fa", (0..400).map(copies).collect::<String>());
    let build = "bwtsw-gpu build-set --forward-only in.fa -o -";
    let script = format!("{build} --device auto --gpu-memory 656MiB --report report.json | cmp - expected");
    scratch.run(&format!("{build} >expected; {} {script}", failing("launch", NEVER)));
    let counts = &scratch.report("report.json")["counts"];
    assert!(counts["phrases"].as_u64() > Some(0) && counts["split_buckets"] == 1, "{counts}");
    let launches = calls(&scratch, "done");
    // The tenth launch is one for the sequence of phrases.
    for nth in [10, launches / 2, launches * 5 / 8] {
        scratch.run(&format!("{} {script}", failing("launch", nth)));
        assert!(calls(&scratch, "failed") > 0);
    }
}

#[test]
#[ignore = "needs the emulator"]
fn a_second_card_is_tried_and_a_stub_is_named_or_passed_over() {
    let scratch = prepared();
    let device = |settings: &str| {
        let outcome = scratch.attempt(&format!("{AUTO} {settings} bwtsw-gpu aln ref.fa 1.fq | cmp - 1.sai"));
        assert_eq!(outcome.code, Some(0), "{}", outcome.log);
        outcome.log
    };
    assert!(device(&format!("{} EMULATOR_CARDS=2", failing("allocate", 1))).contains("running on GPU 1"));
    assert!(calls(&scratch, "failed") > 0);
    assert!(device("EMULATOR_STUB=1").contains("toolkit's stub"));
    assert!(device("EMULATOR_VERSION=11080").contains("older than 525"));
    assert!(
        device("mkdir stubs; echo | cc -shared -o stubs/libcuda.so -x c -; LD_LIBRARY_PATH=stubs:$LD_LIBRARY_PATH")
            .contains("running on GPU 0")
    );
}

#[test]
#[ignore = "needs the emulator"]
fn an_integrated_card_shares_the_jobs_memory_with_the_host() {
    let scratch = prepared();
    let script = "SLURM_MEM_PER_NODE=1400 bwtsw-gpu aln --device gpu ref.fa 1.fq";
    scratch.run(script);
    scratch.refuses(&format!("EMULATOR_INTEGRATED=1 {script}"), &["of GPU memory and has 700MiB"]);
    scratch.refuses(&format!("EMULATOR_INTEGRATED=1 {script} --gpu-memory 1200MiB"), &["of host memory"]);
}
