//! The run-block form of a BWT. It is cut into blocks of one size, and a block of one repeated symbol is stored as that
//! symbol alone. The other blocks' symbols and these each go into a wavelet tree of three vectors of bits.

use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;

use super::bits::{BitVector, bits_at, low_bits};
use crate::seq::packed::split_planes;

/// The sample from which the size of a block is chosen has this many windows, of as many rows each.
const WINDOWS: u64 = 1024;
const WINDOW_ROWS: u64 = 1024;
/// A block that starts in a window is read whole, and none that is tried is longer than this.
const LONGEST_TRIED: u64 = WINDOW_ROWS * 3 / 2;

/// The symbols of the rows from which the real builder chooses the size of a block.
pub struct BlockSample {
    /// The rows of each window, and its symbols with those that its last block may reach.
    windows: Vec<(Range<u64>, Vec<u8>)>,
}

impl BlockSample {
    pub const BYTES: u64 = WINDOWS * (WINDOW_ROWS + LONGEST_TRIED);

    pub fn new(length: u64) -> BlockSample {
        let (step, rows) =
            if length <= WINDOWS * WINDOW_ROWS { (length, length) } else { (length.div_ceil(WINDOWS), WINDOW_ROWS) };
        let window = |start: u64| {
            let reach = length.min(start + rows + LONGEST_TRIED);
            (start..length.min(start + rows), vec![0; (reach - start) as usize])
        };
        BlockSample { windows: (0..length).step_by(step as usize).map(window).collect() }
    }

    /// Takes what it needs of the packed `symbols` of these `rows`.
    pub fn take(&mut self, rows: Range<u64>, symbols: &[u64]) {
        for (window, own) in &mut self.windows {
            for row in rows.start.max(window.start)..rows.end.min(window.start + own.len() as u64) {
                let offset = row - rows.start;
                own[(row - window.start) as usize] =
                    (symbols[(offset / 32) as usize] >> (62 - offset % 32 * 2)) as u8 & 3;
            }
        }
    }

    fn rows(&self) -> u64 {
        self.windows.iter().map(|(rows, _)| rows.end - rows.start).sum()
    }

    /// The bits that the sample would take in blocks of `size`.
    fn cost(&self, size: u64) -> u64 {
        let in_runs = |(rows, symbols): &(Range<u64>, Vec<u8>)| -> u64 {
            let blocks = symbols.chunks(size as usize).take((rows.end - rows.start).div_ceil(size) as usize);
            blocks.filter(|block| block.iter().all(|&symbol| symbol == block[0])).map(|block| block.len() as u64).sum()
        };
        let rows = self.rows();
        let in_runs: u64 = self.windows.par_iter().map(in_runs).sum();
        // Blocks reach past their windows, so the runs may have more rows than the sample. The real builder's sum then
        // wraps around, and so must this.
        let symbols = (in_runs.div_ceil(size) + rows).wrapping_sub(in_runs);
        if size == 1 { 2 * rows } else { rows.div_ceil(size).wrapping_add(symbols.wrapping_mul(2)) }
    }

    pub fn best_size(&self) -> u64 {
        let cheapest = |sizes: &mut dyn Iterator<Item = u64>| sizes.min_by_key(|&size| self.cost(size)).unwrap_or(1);
        let power = cheapest(&mut (0..=WINDOW_ROWS.ilog2()).map(|shift| 1 << shift));
        let runs_in = |(rows, symbols): &(Range<u64>, Vec<u8>)| {
            symbols[..(rows.end - rows.start) as usize].chunk_by(|left, right| left == right).count()
        };
        let runs: usize = self.windows.iter().map(runs_in).sum();
        let root = (self.rows() as f64 / runs as f64).sqrt().ceil() as u64;
        let others = [power / 2 * 3, root].into_iter().filter(|&size| size > 2);
        cheapest(&mut [power].into_iter().chain(others))
    }
}

/// The bits of `value` that `mask` selects, moved to the low end.
#[inline(always)]
fn extract<const HAS_BMI2: bool>(value: u64, mask: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if HAS_BMI2 {
        // SAFETY: `split_blocks` sets this only in its version for processors that have the instruction.
        return unsafe { std::arch::x86_64::_pext_u64(value, mask) };
    }
    let (mut rest, mut extracted, mut count) = (mask, 0, 0);
    while rest != 0 {
        let start = rest.trailing_zeros();
        let run = low_bits((rest >> start).trailing_ones().into());
        extracted |= (value >> start & run) << count;
        count += run.count_ones();
        rest &= !(run << start);
    }
    extracted
}

/// The high bit of every symbol, the low bit of every A and C, and the low bit of every G and T.
pub type TreeBits = [BitVector; 3];

#[inline(always)]
fn push_symbols<const HAS_BMI2: bool>(tree: &mut TreeBits, [high, low]: [u64; 2], mask: u64) {
    for (bits, (plane, mask)) in tree.iter_mut().zip([(high, mask), (low, mask & !high), (low, mask & high)]) {
        bits.push(extract::<HAS_BMI2>(plane, mask), mask.count_ones().into());
    }
}

/// Some consecutive blocks.
#[derive(Default)]
pub struct SplitBlocks {
    /// Whether each is a run.
    pub flags: BitVector,
    pub plain: TreeBits,
    pub runs: TreeBits,
}

/// The high and the low bits of the symbols.
struct SymbolPlanes([Vec<u64>; 2]);

impl SymbolPlanes {
    #[inline(always)]
    fn new(symbols: &[u64]) -> SymbolPlanes {
        let mut planes = [(); 2].map(|()| Vec::with_capacity(symbols.len().div_ceil(2)));
        for pair in symbols.chunks(2) {
            let (first, second) = (split_planes(pair[0]), split_planes(pair.get(1).copied().unwrap_or(0)));
            planes[0].push((first.0 << 32 | second.0).reverse_bits());
            planes[1].push((first.1 << 32 | second.1).reverse_bits());
        }
        SymbolPlanes(planes)
    }

    #[inline(always)]
    fn at(&self, row: u64) -> [u64; 2] {
        [bits_at(&self.0[0], row), bits_at(&self.0[1], row)]
    }
}

impl SplitBlocks {
    /// Takes as many blocks at a time as fit in a word.
    #[inline(always)]
    fn push_short<const HAS_BMI2: bool>(&mut self, planes: &SymbolPlanes, rows: u64, size: u64) {
        let step = 64 / size * size;
        let firsts = low_bits(step) / low_bits(size);
        let lasts = firsts << (size - 1);
        let lower = low_bits(step) & !lasts;
        for row in (0..rows).step_by(step as usize) {
            let present = low_bits(step.min(rows - row));
            let symbols @ [high, low] = planes.at(row);
            let changes = ((high ^ high << 1) | (low ^ low << 1)) & present & !firsts;
            // The sum carries into the last bit of each block that has a change.
            let mixed = (((changes & lower) + lower) | changes) & lasts;
            let mixed_firsts = mixed >> (size - 1);
            let run_firsts = firsts & present & !mixed_firsts;
            self.flags.push(extract::<HAS_BMI2>(run_firsts, firsts), (firsts & present).count_ones().into());
            push_symbols::<HAS_BMI2>(&mut self.plain, symbols, ((mixed - mixed_firsts) | mixed) & present);
            push_symbols::<HAS_BMI2>(&mut self.runs, symbols, run_firsts);
        }
    }

    #[inline(always)]
    fn push_plain<const HAS_BMI2: bool>(&mut self, planes: &SymbolPlanes, rows: Range<u64>) {
        for row in rows.clone().step_by(64) {
            push_symbols::<HAS_BMI2>(&mut self.plain, planes.at(row), low_bits((rows.end - row).min(64)));
        }
    }

    #[inline(always)]
    fn push_long<const HAS_BMI2: bool>(&mut self, planes: &SymbolPlanes, rows: Range<u64>) {
        let first = planes.at(rows.start);
        let [high, low] = first.map(|plane| (plane & 1).wrapping_neg());
        let is_run = rows.clone().step_by(64).all(|row| {
            let own = planes.at(row);
            ((own[0] ^ high) | (own[1] ^ low)) & low_bits((rows.end - row).min(64)) == 0
        });
        self.flags.push(is_run.into(), 1);
        if is_run {
            push_symbols::<HAS_BMI2>(&mut self.runs, first, 1);
        } else {
            self.push_plain::<HAS_BMI2>(planes, rows);
        }
    }

    #[inline(always)]
    fn of<const HAS_BMI2: bool>(symbols: &[u64], rows: u64, size: Option<u64>) -> SplitBlocks {
        let planes = SymbolPlanes::new(symbols);
        let mut split = SplitBlocks::default();
        match size {
            None => split.push_plain::<HAS_BMI2>(&planes, 0..rows),
            Some(size @ ..=64) => split.push_short::<HAS_BMI2>(&planes, rows, size),
            Some(size) => {
                for start in (0..rows).step_by(size as usize) {
                    split.push_long::<HAS_BMI2>(&planes, start..rows.min(start + size));
                }
            }
        }
        split
    }
}

/// Cuts `rows` packed symbols into blocks of `size`. Without a size they are part of a block that is known to be no run.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn split_blocks(symbols: &[u64], rows: u64, size: Option<u64>) -> SplitBlocks {
    const HAS_BMI2: bool = multiversion::target::target_cfg_f!(target_feature = "bmi2");
    SplitBlocks::of::<HAS_BMI2>(symbols, rows, size)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seq::packed::PackedDna;
    use crate::testing::check_property;

    fn spelt(split: SplitBlocks) -> Vec<Vec<bool>> {
        let spell = |bits: BitVector| {
            assert_eq!(bits.words.len() as u64, bits.length.div_ceil(64));
            (0..bits.length).map(|at| bits_at(&bits.words, at) & 1 == 1).collect()
        };
        [split.flags].into_iter().chain(split.plain).chain(split.runs).map(spell).collect()
    }

    #[test]
    fn blocks_of_any_size_split_as_they_do_one_at_a_time() {
        let runs = prop::collection::vec((0..4u8, prop_oneof![1..4usize, 1..200usize]), 1..30);
        check_property(300, (runs, prop_oneof![2..9usize, 2..140usize]), |(runs, size)| {
            let codes: Vec<u8> = runs.iter().flat_map(|&(code, count)| vec![code; count]).collect();
            let mut expected = vec![Vec::new(); 7];
            for block in codes.chunks(size) {
                let is_run = block.iter().all(|&code| code == block[0]);
                expected[0].push(is_run);
                let (tree, stored) = if is_run { (4, &block[..1]) } else { (1, block) };
                for &code in stored {
                    expected[tree].push(code >= 2);
                    expected[tree + 1 + usize::from(code / 2)].push(code % 2 == 1);
                }
            }
            let text = PackedDna::from_codes(&codes).unwrap();
            let words = &text.words()[..codes.len().div_ceil(32)];
            assert_eq!(spelt(split_blocks(words, text.len(), Some(size as u64))), expected);
            assert_eq!(spelt(SplitBlocks::of::<false>(words, text.len(), Some(size as u64))), expected);
        });
    }
}
