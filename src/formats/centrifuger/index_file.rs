//! The .1.cfr file. Its layout depends on rows from all over the BWT, so the rows are held until the sort ends.

use anyhow::Result;
use rayon::prelude::*;

use super::bits::{self, BitVector, RankedBits, bits_at, le_ints, le_words, low_bits};
use super::genomes::Genomes;
use super::run_blocks::{BlockSample, SplitBlocks, split_blocks};
use crate::formats::feeding::SideJob;
use crate::formats::kmers;
use crate::formats::rows::{BwtHeader, SymbolQueue};
use crate::formats::sequence_starts::SequenceStarts;
use crate::formats::settings::CentrifugerSettings;
use crate::seq::packed::{PackedDna, reverse_symbols};
use crate::sufsort::Block;
use crate::support::bit_length;
use crate::support::hold::{HeldWords, Hold};
use crate::support::memory::return_freed;
use crate::support::pipeline::{generate, map_on_cores};
use crate::support::shelf::{Shelf, ShelvedWords};
use crate::support::staging::StagedFile;

/// The rows and the samples that one core takes at a time.
const PIECE_ROWS: u64 = 1 << 20;
const PIECE_SAMPLES: usize = 1 << 16;
/// The sizes of the real builder's C++ objects, which it records: a wavelet tree, what a tree adds to its owner, and
/// what one without symbols does.
const TREE_SIZE: u64 = 1776;
const TREE_OVERLAP: u64 = 1636;
const EMPTY_TREE_OVERLAP: u64 = 1640;

fn alphabet() -> Vec<u8> {
    let mut codes = [0; 256];
    let mut code_bits = [0i16; 256];
    for (code, &letter) in (0..).zip(b"ACGT") {
        (codes[usize::from(letter)], code_bits[usize::from(letter)]) = (code, 2);
    }
    let code_bits = code_bits.iter().flat_map(|bits| bits.to_le_bytes()).collect();
    [le_words(&[4]), le_ints(&[1]), le_words(&[4]), b"ACGT".into(), le_ints(&codes), code_bits].concat()
}

/// The first row and the number of rows of each string of `bases` bases.
pub fn lookup_table(text: &PackedDna, bases: u32) -> Vec<[u64; 2]> {
    // A suffix that is too short for the table comes before the strings that it starts. The text's padding is A.
    let mut short: Vec<u64> =
        (1..bases).map(|length| kmers::kmer_at(text.words(), text.len() - u64::from(length), bases)).collect();
    short.sort_unstable_by_key(|&kmer| std::cmp::Reverse(kmer));
    let mut table = vec![[0; 2]; 1 << (2 * bases)];
    let mut row = 0;
    for (kmer, count) in (0..).zip(kmers::count_long(text.words(), &(0..text.len()), bases)) {
        while short.pop_if(|short| *short <= kmer).is_some() {
            row += 1;
        }
        if count > 0 {
            // The table's lowest digit is the first base.
            table[(reverse_symbols(kmer) >> (64 - 2 * bases)) as usize] = [row, count];
        }
        row += count;
    }
    table
}

/// What the file says of a text, and the sizes that follow from that.
#[derive(Clone, Copy)]
pub struct IndexShape {
    pub length: u64,
    pub stretches: u64,
    pub interval: u64,
    pub lookup_bases: u32,
    block_symbols: u64,
    /// The bits of the highest number of a sequence.
    number_bits: u64,
}

impl IndexShape {
    pub fn new(length: u64, stretches: u64, highest_number: u64, settings: &CentrifugerSettings) -> IndexShape {
        IndexShape {
            length,
            stretches,
            interval: 1 << settings.offrate,
            lookup_bases: settings.lookup_bases,
            block_symbols: settings.block_symbols,
            number_bits: bit_length(highest_number).max(1),
        }
    }

    /// A read may match up to this many bases before a sequence and still belong to it.
    pub fn margin(&self) -> u64 {
        u64::from(self.lookup_bases) + 1
    }

    fn samples(&self) -> u64 {
        self.length.div_ceil(self.interval)
    }

    fn table_bytes(&self) -> u64 {
        16 << (2 * self.lookup_bases)
    }

    /// The most flags. A size that is chosen saves more bits than its flags take, as far as the sample shows.
    fn flags(&self) -> u64 {
        self.length / if self.block_symbols < 2 { 16 } else { self.block_symbols }
    }

    /// The symbols and the samples that are held during the sort.
    pub fn held_bytes(&self) -> u64 {
        (2 * self.length + self.number_bits * self.samples()) / 8
    }

    /// The other host memory that writing takes. The vectors of bits take the text's place, but for the flags.
    pub fn working_bytes(&self) -> u64 {
        let pieces = (rayon::current_num_threads() as u64 + 2) * PIECE_ROWS.min(self.length);
        let boundaries = (size_of::<u64>() + size_of::<[u64; 2]>()) as u64 * self.stretches;
        // Each piece of the symbols has a handle, and so have its samples and its seven vectors of bits.
        let handles = (self.length / PIECE_ROWS + self.samples() / PIECE_SAMPLES as u64) * 1024;
        let slabs = (2 * Shelf::slab_bytes(self.held_bytes())).min(self.held_bytes());
        kmers::counting_bytes(self.lookup_bases)
            + handles
            + slabs
            + self.table_bytes()
            + BlockSample::BYTES
            + SequenceStarts::bytes_for(self.stretches)
            + boundaries
            + 2 * pieces
            + self.flags() / 8
    }

    /// The size of the file if no block is a run.
    pub fn most_stored_bytes(&self) -> u64 {
        let bits = RankedBits::stored_bytes(2 * self.length + self.flags()) + self.number_bits * self.samples() / 8;
        bits + self.table_bytes() + 16 * self.stretches + 8 * alphabet().len() as u64
    }
}

/// The symbols of the BWT, as the sort gives them.
pub struct HeldSymbols {
    pieces: Vec<(HeldWords, u64)>,
    shelf: Shelf,
    sample: BlockSample,
    primary: u64,
}

impl HeldSymbols {
    pub fn new(shape: &IndexShape) -> HeldSymbols {
        let shelf = Shelf::new(shape.held_bytes());
        HeldSymbols { pieces: Vec::new(), shelf, sample: BlockSample::new(shape.length), primary: 0 }
    }

    /// The sort's rows start at `first_row`. The text has no end marker, so its last symbol precedes its first.
    pub fn push(&mut self, block: &Block, first_row: u64, text: &PackedDna, hold: &Hold) -> Result<()> {
        let mut symbols = std::borrow::Cow::from(&block.symbols[..block.rows.div_ceil(32) as usize]);
        if let Some(primary) = block.primary {
            self.primary = primary - first_row;
            let offset = primary - block.first_row;
            symbols.to_mut()[(offset / 32) as usize] |=
                u64::from(text.symbol(text.len() - 1)) << (62 - offset % 32 * 2);
        }
        let start = block.first_row - first_row;
        self.sample.take(start..start + block.rows, &symbols);
        let pieces = symbols.par_chunks(PIECE_ROWS as usize / 32).enumerate().map(|(number, words)| {
            Ok((hold.keep(words, &self.shelf)?, PIECE_ROWS.min(block.rows - number as u64 * PIECE_ROWS)))
        });
        self.pieces.extend(pieces.collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    pub fn is_spilled(&self) -> bool {
        self.pieces.iter().any(|piece| piece.0.is_spilled())
    }
}

/// The number of the sequence at each sampled row and at each boundary.
pub struct HeldSamples {
    pieces: Vec<(HeldWords, u64)>,
    shelf: Shelf,
    /// The bits of all sampled numbers together.
    used_bits: u64,
    boundaries: Vec<[u64; 2]>,
}

impl HeldSamples {
    pub fn new(shape: &IndexShape) -> HeldSamples {
        HeldSamples { pieces: Vec::new(), shelf: Shelf::new(shape.held_bytes()), used_bits: 0, boundaries: Vec::new() }
    }

    pub fn push(
        &mut self,
        block: &Block,
        first_row: u64,
        (shape, genomes, starts): (&IndexShape, &Genomes, &SequenceStarts),
        hold: &Hold,
    ) -> Result<()> {
        let pack = |positions: &[u64]| {
            let shifted = |&position: &u64| {
                Some(position + shape.margin()).filter(|&later| later < shape.length).unwrap_or(position)
            };
            let mut packed: BitVector = BitVector::default();
            let mut used_bits = 0;
            starts.locate(positions.iter().map(shifted), &genomes.numbers, |stretch, _| {
                let number = u64::from(genomes.numbers[stretch]);
                used_bits |= number;
                packed.push(number, shape.number_bits);
            });
            Ok(((hold.keep(&packed.words, &self.shelf)?, positions.len() as u64), used_bits))
        };
        for (piece, used_bits) in block.samples.par_chunks(PIECE_SAMPLES).map(pack).collect::<Result<Vec<_>>>()? {
            self.pieces.push(piece);
            self.used_bits |= used_bits;
        }
        // The first stretch has no boundary.
        let marked =
            block.marked.iter().map(|marked| [marked.row - first_row, genomes.numbers[marked.mark + 1].into()]);
        self.boundaries.extend(marked);
        Ok(())
    }
}

/// The vectors of bits of a BWT.
#[derive(Default)]
struct RunBlockBwt {
    block_symbols: u64,
    flags: RankedBits,
    /// The plain blocks' tree, and the runs'.
    trees: [[RankedBits; 3]; 2],
}

/// The flags of some blocks, and then their trees.
fn kept_on(shelf: &Shelf, split: &SplitBlocks) -> Result<Vec<BitVector<ShelvedWords>>> {
    [&split.flags].into_iter().chain(&split.plain).chain(&split.runs).map(|bits| bits.kept_on(shelf)).collect()
}

impl RunBlockBwt {
    fn append(&mut self, pieces: Vec<BitVector<ShelvedWords>>) {
        let vectors = [&mut self.flags].into_iter().chain(self.trees.as_flattened_mut());
        vectors.zip(pieces).for_each(|(bits, piece)| bits.append(piece));
    }

    fn encode(symbols: HeldSymbols, shape: &IndexShape, counts: [u64; 4]) -> Result<RunBlockBwt> {
        let size = if shape.block_symbols == 0 { symbols.sample.best_size() } else { shape.block_symbols };
        // A size of 1 stands for a single block.
        let mut bwt = RunBlockBwt { block_symbols: if size == 1 { shape.length } else { size }, ..Default::default() };
        let shelf = Shelf::new(shape.held_bytes());
        if size == 1 {
            if let Some(only) = counts.iter().position(|&count| count == shape.length) {
                bwt.append(kept_on(&shelf, &split_blocks(&[(only as u64) << 62], 1, Some(2)))?);
                return Ok(bwt);
            }
            bwt.flags.append(BitVector { words: vec![0], length: 1 }.kept_on(&shelf)?);
        }
        // Each part but the last is a whole number of blocks and of words.
        let multiple = size << (5 - size.trailing_zeros().min(5));
        let mut loaded =
            map_on_cores(Box::new(symbols.pieces.into_iter().map(Ok)), |(held, rows)| Ok((held.load()?, rows)));
        let mut queue = SymbolQueue::default();
        let mut waiting = shape.length;
        let parts = generate(move || {
            let Some((words, rows)) = loaded.next().transpose()? else { return Ok(None) };
            queue.push(&words, 0, rows);
            waiting -= rows;
            Ok(Some(queue.drain(if waiting == 0 { 1 } else { multiple }, |words, rows| (words.to_vec(), rows))))
        });
        let size = Some(size).filter(|&size| size > 1);
        for split in map_on_cores(parts, move |(words, rows)| kept_on(&shelf, &split_blocks(&words, rows, size))) {
            bwt.append(split?);
        }
        Ok(bwt)
    }
}

/// Lays out a file from its start. Small fields are written at once, and large ones by jobs that run together.
struct FileLayout<'a> {
    file: &'a StagedFile,
    offset: u64,
    jobs: Vec<SideJob<'a>>,
}

impl<'a> FileLayout<'a> {
    fn put(&mut self, fields: &[Vec<u8>]) -> Result<()> {
        self.put_bytes(&fields.concat())
    }

    fn put_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(())
    }

    fn put_later(&mut self, bytes: u64, write: impl FnOnce(&StagedFile, u64) -> Result<()> + Send + 'a) {
        let (file, offset) = (self.file, self.offset);
        self.jobs.push(Box::new(move || write(file, offset)));
        self.offset += bytes;
    }

    fn put_bits(&mut self, bits: RankedBits) {
        self.put_later(RankedBits::stored_bytes(bits.length), |file, offset| bits.write(file, offset));
    }

    fn put_tree(&mut self, tree: [RankedBits; 3]) -> Result<()> {
        if tree[0].length == 0 {
            return self.put(&[le_words(&[0, 0, 0]), le_ints(&[0]), le_words(&[0]), le_ints(&[0, 3])]);
        }
        self.put(&[le_words(&[tree_size(&tree), tree[0].length]), alphabet(), le_ints(&[3, 0])])?;
        // A node has its prefix, its depth and its children.
        for ((prefix, place), bits) in [(0, [0, 1, 2]), (0, [1, -1, -1]), (1, [1, -1, -1])].into_iter().zip(tree) {
            self.put(&[le_words(&[prefix]), le_ints(&place)])?;
            self.put_bits(bits);
        }
        Ok(())
    }

    fn put_samples(&mut self, pieces: Vec<(HeldWords, u64)>, used_bits: u64, shape: &IndexShape) -> Result<()> {
        let (held_bits, bits) = (shape.number_bits, bit_length(used_bits).max(1));
        let words = (shape.samples() * bits).div_ceil(64);
        self.put(&[le_words(&[words]), le_ints(&[bits as i32]), le_words(&[shape.samples()])])?;
        // The highest numbers may be of sequences so short that none of their rows is sampled.
        let narrow = move |(held, count): (HeldWords, u64)| {
            let words = held.load()?;
            if bits == held_bits {
                return Ok(BitVector { words, length: count * bits });
            }
            let mut narrowed: BitVector = BitVector::default();
            (0..count).for_each(|index| narrowed.push(bits_at(&words, index * held_bits) & low_bits(bits), bits));
            Ok(narrowed)
        };
        self.put_later(8 * words, move |file, mut offset| {
            bits::join(pieces.into_iter().map(narrow), |words| {
                file.write_at(offset, bytemuck::cast_slice(words))?;
                offset += size_of_val(words) as u64;
                Ok(())
            })
        });
        Ok(())
    }
}

fn tree_size(tree: &[RankedBits; 3]) -> u64 {
    TREE_SIZE + tree.iter().map(RankedBits::size).sum::<u64>()
}

/// All that the file needs once the text has been sorted.
pub struct SortedGenomes {
    pub symbols: HeldSymbols,
    pub samples: HeldSamples,
    pub table: Vec<[u64; 2]>,
}

impl SortedGenomes {
    /// Frees the text first, since the vectors of bits take its memory.
    pub fn write(self, genomes: Genomes, shape: &IndexShape, file: &StagedFile) -> Result<()> {
        let IndexShape { length, lookup_bases, .. } = *shape;
        let header = BwtHeader::of(&genomes.text, self.symbols.primary);
        let last_letter = b"ACGT"[usize::from(genomes.text.symbol(length - 1))];
        let first_number = genomes.numbers[0];
        drop(genomes);
        return_freed();
        let RunBlockBwt { block_symbols, flags, trees } = RunBlockBwt::encode(self.symbols, shape, header.counts())?;
        let size = trees.iter().fold(flags.size(), |size, tree| match tree[0].length {
            0 => size.wrapping_sub(EMPTY_TREE_OVERLAP),
            _ => size.wrapping_add(tree_size(tree) - TREE_OVERLAP),
        });

        let mut layout = FileLayout { file, offset: 0, jobs: Vec::new() };
        layout.put(&[
            le_words(&[length, 2, header.primary]),
            vec![last_letter],
            le_words(&[size, length]),
            alphabet(),
        ])?;
        layout.put(&[le_words(&[block_symbols, flags.length])])?;
        layout.put_bits(flags);
        trees.into_iter().try_for_each(|tree| layout.put_tree(tree))?;
        layout.put(&[alphabet(), alphabet(), le_words(&[0]), le_words(&header.cumulative)])?;
        layout.put(&[le_words(&[length]), le_ints(&[0, shape.interval as i32])])?;
        layout.put(&[le_words(&[
            shape.samples(),
            lookup_bases.into(),
            self.table.len() as u64,
            first_number.into(),
        ])])?;
        let HeldSamples { pieces, used_bits, boundaries, .. } = self.samples;
        layout.put_samples(pieces, used_bits, shape)?;
        layout.put_bytes(bytemuck::cast_slice(&self.table))?;
        layout.put(&[le_words(&[0, boundaries.len() as u64]), le_ints(&[1024])])?;
        layout.put_bytes(bytemuck::cast_slice(&boundaries))?;
        // The text has no end markers.
        layout.put_bytes(&[0])?;
        layout.jobs.into_par_iter().with_max_len(1).try_for_each(|job| job())
    }
}
