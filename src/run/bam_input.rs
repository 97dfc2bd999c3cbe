//! What the output keeps of BAM input: its read groups and its tags.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::records::RecordOptions;
use crate::records::header::field_of;
use crate::seq::input::Input;
use crate::seq::reads::{Purpose, ReadOptions};
use crate::support::paths::{behind_links, folder_of, is_file_output};
use crate::support::quote;

/// Where BAM records wait for their mates: in `--temp-dir`, beside an output that is a file, or in the system's folder.
pub(super) fn temporary_folder(records: &RecordOptions) -> PathBuf {
    let beside_output = || {
        let path = behind_links(records.path.as_deref().filter(|path| is_file_output(path))?);
        (!folder_of(&path).metadata().ok()?.permissions().readonly()).then(|| folder_of(&path).into())
    };
    records.temporary_folder.clone().or_else(beside_output).unwrap_or_else(std::env::temp_dir)
}

/// An aligner's own `reading`, with what the `records` of a lane ask of BAM input.
pub fn read_options_for(mut reading: ReadOptions, records: &RecordOptions) -> ReadOptions {
    // `bwa mem` reads no BAM, so only the `aln` commands have bytes of bwa's to keep.
    let follows_input = reading.purpose != Purpose::Aln || records.departs_from_bwa_on_bam();
    reading.tags.keeps_read_group = follows_input && records.read_group.is_none();
    reading.tags.keeps_others = records.keeps_tags;
    reading.tags.watches_umis = records.marking.is_some();
    reading.tags.written.extend(records.marking.and_then(|marking| marking.cleared_tag()));
    reading.temporary_folder = temporary_folder(records);
    reading
}

/// Fails if `--barcode-tag` names a tag that no record will have, which would otherwise show only after all are aligned.
pub fn check_barcode_source(records: &RecordOptions, reading: &ReadOptions) -> Result<()> {
    let copies_comments = matches!(reading.purpose, Purpose::Mem { keeps_comments: true, .. });
    let brings_tags = copies_comments || reading.tags.keeps_others || reading.barcode_bases > 0;
    ensure!(
        brings_tags || records.marking.is_none_or(|marking| marking.barcode_tag.is_none()),
        "--barcode-tag needs reads that bring their tags; pass --keep-tags for BAM input, or `mem -C` for FASTQ with tags in its comments"
    );
    Ok(())
}

fn read_group_id(line: &str) -> Option<&str> {
    field_of(line, "ID").filter(|_| line.starts_with("@RG\t"))
}

/// Adds the @RG lines of the BAM `files` to the header, if the reads keep their RG tags. A line of -H wins over one with its ID.
pub fn add_read_groups(records: &mut RecordOptions, reading: &ReadOptions, files: &mut [Input]) -> Result<()> {
    if !reading.tags.keeps_read_group {
        return Ok(());
    }
    let mut ids: HashSet<String> =
        records.all_header_lines().filter_map(|line| Some(read_group_id(line)?.into())).collect();
    for file in files {
        let name = file.name.clone();
        for line in file.bam_header()?.iter().flat_map(|header| &header.read_groups) {
            let id = read_group_id(line).filter(|_| !line.contains(|sign: char| sign != '\t' && sign.is_control()));
            ensure!(
                id.is_some(),
                "{name}: the header line {} has no ID, or has a control character; mend it, or give a read group of your own",
                quote(line.as_bytes())
            );
            records.header_lines.extend(id.filter(|&id| ids.insert(id.into())).map(|_| line.clone()));
        }
    }
    Ok(())
}
