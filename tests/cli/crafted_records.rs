//! Random alignments from a few places, with all that makes duplicates hard to tell: ties, clips, clusters and odd mates.

use std::fmt::Write;

use bwtsw_gpu::testing::Random;

const FRAGMENTS_IN_CASE: usize = 120;
const BASES: usize = 12;

/// A mapped record, without the fields that its fragment decides.
#[derive(Clone)]
struct CraftedAlignment {
    contig: String,
    position: i64,
    is_reverse: bool,
    cigar: String,
    span: i64,
}

impl CraftedAlignment {
    /// One whose 5' end would be at `end` without its clips.
    fn new(random: &mut Random, contig: &str, end: i64, is_reverse: bool) -> CraftedAlignment {
        let (cigar, left, span, right) = random.pick(&[
            ("12M", 0, 12, 0),
            ("12M", 0, 12, 0),
            ("12M", 0, 12, 0),
            ("3S9M", 3, 9, 0),
            ("9M3S", 0, 9, 3),
            ("700H2S8M2S450H", 702, 8, 452),
            ("4M2I6M", 0, 10, 0),
            ("6=400N5=1X", 0, 412, 0),
            ("5M3D7M", 0, 15, 0),
        ]);
        let position = if is_reverse { end - right - span + 1 } else { end + left };
        CraftedAlignment { contig: contig.into(), position, is_reverse, cigar: cigar.into(), span }
    }

    fn five_prime_end(&self) -> i64 {
        if self.is_reverse { self.position + self.span } else { self.position }
    }
}

/// Names are unique, while their locations tie, lie in chains, wrap, or are missing.
fn name(random: &mut Random, start: &str, spread: usize) -> String {
    let base = random.pick(&[1000, 1000, 1000, 32_700, 66_536]);
    let [x, y] = [(); 2].map(|()| base + random.below(5) * spread / 2 + random.below(2));
    let tile = random.pick(&[1101, 1101, 1101, 2101]);
    match random.below(16) {
        0 | 1 => start.into(),
        2 => format!("{start}:1:{tile}:{x}:{y}#0"),
        3 => format!("{start}:7:f:1:{tile}:{x}:{y}:ACGT"),
        4 => format!("{start}:7:f:1:{tile}:-{x}:{}", random.pick(&["y", "5"])),
        _ => format!("{start}:7:f:{}:{tile}:{x}:{y}", 1 + random.below(2)),
    }
}

/// The SAM lines of one single read or pair.
fn fragment(random: &mut Random, name: &str, contigs: &[String; 2], group: &str, has_barcodes: bool) -> Vec<String> {
    let anywhere = |random: &mut Random| {
        let (contig, end) = (&contigs[usize::from(random.one_in(6))], random.pick(&[2000, 2000, 2001, 2300]));
        let is_reverse = random.one_in(2);
        CraftedAlignment::new(random, contig, end, is_reverse)
    };
    let mut reads = match random.below(10) {
        0 | 1 => vec![Some(anywhere(random))],
        2 => vec![Some(anywhere(random)), None],
        3 => vec![None; 1 + random.below(2)],
        4..7 => vec![Some(anywhere(random)), Some(anywhere(random))],
        _ => {
            let right = 2300 + 20 * random.below(3) as i64;
            [(2000, false), (right, true)]
                .map(|(end, strand)| Some(CraftedAlignment::new(random, &contigs[0], end, strand)))
                .into()
        }
    };
    if random.one_in(3) {
        reads.reverse();
    }
    let barcode = |random: &mut Random| random.pick(&["\tRX:Z:ACGT", "\tRX:Z:ACGT", "\tRX:Z:AC-gN", ""]);
    let (usual_barcode, fails) = (barcode(random), random.one_in(12));
    let mut lines = Vec::new();
    for (number, read) in reads.iter().enumerate() {
        let mate = (reads.len() == 2).then(|| reads[1 - number].as_ref());
        let mut alignments = vec![(if read.is_none() { 0x4 } else { 0 }, read.clone())];
        if read.is_some() && random.one_in(5) {
            alignments.push((random.pick(&[0x100, 0x800]), Some(anywhere(random))));
        }
        let qualities = random.pick(&["IIIIIIIIIIII", "IIIIIIIIIIII", "IIIIIIIIIII/", "IIIIIIIIIII0", "*"]);
        let barcode = if random.one_in(15) { barcode(random) } else { usual_barcode };
        for (mut flags, own) in alignments {
            let is_set = |is_set: bool, bit: u16| if is_set { bit } else { 0 };
            flags |= is_set(own.as_ref().is_some_and(|own| own.is_reverse), 0x10) | is_set(fails, 0x200);
            if let Some(mate) = mate {
                flags |= 0x1 | 0x40 << number | mate.map_or(0x8, |mate| is_set(mate.is_reverse, 0x20));
            }
            let place = |at: Option<&CraftedAlignment>| {
                at.map_or("*\t0".into(), |at| format!("{}\t{}", at.contig, at.position))
            };
            let own_place = place(own.as_ref().or(mate.flatten()));
            let mate_place = place(mate.and_then(|mate| mate.or(read.as_ref())));
            let length = own.as_ref().zip(mate.flatten()).filter(|(own, mate)| own.contig == mate.contig);
            let length = length.map_or(0, |(own, mate)| mate.five_prime_end() - own.five_prime_end());
            let (mapq, cigar) = own.as_ref().map_or((0, "*"), |own| (random.pick(&[0, 30]), &own.cigar));
            // An earlier marking must leave no trace.
            let (old_flag, old_tag) = if random.one_in(10) { (0x400, "\tDT:Z:SQ") } else { (0, "") };
            lines.push(format!(
                "{name}\t{}\t{own_place}\t{mapq}\t{cigar}\t{mate_place}\t{length}\t{}\t{qualities}{group}{}{old_tag}\n",
                flags | old_flag,
                "A".repeat(BASES),
                if has_barcodes { barcode } else { "" }
            ));
        }
    }
    // Any record may come first, and a filter may have taken one.
    let first = random.below(lines.len());
    lines.rotate_left(if random.one_in(4) { first } else { 0 });
    lines.truncate(lines.len() - usize::from(random.one_in(25)));
    lines
}

/// One SAM file, grouped by name, in which each seed's case has contigs and read groups of its own. Locations lie about
/// `spread` apart. Without `has_libraries`, no group names one.
pub fn crafted_sam(seeds: &[u64], spread: usize, has_libraries: bool) -> String {
    let (mut header, mut records) = (String::new(), String::new());
    for seed in seeds {
        let random = &mut Random(*seed);
        let contigs = ["a", "b"].map(|name| format!("{name}{seed}"));
        contigs.iter().for_each(|contig| writeln!(header, "@SQ\tSN:{contig}\tLN:5000").unwrap());
        let mut groups = Vec::new();
        for group in 0..1 + random.below(3) {
            let library = format!("\tLB:{seed}{}", random.pick(&["x", "x", "y"]));
            let library = if has_libraries && !random.one_in(6) { &library } else { "" };
            writeln!(header, "@RG\tID:{seed}.{group}\tSM:s{group}{library}").unwrap();
            groups.push(format!("\tRG:Z:{seed}.{group}"));
        }
        groups.extend(random.one_in(5).then(String::new));
        let has_barcodes = random.one_in(2);
        for number in 0..FRAGMENTS_IN_CASE {
            // The names are in no order.
            let name = name(random, &format!("r{}n{seed}", number * 37 % FRAGMENTS_IN_CASE), spread);
            let group = &groups[random.below(groups.len())];
            records.extend(fragment(random, &name, &contigs, group, has_barcodes));
        }
    }
    header + &records
}
