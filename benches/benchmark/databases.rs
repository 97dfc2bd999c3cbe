//! The suites that build the classifiers' databases.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Measurement, check_digests, shell, table};
use crate::index::{COLUMNS, print, print_peer};
use crate::strains::{Strain, write_records, write_taxonomy};

const TAXONOMY: &str = "--conversion-table db/seqid2taxid.map --taxonomy-tree db/nodes.dmp --name-table db/names.dmp";
/// As kaiju-makedb passes them.
const KAIJU_FLAGS: &str = "-e 3 -a ACDEFGHIKLMNPQRSTVWY";

/// Builds on both devices, and checks the `files` each time. A run on the GPU is so short that it is made three times.
fn on_both_devices(bench: &Bench, arguments: &str, files: &[&str]) -> Result<()> {
    for (name, device) in [("`build`", ""); 3].into_iter().chain([("`build --device cpu`", "--device cpu")]) {
        shell(&format!("rm -f {}; sync", files.join(" ")))?;
        print(name, &bench.run(&format!("build --force {arguments} {device}"))?);
        check_digests(files)?;
    }
    Ok(())
}

pub fn centrifuger_beside_its_builder(bench: &Bench) -> Result<()> {
    let threads = rayon::current_num_threads();
    write_taxonomy(50, Path::new("db"))?;
    write_records(50, Strain::genome, "db/genomes.fna")?;
    check_digests(&["db/genomes.fna"])?;
    table("Centrifuger's index of 50 synthetic genomes, 0.2 Gbp", COLUMNS);
    let files = ["db/centrifuger.1.cfr", "db/centrifuger.2.cfr", "db/centrifuger.3.cfr"];
    on_both_devices(bench, &format!("--format centrifuger -p db/centrifuger {TAXONOMY} db/genomes.fna"), &files)?;
    let line = format!("centrifuger-build -t {threads} -r db/genomes.fna {TAXONOMY} -o db/peer");
    print_peer(&format!("`centrifuger-build -t {threads}`"), bench.peer(&line)?);
    Ok(fs::remove_dir_all("db")?)
}

pub fn kaiju_beside_its_builder(bench: &Bench) -> Result<()> {
    let threads = rayon::current_num_threads();
    fs::create_dir_all("db")?;
    write_records(500, Strain::proteins, "db/proteins.faa")?;
    check_digests(&["db/proteins.faa"])?;
    table("Kaiju's index of the proteins of 500 synthetic genomes, 0.5 G residues", COLUMNS);
    on_both_devices(bench, &format!("--format kaiju -p db/kaiju {KAIJU_FLAGS} db/proteins.faa"), &["db/kaiju.fmi"])?;
    let line = format!("kaiju-mkbwt -n {threads} {KAIJU_FLAGS} -o db/peer db/proteins.faa; kaiju-mkfmi db/peer");
    print_peer(&format!("`kaiju-mkbwt -n {threads}` and `kaiju-mkfmi`"), bench.peer(&line)?);
    Ok(fs::remove_dir_all("db")?)
}

/// Builds the index db/large from a pipe, while the same cores make its input.
fn build_piped(bench: &Bench, genomes: u64, records: fn(&Strain) -> Vec<u8>, arguments: &str) -> Result<Measurement> {
    shell("rm -f db/large.* db/pipe; mkfifo db/pipe")?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_records(genomes, records, "db/pipe"));
        let run = bench.run(&format!("build -p db/large {arguments} - <db/pipe"))?;
        writer.join().expect("the writer panicked").map(|()| run)
    })
}

/// Has a classifier, if it is there, assign stretches of the last strains. Its `line` reads db/reads.fa, and prints the
/// name of a read and a taxon on each line.
fn check_species(bench: &Bench, genomes: u64, records: fn(&Strain) -> Vec<u8>, line: &str) -> Result<()> {
    let reads_of = |number: u64| {
        let text = String::from_utf8(records(&Strain::new(number))).expect("it is ASCII");
        let lines = text.lines().filter(|line| line.len() >= 80 && !line.starts_with('>') && !line.contains("NN"));
        lines.step_by(100).take(20).map(|line| format!(">{number}\n{}\n", &line[..80])).collect::<String>()
    };
    fs::write("db/reads.fa", (genomes - 50..genomes).map(reads_of).collect::<String>())?;
    if bench.peer(&format!("{line} >db/assigned"))?.is_none() {
        return Ok(());
    }
    // A strain of the species is right too, and a stretch that the genus shares cannot tell the species.
    let [mut species, mut genus, mut wrong] = [0; 3];
    for row in fs::read_to_string("db/assigned")?.lines() {
        let numbers: Vec<u64> = row.split('\t').map(str::parse).collect::<Result<_, _>>()?;
        let [own_genus, own_species, _] = Strain::new(numbers[0]).lineage();
        let assigned = numbers[1].checked_sub(2_000_000).map_or(numbers[1], |strain| Strain::new(strain).lineage()[1]);
        species += usize::from(assigned == own_species);
        genus += usize::from(assigned == own_genus);
        wrong += usize::from(assigned != own_species && assigned != own_genus);
    }
    println!(
        "\nOf reads from the last 50 genomes, {species} get their species, {genus} their genus, and {wrong} neither."
    );
    ensure!(species > 10 * (genus + wrong), "too few reads get their species");
    Ok(())
}

const CENTRIFUGER_TITLE: &str = "Centrifuger's index of synthetic genomes from a pipe, with `--host-memory 48GiB`";

fn centrifuger_from_a_pipe(bench: &Bench, genomes: u64, flags: &str) -> Result<Measurement> {
    build_piped(bench, genomes, Strain::genome, &format!("--format centrifuger {TAXONOMY} --host-memory 48GiB {flags}"))
}

pub fn centrifuger_in_parts(bench: &Bench) -> Result<()> {
    table(CENTRIFUGER_TITLE, COLUMNS);
    write_taxonomy(10_000, Path::new("db"))?;
    for (name, budget) in [("10,000 genomes", ""), ("the same with `--gpu-memory 8GiB`", "--gpu-memory 8GiB")] {
        print(name, &centrifuger_from_a_pipe(bench, 10_000, budget)?);
        shell("cksum db/large.[123].cfr >db/new.sum; [ -e db/old.sum ] || cp db/new.sum db/old.sum; cmp db/*.sum")?;
    }
    Ok(fs::remove_dir_all("db")?)
}

pub fn large_centrifuger(bench: &Bench) -> Result<()> {
    let threads = rayon::current_num_threads();
    table(CENTRIFUGER_TITLE, COLUMNS);
    write_taxonomy(25_000, Path::new("db"))?;
    print("25,000 genomes, 100 Gbp", &centrifuger_from_a_pipe(bench, 25_000, "")?);
    let line = format!("centrifuger -t {threads} -x db/large -u db/reads.fa | tail -n +2 | cut -f 1,3");
    check_species(bench, 25_000, Strain::genome, &line)?;
    Ok(fs::remove_dir_all("db")?)
}

pub fn large_kaiju(bench: &Bench) -> Result<()> {
    let threads = rayon::current_num_threads();
    table("Kaiju's index of the proteins of 20,000 synthetic genomes from a pipe, with `--host-memory 32GiB`", COLUMNS);
    write_taxonomy(20_000, Path::new("db"))?;
    let kaiju = format!("--format kaiju {KAIJU_FLAGS} --host-memory 32GiB");
    print("20 G residues", &build_piped(bench, 20_000, Strain::proteins, &kaiju)?);
    let line = format!("kaiju -z {threads} -p -a mem -t db/nodes.dmp -f db/large.fmi -i db/reads.fa | cut -f 2,3");
    let size = fs::metadata("db/large.fmi")?.len();
    check_species(bench, 20_000, Strain::proteins, &line)?;
    shell("rm db/large.fmi; sync")?;
    print_peer(
        "`dd` of its size",
        Some(shell(&format!("dd if=/dev/zero of=db/large.fmi bs=16M count={} conv=fsync", size >> 24))?),
    );
    Ok(fs::remove_dir_all("db")?)
}
