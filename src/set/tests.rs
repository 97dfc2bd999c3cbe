//! Merges, samples and builds in parts, against a naive sort of random sets.

use std::os::unix::fs::FileExt;
use std::path::Path;

use super::gaps::GapBounds;
use super::gpu::gpu_for_walks;
use super::merge::{MergeJob, merge};
use super::outputs::{scratch_file, written_fmd};
use super::phrases::PhraseSet;
use super::rank::RankIndex;
use super::samples::SetSamples;
use super::slices::BwtSlice;
use super::walks::Landmarks;
use crate::formats::fmd::FmdFile;
use crate::formats::ssa::string_bits;
use crate::machine::Machine;
use crate::seq::string_set::{Strands, StringSet, Strings};
use crate::sufsort::Block;
use crate::testing::{Changes, Device, Random, Runner, hard_texts, letters, machine, mutate, on_both_devices, seeds};

/// Strings over the codes of ACGTN: copies and near copies of a few texts, and empty and one-base ones.
fn random_set(random: &mut Random, longest: usize) -> Vec<Vec<u8>> {
    let length = 1 + random.below(longest);
    let hard = hard_texts(random, length);
    let texts = [random.codes(length), hard[random.below(hard.len())].clone(), vec![4; length / 4]];
    let count = 2 + random.below(30);
    let string = |_| {
        let text = &texts[random.pick(&[0, 0, 0, 0, 1, 2])];
        match random.below(8) {
            0 => (0..random.below(2)).map(|_| random.below(5) as u8).collect(),
            1 => text[random.below(text.len() + 1)..].to_vec(),
            2..5 => text.clone(),
            _ => mutate(random, text, 3, Changes::WithIndels),
        }
    };
    (0..count).map(string).collect()
}

/// The string and the offset of each row.
fn naive_suffixes(strings: &[Vec<u8>]) -> Vec<(usize, usize)> {
    let offsets = |(number, string): (usize, &Vec<u8>)| (0..=string.len()).map(move |offset| (number, offset));
    let mut suffixes: Vec<_> = strings.iter().enumerate().flat_map(offsets).collect();
    suffixes.sort_by_key(|&(number, offset)| &strings[number][offset..]);
    suffixes
}

fn naive_bwt(strings: &[Vec<u8>]) -> Vec<u8> {
    let before = |(number, offset): (usize, usize)| offset.checked_sub(1).map_or(0, |at| strings[number][at] + 1);
    naive_suffixes(strings).into_iter().map(before).collect()
}

/// Stores runs of any length, each as its symbol and its length.
fn stored_runs(machine: &Machine, runs: impl Iterator<Item = (u8, u32)>) -> (std::fs::File, FmdFile) {
    let (file, name) = scratch_file(&std::env::temp_dir()).unwrap();
    let mut runs = runs.map(|(symbol, length)| (length << 3) | u32::from(symbol)).peekable();
    let stored = written_fmd((file.try_clone().unwrap(), name), |target| {
        target.write(machine, 4, |sink| {
            while runs.peek().is_some() {
                let add = |rows: &mut u32, run: u32| Some(std::mem::replace(rows, *rows + (run & !7)) + run);
                sink(BwtSlice::RunEnds(runs.by_ref().take(100).scan(0, add).collect()))?;
            }
            Ok(())
        })
    });
    (file, stored.unwrap())
}

fn stored(machine: &Machine, bwt: &[u8]) -> (std::fs::File, FmdFile) {
    stored_runs(machine, bwt.chunk_by(u8::eq).map(|run| (run[0], run.len() as u32)))
}

fn loaded(machine: &Machine, bwt: &[u8]) -> RankIndex {
    let [index] = RankIndex::load_all(machine, [&stored(machine, bwt).1], 0).unwrap();
    index
}

/// As a sort would give it, in blocks of any size.
fn in_blocks(random: &mut Random, bwt: &[u8]) -> RankIndex {
    let word = |codes: &[u8]| (0..16).fold(0, |word, at| word << 4 | u64::from(*codes.get(at).unwrap_or(&0)));
    let sort = |sink: &mut dyn FnMut(Block) -> _| {
        let mut first = 0;
        while first < bwt.len() {
            let own = &bwt[first..bwt.len().min(first + 1 + random.below(bwt.len()))];
            let (first_row, rows, symbols) = (first as u64, own.len() as u64, own.chunks(16).map(word).collect());
            sink(Block {
                first_row,
                rows,
                symbols,
                primary: None,
                samples: Vec::new(),
                marked: Vec::new(),
                weights: None,
            })?;
            first += own.len();
        }
        Ok(())
    };
    RankIndex::of_sorted(bwt.len() as u64, 1, sort).unwrap()
}

fn append_runs(bwt: &mut Vec<u8>, ends: &[u32]) {
    let start = bwt.len();
    ends.iter().for_each(|end| bwt.resize(start + (end >> 3) as usize, (end & 7) as u8));
}

fn append_slice(bwt: &mut Vec<u8>, slice: BwtSlice) -> anyhow::Result<()> {
    let BwtSlice::RunEnds(ends) = slice else { unreachable!() };
    assert!(ends.windows(2).all(|pair| pair[0] >> 3 < pair[1] >> 3 && pair[0] & 7 != pair[1] & 7));
    append_runs(bwt, &ends);
    Ok(())
}

#[test]
fn ranks_and_runs_are_those_of_the_symbols_across_spans_and_slabs() {
    let machine = machine(&Device::Cpu);
    let random = &mut Random(1);
    let sizes = [1, 127, 128, 8191, 8192, 8193, 1 << 20, (2 << 20) + 300];
    for (rows, is_stored) in sizes.into_iter().flat_map(|rows| [(rows, true), (rows, false)]) {
        let mut bwt = vec![0];
        while bwt.len() < rows {
            let longest = random.pick(&[2, 2, 6, 12, 40, 40, 300, 3000]);
            (0..random.below(100)).for_each(|_| bwt.extend(vec![random.below(6) as u8; 1 + random.below(longest)]));
        }
        bwt.truncate(rows);
        let index = if is_stored { loaded(&machine, &bwt) } else { in_blocks(random, &bwt) };
        let ranks = index.ranks();
        let mut next: Vec<_> = (0..6).map(|symbol| bwt.iter().filter(|&&own| own < symbol).count() as u64).collect();
        for row in 0..=rows as u64 {
            let (block, symbol) = (ranks.find(row), random.below(6));
            assert_eq!(ranks.extend(block, row, symbol as u64), next[symbol], "row {row} of {rows}");
            if let Some(&own) = bwt.get(row as usize) {
                assert_eq!(ranks.symbol(block, row), u64::from(own), "row {row} of {rows}");
                next[usize::from(own)] += 1;
            }
        }
        let mut spelled = Vec::new();
        while spelled.len() < rows {
            let range = spelled.len() as u64..rows.min(spelled.len() + random.below(2 + rows / 20)) as u64;
            append_runs(&mut spelled, &ranks.run_ends(range));
        }
        assert!(spelled == bwt, "{rows} rows");
    }
}

fn a_merge_gives_the_bwt_of_both_sets_however_it_is_cut(device: &Device) {
    let machine = machine(device);
    for seed in seeds(if *device == Device::Cpu { 200 } else { 40 }) {
        let random = &mut Random(seed);
        let strings = random_set(random, 300);
        let (first, second) = strings.split_at(1 + random.below(strings.len() - 1));
        let indexes = [first, second].map(|strings| loaded(&machine, &naive_bwt(strings)));
        let is_walked_first = random.one_in(2);
        let (walked, other) = (&indexes[usize::from(!is_walked_first)], &indexes[usize::from(is_walked_first)]);
        let windows = random.pick(&[1, 1, 2, 5]);
        let job = MergeJob {
            walked,
            other,
            is_walked_first,
            landmarks: Landmarks { strings: walked.strings, bits: random.below(7) as u64 },
            first_window: GapBounds::first_of(windows, random.pick(&[0, 2, 4, 8]), walked.rows, other.rows),
            slice_rows: 1 << random.below(12),
            gpu: gpu_for_walks(&machine).unwrap(),
        };
        let mut merged = Vec::new();
        let is_sound = job.run(&machine, &mut |slice| append_slice(&mut merged, slice));
        assert!(is_sound.unwrap() && merged == naive_bwt(&strings), "seed {seed}");
    }
}

fn packed(strings: &[Vec<u8>]) -> StringSet {
    let mut packed = Strings::new(Strands::Forward);
    strings.iter().for_each(|codes| packed.push(letters(codes).as_bytes()));
    let mut set = StringSet::new().unwrap();
    set.append(packed).unwrap();
    set
}

fn the_phrases_of_a_set_give_its_bwt_however_it_is_batched(device: &Device) {
    let machine = machine(device);
    for seed in seeds(if *device == Device::Cpu { 40 } else { 6 }) {
        let random = &mut Random(seed);
        let mut strings = random_set(random, 400);
        // So many copies give weights on both sides of the largest that is listed.
        if seed % 4 == 0 {
            strings.extend(vec![random.codes(60); 253 + seed as usize / 4 % 4]);
        }
        let mut phrases = PhraseSet::new(&machine, 1 + random.below(6) as u32).unwrap();
        for batch in strings.chunks(1 + random.below(strings.len())) {
            assert!(phrases.add(&packed(batch), 0).unwrap());
        }
        // A batch for which there is no room leaves no trace.
        if random.one_in(2) {
            let reserved = machine.host.room() - random.pick(&[0, 1 << 20]);
            assert!(!phrases.add(&packed(&[random.codes(1 << 20)]), reserved).unwrap());
        }
        let mut bwt = Vec::new();
        phrases.sort(0, &mut |slice| append_slice(&mut bwt, slice)).unwrap();
        assert!(bwt == naive_bwt(&strings), "seed {seed}");
    }
}

fn samples_are_the_places_of_their_rows(device: &Device) {
    let machine = machine(device);
    for seed in seeds(40) {
        let random = &mut Random(seed);
        let strings = random_set(random, 300);
        let index = loaded(&machine, &naive_bwt(&strings));
        let landmarks = Landmarks { strings: index.strings, bits: random.below(9) as u64 };
        let shift = random.below(6) as u32;
        let found = SetSamples::of_index(&machine, gpu_for_walks(&machine).unwrap(), &index, landmarks, shift)
            .unwrap()
            .unwrap();
        let suffixes = naive_suffixes(&strings);
        let sample = |&(number, offset): &(usize, usize)| (offset << string_bits(index.strings) | number) as u64;
        let samples = suffixes[strings.len()..].iter().step_by(1 << shift).map(sample);
        let markers = suffixes.iter().filter(|suffix| suffix.1 == 0).map(|suffix| suffix.0 as u64);
        assert!(samples.eq(found.samples.iter().copied()), "seed {seed}");
        assert!(markers.eq(found.marker_strings.iter().copied()), "seed {seed}");
        assert!(found.lengths().eq(strings.iter().map(|string| string.len() as u64)), "seed {seed}");
    }
}

on_both_devices!(
    a_merge_gives_the_bwt_of_both_sets_however_it_is_cut,
    the_phrases_of_a_set_give_its_bwt_however_it_is_batched,
    samples_are_the_places_of_their_rows
);

#[test]
fn a_set_that_is_split_at_random_gives_the_files_of_one_build() {
    let runner = Runner::new("cpu");
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let run = |line: String| runner.run(&line).unwrap_or_else(|error| panic!("{line}: {error}"));
    let files = |name: &str| ["", ".ssa", ".len.gz"].map(|ending| std::fs::read(path(name) + ending).unwrap());
    for seed in seeds(12) {
        let random = &mut Random(seed);
        let strings = random_set(random, 200);
        let record = |(number, codes): (usize, &Vec<u8>)| format!(">s{number}\n{}\n", letters(codes));
        let mut records = &strings.iter().enumerate().map(record).collect::<Vec<_>>()[..];
        let mut inputs = Vec::new();
        while let Some(some) =
            records.split_off(..records.len().min(1 + random.below(15))).filter(|some| !some.is_empty())
        {
            inputs.push(path(&format!("{}.fa", inputs.len())));
            std::fs::write(&inputs[inputs.len() - 1], some.concat() + ">last\nN\n").unwrap();
        }
        let build = format!("build-set {}", random.pick(&["", "--forward-only"]));
        let [whole, out] = ["whole.fmd", "out.fmd"].map(path);
        let ssa = format!("--ssa --ssa-shift {}", random.below(5));
        run(format!("{build} {} {ssa} -o {whole}", inputs.join(" ")));
        let part_size = 1 + strings.iter().map(Vec::len).sum::<usize>() / (1 + random.below(4));
        run(format!("{build} {} {ssa} -o {out} --part-size {part_size}", inputs.join(" ")));
        assert!(files("out.fmd") == files("whole.fmd") && !Path::new(&path("out.fmd.parts")).exists(), "seed {seed}");

        inputs.iter().for_each(|input| run(format!("{build} {input} --names -o {input}.fmd")));
        run(format!("merge-set {}.fmd {ssa} -o {out}", inputs.join(".fmd ")));
        assert!(files("out.fmd") == files("whole.fmd"), "seed {seed}");
        if let [first, later @ ..] = &inputs[..]
            && !later.is_empty()
        {
            run(format!("{build} -i {first}.fmd {} {ssa} -o {first}.fmd --part-size {part_size}", later.join(" ")));
            assert!(files("0.fa.fmd") == files("whole.fmd"), "seed {seed}");
        }
    }
}

#[test]
fn a_file_with_any_one_bit_changed_is_refused() {
    let machine = machine(&Device::Cpu);
    let random = &mut Random(2);
    let runs = (0..400).map(|run| (run as u8 % 6, 1 + random.below(if run % 150 == 9 { 40_000 } else { 9 }) as u32));
    let (file, sound) = stored_runs(&machine, runs);
    let mut accepted = 0;
    let bits = 8 * sound.header.file_bytes;
    for bit in 0..bits {
        let mut byte = [0];
        file.read_exact_at(&mut byte, bit / 8).unwrap();
        file.write_all_at(&[byte[0] ^ 1 << (bit % 8)], bit / 8).unwrap();
        let opened = FmdFile::open(file.try_clone().unwrap(), "set".into());
        accepted += u64::from(opened.and_then(|file| RankIndex::load_all(&machine, [&file], 0)).is_ok());
        file.write_all_at(&byte, bit / 8).unwrap();
    }
    assert_eq!(accepted, 0, "of {bits}");
}

#[test]
fn rows_that_belong_to_no_string_are_refused() {
    let machine = machine(&Device::Cpu);
    // The string A, and a circle of one C.
    let (circle, other) = (stored(&machine, &[1, 0, 2]).1, stored(&machine, &naive_bwt(&[vec![0, 1, 2]])).1);
    let merged =
        written_fmd(scratch_file(&std::env::temp_dir()).unwrap(), |target| merge(&machine, [&other, &circle], target));
    for error in [merged.err(), SetSamples::of_file(&machine, &circle, 0).err()] {
        assert!(error.unwrap().to_string().contains("belong to no string"));
    }
}
