//! Turns introns into the junctions of an index: finds each one's splice motif and repeat shifts, and removes
//! duplicates.

use std::cmp::Ordering;
use std::io::Write;

use anyhow::Result;
use rayon::prelude::*;

use super::genome::{PaddedGenome, SPACER};
use crate::seq::annotation::Strand;
use crate::seq::contigs::Contigs;
use crate::seq::reference::Reference;
use crate::seq::{AMBIGUOUS, encode};

/// The longest line of sjdbInfo.txt, and that of the two lists of introns without the contig's name.
const INFO_LINE_BYTES: usize = 2 * 13 + 2 * 4 + 2 * 2;
const LIST_LINE_BYTES: usize = 3 * 11 + 3;
/// The memory for each junction beside its bases: its intron with its genes, its place before and after a merge and
/// in the sort's buffer, and its three lines. Lists that grow may be half empty.
pub const BYTES_EACH: u64 =
    (2 * size_of::<(Intron, Vec<u32>)>() + 3 * size_of::<Junction>() + 2 * (INFO_LINE_BYTES + LIST_LINE_BYTES)) as u64;
/// The splice motifs: the first two and the last two bases of an intron. STAR numbers them from 1, and the odd ones are
/// on the forward strand.
const MOTIFS: [&[u8; 4]; 6] = [b"GTAG", b"CTAC", b"GCAG", b"CTGC", b"ATAC", b"GTAT"];
const LONGEST_SHIFT: u64 = 255;

/// Where an intron came from. Of two equal introns, the one whose origin is listed later here is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    File,
    Gtf,
}

/// Positions are those of the Genome file, and inclusive.
#[derive(Clone, Copy, PartialEq)]
pub struct Intron {
    pub start: u64,
    pub end: u64,
    pub strand: Strand,
    pub origin: Origin,
}

/// Appends the intron's contig, its 1-based start and end, and its strand.
pub fn put_intron(
    text: &mut Vec<u8>,
    intron: &Intron,
    contig: usize,
    genome: &PaddedGenome,
    contigs: &Contigs,
) -> Result<()> {
    let [start, end] = [intron.start, intron.end].map(|position| position + 1 - genome.starts[contig]);
    text.extend_from_slice(contigs.get(contig).name());
    Ok(write!(text, "\t{start}\t{end}\t{}", intron.strand.sign())?)
}

#[derive(Clone, Copy)]
pub struct Junction {
    intron: Intron,
    /// The number of its splice motif, from 1, or 0 if it is non-canonical.
    motif: u8,
    /// How far the intron can slide to the left and to the right over equal bases.
    shifts: [u64; 2],
}

impl Junction {
    fn new(intron: Intron, genome: &PaddedGenome, reference: &Reference) -> Junction {
        // The codes on both sides of the intron's start, and of its end.
        let [donor, acceptor] = [intron.start, intron.end + 1]
            .map(|edge| genome.surroundings(reference, edge as i64 - LONGEST_SHIFT as i64, 2 * LONGEST_SHIFT));
        let edge = LONGEST_SHIFT as usize;
        let ends = [donor[edge], donor[edge + 1], acceptor[edge - 2], acceptor[edge - 1]];
        let motif = MOTIFS.iter().position(|motif| motif.map(encode) == ends).map_or(0, |place| place as u8 + 1);
        let slides = |place: &usize| donor[*place] == acceptor[*place] && donor[*place] < AMBIGUOUS;
        let shifts = [(0..edge).rev().take_while(slides).count(), (edge..2 * edge).take_while(slides).count()];
        Junction { intron, motif, shifts: shifts.map(|shift| shift as u64) }
    }

    fn leftmost(&self) -> [u64; 2] {
        [self.intron.start, self.intron.end].map(|position| position - self.shifts[0])
    }

    /// The span that sjdbInfo.txt stores: as annotated if there is a motif, and otherwise shifted to the left.
    fn stored(&self) -> [u64; 2] {
        if self.motif == 0 { self.leftmost() } else { [self.intron.start, self.intron.end] }
    }

    fn motif_strand(&self) -> Option<Strand> {
        (self.motif > 0).then_some(if self.motif % 2 == 1 { Strand::Forward } else { Strand::Reverse })
    }

    /// Whether `rival`, which has the same stored span, replaces this junction. `previous` is the origin of the
    /// junction just before `rival` in sorted order.
    fn yields_to(&mut self, rival: &Junction, previous: Origin) -> bool {
        match (rival.intron.origin.cmp(&previous), self.intron.strand, rival.intron.strand) {
            (Ordering::Less, ..) => false,
            (Ordering::Greater, ..) => true,
            (_, Strand::Forward | Strand::Reverse, Strand::Unknown) => false,
            (_, Strand::Unknown, Strand::Forward | Strand::Reverse) => true,
            _ if self.motif == 0 && rival.motif == 0 => {
                self.intron.strand = Strand::Unknown;
                false
            }
            (_, strand, _) => {
                rival.motif > 0 && (strand == Strand::Unknown || (strand == Strand::Forward) != (self.motif % 2 == 1))
            }
        }
    }
}

/// One junction for each set of introns that differ only by sliding or by strand, in the order of the index.
pub fn merge(introns: Vec<Intron>, genome: &PaddedGenome, reference: &Reference) -> Vec<Junction> {
    let mut junctions: Vec<_> =
        introns.into_par_iter().map(|intron| Junction::new(intron, genome, reference)).collect();
    junctions.sort_by_key(|junction| {
        (junction.intron.strand == Strand::Unknown, junction.intron.strand, junction.leftmost())
    });
    let best = |same: &[Junction]| {
        let rank =
            |junction: &&Junction| (std::cmp::Reverse(junction.intron.origin), junction.motif == 0, junction.shifts[0]);
        same.iter().min_by_key(rank).copied()
    };
    let mut junctions: Vec<_> =
        junctions.chunk_by(|left, right| left.leftmost() == right.leftmost()).filter_map(best).collect();
    junctions.sort_by_key(Junction::stored);

    let settled = |mut junction: Junction| {
        if junction.intron.strand == Strand::Unknown {
            junction.intron.strand = junction.motif_strand().unwrap_or(Strand::Unknown);
        }
        junction
    };
    let survivor = |same: &[Junction]| {
        same.windows(2).fold(settled(same[0]), |mut kept, pair| {
            if kept.yields_to(&pair[1], pair[0].intron.origin) { settled(pair[1]) } else { kept }
        })
    };
    junctions.chunk_by(|left, right| left.stored() == right.stored()).map(survivor).collect()
}

/// For each junction, the `overhang` codes before its intron and those after it, and a spacer.
pub fn codes(junctions: &[Junction], overhang: u64, genome: &PaddedGenome, reference: &Reference) -> Vec<u8> {
    let mut codes = vec![SPACER; junctions.len() * (2 * overhang as usize + 1)];
    codes.par_chunks_mut(2 * overhang as usize + 1).zip(junctions).for_each(|(codes, Junction { intron, .. })| {
        let starts = [intron.start as i64 - overhang as i64, intron.end as i64 + 1];
        for (side, start) in codes.chunks_exact_mut(overhang as usize).zip(starts) {
            side.copy_from_slice(&genome.surroundings(reference, start, overhang));
        }
    });
    codes
}

/// sjdbInfo.txt and sjdbList.out.tab
pub fn files(junctions: &[Junction], overhang: u64, genome: &PaddedGenome, contigs: &Contigs) -> Result<[Vec<u8>; 2]> {
    let mut info = format!("{}\t{overhang}\n", junctions.len()).into_bytes();
    let mut list = Vec::new();
    for junction @ Junction { intron, motif, shifts: [left, right] } in junctions {
        let [start, end] = junction.stored();
        writeln!(info, "{start}\t{end}\t{motif}\t{left}\t{right}\t{}", intron.strand as u8)?;
        put_intron(&mut list, intron, genome.contig_at(start), genome, contigs)?;
        list.push(b'\n');
    }
    Ok([info, list])
}
