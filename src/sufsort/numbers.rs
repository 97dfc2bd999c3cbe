//! Sorts the suffixes of a sequence of 32-bit numbers on a GPU, as a text of bytes.
//!
//! A number is spelled in digits of seven bits, and only its first digit has the top bit clear. So the suffixes that start
//! with a number come before all others, and those others are left out.

use anyhow::Result;
use rayon::prelude::*;

use super::alphabet::Bytes;
use super::block::{Block, BlockSink, Rows};
use super::byte_text::ByteText;
use super::gpu::resident;
use super::plan::MemoryNeed;
use super::setup::SortInput;
use crate::machine::{Machine, with_available_memory};
use crate::support::bit_length;

const DIGIT_BITS: u64 = 7;
const DIGITS: u64 = 32_u64.div_ceil(DIGIT_BITS);
const LATER_DIGIT: u8 = 1 << DIGIT_BITS;

pub struct NumberText(ByteText<Bytes>);

impl NumberText {
    /// The host memory for `count` numbers while they are sorted.
    pub fn bytes_for(count: u64) -> u64 {
        ByteText::<Bytes>::bytes_for(DIGITS * count) + Block::most_bytes(1, DIGITS * count, 8, 1)
    }

    /// Whether there are GPUs that sort `count` numbers at full speed.
    pub fn fits_on_gpus(machine: &Machine, count: u64) -> Result<bool> {
        let length = DIGITS * count;
        let need = MemoryNeed::of(length, length, &resident::costs::<Bytes>(length)).practical;
        Ok(machine.on_gpus(|gpus| with_available_memory(gpus, Ok))?.is_some_and(|available| need <= available))
    }

    /// No number may exceed `largest`.
    pub fn new(numbers: &[u32], largest: u32) -> Result<NumberText> {
        // The numbers fill the first digits, which choose the buckets.
        let shift = DIGITS * DIGIT_BITS - bit_length(largest.into());
        let spell = |number: u32| -> [u8; DIGITS as usize] {
            let digit = |later: u64| (u64::from(number) << shift >> (later * DIGIT_BITS)) as u8;
            std::array::from_fn(|index| digit(DIGITS - 1 - index as u64) | if index > 0 { LATER_DIGIT } else { 0 })
        };
        Ok(NumberText(ByteText::spelled(numbers, spell)?))
    }

    /// Fills `places` with the suffix array. The caller keeps `reserved` bytes of host memory for itself and the text.
    pub fn sort(&self, machine: &Machine, reserved: u64, places: &mut [u32]) -> Result<()> {
        let (text, rows) = (self.0.packed(), Rows { first_symbols: 0..LATER_DIGIT.into(), ..Rows::ALL });
        let input = SortInput { machine, text, longest: text.length, reserved, rows };
        let store = &mut |block: Block| {
            // The empty suffix has row 0, and no place in the array.
            let Some(first) = (block.first_row as usize).checked_sub(1) else { return Ok(()) };
            let own = places[first..].par_iter_mut().zip(&block.samples).with_min_len(1 << 14);
            own.for_each(|(place, &position)| *place = (position / DIGITS) as u32);
            Ok(())
        };
        let on_gpus = |sink: &mut BlockSink| input.sort_on_cards(1, sink);
        input.sort(1, store, on_gpus, |sink| input.sort_on_cpu(1, sink))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Device, Random, machine, on_both_devices, seeds};

    fn numbers_of_any_width_give_their_suffix_array(device: &Device) {
        let machine = machine(device);
        for seed in seeds(33) {
            let random = &mut Random(seed);
            let largest = (u64::from(u32::MAX) >> (seed % 33)) as u32;
            let any = random.below(largest as usize + 1) as u32;
            let choices = [0, largest, largest / 2, any, any.saturating_sub(1)];
            let unit: Vec<_> = (0..1 + random.below(700)).map(|_| random.pick(&choices)).collect();
            let mut numbers = unit.repeat(1 + random.below(4));
            numbers.extend((0..random.below(3)).map(|_| random.pick(&choices)));
            let mut places = vec![0; numbers.len()];
            NumberText::new(&numbers, largest).unwrap().sort(&machine, 0, &mut places).unwrap();
            let mut expected: Vec<_> = (0..numbers.len() as u32).collect();
            expected.sort_by_key(|&place| &numbers[place as usize..]);
            assert!(places == expected, "seed {seed}");
        }
    }

    on_both_devices!(numbers_of_any_width_give_their_suffix_array);
}
