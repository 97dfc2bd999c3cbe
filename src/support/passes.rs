//! Retries the reads that run out of memory or time, in further passes that give each of them more.
//!
//! `align` and `mem` plan their memory for usual reads, on either device. They differ only in how they launch some
//! reads and in how they make room, which is what `Passes` asks of them.

use anyhow::Result;

/// The items that the launches of a pass did not finish.
pub struct Unfinished<T> {
    /// More room could finish these.
    pub crowded: Vec<T>,
    /// These are for the other device.
    pub given_up: Vec<T>,
}

pub trait Passes<T> {
    /// Works on as many of the first `items` as fit at once, which is at least one, and returns their number.
    fn launch(&mut self, items: &[T], unfinished: &mut Unfinished<T>) -> Result<usize>;

    /// Gives each item more room, after a pass over `tried` items has left `crowded` of them. Returns false if there is
    /// no more to give.
    fn make_room(&mut self, tried: usize, crowded: usize) -> bool;
}

/// What became of the items that the first pass did not finish.
pub struct Retried<T> {
    pub finished_later: Vec<T>,
    pub given_up: Vec<T>,
}

/// Runs passes until every item is finished or given up. Later passes take their items in ascending order.
pub fn run_in_passes<T: Copy + Ord>(passes: &mut dyn Passes<T>, mut items: Vec<T>) -> Result<Retried<T>> {
    let mut unfinished = Unfinished { crowded: Vec::new(), given_up: Vec::new() };
    let mut crowded_at_first = None;
    while !items.is_empty() {
        let mut launched = 0;
        while launched < items.len() {
            launched += passes.launch(&items[launched..], &mut unfinished)?;
        }
        items = std::mem::take(&mut unfinished.crowded);
        items.sort_unstable();
        crowded_at_first.get_or_insert_with(|| items.clone());
        if !items.is_empty() && !passes.make_room(launched, items.len()) {
            unfinished.given_up.append(&mut items);
        }
    }
    let mut given_up = unfinished.given_up;
    given_up.sort_unstable();
    let mut finished_later = crowded_at_first.unwrap_or_default();
    finished_later.retain(|item| given_up.binary_search(item).is_err());
    Ok(Retried { finished_later, given_up })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An item needs as much room as its value, and 0 is unfit. The room doubles up to 8.
    struct Doubling {
        room: u32,
        finished: Vec<u32>,
    }

    impl Passes<u32> for Doubling {
        fn launch(&mut self, items: &[u32], unfinished: &mut Unfinished<u32>) -> Result<usize> {
            for &item in items.iter().take(3) {
                match item {
                    0 => unfinished.given_up.push(item),
                    _ if item > self.room => unfinished.crowded.push(item),
                    _ => self.finished.push(item),
                }
            }
            Ok(items.len().min(3))
        }

        fn make_room(&mut self, _: usize, _: usize) -> bool {
            self.room *= 2;
            self.room <= 8
        }
    }

    #[test]
    fn each_item_is_finished_once_or_given_up() {
        let mut passes = Doubling { room: 2, finished: Vec::new() };
        let retried = run_in_passes(&mut passes, vec![9, 2, 0, 7, 1, 3, 8]).unwrap();
        assert_eq!(passes.finished, [2, 1, 3, 7, 8]);
        assert_eq!((retried.finished_later, retried.given_up), (vec![3, 7, 8], vec![0, 9]));
    }
}
