//! Every command keeps to its host budget, and ends with a message when the system gives it too little.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::commands::*;
use crate::common::*;

const MIB: u64 = 1 << 20;

/// Runs `line` in the budget that its refusal names, and then in ever smaller ones, down to the least that it accepts.
fn keeps_to_its_budget(scratch: &Scratch, line: &str) {
    let mapped: u64 = ["bwt", "sa", "pac", "ann", "amb"]
        .iter()
        .map(|name| scratch.read(&format!("ref.fa.{name}")).len() as u64)
        .sum();
    // Whether the budget is accepted. A run that is accepted must keep to it.
    let runs_in = |budget: u64| {
        let script = format!("bwtsw-gpu {line} -t 4 --host-memory {budget}MiB --report report.json >/dev/null");
        let Outcome { code, log, .. } = scratch.attempt(&script);
        if code != Some(0) {
            let named = log.split_once("this needs ").and_then(|(_, rest)| rest.split_once("MiB")?.0.parse().ok());
            return Err::<(), u64>(named.unwrap_or_else(|| panic!("{script}: {log}")));
        }
        let peak = scratch.report("report.json")["peak_host_bytes"].as_u64().unwrap();
        // A command with no data of its own accepts any budget, and takes only what the program itself does.
        assert!(peak - mapped.min(peak) <= budget.max(40) * MIB, "{line}: {} MiB in {budget}", peak / MIB);
        Ok(())
    };
    let Err(named) = runs_in(1) else { return };
    assert_eq!(runs_in(named), Ok(()), "{line} refuses the budget that it named");
    // A refusal names the least budget, or one that is much faster for little more.
    let (mut refused, mut accepted) = (named * 4 / 5, named);
    if runs_in(refused).is_ok() {
        // A set is then sorted in parts, which has just kept to the budget too.
        return assert!(line.starts_with("build-set"), "{line} accepts far less");
    }
    // A refusal is much quicker than a run, so the least budget is sought from below.
    for step in [(named - refused).isqrt().max(1), 1] {
        while refused + step < accepted {
            let next = refused + step;
            *(if runs_in(next).is_ok() { &mut accepted } else { &mut refused }) = next;
        }
    }
}

#[test]
fn every_command_keeps_to_the_budget_that_it_names() {
    let scratch = Scratch::new("cpu");
    let text = random_bases(1, 3_000_000);
    scratch.write("ref.fa", format!(">a\n{text}\n"));
    // More than a batch of pairs. The mates face each other, so that none needs a rescue, which is slow.
    let complement = |base: char| "TGCA".as_bytes()["ACGT".find(base).unwrap()] as char;
    let reverse: String = text.chars().rev().map(complement).collect();
    for name in ["1.fq", "2.fq"] {
        let read = |number: usize| {
            let bases = if name == "1.fq" { &text[number * 9..] } else { &reverse[text.len() - number * 9 - 240..] };
            format!("@read{number}\n{}\n+\n{}\n", &bases[..40], "I".repeat(40))
        };
        scratch.write(name, (0..300_000).map(read).collect::<String>());
        scratch.write(&format!("few{name}"), (0..60_000).map(read).collect::<String>());
    }
    scratch.run(&PREPARE.replace(" aln ", " aln -n 0 "));
    for usage in USAGES {
        let quick = if ["align", "map"].contains(&usage.name()) { "-n 0" } else { "" };
        // `--ssa`, `mem` and `meth` are slow, and with their -K a fifth of the reads is still several batches.
        let line = usage.line.replace("1.fq 2.fq -K", "few1.fq few2.fq -K").replace("1.fq --ssa", "few1.fq --ssa");
        keeps_to_its_budget(&scratch, &format!("{line} {quick}"));
    }
}

#[test]
fn contigs_count_against_the_budget() {
    let scratch = prepared();
    let contig = |number: u64| format!(">contig{number} a comment\n{}N\n", random_bases(number, 4));
    scratch.write("ref.fa", (0..300_000).map(contig).collect::<String>());
    keeps_to_its_budget(&scratch, "index --force --fai --dict ref.fa");
    keeps_to_its_budget(&scratch, "map -n 0 ref.fa 1.fq -f out.bam");
}

#[test]
fn a_file_that_inflates_a_thousandfold_stays_within_the_budget() {
    let scratch = prepared();
    // Large enough to be shared among the cores, in a budget that lets them. Stored bytes make up the size.
    let gzip = |text: &[u8], level| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
        encoder.write_all(text).and_then(|()| encoder.finish()).unwrap()
    };
    let read = format!(">{}\nA\n", "r".repeat(4000));
    let swelling = gzip(read.repeat(32_000).as_bytes(), 9);
    scratch.write("reads.gz", [swelling.repeat(12), gzip(read.repeat(4500).as_bytes(), 0)].concat());
    scratch.run("bwtsw-gpu aln -n 0 -t 4 --host-memory 8GiB --report report.json ref.fa reads.gz >/dev/null");
    let report = scratch.report("report.json");
    assert_eq!(report["counts"]["searched"], 12 * 32_000 + 4500);
    // Inflating has a sixteenth of the budget, and the chunks in flight another.
    assert!(report["peak_host_bytes"].as_u64() < Some(1024 * MIB), "{report}");
}

#[test]
fn a_large_gzip_stream_from_a_pipe_gives_the_files_hits_and_a_cut_is_refused() {
    let scratch = prepared();
    // The cores start only after 40 MiB, and names that do not compress make up the size.
    let letter = |code: &[u8]| char::from(code.iter().fold(0, |sum, base| sum << 2 | base >> 1 & 3) + b'0');
    let name = |seed| random_bases(seed, 6000).as_bytes().chunks(3).map(letter).collect::<String>();
    let reads: String = (0..2000).map(|seed| format!(">{}\n{}\n", name(seed), random_bases(seed, 9))).collect();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(reads.as_bytes()).unwrap();
    scratch.write("reads.gz", encoder.finish().unwrap().repeat(25));
    let search = "bwtsw-gpu aln -n 0 -t 4 --host-memory 8GiB ref.fa";
    assert!(scratch.run(&format!("cat reads.gz | {search} -")) == scratch.run(&format!("{search} reads.gz")));
    scratch.refuses(&format!("head -c -9 reads.gz | {search} - >/dev/null"), &["truncated"]);
}

#[test]
fn slurms_grant_is_the_default() {
    let scratch = prepared();
    scratch.run("env -u RAYON_NUM_THREADS SLURM_CPUS_PER_TASK=1 bwtsw-gpu verify ref.fa --report report.json");
    assert_eq!(scratch.report("report.json")["threads"], 1);
    scratch.refuses(
        "SLURM_CPUS_PER_TASK=2 SLURM_MEM_PER_CPU=10 bwtsw-gpu map ref.fa 1.fq",
        &["has 20MiB", "give the job more"],
    );
}

#[test]
#[ignore = "needs setpriv"]
fn too_few_threads_or_too_little_address_space_give_the_result_or_a_message() {
    let scratch = prepared();
    let user = scratch.unprivileged();
    let mut refused = 0;
    for usage in USAGES {
        let output = usage.streams.first().map_or(String::new(), |flag| format!("{flag} out"));
        for limit in ["-u 1", "-u 3", "-u 5", "-u 7", "-v 30000", "-v 60000", "-v 150000"] {
            let script = format!(
                "timeout 20 {user} bash -c 'ulimit -c 0 {limit}; exec ./bwtsw-gpu -t 2 {} {output}'",
                usage.line
            );
            let Outcome { code, log, .. } = scratch.attempt(&script);
            assert!(
                code == Some(0) || (code == Some(1) && log.matches("error: ").count() == 1),
                "{script}: {code:?} {log}"
            );
            assert_eq!(scratch.text("find . -name '*.partial'"), "", "{script}");
            refused += usize::from(code == Some(1));
        }
    }
    assert!(refused > USAGES.len());
}
