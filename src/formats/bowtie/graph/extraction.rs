//! The splice sites and the exons that HISAT2's two extraction scripts find in an annotation.

use crate::seq::annotation::{Annotation, Exon};

/// Exons of a transcript are joined if the second starts no more than this after the end of the first.
const LONGEST_JOINED_STEP: u32 = 5;

/// An exon, or the last base of one and the first of the next. Positions count from 1.
#[derive(Clone, Copy)]
pub struct Extracted {
    pub contig: u32,
    pub left: u32,
    pub right: u32,
    /// Its sign, by which the scripts sort.
    pub strand: u8,
    pub line: u64,
}

fn sorted_without_repeats(mut list: Vec<Extracted>) -> Vec<Extracted> {
    let key = |own: &Extracted| (own.contig, own.left, own.right, own.strand);
    list.sort_by_key(key);
    list.dedup_by_key(|own| key(own));
    list
}

/// The junctions, and the exons with the overlapping ones united.
pub fn extract(annotation: &Annotation) -> [Vec<Extracted>; 2] {
    // The scripts pass over exons of one base.
    let mut listed: Vec<&Exon> = annotation.exons.iter().filter(|exon| exon.start < exon.end).collect();
    listed.sort_by_key(|exon| (exon.transcript, exon.contig));
    let (mut junctions, mut exons) = (Vec::new(), Vec::<Extracted>::new());
    for transcript in listed.chunk_by_mut(|one, other| (one.transcript, one.contig) == (other.transcript, other.contig))
    {
        let strand = transcript[0].strand.sign() as u8;
        transcript.sort_by_key(|exon| (exon.start, exon.end));
        let first = exons.len();
        for exon in transcript {
            let own = Extracted { contig: exon.contig, left: exon.start, right: exon.end, strand, line: exon.line };
            match exons[first..].last_mut() {
                Some(before) if own.left <= before.right + LONGEST_JOINED_STEP => before.right = own.right,
                before => {
                    junctions.extend(before.map(|before| Extracted { left: before.right, right: own.left, ..own }));
                    exons.push(own);
                }
            }
        }
    }
    let mut exons = sorted_without_repeats(exons);
    exons.dedup_by(|next, united| {
        let overlaps = next.contig == united.contig && next.left <= united.right;
        if overlaps && united.right < next.right {
            let strand = if united.strand == b'.' { next.strand } else { united.strand };
            *united = Extracted { right: next.right, strand, line: next.line, ..*united };
        }
        overlaps
    });
    [sorted_without_repeats(junctions), exons]
}
