//! The run of `finish`: from the files of any aligner to one that is sorted, marked, counted and indexed.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::bam_input::temporary_folder;
use super::cram_reference::{INPUT_FLAG, for_header, given_reference};
use crate::machine::Machine;
use crate::records::{AlignmentFiles, OpenInput, PlannedSink, RecordOptions, ReferenceSize};
use crate::seq::input::Input;

/// `options` must ask for sorting.
pub fn finish(machine: &Arc<Machine>, inputs: &[PathBuf], mut options: RecordOptions) -> Result<()> {
    let reference = Arc::new(given_reference(machine, "--reference", options.reference.as_deref()));
    let input_reference = match options.input_reference.as_deref() {
        None => Arc::clone(&reference),
        given => given_reference(machine, INPUT_FLAG, given).into(),
    };
    let open: OpenInput = {
        let machine = Arc::clone(machine);
        Arc::new(move |path| {
            let mut input = Input::open_alignments(path, &machine)?;
            input.decode_cram(&input_reference, &machine).map(|()| input)
        })
    };
    let mut files = AlignmentFiles::open(inputs, open, machine)?;
    let header = files.output_header(&mut options)?;
    let contigs = files.contigs().clone();
    // The copies of the contigs are counted with the header.
    let size = ReferenceSize { contigs: contigs.len() as u64, bases: contigs.bases(), contig_bytes: 0 };
    let cram_reference = || for_header(machine, &reference, &header, &contigs);
    let sink = PlannedSink::new(&options, size, &cram_reference, &machine.host, &machine.monitor)?;
    let share = files.reserve(&options)?;
    let sink = sink.open()?;
    let folder = temporary_folder(&options);
    let blocks = files.into_blocks(options, sink.block_format(), share, &folder)?;
    sink.write(header, &contigs, blocks, &|| Ok(()))
}
