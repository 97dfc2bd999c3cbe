//! HISAT2's graph index: against the real builder, and where that loses variants.
//!
//! BWTSW_TEST_CASES sets the number of random cases and BWTSW_TEST_SEED the first seed.

use std::fmt::Write;

use bwtsw_gpu::testing::*;

use crate::common::{Scratch, on_both_devices, random_bases};

const FLAGS: &[(&str, &[&str])] = &[
    ("--offrate", &["0", "1", "3", "7"]),
    ("--large-index", &[""]),
    ("--localoffrate", &["0", "2", "5"]),
    ("--localftabchars", &["1", "4", "7"]),
];

struct Variant {
    position: usize,
    /// The reference's bases that it replaces.
    replaced: usize,
    id: String,
    line: String,
}

/// The four tables. Tidy ones are sorted, lie on their contigs, and have nothing that the real builder loses.
#[derive(Default)]
struct Tables {
    variants: Vec<Variant>,
    haplotypes: Vec<String>,
    junctions: String,
    exons: String,
}

fn variant(random: &mut Random, name: &str, bases: &[u8], position: usize, number: usize) -> Variant {
    let length = 1 + random.pick(&[0, 0, 0, 1, 2, 5, 33]);
    let (kind, data, replaced) = match random.below(8) {
        0 => ("deletion", length.to_string(), length),
        1 => ("insertion", letters(&random.codes(length)), 0),
        // A copy of the bases after it can also be read as an insertion further on.
        2 => ("insertion", String::from_utf8_lossy(&bases[position..bases.len().min(position + length)]).into(), 0),
        _ => ("single", random.pick(&["A", "C", "G", "T", "a", "c", "g", "t", "N"]).into(), 1),
    };
    let id = format!("{name}.{number}");
    Variant { position, replaced, line: format!("{id}\t{kind}\t{name}\t{position}\t{data}\n"), id }
}

impl Tables {
    fn add_variants(&mut self, random: &mut Random, name: &str, bases: &[u8], is_tidy: bool) {
        let spacing = random.pick(if bases.len() > 50_000 { &[40, 60, 300, 5000] } else { &[25, 60, 150, 600] });
        let mut own: Vec<Variant> = Vec::new();
        let mut position = if random.one_in(3) { 0 } else { random.below(spacing) };
        while position < bases.len() {
            let made = variant(random, name, bases, position, own.len());
            let reach = bases.get(position..position + made.replaced);
            own.extend(reach.filter(|reach| !is_tidy || !reach.contains(&b'N')).map(|_| made));
            let longest = random.pick(&[3, 2 * spacing, 2 * spacing, 2 * spacing, 2 * spacing]);
            position = (position + random.below(longest)).min(bases.len() - usize::from(position + 1 < bases.len()));
        }
        for first in 0..own.len() {
            let mut members = vec![&own[first]];
            for next in own[first + 1..].iter().take(4).take_while(|next| next.position < own[first].position + 40) {
                let last = members[members.len() - 1];
                let is_clear = next.position > last.position + last.replaced;
                members.extend((random.one_in(2) && (is_clear || !is_tidy)).then_some(next));
            }
            let last = members.iter().map(|own| own.position + own.replaced.max(1) - 1).max().unwrap();
            let [before, after] = [(); 2].map(|()| random.pick(&[0, 0, 0, 0, 1, 6]));
            let [left, right] = [own[first].position.saturating_sub(before), (last + after).min(bases.len() - 1)];
            let ids: Vec<&str> =
                members.iter().map(|own| own.id.as_str()).chain(random.one_in(20).then_some("x")).collect();
            for _ in 0..random.pick(&[0, 1, 1, 1, 1, 2]) {
                self.haplotypes.push(format!("h\t{name}\t{left}\t{right}\t{}\n", ids.join(",")));
            }
        }
        self.variants.extend(own);
    }

    fn add_spans(&mut self, random: &mut Random, name: &str, length: usize) {
        let mut sites: Vec<usize> = (0..4 + length / 3000).map(|_| random.below(length)).collect();
        sites.extend([0, length - 1, (sites[0] + 2).min(length - 1), (sites[1] + 3).min(length - 1)]);
        sites.sort_unstable();
        for _ in 0..random.below(sites.len()) {
            let first = random.below(sites.len() - 1);
            let [left, right] = [first, (first + 1 + random.below(3)).min(sites.len() - 1)].map(|site| sites[site]);
            for _ in 0..random.pick(&[1, 1, 1, 2]) {
                writeln!(self.junctions, "{name}\t{left}\t{right}\t{}", random.pick(&["+", "-", "."])).unwrap();
            }
            writeln!(self.exons, "{name}\t{}\t{left}\t{}", left / 2, random.pick(&["+", "-"])).unwrap();
        }
    }
}

/// Writes ref.fa and the tables, and gives the flags that name some of them.
fn write_case(random: &mut Random, scratch: &Scratch, is_tidy: bool) -> String {
    let (most, longest) = random.pick(&[(1, 300), (1, 3000), (3, 3000), (3, 3000), (20, 200), (1, 9000), (2, 120_000)]);
    let (mut fasta, mut tables) = (String::new(), Tables::default());
    for number in 0..1 + random.below(most) {
        let (name, length) = (format!("c{number}"), 40 + random.below(longest));
        let mut codes = random.codes(length);
        for _ in 0..random.below(3 + length / 2000) {
            let repeat = repeat_rich(random, 20 + length.min(1200) / 4);
            let start = random.below(length);
            codes.splice(start..length.min(start + repeat.len()), repeat.into_iter().take(length - start));
        }
        let mut bases = letters(&codes).into_bytes();
        for _ in 0..random.below(3) {
            let (start, gap) = (1 + random.below(length), 1 + random.below(length / 10));
            bases.iter_mut().skip(start).take(gap).for_each(|base| *base = b'N');
        }
        writeln!(fasta, ">{name} more\n{}", str::from_utf8(&bases).unwrap()).unwrap();
        tables.add_variants(random, &name, &bases, is_tidy);
        tables.add_spans(random, &name, length);
    }
    let Tables { mut variants, mut haplotypes, junctions, exons } = tables;
    for _ in 0..if is_tidy || variants.is_empty() { 0 } else { random.pick(&[0, 1, 5]) } {
        let [one, other] = [(); 2].map(|()| random.below(variants.len()));
        variants.swap(one, other);
    }
    if random.one_in(2) {
        haplotypes.reverse();
    }
    let variants: String = variants.into_iter().map(|variant| variant.line).collect();
    scratch.write("ref.fa", fasta);
    for (name, text) in [("snp", variants), ("haplotype", haplotypes.concat()), ("ss", junctions), ("exon", exons)] {
        scratch.write(name, format!("# a comment\n{text}"));
    }
    let choices: [&[&str]; 6] = [
        &["snp"],
        &["ss"],
        &["ss", "exon"],
        &["snp", "ss"],
        &["snp", "haplotype"],
        &["snp", "haplotype", "ss", "exon"],
    ];
    random.pick(&choices).iter().map(|name| format!("--{name} {} ", scratch.path(name).display())).collect()
}

/// Whether there was an index to compare.
fn compare_case(runner: &Runner, seed: u64) -> bool {
    let random = &mut Random(seed);
    let mut scratch = Scratch::new("cpu");
    scratch.run("rm *; mkdir ours theirs");
    let is_tidy = random.one_in(2);
    let tables = write_case(random, &scratch, is_tidy);
    let flags = format!("{tables}{} --ftabchars {}", flags(random, FLAGS), random.pick(&[1, 2, 4, 6, 8]));
    let threads = random.pick(&[1, 1, 2]);
    // On tidy tables `build` has the real bytes too.
    let quirks = if is_tidy { String::new() } else { format!("--as-real-builder --builder-threads {threads}") };
    let [reference, prefix] = ["ref.fa", "ours/i"].map(|name| scratch.path(name).display().to_string());
    let line = format!("build --format hisat2 {quirks} {flags} -p {prefix} {reference}");
    let built = runner.run(&line);
    // These are refused by design: the real builder would run for long, read past its text, or lose a whole table.
    let refusals = ["exponentially", "past the last base", "is left for the graph", "no haplotype names", "is empty"];
    let refusals = &refusals[..if is_tidy { 5 } else { 2 }];
    if built.as_ref().is_err_and(|error| refusals.iter().any(|words| error.contains(words))) {
        return false;
    }
    let real =
        scratch.attempt(&format!("ulimit -c 0 -v 4000000; hisat2-build -q -p {threads} {flags} ref.fa theirs/i"));
    match built {
        Err(error) if real.code == Some(0) => panic!("seed {seed}: {line}: {error}; see {:?}", scratch.keep()),
        _ if real.code != Some(0) => return false,
        _ => {}
    }
    let differences = scratch.attempt("diff -rq -x '*.bwtsw' ours theirs").output;
    assert!(
        differences.is_empty(),
        "seed {seed}: {line}: {}; see {:?}",
        String::from_utf8_lossy(&differences),
        scratch.keep()
    );
    true
}

fn random_graphs_have_the_real_builders_bytes(device: &'static str) {
    let runner = Runner::new(device);
    let cases = seeds(20);
    let compared = cases.clone().filter(|&seed| compare_case(&runner, seed)).count();
    eprintln!("{compared} of {} cases were compared", cases.clone().count());
    assert!(compared * 10 >= cases.count() * 7);
}
on_both_devices!(random_graphs_have_the_real_builders_bytes, cpu: "needs hisat2-build", gpu: "needs a GPU, hisat2-build");

/// A contig of 70,000 random bases as ref.fa, and in the file snp a variant at every `spacing`-th.
fn with_variants(device: &'static str, spacing: usize) -> (Scratch, String) {
    let (scratch, bases) = (Scratch::new(device), random_bases(1, 70_000));
    scratch.write("ref.fa", format!(">one\n{bases}\n"));
    let line = |at: usize| format!("v{at}\tsingle\tone\t{at}\t{}\n", if &bases[at..=at] == "A" { 'C' } else { 'A' });
    scratch.write("snp", (50..70_000).step_by(spacing).map(line).collect::<String>());
    (scratch, bases)
}

const BUILD: &str = "bwtsw-gpu build --format hisat2 --ftabchars 6";
const LINK: &str = "ln -sf $(command -v bwtsw-gpu) hisat2-build; BWTSW_HISAT2_BUILD=/bin/false ./hisat2-build -t 6";

fn same_indexes(scratch: &Scratch, one: &str, other: &str) {
    scratch.run(&format!("for part in 1 2 3 4 5 6 7 8; do cmp {one}.$part.ht2 {other}.$part.ht2; done"));
}

#[test]
#[ignore = "needs hisat2-build"]
fn windows_that_explode_are_thinned_as_by_the_real_builder() {
    // The first window has a few rows more than the limit at one spacing, and a few less at the next.
    for spacing in [12, 86, 87, 88, 89] {
        let (scratch, _) = with_variants("cpu", spacing);
        let real = scratch.attempt("hisat2-build -q -t 6 --snp snp ref.fa theirs").log;
        let ours = scratch.attempt(&format!("{BUILD} --snp snp -p ours ref.fa")).log;
        same_indexes(&scratch, "ours", "theirs");
        assert_eq!(real.contains("exploded"), ours.contains("1 local graphs were too large"), "{ours}");
        assert!(spacing > 12 || real.contains("exploded"));
    }
}

#[test]
#[ignore = "needs hisat2-build"]
fn build_keeps_the_variants_of_an_unsorted_file_and_the_link_loses_them_with_a_warning() {
    let (scratch, bases) = with_variants("cpu", 500);
    // The gap makes two pieces of the real builder's.
    scratch.write("ref.fa", format!(">one\n{}N{}\n", &bases[..40_000], &bases[40_001..]));
    scratch.run("tac snp >unsorted");
    scratch.run(&format!("{BUILD} --snp snp -p sorted ref.fa; {BUILD} --snp unsorted -p ours ref.fa"));
    same_indexes(&scratch, "ours", "sorted");
    let log = scratch
        .attempt(&format!("{LINK} --snp unsorted ref.fa linked; hisat2-build -q -t 6 --snp unsorted ref.fa theirs"))
        .log;
    assert!(log.contains("warning: the variants are not in the reference's order"), "{log}");
    same_indexes(&scratch, "linked", "theirs");
    assert!(scratch.read("linked.2.ht2").len() < scratch.read("ours.2.ht2").len());
}

/// Two transcripts that share exons, with a step too short for an intron and an exon of one base.
const EXONS: [(&str, &[[usize; 2]]); 2] = [
    ("t1", &[[1001, 1100], [2001, 2100], [2104, 2200], [9001, 9100]]),
    ("t2", &[[951, 1100], [5000, 5000], [9001, 9300]]),
];

fn write_annotations(scratch: &Scratch) {
    let (mut gtf, mut gff) = (String::new(), String::from("##gff-version 3\n"));
    for (transcript, exons) in EXONS {
        writeln!(gff, "one\ts\tmRNA\t951\t9300\t.\t-\t.\tID={transcript};Parent=g").unwrap();
        for [start, end] in exons.iter().rev() {
            let fields = format!("one\ts\texon\t{start}\t{end}\t.\t-\t.");
            writeln!(gtf, "{fields}\tgene_id \"g\"; transcript_id \"{transcript}\";").unwrap();
            writeln!(gff, "{fields}\tParent={transcript}").unwrap();
        }
    }
    scratch.write("genes.gtf", gtf);
    scratch.write("genes.gff3", gff);
}

#[test]
#[ignore = "needs hisat2-build, hisat2, hisat2_extract_splice_sites.py, hisat2_extract_exons.py"]
fn an_annotation_gives_the_index_of_the_extraction_scripts_and_spliced_reads_map() {
    let (scratch, bases) = with_variants("cpu", 500);
    write_annotations(&scratch);
    scratch.run(&format!(
        "hisat2_extract_splice_sites.py genes.gtf >ss; hisat2_extract_exons.py genes.gtf >exon; gzip genes.gtf
        hisat2-build -q -t 6 --ss ss --exon exon ref.fa theirs; {LINK} --ss ss --exon exon ref.fa linked
        {BUILD} --gtf genes.gtf.gz -p gtf ref.fa; {BUILD} --gtf genes.gff3 -p gff ref.fa"
    ));
    ["linked", "gtf", "gff"].iter().for_each(|ours| same_indexes(&scratch, ours, "theirs"));
    // So short an anchor is found only through the graph's junction.
    scratch.write("read.fa", format!(">r\n{}{}\n", &bases[1010..1100], &bases[9000..9004]));
    assert_eq!(scratch.text("hisat2 -f -x gtf -U read.fa --no-head | cut -f 4,6"), "1011\t90M7900N4M\n");
}

fn one_annotation_serves_both_formats_and_a_changed_table_builds_again(device: &'static str) {
    let (scratch, _) = with_variants(device, 500);
    write_annotations(&scratch);
    let build =
        "bwtsw-gpu build --format hisat2,star --ftabchars 6 --gtf genes.gtf --snp snp --report report.json ref.fa";
    let counts = || {
        scratch.run(&format!("{build}; bwtsw-gpu verify ref.fa"));
        let report = scratch.report("report.json");
        ["up_to_date", "variants", "junctions", "exons"].map(|name| report["counts"][name].as_u64().unwrap_or(0))
    };
    assert_eq!(counts(), [0, 140, 3, 3]);
    scratch.run(&format!("{BUILD} --device cpu --gtf genes.gtf --snp snp -p cpu ref.fa"));
    same_indexes(&scratch, "ref.fa", "cpu");
    assert_eq!(scratch.text("wc -l <ref.fa.star/sjdbList.out.tab"), "5\n");
    assert_eq!(counts(), [1, 0, 0, 0]);
    scratch.run("sed -i 1d snp");
    assert_eq!(counts(), [0, 139, 3, 3]);
    scratch.run("truncate -s -1 ref.fa.5.ht2");
    scratch.refuses("bwtsw-gpu verify ref.fa", &["ref.fa.5.ht2"]);
}
on_both_devices!(one_annotation_serves_both_formats_and_a_changed_table_builds_again);

#[test]
fn tables_that_would_be_lost_or_misread_are_refused_by_their_line() {
    let (scratch, _) = with_variants("cpu", 500);
    for (flag, text, words) in [
        ("--snp", "v\tsingle\tone\t5\tA\nw\tdouble\tone\t9\tAC", &["line 2", "double"][..]),
        ("--snp", "v\tsingle\tone\t5", &["line 1", "5 fields"]),
        ("--snp", "v\tsingle\tone\t-5\tA", &["line 1", "-5"]),
        ("--snp", "v\tdeletion\tone\t69999\t2", &["line 1", "past the 70000 bases"]),
        ("--snp", "v\tsingle\tchrone\t5\tA", &["line 1", "chrone", "same names"]),
        ("--snp", "v\tsingle\tone\t5\tN", &["no variant and no junction"]),
        ("--ss", "two\t100\t200\t+", &["line 1", "two", "same names"]),
        ("--ss", "one,100,200,+", &["line 1", "tabs"]),
        ("--ss", "# nothing", &["is empty"]),
        ("--snp", "", &["is empty"]),
        ("--exon", "one\t100\t200\t+", &["exons alone"]),
        ("--snp snp --haplotype", "h\tone\t50\t60\tv50,v550", &["line 1", "outside its span"]),
        ("--snp snp --haplotype", "h\tone\t50\t60\tw50", &["no haplotype names"]),
    ] {
        scratch.write("table", text);
        scratch.refuses(&format!("{BUILD} {flag} table -p new ref.fa"), words);
        assert_eq!(scratch.text("ls -A | grep -c new || true"), "0\n", "{text}");
    }
    scratch.refuses("bwtsw-gpu build --format bowtie2 --snp snp ref.fa", &["--snp is for --format hisat2"]);
    scratch.refuses(&format!("{BUILD} --snp snp --report snp ref.fa"), &["snp"]);
}

#[test]
fn paths_that_grow_exponentially_are_refused_within_the_budget_by_their_place() {
    let scratch = Scratch::new("cpu");
    let repeat = random_bases(1, 600);
    let [before, between] = [2, 3].map(|seed| random_bases(seed, 1000));
    scratch.write("ref.fa", format!(">one\n{before}{repeat}\n>two\n{between}{repeat}\n"));
    let line = |(contig, at): (&str, usize)| {
        format!("v\tsingle\t{contig}\t{}\t{}\n", 1000 + at, if &repeat[at..=at] == "A" { 'C' } else { 'A' })
    };
    let places = ["one", "two"].into_iter().flat_map(|contig| (10..600).step_by(15).map(move |at| (contig, at)));
    scratch.write("snp", places.map(line).collect::<String>());
    scratch.refuses(
        &format!("{BUILD} -t 2 --host-memory 500MiB --snp snp ref.fa"),
        &["exponentially", "\"one\"", "\"two\"", "1311"],
    );
}
