//! Cases that need a larger reference than a test can index.

use std::process::Command;

use super::block::BlockWriter;
use super::record::{Locus, Record};
use super::{Marking, PlannedSink, RecordOptions, ReferenceSize};
use crate::dp::cigar::Operation;
use crate::seq::contigs::Contigs;
use crate::support::budget::Budget;
use crate::support::figures::Count;
use crate::testing::{Random, silent};

#[test]
#[ignore = "needs samtools"]
fn a_long_contig_gets_a_csi_index_after_many_spills_and_a_long_cigar_survives() {
    let folder = tempfile::tempdir().unwrap();
    let path = Some(folder.path().join("out.bam"));
    let options = RecordOptions { path, sorts: true, marking: Some(Marking::default()), ..RecordOptions::default() };
    let mut contigs = Contigs::default();
    contigs.push(b"long", 2_000_000_000);
    let monitor = std::sync::Arc::new(silent());
    let size = ReferenceSize { contigs: 1, bases: contigs.bases(), contig_bytes: 0 };
    let sink = PlannedSink::new(&options, size, &|| unreachable!(), &Budget::new(Some(1 << 20)), &monitor);
    let sink = sink.and_then(PlannedSink::open).unwrap();

    let random = &mut Random(1);
    let format = sink.block_format();
    let place = |random: &mut Random| random.pick(&[0, 1 << 29, 1_990_000_000]) + random.below(300_000) as u64;
    let mut spans = Vec::new();
    let mut blocks = Vec::new();
    for block in 0..200 {
        let mut writer = BlockWriter::new(&format, &options, &contigs, 0);
        for number in 0..100 {
            let position = place(random);
            let (length, times) = if number + block == 0 { (2, 70_000) } else { (random.pick(&[50, 50, 40_000]), 1) };
            spans.push(position..position + u64::from(length) * times as u64);
            let record = Record {
                name: b"read",
                flags: 0,
                locus: Some(Locus { contig: 0, position }),
                mapq: 0,
                cigar: &vec![(Operation::Match, length); times],
                mate: None,
                spells_mate_contig: false,
                template_length: 0,
                codes: None,
                qualities: None,
                tags: &[],
            };
            writer.push(&record).unwrap();
            writer.end_fragment();
        }
        blocks.push(writer.finish());
    }
    let header = b"@SQ\tSN:long\tLN:2000000000\n".into();
    sink.write(header, &contigs, Box::new(blocks.into_iter()), &|| Ok(())).unwrap();
    assert!(monitor.count(Count::Spills) >= 20 && folder.path().join("out.bam.csi").exists());
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    let starts = (0..20).map(|_| place(random)).chain([spans[0].end - 1]);
    for start in starts {
        let region = format!("long:{}-{}", start + 1, start + 10);
        let counted = Command::new("samtools").args(["view", "-c", "out.bam", &region]).current_dir(&folder).output();
        let expected = spans.iter().filter(|span| span.start < start + 10 && start < span.end).count();
        assert_eq!(String::from_utf8(counted.unwrap().stdout).unwrap(), format!("{expected}\n"), "{region}");
    }
}
