//! The flags that the commands with records share: what becomes of the records, and the lanes that they come from.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::numbers::{whole, within};
use super::{choices, process};
use crate::records::header::ReadGroup;
use crate::records::{CramVersion, Marking, PicardVersion, RecordOptions, RuleChoice};
use crate::run::lanes::Lane;
use crate::run::sheet::read_sheet;

fn tag_name(text: &str) -> Result<[u8; 2], &'static str> {
    match *text.as_bytes() {
        [first, second] if first.is_ascii_alphabetic() && second.is_ascii_alphanumeric() => Ok([first, second]),
        _ => Err("expected the two characters of a SAM tag's name, such as RX"),
    }
}

/// A prefix that ends in a slash would make hidden files, whose sample has no name.
fn file_prefix(prefix: PathBuf) -> Result<PathBuf, &'static str> {
    let name =
        prefix.file_name().filter(|name| prefix.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()));
    match name.is_some_and(|name| name != "-") {
        true => Ok(prefix),
        false => Err("expected the start of the files' names, such as qc/sample"),
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct FinishFlags {
    /// Mend the records of bwa's that validators reject
    #[arg(long)]
    strict_sam: bool,
    /// Leave out unmapped reads, unless their mate is mapped
    #[arg(long)]
    no_unmapped: bool,
    /// Leave out records with a lower MAPQ, as `samtools view -q` does
    #[arg(long, value_name = "INT", default_value_t = 0, value_parser = whole::<u8>)]
    min_mapq: u8,
    /// Copy the tags of BAM input, but for those of its old alignment
    #[arg(long)]
    keep_tags: bool,
    /// Sort by coordinate as samtools does, and write an index beside a compressed file
    #[arg(long)]
    sort: bool,
    /// Flag duplicates, by default as `samtools fixmate -m | samtools sort | samtools markdup` does; implies --sort
    #[arg(long)]
    mark_duplicates: bool,
    /// Leave duplicates out; implies --mark-duplicates
    #[arg(long)]
    remove_duplicates: bool,
    /// Which reads are duplicates; implies --mark-duplicates [default: samtools]
    #[arg(long, value_name = "RULE", value_parser = choices::duplicate_rule())]
    duplicate_rule: Option<RuleChoice>,
    /// The version whose flags Picard's rules give, from 2.26 to 3.5; only 3.5 differs from the others [default: 3.4.0]
    #[arg(long, value_name = "VERSION", requires = "duplicate_rule", value_parser = PicardVersion::parse)]
    picard_version: Option<PicardVersion>,
    /// Reads are duplicates only if they agree in this tag, such as RX for UMIs; implies --mark-duplicates
    #[arg(long, value_name = "TAG", value_parser = tag_name)]
    barcode_tag: Option<[u8; 2]>,
    /// Tag duplicates as SQ within this distance on the flow cell, and as LB otherwise; implies --mark-duplicates
    #[arg(long, value_name = "PIXELS", value_parser = within::<1, { i32::MAX as u32 }>)]
    optical_distance: Option<u32>,
    /// Write the metrics of Picard's MarkDuplicates for each library; implies --mark-duplicates
    #[arg(long, value_name = "FILE")]
    duplicate_metrics: Option<PathBuf>,
    /// Write PREFIX.flagstat, PREFIX.idxstats and PREFIX.insert_size_metrics, as samtools and Picard would
    #[arg(long, value_name = "PREFIX", value_parser = PathBufValueParser::new().try_map(file_prefix))]
    qc: Option<PathBuf>,
    /// Where sorted records wait if memory is short [default: beside the output]
    #[arg(long, value_name = "FOLDER")]
    temp_dir: Option<PathBuf>,
    /// The FASTA file for CRAM, which for an aligner is the one that the index was built from [default: PREFIX]
    #[arg(long, value_name = "FASTA")]
    reference: Option<PathBuf>,
    /// The FASTA file that CRAM input was written with, if that is another reference
    #[arg(long, value_name = "FASTA")]
    input_reference: Option<PathBuf>,
    /// 3.0, which GATK reads, or 3.1, which is smaller [default: 3.0]
    #[arg(long, value_name = "VERSION", value_parser = CramVersion::parse)]
    cram_version: Option<CramVersion>,
}

impl FinishFlags {
    pub fn options(&self, path: &Option<PathBuf>, read_group: &Option<ReadGroup>) -> RecordOptions {
        let marking = Marking {
            rule: self.duplicate_rule.unwrap_or_default(),
            picard_version: self.picard_version.unwrap_or_default(),
            barcode_tag: self.barcode_tag,
            optical_distance: self.optical_distance,
            removes: self.remove_duplicates,
        };
        let marks = self.mark_duplicates
            || self.remove_duplicates
            || self.duplicate_rule.is_some()
            || self.barcode_tag.is_some()
            || self.optical_distance.is_some()
            || self.duplicate_metrics.is_some();
        RecordOptions {
            path: path.clone(),
            given_header: None,
            header_lines: Vec::new(),
            read_group: read_group.clone(),
            stands_for_bwa: process::is_named_bwa(),
            strict: self.strict_sam,
            no_unmapped: self.no_unmapped,
            min_mapq: self.min_mapq,
            keeps_tags: self.keep_tags,
            sorts: self.sort || marks,
            marking: marks.then_some(marking),
            duplicate_metrics: self.duplicate_metrics.clone(),
            qc_prefix: self.qc.clone(),
            temporary_folder: self.temp_dir.clone(),
            reference: self.reference.clone(),
            input_reference: self.input_reference.clone(),
            cram_version: self.cram_version,
            command_line: process::command_line(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct RecordFlags {
    /// Write to FILE instead of standard output, as BAM, CRAM or compressed SAM if it ends in .bam, .cram or .gz
    #[arg(short = 'f', long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A header line such as '@RG\tID:lane1\tSM:sample'
    #[arg(short, long, value_name = "LINE", value_parser = ReadGroup::parse)]
    read_group: Option<ReadGroup>,
    #[command(flatten)]
    finish: FinishFlags,
}

impl RecordFlags {
    pub fn options(&self) -> RecordOptions {
        self.finish.options(&self.output, &self.read_group)
    }
}

#[derive(Args)]
pub struct ReadFiles {
    /// FASTQ, FASTA, BAM or CRAM, for the last two of which `map` needs -b; - for standard input
    #[arg(required_unless_present = "sheet")]
    reads: Option<PathBuf>,
    /// The second mates
    pub reads2: Option<PathBuf>,
    /// In place of READS, one sample's lanes, in a CSV or TSV file with the columns sample, reads1, reads2, lane, library, platform, unit and the other fields of a read group
    #[arg(long = "lanes", value_name = "SHEET", conflicts_with_all = ["reads", "read_group"])]
    pub sheet: Option<PathBuf>,
    /// The sheet may be a pipe, which can be read only once.
    #[arg(skip)]
    listed: OnceLock<Vec<Lane>>,
}

impl ReadFiles {
    /// With `are_interleaved`, each lane of one file has pairs.
    pub fn lanes(&self, are_interleaved: bool) -> Result<Vec<Lane>> {
        let mut lanes = match (&self.sheet, self.listed.get()) {
            (_, Some(lanes)) => lanes.clone(),
            (Some(sheet), None) => read_sheet(sheet).map(|lanes| self.listed.get_or_init(|| lanes).clone())?,
            (None, _) => vec![Lane::new(self.reads.as_deref().expect("clap requires one"), self.reads2.as_deref())],
        };
        lanes.iter_mut().for_each(|lane| lane.is_interleaved = are_interleaved);
        Ok(lanes)
    }
}
