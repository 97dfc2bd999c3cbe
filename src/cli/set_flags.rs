//! The flags of `build-set` and `merge-set`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::choices;
use super::numbers::up_to;
use crate::formats::ssa::{self, MAX_SSA_SHIFT};
use crate::seq::string_set::Strands;
use crate::set::build::SetRequest;
use crate::set::outputs::{SetFormat, SetOutputRequest};
use crate::sufsort::Arrangement;
use crate::support::memory::Size;
use crate::support::naming::{Content, TEXT, promise};
use crate::support::paths::{RunFiles, is_file_output, is_same_file};

const FMD: Content = Content { description: "a binary FMD file", endings: &["fmd"], is_binary: true };

#[derive(Args)]
pub struct SetOutputFlags {
    /// Where the BWT goes, which may be an FMD file that is read; - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The format to write [default: fmd if the name ends in .fmd, and otherwise plain]
    #[arg(long, value_parser = choices::set_format())]
    format: Option<SetFormat>,
    /// Write a line for each $ of the BWT, with the number of its string
    #[arg(long, value_name = "FILE")]
    end_markers: Option<PathBuf>,
    /// Also write FILE.ssa and FILE.len.gz, with which `ropebwt3 mem -p` gives positions
    #[arg(long)]
    ssa: bool,
    /// Sample one position in 2^INT, as `ropebwt3 ssa -s` does
    #[arg(long, value_name = "INT", default_value_t = 8, value_parser = up_to::<MAX_SSA_SHIFT>, requires = "ssa")]
    ssa_shift: u32,
    /// Also write FILE.len.gz, the names and lengths that a later --ssa needs
    #[arg(long)]
    names: bool,
}

impl SetOutputFlags {
    pub fn request(&self) -> SetOutputRequest {
        let is_named_fmd = promise(&self.output).is_some_and(|promise| promise == "fmd");
        SetOutputRequest {
            path: self.output.clone(),
            format: self.format.unwrap_or(if is_named_fmd { SetFormat::Fmd } else { SetFormat::Plain }),
            end_markers: self.end_markers.clone(),
            sample_shift: self.ssa.then_some(self.ssa_shift),
            needs_names: self.ssa || self.names,
        }
    }

    /// Lists the outputs, and the FMD files that are read, of which the BWT may replace one.
    pub fn list_files(&self, earlier: &[PathBuf], files: &mut RunFiles) -> Result<()> {
        let SetOutputRequest { path, format, needs_names, .. } = &self.request();
        (if *format == SetFormat::Fmd { FMD } else { TEXT }).check(path)?;
        files.write(path);
        if let Some(end_markers) = &self.end_markers {
            TEXT.check(end_markers)?;
            files.write(end_markers);
        }
        let is_file = is_file_output(path);
        ensure!(is_file || !needs_names, "--ssa and --names write files beside the BWT; name a file with -o");
        let is_listed = *needs_names || (is_file && !earlier.is_empty());
        for (beside, is_written) in [(ssa::samples_path(path), self.ssa), (ssa::names_path(path), is_listed)] {
            if is_written { files.write(beside) } else { files.outdate(beside) }
        }
        for set in earlier {
            if is_file && is_same_file(set, path) {
                ensure!(
                    *format == SetFormat::Fmd,
                    "{} would be replaced by plain text; pass --format fmd, or choose another output",
                    set.display()
                );
                files.work_bytes = files.work_bytes.saturating_add(set.metadata().map_or(0, |file| file.len()));
            } else {
                files.read(set);
                [ssa::samples_path(set), ssa::names_path(set)].iter().for_each(|beside| files.consult(beside));
            }
        }
        Ok(())
    }
}

fn symbols(text: &str) -> Result<u64, String> {
    let count = text.parse().ok().map(|Size(count)| count).filter(|count| (1..1 << 60).contains(count));
    count.ok_or_else(|| "expected a number of symbols, such as 500000 or 2G".into())
}

#[derive(Args)]
pub struct BuildSet {
    /// FASTA or FASTQ files; - for standard input
    #[arg(required = true)]
    pub reads: Vec<PathBuf>,
    /// Append to the strings of this FMD file
    #[arg(short = 'i', long = "append-to", value_name = "OLD.fmd")]
    pub earlier: Option<PathBuf>,
    #[command(flatten)]
    pub outputs: SetOutputFlags,
    /// Leave out the reverse complements
    #[arg(long)]
    forward_only: bool,
    /// Sort at most so many symbols at once, such as 2G [default: what the budgets hold]
    #[arg(long, value_name = "SYMBOLS", value_parser = symbols)]
    part_size: Option<u64>,
    /// Where a part is kept and scanned [default: chosen from the memory budgets]
    #[arg(long, value_parser = choices::arrangement())]
    bucketer: Option<Arrangement>,
}

impl BuildSet {
    pub fn request(&self) -> SetRequest {
        SetRequest {
            inputs: self.reads.clone(),
            earlier: self.earlier.clone(),
            outputs: self.outputs.request(),
            strands: if self.forward_only { Strands::Forward } else { Strands::Both },
            arrangement: self.bucketer,
            part_symbols: self.part_size,
        }
    }
}

#[derive(Args)]
pub struct MergeSet {
    /// FMD files, in the order that their strings are to have
    #[arg(required = true)]
    pub sets: Vec<PathBuf>,
    #[command(flatten)]
    pub outputs: SetOutputFlags,
}
