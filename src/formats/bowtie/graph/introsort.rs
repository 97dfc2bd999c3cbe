//! Musser's introsort with the choices of libstdc++'s `std::sort`, which decide the order that it leaves ties in.

/// Parts this short are finished by insertion, which is stable.
const SHORT: usize = 16;
/// Longer parts are shared among the cores.
const SHARED: usize = 1 << 16;

pub fn sort<T: Copy + Send>(items: &mut [T], key: fn(&T) -> (u64, u64)) {
    quicksort(items, 2 * items.len().max(1).ilog2(), key);
}

fn quicksort<T: Copy + Send>(items: &mut [T], depth: u32, key: fn(&T) -> (u64, u64)) {
    if items.len() <= SHORT {
        return items.sort_by_key(key);
    }
    if depth == 0 {
        return heapsort(items, key);
    }
    let places @ [early, middle, late] = [1, items.len() / 2, items.len() - 1];
    let [a, b, c] = places.map(|place| key(&items[place]));
    let median = match (a < b, b < c, a < c) {
        (true, true, _) | (false, false, false) => middle,
        (true, false, true) | (false, true, false) => late,
        _ => early,
    };
    items.swap(0, median);
    let pivot = key(&items[0]);
    let (mut low, mut high) = (1, items.len());
    loop {
        low += items[low..].iter().take_while(|item| key(item) < pivot).count();
        high -= 1 + items[..high].iter().rev().take_while(|item| pivot < key(item)).count();
        if low >= high {
            break;
        }
        items.swap(low, high);
        low += 1;
    }
    let is_shared = items.len() > SHARED;
    let (lesser, greater) = items.split_at_mut(low);
    let (mut first, mut second) = (|| quicksort(lesser, depth - 1, key), || quicksort(greater, depth - 1, key));
    if is_shared {
        rayon::join(first, second)
    } else {
        (first(), second())
    };
}

/// Floyd's variant: the hole sinks to a leaf, along the right child where two are equal, and the item then rises.
fn sift<T: Copy>(heap: &mut [T], top: usize, item: T, key: fn(&T) -> (u64, u64)) {
    let mut hole = top;
    while 2 * hole + 1 < heap.len() {
        let left = 2 * hole + 1;
        let child = left + usize::from(heap.get(left + 1).is_some_and(|right| key(right) >= key(&heap[left])));
        (heap[hole], hole) = (heap[child], child);
    }
    while hole > top && key(&heap[(hole - 1) / 2]) < key(&item) {
        (heap[hole], hole) = (heap[(hole - 1) / 2], (hole - 1) / 2);
    }
    heap[hole] = item;
}

fn heapsort<T: Copy>(items: &mut [T], key: fn(&T) -> (u64, u64)) {
    (0..items.len() / 2).rev().for_each(|parent| sift(items, parent, items[parent], key));
    for end in (1..items.len()).rev() {
        let last = items[end];
        items[end] = items[0];
        sift(&mut items[..end], 0, last, key);
    }
}

#[test]
#[ignore = "needs c++"]
fn ties_come_out_as_from_the_standard_library_of_gcc() {
    const PROGRAM: &str = "#include <algorithm>\n#include <iostream>\n#include <vector>
        int main(int count, char **words) {
          std::vector<std::pair<long, int>> items;
          for (int i = 1; i < count; i++) items.push_back({atol(words[i]), i - 1});
          std::sort(items.begin(), items.end(), [](auto &a, auto &b) { return a.first < b.first; });
          for (auto &item : items) std::cout << item.second << ' ';
        }";
    let folder = tempfile::tempdir().unwrap();
    let [source, program] = ["sort.cpp", "sort"].map(|name| folder.path().join(name));
    std::fs::write(&source, PROGRAM).unwrap();
    assert!(std::process::Command::new("c++").arg(source).arg("-o").arg(&program).status().unwrap().success());
    let random = &mut crate::testing::Random(1);
    for case in 0..40 {
        let (length, values) = (random.below(3000), random.pick(&[2, 30, 1000]));
        // Keys that rise and then fall use up the depth, and reach the heapsort.
        let key = |index: usize| if case % 2 == 0 { random.below(values) } else { index.min(length - index) / 2 };
        let mut items: Vec<(u64, usize)> = (0..length).map(key).map(|key| key as u64).zip(0..).collect();
        let keys = items.iter().map(|item| item.0.to_string());
        let expected = std::process::Command::new(&program).args(keys).output().unwrap().stdout;
        sort(&mut items, |item| (item.0, 0));
        assert!(
            items.iter().map(|item| format!("{} ", item.1)).collect::<String>().as_bytes() == expected,
            "case {case}"
        );
    }
}
