//! The options that bwa-meth adds to those of `bwa mem`.

/// Which conversion of a contig a read aligns to. They are in the order that the index has them in.
#[derive(Clone, Copy, PartialEq)]
pub enum BisulfiteStrand {
    /// G is A: the reads of the original bottom strand.
    Bottom,
    /// C is T: those of the original top strand.
    Top,
}

impl BisulfiteStrand {
    pub const BOTH: [BisulfiteStrand; 2] = [BisulfiteStrand::Bottom, BisulfiteStrand::Top];

    /// The strand of a contig of the index, by its number.
    pub fn of_contig(number: usize) -> BisulfiteStrand {
        BisulfiteStrand::BOTH[number % 2]
    }

    /// What the index puts before the contig's name, and the value of the YD tag.
    pub fn letter(self) -> &'static [u8] {
        if self == BisulfiteStrand::Top { b"f" } else { b"r" }
    }
}

#[derive(Clone, Copy)]
pub struct MethOptions {
    /// Reads on this strand fail QC.
    pub failed_strand: Option<BisulfiteStrand>,
    pub penalizes_chimeras: bool,
    /// The program runs through a link named bwameth.py, and so makes that script's mistakes.
    pub stands_for_script: bool,
}
