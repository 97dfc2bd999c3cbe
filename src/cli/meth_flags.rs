//! The flags of `meth`: those of `mem` with bwa-meth's defaults, and bwa-meth's own.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args};

use super::mem_flags::Mem;
use crate::meth::{BisulfiteStrand, MethAligner, MethOptions};
use crate::records::RecordOptions;
use crate::records::header::ReadGroup;
use crate::run::lanes::Lane;
use crate::seq::input::is_bam_file;
use crate::support::budget::Budget;
use crate::support::monitor::Monitor;
use crate::support::on_one_line;

/// bwameth.py's `-t`, on which the size of bwa's batches depends.
const SCRIPT_THREADS: u32 = 6;

fn read_group(text: &str) -> Result<ReadGroup> {
    ReadGroup::parse_for_mem(&if text.starts_with("@RG") { text.into() } else { format!(r"@RG\tID:{text}\tSM:{text}") })
}

fn with_meth_default(argument: Arg) -> Arg {
    match argument.get_id().as_str() {
        "prefix" => argument.value_name("REF").help("The FASTA file, indexed with `build --format bwa-meth`"),
        "reads" => argument.help("FASTQ, FASTA, BAM or CRAM; - for standard input; or text files with commas between them"),
        "interleaved" => argument.help("Neighbours in READS that have one name are a pair (BAM goes by its flags anyway)"),
        "read_group" => argument
            .value_parser(read_group)
            .help(r"A name, or a header line such as '@RG\tID:lane1\tSM:sample' [default: from the files' names]"),
        "batch_bases" => argument.help("Bases in each of bwa's batches, on which pairs depend [default: 10,000,000 times -t, or 60,000,000 without -t]"),
        "min_score" => argument.default_value("40").help("Least score to print"),
        "mismatch" => argument.default_value("2").help("Penalty of a mismatch"),
        "clips" => argument.default_value("10").help("Penalties for clipping the 5' and the 3' end"),
        "unpaired" => argument.default_value("100").help("Penalty for leaving mates unpaired"),
        "marks_splits_secondary" => argument.default_value("true").help("Ignored: supplementary alignments are always flagged as secondary"),
        _ => argument,
    }
}

fn strand() -> impl TypedValueParser<Value = BisulfiteStrand> {
    PossibleValuesParser::new(["f", "r"])
        .map(|letter| if letter == "f" { BisulfiteStrand::Top } else { BisulfiteStrand::Bottom })
}

#[derive(Args)]
#[command(mut_args = with_meth_default)]
pub struct Meth {
    #[command(flatten)]
    pub mem: Mem,
    /// Flag the reads of this strand as failing QC: f is the original top strand, and r the bottom
    #[arg(long, value_name = "STRAND", value_parser = strand(), help_heading = "Bisulfite reads")]
    set_as_failed: Option<BisulfiteStrand>,
    /// Do not fail a read whose longest match is under 44% of its length
    #[arg(long, help_heading = "Bisulfite reads")]
    do_not_penalize_chimeras: bool,
    /// The link named bwameth.py passes this.
    #[arg(long, hide = true)]
    as_real_script: bool,
}

/// The files in a list with commas. A file whose own name has a comma is itself.
fn listed_files(list: &Path) -> Vec<PathBuf> {
    if list.exists() {
        return vec![list.into()];
    }
    list.as_os_str()
        .as_bytes()
        .split(|&byte| byte == b',')
        .map(|name| std::ffi::OsStr::from_bytes(name).into())
        .collect()
}

/// A file's name without its folder and its endings, as bwa-meth takes them off.
fn sample_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let stem = stem.strip_suffix(".fastq").unwrap_or(&stem);
    [".fq", ".r1", ".r2"].iter().find_map(|ending| stem.strip_suffix(ending)).unwrap_or(stem).into()
}

/// The read group that is named by the characters at which the two files' names agree.
fn default_read_group(lane: &Lane) -> ReadGroup {
    let first = sample_name(&lane.reads);
    let second = lane.mates.as_deref().map_or(first.clone(), sample_name);
    let shared: String =
        first.chars().zip(second.chars()).filter(|(own, other)| own == other).map(|both| both.0).collect();
    let id = if shared.is_empty() { "bm".into() } else { on_one_line(&shared) };
    ReadGroup { line: format!("@RG\tID:{id}\tSM:{id}"), id }
}

impl Meth {
    pub fn lanes(&self) -> Result<Vec<Lane>> {
        let mut lanes = self.mem.files.lanes(self.mem.interleaved)?;
        if self.mem.files.sheet.is_some() {
            return Ok(lanes);
        }
        let lane = &mut lanes[0];
        for (path, later) in [&mut lane.reads].into_iter().chain(&mut lane.mates).zip(&mut lane.later_files) {
            *later = listed_files(path);
            *path = later.remove(0);
        }
        let [first, second] = lane.later_files.each_ref().map(|later| later.len() + 1);
        ensure!(
            lane.mates.is_none() || first == second,
            "READS lists {first} files and READS2 lists {second}; give each file of first mates its file of second mates"
        );
        Ok(lanes)
    }

    pub fn aligner(&self, threads: Option<u32>, monitor: &Monitor) -> Result<MethAligner> {
        let mut mem = self.mem.options(threads.or(Some(SCRIPT_THREADS)), monitor)?;
        if self.as_real_script {
            ensure!(
                !self.mem.has_header_lines(),
                "bwameth.py changes the lines of -H; use `bwtsw-gpu meth`, which keeps them"
            );
            mem.copies_comments = false;
        }
        let options = MethOptions {
            failed_strand: self.set_as_failed,
            penalizes_chimeras: !self.do_not_penalize_chimeras,
            stands_for_script: self.as_real_script,
        };
        Ok(MethAligner { mem, options, reference: self.mem.prefix.clone() })
    }

    pub fn record_options(&self, lanes: &[Lane], host: &Arc<Budget>) -> Result<RecordOptions> {
        let mut options = self.mem.record_options(host)?;
        // A sheet and a BAM file bring their own.
        if self.mem.files.sheet.is_none() && is_bam_file(&lanes[0].reads) != Some(true) {
            options.read_group.get_or_insert_with(|| default_read_group(&lanes[0]));
        }
        Ok(options)
    }
}
