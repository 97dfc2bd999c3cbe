//! `mem` on random references, reads and flags, against the `bwa` on the PATH.
//!
//! BWTSW_TEST_CASES sets the number of cases and BWTSW_TEST_SEED the first seed.

use std::fs;
use std::process::Command;

use bwtsw_gpu::testing::*;

use crate::common::on_both_devices;
use crate::mem_variations::Case;
use crate::trial::{Trial, cut_into_contigs};

const CASES_PER_REFERENCE: u64 = 10;
/// Always run on the CPU: rescues whose way back runs past their start, off their contig, and off the genome.
const RARE_CASES: [u64; 5] = [5065, 103_652, 107_581, 113_702, 502_361];
/// Always run in the emulator: a rescue that ties with a region, and reads with so many seeds that a warp chains them.
const HEAVY_CASES: [u64; 3] = [735, 847, 938];

struct Reference {
    text: Vec<u8>,
    fasta: String,
    /// The .alt file.
    alternates: String,
}

/// Inserts copies of one unit, next to each other or scattered.
fn add_family(random: &mut Random, text: &mut Vec<u8>) {
    let length = random.pick(&[1, 2, 7, 23, 40, 90, 170, 400]);
    let unit = random.codes(length);
    let rate = random.pick(&[0, 0, 5, 30, 100]);
    let is_tandem = random.one_in(2);
    let mut at = random.below(text.len());
    for _ in 0..2 + random.below(random.0 as usize % 3 * 900 + 900) / length {
        let copy = mutate(random, &unit, rate, Changes::WithIndels);
        let copy = if !is_tandem && random.one_in(2) { reverse_complement(&copy) } else { copy };
        at = if is_tandem { at } else { random.below(text.len()) };
        text.splice(at..at, copy.into_iter().map(|code| code % 4));
    }
}

/// What a reference and its cases are for.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    Anything,
    /// bwa's seeding takes other turns where a base is absent, or rarer than a seed may be.
    RareBases,
    /// With free gaps, rescues run off short contigs. bwa crashes on some of them.
    ContigEnds,
}

impl Aim {
    fn of(seed: u64) -> Aim {
        match seed / CASES_PER_REFERENCE % 16 {
            11 => Aim::RareBases,
            12 => Aim::ContigEnds,
            _ => Aim::Anything,
        }
    }
}

fn reference(random: &mut Random, aim: Aim) -> Reference {
    let longest = if aim == Aim::Anything { random.pick(&[600, 6000, 6000, 40_000]) } else { 700 };
    let length = 100 + random.below(longest);
    let mut text = repeat_rich(random, length);
    (0..random.below(5)).for_each(|_| add_family(random, &mut text));
    let mut fasta = cut_into_contigs(random, &text, [300, 9000, 90_000]);
    if random.one_in(25) || aim == Aim::RareBases {
        text.truncate(2000);
        text.iter_mut().for_each(|code| *code = *code % 2 * 3);
        for _ in 0..random.below(3) {
            let at = random.below(text.len());
            text[at] = 1;
        }
        fasta = format!(">plain\n{}\n", letters(&text));
    }
    let mut alternates = String::from("@SQ\tSN:c0\n");
    for number in 0..if aim == Aim::RareBases { 0 } else { random.below(2) * random.below(8) } {
        let start = random.below(text.len());
        let end = text.len().min(start + 50 + random.below(2000));
        let rate = random.pick(&[0, 10, 50]);
        let mut copy = mutate(random, &text[start..end], rate, Changes::WithIndels);
        copy.extend(random.codes(number % 2 * 150 + 1));
        text.extend(copy.iter().map(|code| code % 4));
        fasta += &format!(">alt{number}\ta\tcopy\n{}\n", letters(&copy));
        alternates += &format!("alt{number}\t0\tc0\n");
    }
    Reference { text, fasta, alternates }
}

/// A read that starts as `source` does, with errors and perhaps a long gap or a foreign part.
fn read_of(random: &mut Random, text: &[u8], source: &[u8], length: usize) -> Vec<u8> {
    let mut codes = source[..source.len().min(length + length / 2)].to_vec();
    for _ in 0..random.below(2) * random.below(3 + length / 1000) {
        let at = random.below(codes.len().max(1));
        let size = 1 + random.below(random.0 as usize % 2 * length / 2 + 20).min(400);
        let start = random.below(text.len());
        let other = &text[start..text.len().min(start + 20 + size * 2)];
        match random.below(5) {
            0 => drop(codes.drain(at..codes.len().min(at + size))),
            1 => drop(codes.splice(at..at, random.codes(size))),
            2 => drop(codes.splice(at..codes.len().min(at + size), random.codes(size))),
            3 => drop(codes.splice(at..at, other.to_vec())),
            _ => drop(codes.splice(at..at, reverse_complement(other))),
        }
    }
    codes.truncate(length);
    let rate = random.pick(&[0, 0, 0, 5, 10, 10, 30, 30, 80, 150, 150, 700]);
    mutate(random, &codes, rate, Changes::WithIndels)
}

/// Both mates' files, and one that has them in turn with some left out.
fn reads(random: &mut Random, text: &[u8], limit: usize) -> [String; 3] {
    let mut files = [const { String::new() }; 3];
    let longest = random.pick(&[30, 70, 104, 105, 150, 150, 150, 249, 250, 400, 725, 2000]);
    let longest = if random.one_in(100) { 30_000 } else { longest }.min(limit);
    let mean = longest / 2 + random.below(400);
    let spread = random.pick(&[1, 20, 100]);
    let flips = [random.pick(&[[false, true], [false, true], [true, false]]), [random.one_in(2); 2]];
    let is_fasta = random.one_in(10);
    let pairs = random.pick(&[1, 40, 60]);
    // Now and then there are enough for several chunks.
    let pairs = if random.0.is_multiple_of(97) && limit > 1000 { 600 } else { pairs };
    for pair in 0..(pairs * 200 / longest.max(200)).max(1) {
        let size = (mean + random.below(spread)).min(text.len());
        let mut start = random.below(text.len() - size + 1);
        let flips = flips[usize::from(random.one_in(5))];
        let is_opposite = random.one_in(2);
        for mate in 0..2 {
            start = if random.one_in(20) { random.below(text.len() - size + 1) } else { start };
            let length = if random.one_in(8) { random.below(longest + 1) } else { longest };
            let is_right = (mate == 1) != is_opposite;
            let stretch = &text[start + if is_right { size.saturating_sub(length) } else { 0 }..];
            let mut codes = read_of(random, text, stretch, length);
            if flips[mate] != is_opposite {
                codes = reverse_complement(&codes);
            }
            let title = format!("p{pair}/{}{}", mate + 3, random.pick(&["", " BC:Z:AC\tXY:i:-3"]));
            let qualities: String = codes.iter().map(|_| char::from(b'!' + random.below(41) as u8)).collect();
            let bases = letters(&codes);
            let record =
                if is_fasta { format!(">{title}\n{bases}\n") } else { format!("@{title}\n{bases}\n+\n{qualities}\n") };
            files[mate] += &record;
            files[2] += if random.one_in(15) { "" } else { &record };
        }
    }
    files
}

const SEEDING: &[(&str, &[&str])] = &[
    ("-k", &["7", "11", "14", "25", "40"]),
    ("-r", &["0.5", "1", "3"]),
    ("-s", &["0", "3", "200"]),
    ("-y", &["0", "2", "300"]),
    ("-c", &["1", "4", "30"]),
    ("-G", &["0", "30", "200"]),
    ("-D", &["0", "0.2", "0.9"]),
    ("-X", &["0.05", "0.9", "1"]),
    ("-W", &["1", "5", "30"]),
    ("-N", &["0", "1", "3"]),
];
const SCORING: &[(&str, &[&str])] = &[
    ("-x", &["pacbio", "ont2d", "intractg", "pbref"]),
    ("-w", &["0", "1", "3", "10", "30", "500"]),
    ("-d", &["0", "3", "20", "1000"]),
    ("-A", &["1", "2", "2", "5", "30"]),
    ("-B", &["0", "1", "2", "3", "9", "120"]),
    ("-O", &["0", "1", "2,9", "9,0", "16", "255", "1000,4"]),
    ("-E", &["0", "2", "1,3", "4,1", "300"]),
    ("-L", &["0", "1,20", "10", "100000"]),
];
const CHOOSING: &[(&str, &[&str])] = &[
    ("-U", &["0", "5", "100"]),
    ("-T", &["0", "0", "20", "60"]),
    ("-m", &["0", "1", "3"]),
    ("-S", &[""]),
    ("-I", &["300", "250,60", "200,0", "300,80,900,1", "100,400,3000,0"]),
    ("-Q", &["0", "1", "200"]),
    ("-h", &["0", "1,3", "50,2", "1000"]),
    ("-K", &["1", "3000", "9000"]),
    ("-a", &[""]),
    ("-5", &["", "-P"]),
    ("-q", &["", "-P", "-j"]),
    ("-M", &[""]),
    ("-Y", &[""]),
    ("-C", &[""]),
    ("-V", &[""]),
    ("-R", &[r"@RG\tID:a\tSM:b", r"@RG\tID:a\\tSM:b"]),
    ("-H", &[r"@CO\tone\n@CO\ttwo", r"@HD\tVN:1.6\tSO:coordinate"]),
];
/// Those that came after bwa 0.7.17, as did the MQ tag.
const RECENT: &[(&str, &[&str])] = &[("-u", &[""]), ("-z", &["0", "0.5", "1"])];

fn is_bwa_old() -> bool {
    String::from_utf8_lossy(&Command::new("bwa").output().unwrap().stderr).contains("Version: 0.7.17")
}

fn random_mem_flags_give_bwas_bytes(device: &str) {
    let is_old = is_bwa_old();
    let is_emulated = device == "gpu" && std::env::var("LD_LIBRARY_PATH").is_ok_and(|path| path.contains("emulator"));
    // The emulator is slow, so it gets short reads, and a few cases from each of more references.
    let (usual_cases, stride, limit) = if is_emulated { (14, 7, 330) } else { (80, 1, usize::MAX) };
    let seeds = seeds(usual_cases);
    let cases = seeds.end - seeds.start;

    // Chunks and launches are smallest where memory is short.
    let mebibytes = if device == "cpu" { 100 + 26 * rayon::current_num_threads() as u64 } else { 900 };
    let spare_runner = &|| Runner::within(device, mebibytes << 20);
    let mut trial = Trial::new(spare_runner());
    trial.lacking_tag = is_old.then_some("MQ:i:");
    let mut text = Vec::new();
    let mut indexed = None;
    let mut expected_crashes = 0;
    let chosen =
        RARE_CASES.into_iter().filter(|_| device == "cpu").chain(HEAVY_CASES.into_iter().filter(|_| is_emulated));
    for seed in seeds.map(|seed| seed * stride).chain(chosen) {
        trial.seed = seed;
        if indexed.replace(seed / CASES_PER_REFERENCE) != Some(seed / CASES_PER_REFERENCE) {
            let reference = reference(&mut Random(!(seed / CASES_PER_REFERENCE)), Aim::of(seed));
            fs::write(trial.path("reference"), reference.fasta).unwrap();
            fs::write(trial.path("bwa.alt"), reference.alternates).unwrap();
            trial.index("bwa", "bwa", &["bwt"]);
            text = reference.text;
        }
        let random = &mut Random(seed);
        // Most runs change few flags, so that the defaults are well tried.
        let groups = [SEEDING, SCORING, CHOOSING, RECENT];
        let drawn = groups.map(|group| if random.one_in(2) { flags(random, group) } else { String::new() });
        let mut flags = drawn[..drawn.len() - usize::from(is_old)].concat();
        let mut limit = limit;
        if Aim::of(seed) == Aim::ContigEnds {
            limit = limit.min(2000);
            flags = format!("-O {} -E 0 -L {}", random.pick(&["9,0", "9,0", "0"]), random.pick(&[5, 1000]));
        }
        // More distances than a GPU has a table for.
        flags += if seed % 128 == 21 { " -I 300,80,140000,1" } else { "" };
        let [first, second, both] = ["1.fq", "2.fq", "both.fq"].map(|name| trial.path(name));
        [&first, &second, &both]
            .iter()
            .zip(reads(random, &text, limit))
            .for_each(|(path, reads)| fs::write(path, reads).unwrap());
        let (flags, files) = match random.below(5) {
            0 => (flags, vec![both]),
            1 => (flags + " -p", vec![both]),
            _ => (flags, vec![first, second]),
        };
        if trial.compare("bwa", &format!("mem {flags} {} {}", trial.path("bwa"), files.join(" ")), "mem.sam") {
            let expected = trial.records_in("expected");
            let case = Case { trial: &trial, spare_runner, flags: &flags, files: &files, expected };
            case.vary();
        } else if Aim::of(seed) == Aim::ContigEnds {
            expected_crashes += 1;
        }
    }
    let counts = &trial.runner.report()["counts"];
    eprintln!("{cases} cases agree; bwa crashed in {}; {counts}", trial.crashes);
    assert!(trial.crashes <= expected_crashes + 1 + cases / 200, "bwa failed too often");
    if cases < usual_cases {
        return;
    }
    assert!(["mapped", "properly_paired", "rescued"].iter().all(|name| counts[name].as_u64() > Some(0)));
    assert!(device == "cpu" || counts["finished_on_cpu"].as_u64() < counts["reads"].as_u64().map(|reads| reads / 3));
}

on_both_devices!(random_mem_flags_give_bwas_bytes, cpu: "needs bwa", gpu: "needs a GPU, bwa");

/// Both mates are rescued off the genome's start. Among random reads, bwa crashes on a neighbour of such a pair first.
#[test]
#[ignore = "needs bwa"]
fn a_proper_pair_of_unmapped_mates_is_printed_as_bwa_does() {
    let genome = "GTTCGATCGGTTCAGGCGAATTCGTAATCACAGAAAACTTCTTTCATTCTGTCCACAACATTTACAATACAGTAAAGGAATAAGTTTTGGAGTACGACTC";
    let unmapped = [
        "AGGCGAATTCGTAATCCGTTTAATATGCCTAATTGGAGACCTTACGATGGGCTTCGACAGAAAACTTCTTTCATTCTGTC",
        "TCGATCGGTTCGTATTGGGAACCAGTAAGGTAACTAAATACTTAACAGGCGAATTCGTAATCACAGAAAAC",
    ];
    // These make either order on one strand a proper one.
    let others = (10..22).flat_map(|start| [[0, start], [start, 0]]).map(|starts| starts.map(|at| &genome[at..][..40]));
    let pairs = others.chain([unmapped]).map(|[first, second]| format!(">p\n{first}\n>p\n{second}\n"));

    let spare_runner = &|| Runner::within("cpu", 1 << 30);
    let mut trial = Trial::new(spare_runner());
    trial.lacking_tag = is_bwa_old().then_some("MQ:i:");
    let (flags, files) = ("-O 9,0 -E 0 -p", [trial.path("both.fa")]);
    fs::write(trial.path("reference"), format!(">c\n{genome}\n")).unwrap();
    fs::write(&files[0], pairs.collect::<String>()).unwrap();
    trial.index("bwa", "bwa", &["bwt"]);
    assert!(trial.compare("bwa", &format!("mem {flags} {} {}", trial.path("bwa"), files[0]), "mem.sam"));
    let expected = trial.records_in("expected");
    assert!(expected[48].starts_with("p\t79\t*\t") && expected[49].starts_with("p\t143\t*\t"));
    Case { trial: &trial, spare_runner, flags, files: &files, expected }.vary();
}
