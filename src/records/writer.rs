//! Writes a run's header and its blocks of records.

use std::io::Write;

use anyhow::Result;

use super::options::RecordOptions;
use super::sink::Sink;
use crate::fm::genome::Genome;
use crate::formats::bwa::annotations::Annotations;
use crate::support::figures::Stage;
use crate::support::on_one_line;
use crate::support::pipeline::TryIter;

/// A given @HD line, or given @SQ lines, take the place of ours.
fn header_text(annotations: &Annotations, options: &RecordOptions) -> Result<Vec<u8>> {
    let RecordOptions { header_lines: given, read_group, command_line, strict, .. } = options;
    let is_first = |line: &&String| line.starts_with("@HD\t");
    // bwa leaves a given @HD line after its own @SQ lines, where the specification does not allow it.
    let mut text = match (given.iter().find(is_first), strict) {
        (None, _) => b"@HD\tVN:1.5\tSO:unsorted\tGO:query\n".to_vec(),
        (Some(line), true) => format!("{line}\n").into(),
        (Some(_), false) => Vec::new(),
    };
    let lists_contigs = given.iter().any(|line| line.starts_with("@SQ\t"));
    for contig in annotations.contigs.iter().take_while(|_| !lists_contigs) {
        text.extend_from_slice(b"@SQ\tSN:");
        text.extend_from_slice(contig.title);
        writeln!(
            text,
            "\tLN:{}{}",
            contig.length,
            if annotations.alternates.contains(contig.title) { "\tAH:*" } else { "" }
        )?;
    }
    for line in given.iter().filter(|line| !(*strict && is_first(line))) {
        writeln!(text, "{line}")?;
    }
    if let Some(read_group) = read_group {
        writeln!(text, "{}", read_group.line)?;
    }
    let command_line = on_one_line(command_line);
    writeln!(text, "@PG\tID:bwtsw-gpu\tPN:bwtsw-gpu\tVN:{}\tCL:{command_line}", env!("CARGO_PKG_VERSION"))?;
    Ok(text)
}

pub fn write_records(
    mut sink: Box<dyn Sink>,
    genome: &Genome,
    options: &RecordOptions,
    blocks: TryIter<Vec<u8>>,
) -> Result<()> {
    let monitor = &genome.locator.index.machine.monitor;
    sink.start(header_text(&genome.annotations, options)?, &genome.annotations.contigs)?;
    for block in blocks {
        let block = block?;
        monitor.time(Stage::Write, || sink.write(block))?;
    }
    monitor.end();
    genome.files().ensure_unchanged()?;
    sink.finish()
}
