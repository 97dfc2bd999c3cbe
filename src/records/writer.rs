//! Writes a run's header and its blocks of records.

use std::io::Write;

use anyhow::{Result, ensure};

use super::block::Block;
use super::options::RecordOptions;
use super::sink::Sink;
use crate::fm::genome::Genome;
use crate::formats::bwa::annotations::Annotations;
use crate::support::figures::Stage;
use crate::support::lock;
use crate::support::on_one_line;
use crate::support::pipeline::TryIter;

/// A given @HD line, or given @SQ lines, take the place of ours.
pub fn header_text(annotations: &Annotations, options: &RecordOptions) -> Result<Vec<u8>> {
    let RecordOptions { header_lines: given, read_group, command_line, strict, .. } = options;
    let is_first = |line: &&String| line.starts_with("@HD\t");
    // bwa leaves a given @HD line after its own @SQ lines, where the specification does not allow it.
    let is_mended = *strict || options.sorts;
    let first = given.iter().find(is_first).map_or("@HD\tVN:1.5\tSO:unsorted\tGO:query", String::as_str);
    let mut text = Vec::new();
    if options.sorts {
        let is_kept = |field: &&str| !["SO:", "GO:", "SS:"].iter().any(|order| field.starts_with(order));
        writeln!(text, "{}\tSO:coordinate", first.split('\t').filter(is_kept).collect::<Vec<_>>().join("\t"))?;
    } else if is_mended || !given.iter().any(|line| is_first(&line)) {
        writeln!(text, "{first}")?;
    }
    let listed = given.iter().filter(|line| line.starts_with("@SQ\t"));
    let lists_contigs = listed.clone().next().is_some();
    let names =
        listed.map(|line| line.split('\t').find_map(|field| field.strip_prefix("SN:")).unwrap_or("").as_bytes());
    ensure!(
        !(lists_contigs && (options.sorts || options.is_cram()))
            || names.eq(annotations.contigs.iter().map(|contig| contig.title)),
        "the @SQ lines of -H are not the index's contigs in order, as sorting and CRAM need; mend them, or leave them out"
    );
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
    for line in given.iter().filter(|line| !(is_mended && is_first(line))) {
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
    blocks: TryIter<Block>,
) -> Result<()> {
    let monitor = &genome.locator.index.machine.monitor;
    sink.start(header_text(&genome.annotations, options)?, &genome.annotations.contigs)?;
    for block in blocks {
        let block = block?;
        monitor.time(Stage::Write, || sink.write(block))?;
    }
    monitor.end();
    genome.files().ensure_unchanged()?;
    let tally = sink.block_format().tally;
    sink.finish()?;
    let tally = lock(&tally);
    tally.report(monitor);
    if options.marking.is_some() {
        tally.report_duplicates(monitor);
    }
    Ok(())
}
