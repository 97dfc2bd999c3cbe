//! The sorters against a naive sort, with plans far smaller than any budget gives.

use super::cover::sample_count;
use super::*;
use crate::seq::packed::window;
use crate::testing::{Random, first_gpu, hard_texts, on_both_devices, silent};

fn naive_suffix_array(codes: &[u8]) -> Vec<u64> {
    let mut positions: Vec<u64> = (0..=codes.len() as u64).collect();
    positions.sort_by_key(|&position| &codes[position as usize..]);
    positions
}

/// Sorts `codes` on `sorters` sorters and checks every block. Returns the run's monitor.
fn check(on_gpu: bool, codes: &[u8], plan: Plan, interval: u64, sorters: usize) -> Monitor {
    let (text, monitor, expected) = (PackedDna::from_codes(codes).unwrap(), silent(), naive_suffix_array(codes));
    let plan = Plan { capacity: plan.capacity.max(sample_count(plan.period, text.len())), ..plan };
    let sorter = |_| -> Box<dyn Sorter> {
        match on_gpu {
            true => Box::new(GpuSorter::new(&first_gpu(), &text, plan, &monitor).unwrap()),
            false => Box::new(CpuSorter::new(&text, plan, &monitor).unwrap()),
        }
    };
    let (mut next_row, context) = (0, format!("{} symbols, {plan:?}", codes.len()));
    let mut sink = |block: Block| {
        assert_eq!(block.first_row, next_row, "{context}");
        let rows = next_row..next_row + block.rows;
        next_row = rows.end;
        let samples: Vec<u64> =
            rows.clone().filter(|row| row % interval == 0).map(|row| expected[row as usize]).collect();
        assert_eq!(block.samples, samples, "{context}");
        assert_eq!(block.primary, rows.clone().find(|&row| expected[row as usize] == 0), "{context}");
        for row in rows {
            let symbol = expected[row as usize].checked_sub(1).map_or(0, |before| codes[before as usize]);
            assert_eq!(window(&block.symbols, row - block.first_row) >> 62, u64::from(symbol), "{context}");
        }
        Ok(())
    };
    Driver { text: &text, plan, interval, monitor: &monitor }
        .run((0..sorters).map(sorter).collect(), &mut sink)
        .unwrap();
    assert_eq!(next_row, text.len() + 1, "{context}");
    monitor
}

fn any_plan_gives_the_naive_order(on_gpu: bool) {
    let mut random = Random(7);
    for length in [0, 1, 2, 31, 32, 33, 64, 65, 300, 1500, 6000] {
        for codes in hard_texts(&mut random, length) {
            let plan = Plan { period: 64 << random.below(5), capacity: 64 << random.below(8) };
            let (interval, sorters) = ([1, 4, 32, NO_SAMPLES][random.below(4)], [1, 1, 2, 3][random.below(4)]);
            let threads = rayon::ThreadPoolBuilder::new().num_threads(1 + random.below(4)).build().unwrap();
            threads.install(|| check(on_gpu, &codes, plan, interval, sorters));
        }
    }
}

fn skew_splits_buckets_and_repeats_reach_the_cover(on_gpu: bool) {
    let half = [Random(3).codes(2000), vec![0; 3000]].concat();
    let monitor = check(on_gpu, &half.repeat(2), Plan { period: 256, capacity: 1000 }, 1, 1);
    assert!(monitor.count("blocks") >= 10 && monitor.count("split_buckets") == 1 && monitor.count("cover_ties") > 1000);
    let monitor = check(on_gpu, &half[..2000], Plan { period: 256, capacity: 2000 }, 1, 1);
    assert_eq!(["blocks", "split_buckets", "cover_ties"].map(|name| monitor.count(name)), [1, 0, 0]);
}

on_both_devices!(any_plan_gives_the_naive_order, skew_splits_buckets_and_repeats_reach_the_cover);
