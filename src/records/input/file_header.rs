//! The header of one SAM or BAM file.

use anyhow::{Context, Result, bail, ensure};

use crate::records::header::field_of;
use crate::records::sam_header::{check_line, is_of_type};
use crate::seq::chunks::ChunkReader;
use crate::seq::contigs::{Contigs, MAX_CONTIG_BASES};
use crate::support::budget::Budget;
use crate::support::memory::{MIB, Size};
use crate::support::quote;

const CUT: &str = "the BAM header is truncated or damaged; copy the file again";
/// The memory for a byte of a header: in this file's lines and in the joined ones, in the output's header and its framing, and
/// in the tables of contigs, whose entries are as long as a short line.
pub const BYTES_PER_HEADER_BYTE: u64 = 16;

/// What a header says about the order of the records.
#[derive(Clone, Copy, PartialEq)]
pub enum ClaimedOrder {
    ByPosition,
    ByName,
    Grouped,
    Unknown,
}

pub struct FileHeader {
    pub lines: Vec<String>,
    pub contigs: Contigs,
    pub bytes: u64,
}

/// Stops a header that can never fit, so that a damaged length cannot fill the memory. A shorter one is read in any budget,
/// and a refusal can then name all that the job needs.
fn check_length(bytes: u64, host: &Budget) -> Result<()> {
    let most = (host.total() / BYTES_PER_HEADER_BYTE).max(16 * MIB);
    ensure!(bytes <= most, "the header takes over {}; unless the file is damaged, raise --host-memory", Size(most));
    Ok(())
}

fn take_bytes(reader: &mut ChunkReader, count: usize, host: &Budget) -> Result<Vec<u8>> {
    check_length(reader.bytes_read() + count as u64, host)?;
    let mut bytes = Vec::new();
    ensure!(reader.bytes(count, |part| bytes.extend_from_slice(part))?, CUT);
    Ok(bytes)
}

fn take_number(reader: &mut ChunkReader, host: &Budget) -> Result<usize> {
    Ok(bytemuck::pod_read_unaligned::<u32>(&take_bytes(reader, 4, host)?) as usize)
}

/// The header's text, and the contigs that follow it.
fn read_bam(reader: &mut ChunkReader, host: &Budget) -> Result<(Vec<u8>, Contigs)> {
    let _magic = take_number(reader, host)?;
    let length = take_number(reader, host)?;
    let mut text = take_bytes(reader, length, host)?;
    text.truncate(memchr::memchr(0, &text).unwrap_or(length));
    let mut contigs = Contigs::default();
    for _ in 0..take_number(reader, host)? {
        let length = take_number(reader, host)?;
        let name = take_bytes(reader, length, host)?;
        contigs.push(name.strip_suffix(b"\0").context(CUT)?, take_number(reader, host)? as u64);
    }
    Ok((text, contigs))
}

fn read_sam(reader: &mut ChunkReader, host: &Budget) -> Result<Vec<u8>> {
    ensure!(reader.peek()?.is_some(), "it is empty, without even a header; check that the aligner ran");
    let mut text = Vec::new();
    while matches!(reader.peek()?, Some(b'@' | b'\r' | b'\n')) {
        reader.line_number += 1;
        loop {
            let start = reader.bytes_read();
            let (part, ends) = reader.part_of_line()?;
            let length = part.len() as u64;
            text.extend_from_slice(part);
            check_length(text.len() as u64, host)?;
            if ends {
                let has_line_end = reader.bytes_read() > start + length;
                ensure!(has_line_end, "its last line has no end, so it is truncated; copy or write the file again");
                break;
            }
        }
        text.push(b'\n');
    }
    Ok(text)
}

fn listed_contigs(lines: &[String]) -> Result<Contigs> {
    let mut contigs = Contigs::default();
    for line in lines.iter().filter(|line| is_of_type(line, "@SQ")) {
        let length = field_of(line, "LN").and_then(|length| length.trim_end().parse::<u64>().ok());
        let length = length.with_context(|| format!("the LN of {} is no number; mend it", quote(line.as_bytes())))?;
        contigs.push(field_of(line, "SN").unwrap_or_default().as_bytes(), length.min(MAX_CONTIG_BASES + 1));
    }
    Ok(contigs)
}

impl FileHeader {
    /// Reads up to the first record.
    pub fn read(reader: &mut ChunkReader, is_bam: bool, host: &Budget) -> Result<FileHeader> {
        let (text, numbered) = match is_bam {
            true => read_bam(reader, host).map(|(text, contigs)| (text, Some(contigs)))?,
            false => (read_sam(reader, host)?, None),
        };
        let text = String::from_utf8_lossy(&text);
        // samtools writes a comment without text as @CO alone.
        let lines: Vec<String> =
            text.lines().filter(|line| !["", "@CO"].contains(&line.trim())).map(Into::into).collect();
        for line in &lines {
            check_line(line, false).with_context(|| {
                format!("this is not valid SAM or BAM, for it has the header line {}", quote(line.as_bytes()))
            })?;
        }
        let listed = listed_contigs(&lines)?;
        ensure!(
            listed.len() == 0 || numbered.as_ref().is_none_or(|numbered| *numbered == listed),
            "the @SQ lines are not the contigs that the BAM records count by; mend them with `samtools reheader`"
        );
        let contigs = numbered.unwrap_or(listed);
        if let Some(long) = contigs.iter().find(|contig| contig.length > MAX_CONTIG_BASES) {
            bail!("{} is over BAM's limit of 2^31 - 1 bases; split it, and align again", quote(long.title));
        }
        Ok(FileHeader { lines, contigs, bytes: reader.bytes_read() })
    }

    pub fn claimed_order(&self) -> ClaimedOrder {
        let first = self.lines.iter().find(|line| is_of_type(line, "@HD"));
        match ["SO", "GO"].map(|name| first.and_then(|line| field_of(line, name))) {
            [Some("coordinate"), _] => ClaimedOrder::ByPosition,
            [Some("queryname"), _] => ClaimedOrder::ByName,
            [_, Some("query")] => ClaimedOrder::Grouped,
            _ => ClaimedOrder::Unknown,
        }
    }
}
