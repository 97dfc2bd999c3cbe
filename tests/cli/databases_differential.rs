//! Random databases and flags, against Centrifuger's and Kaiju's builders and against a naive sort.
//!
//! tests/fixtures/databases.sha256 has the digests of the real builders' files for the first seeds. If
//! BWTSW_TEST_BUILDERS names a folder with centrifuger-build, kaiju-mkbwt and kaiju-mkfmi, these run instead, for any seeds,
//! and the test prints the lines of that file.

use std::fmt::Write;

use bwtsw_gpu::testing::*;

use crate::common::{Scratch, on_both_devices, sha256};

const RANKS: [&str; 7] = ["no rank", "species", "genus", "strain", "acellular root", "clade", "subspecies"];
const AMINO_ACIDS: &[u8] = b"ACDEFGHIKLMNPQRSTVWY";

/// Writes nodes.dmp and names.dmp, and returns the ids. The root has the lowest.
fn write_taxonomy(random: &mut Random, scratch: &Scratch) -> Vec<usize> {
    let mut ids = vec![1];
    let mut nodes = vec![format!("1\t|\t{}\t|\tno rank\t|\t\t|\n", random.pick(&[1, 1, 1, 0]))];
    for number in 0..1 + random.below(20) {
        let id = 2 + number + 20 * random.below(50);
        let line = format!("{id}\t|\t{}\t|\t{}\t|\tXX\t|\n", random.pick(&ids), random.pick(&RANKS));
        nodes.insert(random.below(nodes.len() + 1), line);
        ids.push(id);
    }
    scratch.write("nodes.dmp", format!("# a comment\n{}\n", nodes.concat()));
    let names =
        |id| format!("{id}\t|\tTaxon  of {id}\t|\t\t|\tscientific name\t|\n{id}\t|\tother\t|\t\t|\tsynonym\t|\n");
    scratch.write("names.dmp", ids.iter().map(names).collect::<String>());
    ids
}

fn wrapped(random: &mut Random, title: &str, letters: &[u8], line_end: &str) -> String {
    let lines = letters.chunks(random.pick(&[7, 60, 100_000])).map(String::from_utf8_lossy);
    format!(">{title}{line_end}{}{line_end}", lines.collect::<Vec<_>>().join(line_end))
}

/// Strains of a few species, with some runs of other letters.
fn genomes(random: &mut Random) -> Vec<Vec<u8>> {
    let (most, longest) = random.pick(&[(1, 3000), (6, 2000), (40, 1500), (40, 1500), (300, 40), (90, 400)]);
    let (most, longest) = if random.one_in(60) { (80, 90_000) } else { (most, longest) };
    let spelling = random.pick(&[b"ACGTN", b"ACGTN", b"ACGTN", b"ACGTN", b"ACGTN", b"AACCN", b"GTTGN", b"CCCCN"]);
    let species: Vec<_> = (0..1 + random.below(3)).map(|_| repeat_rich(random, 40 + longest)).collect();
    let rate = random.pick(&[0, 1, 5, 50]);
    let strain = |number| {
        let own = &species[random.below(species.len())];
        let length = if number > 0 && random.one_in(3) { random.below(own.len()) } else { own.len() };
        let codes = mutate(random, &own[..length], rate * usize::from(number > 0), Changes::WithIndels);
        let mut letters: Vec<u8> = codes.iter().map(|&code| spelling[usize::from(code)]).collect();
        if number > 0 && random.one_in(3) {
            let (start, count, letter) = (random.below(length + 1), random.below(70), random.pick(b"NNRU-aaa"));
            let own = letters.iter_mut().skip(start).take(count);
            own.for_each(|own| *own = if letter == b'a' { own.to_ascii_lowercase() } else { letter });
        }
        letters
    };
    (0..1 + most / 2).map(strain).collect()
}

/// Writes a database of genomes, and returns the flags of the builders.
fn centrifuger_case(random: &mut Random, scratch: &Scratch) -> String {
    let path = |name: &str| scratch.path(name).display().to_string();
    let ids = write_taxonomy(random, scratch);
    let first_taxon = random.pick(&ids);
    let taxon = |random: &mut Random| if random.one_in(15) { 9999 } else { random.pick(&ids) };
    let line_end = random.pick(&["\n", "\n", "\r\n"]);
    let mut files = vec![String::new()];
    let mut rows = vec![format!("s0\t{first_taxon}\n")];
    for (number, letters) in genomes(random).iter().enumerate() {
        let is_listed = number == 0 || !random.one_in(8);
        let name = match is_listed {
            true => format!("s{}", if random.one_in(10) { random.below(number + 1) } else { number }),
            false => format!("extra{number}"),
        };
        for _ in 0..if number == 0 { 0 } else { 1 + usize::from(random.one_in(8)) } {
            rows.insert(
                random.below(rows.len() + 1),
                format!("s{number}{}{}\n", random.pick(&["\t", " "]), taxon(random)),
            );
        }
        let title = name + random.pick(&["", "", " a comment", "\tx", "/1"]);
        if number > 0 && random.one_in(6) {
            files.push(String::new());
        }
        *files.last_mut().unwrap() += &wrapped(random, &title, letters, line_end);
    }
    let has_table = !random.one_in(4);
    let mut list = String::new();
    for (number, text) in files.iter().enumerate() {
        let name = format!("g{number}{}", random.pick(&["", ".fa", ".1.fna", ".fasta.gz", ".v2.gz"]));
        scratch.write(&name, text);
        let taxon = if number == 0 { first_taxon } else { taxon(random) };
        writeln!(list, "{}{}", path(&name), if has_table { String::new() } else { format!("\t{taxon}") }).unwrap();
    }
    scratch.write("list", list);
    scratch.write("table", rows.concat());
    let subset = first_taxon.to_string();
    let choices: [(&str, &[&str]); 5] = [
        ("--offrate", &["0", "1", "3", "5", "9"]),
        ("--rbbwt-b", &["0", "1", "2", "3", "7", "64", "65", "500"]),
        ("--subset-tax", &[&subset, "1"]),
        ("--concat-tax-genome", &[""]),
        ("--ignore-uncategorized-genome", &[""]),
    ];
    format!(
        "-l {} --taxonomy-tree {} --name-table {} {} --ftabchars {} {}",
        path("list"),
        path("nodes.dmp"),
        path("names.dmp"),
        if has_table { format!("--conversion-table {}", path("table")) } else { String::new() },
        if random.one_in(30) { 10 } else { 1 + random.below(7) },
        flags(random, &choices)
    )
}

/// Families of proteins, with copies, shared ends and runs of one letter.
fn proteins(random: &mut Random, letters: &[u8]) -> Vec<Vec<u8>> {
    let (most, longest) = random.pick(&[(3, 40), (40, 300), (40, 300), (600, 12), (200, 900), (64, 15)]);
    let common = &letters[..random.pick(&[1, 2, 4, letters.len(), letters.len(), letters.len()])];
    let mut all: Vec<Vec<u8>> = vec![vec![letters[0]; 10]];
    for _ in 0..random.pick(&[most - 1, most / 2, most / 3]) {
        let mut own = all[random.below(all.len())].clone();
        match random.below(8) {
            0 => {}
            1 => drop(own.drain(..random.below(own.len() + 1))),
            2 => own.truncate(random.below(own.len() + 1)),
            3 => own.insert(random.below(own.len() + 1), random.pick(letters)),
            4 => own = vec![random.pick(common); 1 + random.below(longest)],
            _ => own = (0..1 + random.below(longest)).map(|_| random.pick(common)).collect(),
        }
        all.push(own);
    }
    all
}

/// Writes a database of proteins, and returns the flags of the builders.
fn kaiju_case(random: &mut Random, scratch: &Scratch) -> String {
    let line_end = random.pick(&["\n", "\n", "\r\n"]);
    let letters = random.pick(&[AMINO_ACIDS, AMINO_ACIDS, b"LAGVSERTIDKPNQFYMHWCXBZUlag", b"ACGTNUacgt-.7 "]);
    let all = proteins(random, letters);
    let record = |(number, letters): (usize, &Vec<u8>)| {
        let name = "p".repeat(if random.one_in(50) { 300 } else { 12 });
        let title = format!("{name}{number}_{}{}", random.below(99), random.pick(&["", "", " a comment", "\tx"]));
        wrapped(random, &title, letters, line_end)
    };
    scratch.write("db.faa", all.iter().enumerate().map(record).collect::<String>());
    let alphabets = ["protein", "ACDEFGHIKLMNPQRSTVWY", "ACDEFGHIKLMNPQRSTVWY", "YWVTSRQPNMLKIHGFEDCAX", "DNA", "RNA"];
    let exponent = random.pick(&["-e 1", "-e 2", "-e 3", "-e 3", "-e 8", ""]);
    format!("{exponent} -a {} {}", random.pick(&alphabets), scratch.path("db.faa").display())
}

/// The digest of the files on `prefix`, without the date.
fn digest_of(scratch: &Scratch, prefix: &str, endings: &[&str]) -> String {
    let contents = endings.iter().map(|ending| {
        let mut bytes = scratch.read(&format!("{prefix}.{ending}"));
        if *ending == "4.cfr" {
            bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\t').unwrap());
        }
        sha256(&bytes)
    });
    sha256(contents.collect::<String>().as_bytes())
}

fn random_databases_give_the_builders_bytes(device: &str) {
    let runner = Runner::new(device);
    let builders = std::env::var("BWTSW_TEST_BUILDERS").ok();
    let stored = std::fs::read_to_string("tests/fixtures/databases.sha256").unwrap();
    for seed in seeds(100) {
        let random = &mut Random(seed);
        let mut scratch = Scratch::new("cpu");
        let [ours, direct] = ["ours", "direct"].map(|name| scratch.path(name).display().to_string());
        let run = |line: String| {
            runner
                .run(&format!("build --as-real-builder {line}"))
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"))
        };
        let (script, endings): (_, &[&str]) = if seed % 2 == 0 {
            let flags = centrifuger_case(random, &scratch);
            run(format!("--format centrifuger -p {ours} {flags}"));
            (format!("centrifuger-build -o theirs {flags}"), &["1.cfr", "2.cfr", "3.cfr", "4.cfr"])
        } else {
            let flags = kaiju_case(random, &scratch);
            run(format!("--format kaiju-bwt -p {ours} {flags}"));
            run(format!("--format kaiju --from-bwt -p {ours} {ours}.bwt {ours}.sa"));
            run(format!("--format kaiju -p {direct} {flags}"));
            assert!(scratch.read("direct.fmi") == scratch.read("ours.fmi"), "seed {seed}");
            // The real programs take the size of the file for that of the text, and may write a sample that they never set.
            let script = format!(
                "kaiju-mkbwt -l 9 -o theirs {flags}; MALLOC_PERTURB_=255 GLIBC_TUNABLES=glibc.malloc.tcache_count=0 kaiju-mkfmi theirs"
            );
            (script, &["bwt", "sa", "fmi"])
        };
        let line = format!("{}  {seed}", digest_of(&scratch, "ours", endings));
        let is_same = match &builders {
            None => stored.lines().any(|own| own == line),
            Some(folder) => {
                scratch.run(&format!("PATH={folder}; {script}"));
                println!("{line}");
                line.starts_with(&digest_of(&scratch, "theirs", endings))
            }
        };
        assert!(is_same, "seed {seed} differs, or has no stored digest: {script} in {}", scratch.keep().display());
    }
}

/// The positions of `text` in the order of their suffixes, where 0 ends a string.
fn naive_order(text: &[u8]) -> Vec<usize> {
    let suffix = |start: usize| text[start..].split(|&code| code == 0).next().unwrap();
    let mut order: Vec<usize> = (0..text.len()).collect();
    order.sort_by_cached_key(|&start| suffix(start));
    order
}

fn the_rows_are_those_of_a_naive_sort(device: &str) {
    let runner = Runner::new(device);
    let scratch = Scratch::new("cpu");
    let path = |name: &str| scratch.path(name).display().to_string();
    write_taxonomy(&mut Random(0), &scratch);
    for seed in seeds(12) {
        let random = &mut Random(seed);
        let fasta = |all: &[Vec<u8>]| -> String {
            all.iter().zip(0..).map(|(own, number)| format!(">{number}\n{}\n", String::from_utf8_lossy(own))).collect()
        };
        let all = proteins(random, AMINO_ACIDS);
        scratch.write("db.faa", fasta(&all).to_lowercase());
        runner.run(&format!("build --format kaiju-bwt -e 1 -p {} {}", path("db"), path("db.faa"))).unwrap();
        let code = |letter: &u8| AMINO_ACIDS.iter().position(|own| own == letter).unwrap() as u8 + 1;
        let text: Vec<u8> = all.iter().flat_map(|own| own.iter().map(code).chain([0])).collect();
        let before = |&start: &usize| text[(start + text.len() - 1) % text.len()];
        assert!(
            scratch.read("db.bwt").ends_with(&naive_order(&text).iter().map(before).collect::<Vec<_>>()),
            "seed {seed}"
        );

        let species = repeat_rich(random, 400);
        let strain = |_| letters(&species[random.below(300)..]).into_bytes();
        let all: Vec<Vec<u8>> = (0..2 + seed as usize % 12).map(strain).collect();
        scratch.write("db.fna", fasta(&all).to_lowercase());
        scratch.write("table", (0..all.len()).map(|number| format!("{number} 1\n")).collect::<String>());
        let [table, nodes, names, genomes] = ["table", "nodes.dmp", "names.dmp", "db.fna"].map(path);
        let tables = format!("--conversion-table {table} --taxonomy-tree {nodes} --name-table {names}");
        runner.run(&format!("build --format centrifuger --ftabchars 2 -p {} {tables} {genomes}", path("db"))).unwrap();
        let order = naive_order(&all.concat());
        let row_of = |position| order.iter().position(|&own| own == position).unwrap() as u64;
        let boundary = |number: usize| [row_of(all[..number].concat().len() - 3), number as u64];
        let mut boundaries: Vec<[u64; 2]> = (1..all.len()).map(boundary).collect();
        boundaries.sort();
        let index = scratch.read("db.1.cfr");
        assert_eq!(index[..24], *bytemuck::cast_slice::<u64, u8>(&[order.len() as u64, 2, row_of(0)]), "seed {seed}");
        assert!(index[..index.len() - 1].ends_with(bytemuck::cast_slice(&boundaries)), "seed {seed}");
    }
}

on_both_devices!(random_databases_give_the_builders_bytes, the_rows_are_those_of_a_naive_sort);
