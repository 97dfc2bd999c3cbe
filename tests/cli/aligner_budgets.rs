//! Reads that need far more memory than usual keep to the host budget, and give the same output in it.

use bwtsw_gpu::testing::*;

use crate::common::*;

const MIB: u64 = 1 << 20;

/// Runs `command` in the least budget that it names, and gives that. Every refusal on the way must name a larger one.
fn in_named_budget(scratch: &Scratch, command: &str, most_refusals: usize) -> u64 {
    let script = |flags: &str| format!("RAYON_NUM_THREADS=2 bwtsw-gpu {command} {flags} | sed /^@PG/d | cksum");
    let mut budget = 1;
    for _ in 0..=most_refusals {
        let outcome = scratch.attempt(&script(&format!("--host-memory {budget}MiB --report report.json")));
        if outcome.code == Some(0) {
            let peak = scratch.report("report.json")["peak_host_bytes"].as_u64().unwrap();
            assert!(peak <= budget * MIB, "{command}: {} MiB in {budget}", peak / MIB);
            assert!(outcome.output == scratch.run(&script("--host-memory 32GiB")), "{command}");
            return budget;
        }
        let named = outcome.log.split_once("this needs ").and_then(|(_, rest)| rest.split_once("MiB")?.0.parse().ok());
        budget = named.filter(|&named| named > budget).unwrap_or_else(|| panic!("{command}: {}", outcome.log));
    }
    panic!("{command} was refused more than {most_refusals} times");
}

fn indexed(text: &[u8]) -> Scratch {
    let scratch = Scratch::new("cpu");
    scratch.write("ref.fa", format!(">text\n{}\n", letters(text)));
    scratch.run("bwtsw-gpu index ref.fa");
    scratch
}

fn fasta(reads: impl IntoIterator<Item = Vec<u8>>) -> String {
    reads.into_iter().map(|read| format!(">read\n{}\n", letters(&read))).collect()
}

#[test]
fn long_reads_keep_to_the_budget_of_mem() {
    let random = &mut Random(1);
    let text = random.codes(200_000);
    let scratch = indexed(&text);
    // A deletion near its end gives each a traceback table of 90 MB. Three are more than may be in flight at once.
    let read = |start: usize| [&text[start..][..150_000], &text[start + 150_090..][..300]].concat();
    scratch.write("reads.fa", fasta([0, 20_000, 40_000].map(read)));
    assert!(in_named_budget(&scratch, "mem ref.fa reads.fa", 1) < 160);
}

#[test]
fn reads_with_very_many_seeds_keep_to_the_budget_of_mem() {
    let random = &mut Random(2);
    let units: Vec<_> = (0..50).map(|_| random.codes(25)).collect();
    let text: Vec<_> =
        (0..50 * 450).flat_map(|number| [units[number % 50].clone(), random.codes(8)].concat()).collect();
    let scratch = indexed(&text);
    // Each unit has 450 occurrences. The short reads fit in groups, and the long one needs a larger budget by itself.
    let mut read = |count| (0..count).flat_map(|_| units[random.below(50)].clone()).collect();
    scratch.write("reads.fa", fasta([4; 100].into_iter().chain([200]).map(&mut read)));
    // No chain is heavy enough to be extended, which keeps the test quick.
    in_named_budget(&scratch, "mem -W 1000 ref.fa reads.fa", 2);
}

#[test]
fn very_many_hits_keep_to_the_budget_of_each_aln_command() {
    let random = &mut Random(3);
    let scratch = indexed(&random.codes(300_000));
    // Each read has 14,000 hits, which come to 130 MB in all.
    scratch.write("reads.fa", fasta((0..300).map(|_| random.codes(9))));
    let search = "-N -n 4 -o 0 -R 1000000 ref.fa reads.fa";
    scratch.run(&format!("bwtsw-gpu aln {search} >reads.sai"));
    for command in [&format!("aln {search}"), "samse ref.fa reads.sai reads.fa"] {
        in_named_budget(&scratch, command, 1);
    }
    scratch.refuses(
        "TMPDIR=missing bwtsw-gpu samse -t 2 --host-memory 100MiB ref.fa reads.sai reads.fa",
        &["missing", "TMPDIR"],
    );
}
