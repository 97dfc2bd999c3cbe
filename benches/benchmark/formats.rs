//! The suites that build the other aligners' indexes.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Measurement, check_digests, row, shell, table};
use crate::inputs;
use crate::workload::{self, Rng};

struct Case {
    name: &'static str,
    /// These build from ref.fa and genes.gtf into the folder out.
    ours: &'static str,
    theirs: &'static str,
    /// Aligns ends.fa to that index, and writes SAM.
    aligner: &'static str,
}

const CASES: &[Case] = &[
    Case {
        name: "bowtie2",
        ours: "bowtie2 -p out/ref",
        theirs: "bowtie2-build --threads 16 ref.fa out/ref",
        aligner: "bowtie2 --mm -f -x out/ref -U ends.fa",
    },
    Case { name: "bowtie", ours: "bowtie -p out/ref", theirs: "bowtie-build --threads 16 ref.fa out/ref", aligner: "" },
    Case { name: "hisat2", ours: "hisat2 -p out/ref", theirs: "hisat2-build -p 16 ref.fa out/ref", aligner: "" },
    Case {
        name: "star",
        ours: "star -p out --genomeSAindexNbases 14",
        theirs: "STAR --runMode genomeGenerate --runThreadN 16 --genomeDir out --genomeFastaFiles ref.fa",
        aligner: "",
    },
    Case {
        name: "star-gtf",
        ours: "star -p out --genomeSAindexNbases 14 --sjdbGTFfile genes.gtf",
        theirs: "STAR --runMode genomeGenerate --runThreadN 16 --genomeDir out --genomeFastaFiles ref.fa --sjdbGTFfile genes.gtf",
        aligner: "STAR --genomeDir out --readFilesIn ends.fa --outStd SAM --outFileNamePrefix aligned/",
    },
    Case {
        name: "bismark",
        ours: "bismark -p out",
        theirs: "bismark_genome_preparation --parallel 8 out",
        aligner: "",
    },
    Case { name: "bwa-meth", ours: "bwa-meth -p out/ref.fa", theirs: "bwameth.py index out/ref.fa", aligner: "" },
    Case { name: "bwa-mem2", ours: "bwa-mem2 -p out/ref", theirs: "", aligner: "" },
    Case { name: "minibwa", ours: "minibwa -p out/ref", theirs: "", aligner: "" },
];

fn cases(bench: &Bench) -> impl Iterator<Item = &'static Case> {
    CASES.iter().filter(|case| bench.formats.is_empty() || bench.formats.iter().any(|name| name == case.name))
}

impl Case {
    fn build(&self, bench: &Bench, flags: &str) -> Result<Measurement> {
        shell("rm -rf out; mkdir out; sync")?;
        bench.run(&format!("build {flags} --format {} ref.fa", self.ours))
    }

    fn verify(&self, bench: &Bench) -> Result<()> {
        bench.run(&format!("verify {}", self.ours.split(' ').nth(2).unwrap_or_default())).map(drop)
    }

    fn check(&self, genome: &str) -> Result<()> {
        check_index(&format!("{genome}-{}", self.name))
    }
}

/// Checks the digest of the digests of the files in the folder out, of which STAR's command line is no part.
pub fn check_index(name: &str) -> Result<()> {
    let sums = format!("{name}.sha256");
    shell(&format!(
        "cd out; [ ! -e genomeParameters.txt ] || sed -i 1d genomeParameters.txt
        find . -type f ! -name '*.bwtsw' ! -name Log.out | xargs -P16 -n1 sha256sum | LC_ALL=C sort -k2 >../{sums}"
    ))?;
    check_digests(&[sums])
}

/// Removes the folder out, and gives the bytes that it held.
fn remove_index() -> Result<f64> {
    shell("du -sb out | cut -f 1 >size; rm -r out; sync")?;
    Ok(fs::read_to_string("size")?.trim().parse()?)
}

/// The disk's speed limits the larger formats.
fn print_disk_speed() -> Result<()> {
    let seconds = shell("dd if=/dev/zero of=zeros bs=16MB count=250 conv=fdatasync")?;
    row(&["`dd`", &format!("{seconds:.2} s"), "4.0 GB"]);
    shell("rm zeros; sync").map(drop)
}

/// Runs `work` in `folder`.
pub fn inside(folder: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    std::env::set_current_dir(folder)?;
    let outcome = work();
    outcome.and(Ok(std::env::set_current_dir("..")?))
}

/// Reads from the end of the last chromosome must be placed where they came from, if anywhere with confidence.
fn check_aligner(bench: &Bench, case: &Case) -> Result<()> {
    shell(
        r#"start=$(grep -b '^>chr24' ref.fa | cut -d : -f 1); tail -c +$((start + 1)) ref.fa |
        awk 'NR > 1 && length == 60 && !/[^ACGT]/ { print ">" (NR - 2) * 60 + 1 "\n" $0 }' | tail -n 2000 >ends.fa"#,
    )?;
    if bench.peer(&format!("{} >ends.sam", case.aligner))?.is_some() {
        let sam = fs::read_to_string("ends.sam")?;
        let records =
            sam.lines().filter(|line| !line.starts_with('@')).map(|line| line.split('\t').collect::<Vec<_>>());
        let confident: Vec<_> =
            records.filter(|fields| fields[4].parse::<u8>().is_ok_and(|quality| quality >= 30)).collect();
        let is_right = confident.iter().all(|fields| fields[2] == "chr24" && fields[3] == fields[0]);
        ensure!(is_right && confident.len() > 500, "{}: reads from the end of the genome are misplaced", case.name);
        row(&[&format!("its aligner placed {} of 1,000 reads with confidence, all rightly", confident.len())]);
    }
    Ok(())
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::annotated_genome(inputs::HUMAN_BASES)?;
    table(
        "Other formats of the synthetic 3.1 Gbp genome",
        &["format", "time", "size", "host peak", "GPU peak", "seconds by stage"],
    );
    for case in cases(bench).filter(|case| case.name != "star") {
        let run = case.build(bench, "")?;
        case.verify(bench)?;
        if !case.aligner.is_empty() {
            check_aligner(bench, case)?;
        }
        let bytes = remove_index()?;
        let [host, gpu] = run.peaks();
        row(&[case.name, &run.time(), &format!("{:.1} GB", bytes / 1e9), &host, &gpu, &run.stages()]);
    }
    print_disk_speed()
}

pub fn digests(bench: &Bench) -> Result<()> {
    fs::create_dir_all("500")?;
    inside("500", || {
        inputs::annotated_genome(500_000_000)?;
        table("A synthetic 500 Mbp genome, with the real builders' bytes", &["format", "time"]);
        for case in cases(bench).filter(|case| !case.theirs.is_empty()) {
            let run = case.build(bench, "")?;
            case.check("500")?;
            row(&[case.name, &run.time()]);
        }
        Ok(())
    })?;
    Ok(fs::remove_dir_all("500")?)
}

/// bwa's own index of the chromosome, whose files must be bwa's if that is there.
fn beside_bwa_index(bench: &Bench) -> Result<()> {
    let (run, on_cpu) = (bench.run("index -p ours ref.fa")?, bench.run("index --device cpu -t 16 -p cpu ref.fa")?);
    print_beside_builder("bwa", &run, &on_cpu, bench.peer("bwa index -p theirs ref.fa")?);
    shell("for file in {cpu,theirs}.{bwt,sa,pac,ann,amb}; do [ ! -e $file ] || cmp $file ours.${file#*.}; done")
        .map(drop)
}

pub fn print_beside_builder(name: &str, run: &Measurement, on_cpu: &Measurement, theirs: Option<f64>) {
    let cells = |seconds| [format!("{seconds:.1} s"), format!("{:.0}", seconds / run.seconds)];
    let [theirs, ratio] = theirs.map(cells).unwrap_or_default();
    row(&[name, &run.time(), &on_cpu.time(), &theirs, &ratio, &run.stages()]);
}

pub fn chromosome(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    inside("chr20", || {
        workload::write_annotation(Rng(4), &[("20".into(), 63_025_520)], Path::new("."))?;
        table(
            "Human chromosome 20, with the real builders' bytes",
            &["format", "time", "`--device cpu`", "real builder", "ratio", "seconds by stage"],
        );
        beside_bwa_index(bench)?;
        for case in cases(bench).filter(|case| !case.theirs.is_empty()) {
            let run = case.build(bench, "")?;
            case.check("chr20")?;
            let on_cpu = case.build(bench, "--device cpu -t 16")?;
            case.check("chr20")?;
            shell("rm -r out; mkdir out; ln -s ../ref.fa out")?;
            print_beside_builder(case.name, &run, &on_cpu, bench.peer(case.theirs)?);
        }
        shell("rm -rf out").map(drop)
    })
}
