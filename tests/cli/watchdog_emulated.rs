//! On a card with a watchdog no kernel runs for two seconds, and the output is the same.
//!
//! The emulator fails a longer launch. It runs one block at a time, like a card that holds little of a grid, and its
//! clock counts the kernels' steps, so a test chooses how slow the card is and does not depend on the host's load.

use bwtsw_gpu::testing::*;

use crate::common::*;

/// Compares `command` on a card whose steps take so many `nanoseconds` with the CPU, and gives the card's counts.
fn on_slow_card(scratch: &Scratch, nanoseconds: u64, command: &str) -> serde_json::Value {
    let card = format!("EMULATOR_DISPLAY=1 EMULATOR_STEP_NANOSECONDS={nanoseconds}");
    let output =
        |settings: &str, flags: &str| scratch.run(&format!("{settings} bwtsw-gpu {command} {flags} | sed /^@PG/d"));
    assert!(output(&card, "--device gpu --report report.json") == output("", ""), "{command} at {nanoseconds} ns");
    scratch.report("report.json")["counts"].clone()
}

fn count(counts: &serde_json::Value, name: &str) -> u64 {
    counts[name].as_u64().unwrap_or(0)
}

#[test]
#[ignore = "needs the emulator"]
fn the_blocks_of_a_search_share_one_clock() {
    let scratch = Scratch::indexed("cpu");
    scratch.run("zcat 1.fq.gz | sed -n 1,1200p >reads.fq");
    let counts = on_slow_card(&scratch, 4000, "aln --preset ancient ref.fa reads.fq");
    assert!(count(&counts, "finished_on_cpu") < 30, "{counts}");
}

#[test]
#[ignore = "needs the emulator"]
fn mem_hands_back_the_reads_that_it_has_no_time_for() {
    let scratch = Scratch::indexed("cpu");
    scratch.run("for mate in 1 2; do zcat $mate.fq.gz | sed -n 1,1200p >$mate.fq; done");
    let counts = on_slow_card(&scratch, 20_000, "mem ref.fa 1.fq 2.fq");
    assert!(count(&counts, "finished_in_later_passes") > 100 && count(&counts, "finished_on_cpu") < 60, "{counts}");
}

#[test]
#[ignore = "needs the emulator"]
fn mem_leaves_a_read_that_is_too_slow_by_itself_to_the_cpu() {
    let scratch = Scratch::new("cpu");
    let random = &mut Random(1);
    // A read from a diverged satellite has hundreds of chains, and as many regions near each other.
    let satellite = random.codes(60).repeat(300);
    let text = [random.codes(3000), mutate(random, &satellite, 20, Changes::WithIndels)].concat();
    scratch.write("ref.fa", format!(">text\n{}\n", letters(&text)));
    let reads = [&text[100..500], &satellite[..400], &text[1000..1400]];
    scratch.write("reads.fa", reads.map(|read| format!(">read\n{}\n", letters(read))).concat());
    scratch.run("bwtsw-gpu index ref.fa");
    let counts = on_slow_card(&scratch, 5000, "mem ref.fa reads.fa");
    assert_eq!(count(&counts, "finished_on_cpu"), 1, "{counts}");
}

#[test]
#[ignore = "needs the emulator"]
fn walks_along_a_large_index_are_cut_into_launches() {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", format!(">text\n{}\n", letters(&Random(2).codes(3_000_000))));
    scratch.run("bwtsw-gpu index ref.fa");
    // Six million steps of two reads each would take 2.4 s.
    scratch.run("EMULATOR_DISPLAY=1 EMULATOR_STEP_NANOSECONDS=200 bwtsw-gpu verify --device gpu ref.fa");
}
