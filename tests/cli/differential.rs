//! Random references, reads and flags, against the `bwa` on the PATH.
//!
//! BWTSW_TEST_CASES sets the number of cases and BWTSW_TEST_SEED the first seed. If BWTSW_TEST_OLD_BWA
//! names bwa 0.5.10, classic indexes and their .sai files are compared too.

use std::fs;

use bwtsw_gpu::testing::*;

use crate::common::on_both_devices;
use crate::trial::{Trial, cut_into_contigs};

const CASES_PER_REFERENCE: u64 = 10;
/// Seeds of rare cases, which are always run: a pair whose MAPQ wraps, and a rescue before the genome's start.
const RARE_CASES: [u64; 2] = [1413, 3114];

fn reference(random: &mut Random) -> (Vec<u8>, String) {
    let length = 300 + random.below(12_000);
    let text = repeat_rich(random, length);
    let fasta = cut_into_contigs(random, &text, [30, 300, 9000]);
    (text, fasta)
}

/// Both mates' files, with qualities from `offset`. Some pairs are chimeras and some mates are foreign.
fn pairs(random: &mut Random, text: &[u8], longest: usize, offset: u8) -> [String; 2] {
    let mut files = [String::new(), String::new()];
    let mean = 60 + random.below(300);
    let spread = 1 + random.below(80);
    let fasta = random.below(10) == 0;
    for pair in 0..[8, 80, 80][random.below(3)] {
        let size = (mean + random.below(spread)).min(text.len());
        let swapped = random.below(2);
        let filtered = ["N", "Y"][random.below(20) / 19];
        let mut start = random.below(text.len() - size + 1);
        for (mate, file) in files.iter_mut().enumerate() {
            start = if random.below(15) == 0 { random.below(text.len() - size + 1) } else { start };
            let fragment = if mate == swapped {
                text[start..][..size].to_vec()
            } else {
                reverse_complement(&text[start..][..size])
            };
            let length = (longest - random.below(2) * random.below(longest - 8)).min(size);
            let rate = [0, 10, 30, 80, 700][random.below(9) / 2];
            let mut codes = mutate(random, &fragment[..length], rate, Changes::WithIndels);
            codes.resize(codes.len().max(8), 0);
            let good = codes.len() - random.below(3) / 2 * random.below(codes.len());
            let qualities: String = (0..codes.len())
                .map(|index| char::from(offset + random.below(20) as u8 + if index < good { 10 } else { 0 }))
                .collect();
            let title = format!("p{pair}/{} 1:{filtered}:0", mate + 1);
            let bases = letters(&codes);
            *file +=
                &if fasta { format!(">{title}\n{bases}\n") } else { format!("@{title}\n{bases}\n+\n{qualities}\n") };
        }
    }
    files
}

const SEARCH: &[(&str, &[&str])] = &[
    ("-n", &["0", "1", "2", "3", "4", "0.01", "0.2"]),
    ("-o", &["0", "2", "3"]),
    ("-e", &["-1", "1", "3", "9"]),
    ("-i", &["0", "1", "2", "12"]),
    ("-d", &["0", "2", "100"]),
    ("-l", &["0", "5", "20", "1024"]),
    ("-k", &["0", "1", "3"]),
    ("-m", &["1", "30", "200", "1500", "9000"]),
    ("-M", &["1", "2", "4", "4", "11", "11", "0", "700"]),
    ("-O", &["1", "3", "3", "4", "6", "20", "0"]),
    ("-E", &["1", "1", "3", "3", "11", "0"]),
    ("-N", &["", "-R 2"]),
    ("-R", &["0", "1", "1000"]),
    ("-L", &[""]),
    ("-t", &["2"]),
];
const READING: &[(&str, &[&str])] = &[("-q", &["5", "15", "25"]), ("-B", &["1", "6"]), ("-I", &[""])];
const SINGLE: &[(&str, &[&str])] = &[("-n", &["0", "1", "10", "5000"]), ("-r", &[r"@RG\tID:a\tSM:b"])];
const PAIRED: &[(&str, &[&str])] = &[
    ("-a", &["100", "1000"]),
    ("-o", &["1", "5"]),
    ("-N", &["0", "1", "50"]),
    ("-c", &["0.01", "1e-9"]),
    ("-P", &["", "-s", "-A"]),
];

impl Trial {
    fn case(&mut self, text: &[u8], old_bwa: Option<&str>) {
        let random = &mut Random(self.seed);
        let search = flags(random, SEARCH);
        let reading = flags(random, READING);
        let filter = flags(random, &[("-Y", &[""])]);
        // Long reads would take long without a seed, or with a search that never stops early.
        let longest = if ["-l", "-k", "-N", "-e"].iter().any(|flag| search.contains(flag)) {
            50
        } else {
            [40, 100, 100, 280][random.below(4)]
        };
        let reads = ["1.fq", "2.fq"].map(|name| self.path(name));
        for (path, contents) in
            reads.iter().zip(pairs(random, text, longest, if reading.contains("-I") { b'@' } else { b'!' }))
        {
            fs::write(path, contents).unwrap();
        }
        let [first, second] = reads;
        let [index, classic, first_sai, second_sai] = ["bwa", "classic", "1.sai", "2.sai"].map(|name| self.path(name));
        self.compare("bwa", &format!("aln {search} {reading} {filter} {index} {first}"), "1.sai");
        self.compare("bwa", &format!("aln {search} {reading} {filter} {index} {second}"), "2.sai");
        let single = flags(random, SINGLE);
        let paired = flags(random, PAIRED);
        self.compare("bwa", &format!("samse {single} {index} {first_sai} {first}"), "single.sam");
        self.compare(
            "bwa",
            &format!("sampe {single} {paired} {index} {first_sai} {second_sai} {first} {second}"),
            "paired.sam",
        );
        if let Some(old_bwa) = old_bwa {
            self.compare(old_bwa, &format!("aln {search} {classic} {first}"), "classic.sai");
        }
    }
}

fn random_flags_give_bwas_bytes(device: &str) {
    let seeds = seeds(100);
    let cases = seeds.end - seeds.start;
    let old_bwa = std::env::var("BWTSW_TEST_OLD_BWA").ok();
    let mut trial = Trial::new(Runner::new(device));
    let mut text = Vec::new();
    let mut indexed = None;
    for seed in seeds.chain(RARE_CASES) {
        trial.seed = seed;
        if indexed.replace(seed / CASES_PER_REFERENCE) != Some(seed / CASES_PER_REFERENCE) {
            let fasta;
            (text, fasta) = reference(&mut Random(!(seed / CASES_PER_REFERENCE)));
            fs::write(trial.path("reference"), fasta).unwrap();
            trial.index("bwa", "bwa", &["bwt", "sa", "pac", "ann", "amb"]);
            old_bwa.iter().for_each(|bwa| {
                trial.index(bwa, "classic", &["bwt", "rbwt", "sa", "rsa", "pac", "rpac", "ann", "amb"])
            });
        }
        trial.case(&text, old_bwa.as_deref());
    }
    let counts = ["searched", "finished_on_cpu", "cut_short", "ruled_out", "mapped", "properly_paired", "rescued"]
        .map(|name| (name, trial.runner.report()["counts"][name].as_u64().unwrap()));
    eprintln!("{cases} cases agree; bwa crashed in {} commands; {counts:?}", trial.crashes);
    // bwa crashes on a rare input, and then nothing is compared.
    assert!(trial.crashes <= 1 + cases / 1000, "bwa failed too often");
    assert!(cases < 100 || counts[2..].iter().all(|count| count.1 > 0), "the cases miss part of the behaviour");
}

on_both_devices!(random_flags_give_bwas_bytes, cpu: "needs bwa", gpu: "needs a GPU, bwa");
