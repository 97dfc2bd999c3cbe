//! Random references, annotations and flags, against the other aligners' builders on the PATH.
//!
//! Bismark and bwa-meth only convert a genome and call another builder. Where they are not installed, `sed` and `awk`
//! convert it. BWTSW_TEST_CASES sets the number of cases and BWTSW_TEST_SEED the first seed.

use std::fmt::Write;

use bwtsw_gpu::testing::*;

use crate::common::{Scratch, on_both_devices};

struct Contig {
    name: String,
    letters: Vec<u8>,
}

fn contig(random: &mut Random, number: usize, longest: usize) -> Contig {
    let length = if random.one_in(12) && number != 1 { 0 } else { 1 + random.below(longest) };
    let mut letters = letters(&repeat_rich(random, length)).into_bytes();
    for _ in 0..random.below(6).min(length) {
        let most = random.pick(&[1, 3, 40, length / 2 + 1, length * 2]);
        let run = 1 + random.below(most);
        let anywhere = random.below(length);
        let start = random.pick(&[0, length.saturating_sub(run), anywhere, anywhere]);
        let letter = random.pick(b"NNNNNNnnRYkxU-.*aaa");
        // The first contig keeps some bases.
        for own in letters.iter_mut().skip(start).take(if number == 0 { run.min(length / 8) } else { run }) {
            *own = if letter == b'a' { own.to_ascii_lowercase() } else { letter };
        }
    }
    Contig { name: format!("c{number}"), letters }
}

fn genome(random: &mut Random) -> Vec<Contig> {
    let (most, longest) = random.pick(&[(1, 9000), (4, 4000), (4, 4000), (12, 900), (300, 60), (3, 150_000)]);
    let mut contigs: Vec<_> = (1..=random.below(most)).map(|number| contig(random, number, longest)).collect();
    let first =
        std::iter::repeat_with(|| contig(random, 0, longest.max(600))).find(|contig| contig.letters.len() >= 200);
    contigs.insert(random.below(contigs.len() + 1), first.unwrap());
    contigs
}

fn fasta(random: &mut Random, contigs: &[Contig]) -> Vec<u8> {
    let ending = random.pick(&["\n", "\n", "\n", "\r\n"]);
    let usual = random.pick(&[7, 60, 100, 1 << 20]);
    let mut text = Vec::new();
    for Contig { name, letters } in contigs {
        text.extend(format!(">{name}{}{ending}", random.pick(&["", " a comment", "\tx=1 "])).bytes());
        let mut rest = &letters[..];
        while !rest.is_empty() {
            let width = if random.one_in(50) { random.below(90) } else { usual };
            text.extend(rest.split_off(..width.min(rest.len())).unwrap().iter().chain(ending.as_bytes()));
        }
        text.extend(if random.one_in(20) { ending } else { "" }.bytes());
    }
    text
}

/// A GTF file and a table of introns, which share splice sites, and some of which have motifs.
fn annotation(random: &mut Random, contigs: &mut [Contig], gff: bool) -> [String; 2] {
    let mut lines = Vec::new();
    let mut table = String::new();
    for Contig { name, letters } in contigs.iter_mut().filter(|contig| contig.letters.len() >= 50).take(8) {
        let mut sites: Vec<usize> = (0..12).map(|_| 3 + random.below(letters.len() - 5)).collect();
        sites.extend([1, letters.len(), letters.len() + 2, sites[0] + 1, sites[1] + 1]);
        for _ in 0..1 + random.below(8) {
            let mut edges: Vec<usize> = (0..2 + 2 * random.below(4)).map(|_| random.pick(&sites)).collect();
            edges.sort_unstable();
            let strand = random.pick(&["+", "+", "-", "-", "."]);
            let [gene, transcript] = [6, 60].map(|most| random.below(most));
            for intron in edges[1..]
                .chunks_exact(2)
                .filter(|ends| ends[0] + 5 < ends[1] && ends[1] <= letters.len())
                .collect::<Vec<_>>()
            {
                let motif = random.pick(&[b"GTAG", b"GTAG", b"CTAC", b"GCAG", b"CTGC", b"ATAC", b"GTAT"]);
                if random.one_in(2) {
                    letters[intron[0]..][..2].copy_from_slice(&motif[..2]);
                    letters[intron[1] - 3..][..2].copy_from_slice(&motif[2..]);
                }
                let shift = random.below(2);
                for _ in 0..random.below(3) {
                    let strand = random.pick(&["+", "-", ".", "1", "2", "0"]);
                    writeln!(table, "{name}\t{}\t{}\t{strand}\t1", intron[0] + 1 + shift, intron[1] - 1 + shift)
                        .unwrap();
                }
            }
            for exon in edges.chunks(2) {
                let values = [
                    ("gene_id", format!("g{gene}")),
                    ("transcript_id", format!("{name}.t{transcript}")),
                    ("gene_name", format!("name{} more", random.below(9))),
                    ("gene_type", "coding".into()),
                    ("gene_biotype", "lnc".into()),
                ];
                let spell = |(tag, value): &(&str, String)| {
                    if gff { format!("{tag}={value};") } else { format!("{tag} \"{value}\"; ") }
                };
                let attributes: String = values.iter().filter(|_| !random.one_in(8)).map(spell).collect();
                let feature = random.pick(&["exon", "exon", "exon", "exon", "exon", "CDS"]);
                let contig = if random.one_in(30) { "unplaced" } else { name.as_str() };
                lines.push(format!("{contig}\tx\t{feature}\t{}\t{}\t.\t{strand}\t.\t{attributes}\n", exon[0], exon[1]));
            }
        }
        lines
            .extend(["exon", "CDS"].map(|feature| format!("{name}\tx\t{feature}\t1\t9\t.\t+\t.\tgene_id \"only\";\n")));
    }
    for _ in 0..random.below(2) * lines.len() {
        let [left, right] = [(); 2].map(|()| random.below(lines.len()));
        lines.swap(left, right);
    }
    [format!("#!genome-build test\n{}", lines.concat()), table]
}

const BOWTIE: &[(&str, &[&str])] = &[("--offrate", &["0", "1", "3", "7"]), ("--large-index", &[""])];
const HISAT2: &[(&str, &[&str])] = &[("--localoffrate", &["0", "2", "5"]), ("--localftabchars", &["1", "4", "7"])];
const STAR: &[(&str, &[&str])] =
    &[("--genomeSAsparseD", &["2", "3", "16"]), ("--limitSjdbInsertNsj", &["5000", "90000000"])];
const GTF: &[(&str, &[&str])] = &[
    ("--sjdbGTFfeatureExon", &["CDS"]),
    ("--sjdbGTFtagExonParentTranscript", &["gene_name"]),
    ("--sjdbGTFtagExonParentGene", &["transcript_id"]),
    ("--sjdbGTFtagExonParentGeneName", &["gene_type", "none gene_id"]),
    ("--sjdbGTFtagExonParentGeneType", &["gene_biotype gene_type"]),
];

const BISMARK_STAND_IN: &str = r"for half in CT GA; do
    folder=theirs/Bisulfite_Genome/${half}_conversion; converted=$folder/genome_mfa.${half}_conversion.fa; mkdir -p $folder
    sed -E '/^>/{s/[[:space:]].*//; s/$/_'$half'_converted/; b}; s/.*/\U&/; s/[^ACGT\r]/N/g; y/'${half:0:1}/${half:1}/ *.fa >$converted
    $builder $large $converted $folder/BS_$half; done";
const BWA_METH_STAND_IN: &str = r#"awk 'function put(half, from, to,  text, at) {
        print ">" half title; text = toupper(bases); gsub(from, to, text)
        for (at = 1; at <= length(text); at += 100) print substr(text, at, 100) }
    function end() { put("r", "G", "A"); put("f", "C", "T"); bases = "" }
    { sub(/[ \r]+$/, "") }
    /^>/ { if (NR > 1) end(); title = substr($0, 2); next }
    { bases = bases $0 } END { end() }' *.fa >theirs/i.bwameth.c2t; bwa index theirs/i.bwameth.c2t"#;

fn is_on_path(tool: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|folder| folder.join(tool).is_file())
}

/// The flags of `build`, and the script that builds the same in the folder `theirs`.
fn commands(
    random: &mut Random,
    format: &str,
    scratch: &Scratch,
    contigs: &mut [Contig],
    files: &[String],
) -> (String, String) {
    let path = |name: &str| scratch.path(name).display().to_string();
    match format {
        "star" => {
            let gff = random.one_in(4);
            let [gtf, table] = annotation(random, contigs, gff);
            let mut flags = flags(random, STAR) + &format!("--genomeSAindexNbases {} ", 1 + random.below(7));
            write!(flags, "--genomeChrBinNbits {} ", random.pick(&[3, 6, 10, 12])).unwrap();
            let has_gtf = !random.one_in(3);
            let has_table = random.one_in(3);
            if has_gtf {
                write!(flags, "--sjdbGTFfile {} {}", path("genes.gtf"), bwtsw_gpu::testing::flags(random, GTF))
                    .unwrap();
            }
            if has_table {
                write!(flags, "--sjdbFileChrStartEnd {} ", path("introns.tab")).unwrap();
            }
            if has_gtf || has_table {
                write!(flags, "--sjdbOverhang {} ", random.pick(&[1, 9, 30, 30, 100])).unwrap();
            }
            scratch.write("genes.gtf", gtf);
            scratch.write("introns.tab", table);
            let script = format!(
                "STAR --runMode genomeGenerate --genomeDir theirs {flags} --genomeFastaFiles {}",
                files.join(" ")
            );
            (format!("{flags} -p {}", path("ours")), script)
        }
        "bismark" => {
            let large = random.pick(&["", "", "--large-index"]);
            let (ours, theirs, builder) =
                random.pick(&[("", "", "bowtie2-build"), ("--bismark-hisat2", "--hisat2", "hisat2-build")]);
            let script = match is_on_path("bismark_genome_preparation") {
                true => format!("bismark_genome_preparation {large} {theirs} .; mv Bisulfite_Genome theirs"),
                false => format!("builder={builder} large={large}; {BISMARK_STAND_IN}"),
            };
            (format!("{large} {ours} -p {}", path("ours")), script)
        }
        "bwa-meth" => {
            let real = "cat *.fa >theirs/i; bwameth.py index theirs/i; rm theirs/i";
            // bwameth.py gives an empty contig the next one's bases, which is not copied.
            let is_comparable = is_on_path("bwameth.py") && contigs.iter().all(|contig| !contig.letters.is_empty());
            (format!("-p {}", path("ours/i")), if is_comparable { real } else { BWA_METH_STAND_IN }.into())
        }
        _ => {
            let local = if format == "hisat2" { flags(random, HISAT2) } else { String::new() };
            let flags =
                format!("{}{local} --ftabchars {}", flags(random, BOWTIE), random.pick(&[1, 2, 4, 6, 8, 8, 10, 11]));
            (
                format!("{flags} -p {}", path("ours/i")),
                format!("{format}-build -q {flags} {} theirs/i", files.join(",")),
            )
        }
    }
}

/// Whether a junction has the first or the last row, or the first of theirs is cut short after a run of A. STAR's
/// SAindex can then lack strings that the index has, or have one that it lacks.
fn confuses_star(scratch: &Scratch) -> bool {
    let [genome, rows] = ["theirs/Genome", "theirs/SA"].map(|name| scratch.read(name));
    let number = |script: &str| scratch.text(script).trim().parse::<usize>().unwrap();
    let padded = number("tail -n 1 theirs/chrStart.txt");
    let width = 1 + number("sed -n 's/^### GstrandBit //p' theirs/genomeParameters.txt");
    let row = |row: usize| {
        let value = usize::from_le_bytes(rows[row * width / 8..][..8].try_into().unwrap()) >> (row * width % 8);
        let position = value % (1 << (width - 1));
        if value >> (width - 1) & 1 == 0 { (position, 1) } else { (genome.len() - 1 - position, -1) }
    };
    let last = ((rows.len() - 8) * 8).div_ceil(width);
    let is_run_of_a = |(position, step): (usize, isize)| {
        let mut codes = (0..).map(|offset| genome[position.wrapping_add_signed(offset * step)]);
        codes.find(|&code| code != if step == 1 { 0 } else { 3 }).unwrap() > 3
    };
    row(0).0 >= padded
        || row(last).0 >= padded
        || (0..last).map(row).find(|own| own.0 >= padded).is_some_and(is_run_of_a)
}

#[derive(PartialEq)]
enum Verdict {
    Same,
    TheirsFailed,
    SameButForStarsFault,
}

fn case(runner: &Runner, seed: u64) -> Verdict {
    let random = &mut Random(seed);
    let format = ["bowtie2", "star", "bowtie", "hisat2", "star", "bismark", "star", "bwa-meth"][seed as usize % 8];
    let mut scratch = Scratch::new("cpu");
    scratch.run("rm *; mkdir ours theirs");
    let mut contigs = genome(random);
    let cut = if random.one_in(4) { 1 + random.below(contigs.len()) } else { contigs.len() };
    let files: Vec<_> = (0..contigs.len().div_ceil(cut).min(2))
        .map(|file| scratch.path(&format!("{file}.fa")).display().to_string())
        .collect();
    let (flags, script) = commands(random, format, &scratch, &mut contigs, &files);
    files
        .iter()
        .zip([&contigs[..cut], &contigs[cut..]])
        .for_each(|(path, own)| scratch.write(path, fasta(random, own)));
    let line = format!("build --as-real-builder --join --format {format} {flags} {}", files.join(" "));
    runner.run(&line).unwrap_or_else(|error| panic!("seed {seed}: {line}: {error}"));
    if scratch.attempt(&format!("ulimit -c 0; {script}")).code != Some(0) {
        eprintln!("seed {seed}: the builder of {format} failed");
        return Verdict::TheirsFailed;
    }
    let differing = scratch
        .attempt("sed -i 1d */genomeParameters.txt || true; diff -rq -x '*.bwtsw' -x Log.out ours theirs")
        .output;
    match String::from_utf8(differing).unwrap().as_str() {
        "" => Verdict::Same,
        "Files ours/SAindex and theirs/SAindex differ\n" if confuses_star(&scratch) => Verdict::SameButForStarsFault,
        differing => panic!("seed {seed}: {line}\n{script}\nin {}\n{differing}", scratch.keep().display()),
    }
}

fn random_references_give_the_builders_bytes(device: &str) {
    let runner = Runner::new(device);
    let verdicts: Vec<_> = seeds(24).map(|seed| case(&runner, seed)).collect();
    let [same, failed, faulty] = [Verdict::Same, Verdict::TheirsFailed, Verdict::SameButForStarsFault]
        .map(|wanted| verdicts.iter().filter(|verdict| **verdict == wanted).count());
    eprintln!("{same} cases agree, {faulty} but for STAR's fault in SAindex; the real builder failed in {failed}");
    assert!(failed + faulty <= 1 + same / 6, "too few cases were compared");
}

on_both_devices!(random_references_give_the_builders_bytes, cpu: "needs bowtie2-build, bowtie-build, hisat2-build, STAR, bwa", gpu: "needs a GPU, bowtie2-build, bowtie-build, hisat2-build, STAR, bwa");
