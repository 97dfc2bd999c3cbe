//! Iterators that do their work ahead of their consumer, in order and in bounded memory.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use anyhow::Result;

use super::budget::MOST_CORES;
use super::helpers::lock;
use super::threads;

/// An iterator whose items can fail. Its consumer stops at the first error.
pub type TryIter<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// Yields what `next` returns, and ends after its first `None` or error.
pub fn generate<T>(mut next: impl FnMut() -> Result<Option<T>> + Send + 'static) -> TryIter<T> {
    let mut failed = false;
    let items = std::iter::from_fn(move || {
        let item = if failed { None } else { next().transpose() };
        failed = matches!(item, Some(Err(_)));
        item
    });
    Box::new(items.fuse())
}

/// An item on its way between threads. A channel's code is large, and this way it is compiled for one type only.
type Parcel = Box<dyn Any + Send>;

fn pack<T: Send + 'static>(item: Result<T>) -> Parcel {
    Box::new(item)
}

fn unpack<T: 'static>(parcel: Parcel) -> Result<T> {
    *parcel.downcast().expect("it was packed as this type")
}

struct Ahead {
    items: Receiver<Parcel>,
    producer: Option<JoinHandle<()>>,
}

impl Iterator for Ahead {
    type Item = Parcel;

    fn next(&mut self) -> Option<Parcel> {
        let item = self.items.recv().ok();
        // A producer that panicked must not look like the end of the input.
        if item.is_none()
            && let Some(Err(panic)) = self.producer.take().map(JoinHandle::join)
        {
            std::panic::resume_unwind(panic);
        }
        item
    }
}

/// Runs `items` on its own thread, with at most `depth` results waiting.
pub fn ahead<T: Send + 'static>(items: impl Iterator<Item = Result<T>> + Send + 'static, depth: usize) -> TryIter<T> {
    let (sender, receiver) = sync_channel(depth);
    match threads::spawn(move || drop(items.map(pack).try_for_each(|item| sender.send(item)))) {
        Ok(producer) => Box::new(Ahead { items: receiver, producer: Some(producer) }.map(unpack)),
        Err(error) => Box::new([Err(error)].into_iter()),
    }
}

type Closure = Box<dyn FnOnce() + Send>;

fn map_with<T: Send + 'static, U: Send + 'static>(
    items: TryIter<T>,
    depth: usize,
    spawn: fn(Closure) -> Result<()>,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> TryIter<U> {
    let work = Arc::new(work);
    let started = items.map(move |item| {
        let (sender, receiver) = sync_channel(1);
        let work = Arc::clone(&work);
        spawn(Box::new(move || {
            let result = item.and_then(&*work);
            // What the work holds, such as a GPU's memory, must be free by the time that the last result is taken.
            drop(work);
            drop(sender.send(pack(result)));
        }))?;
        Ok(receiver)
    });
    Box::new(ahead(started, depth).map(|result| unpack(result?.recv().expect("a worker panicked"))))
}

/// Applies `work` to the items on all cores, and yields the results in order.
pub fn map_on_cores<T: Send + 'static, U: Send + 'static>(
    items: TryIter<T>,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> TryIter<U> {
    map_on_some_cores(items, MOST_CORES, work)
}

/// The same with at most `cores + 2` items in flight, counting the one at either end of the queue.
pub fn map_on_some_cores<T: Send + 'static, U: Send + 'static>(
    items: TryIter<T>,
    cores: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> TryIter<U> {
    map_in_pool(items, rayon::current_num_threads().min(cores), work)
}

/// The same with at most `depth + 2` items in flight, however few the cores are.
pub fn map_in_pool<T: Send + 'static, U: Send + 'static>(
    items: TryIter<T>,
    depth: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> TryIter<U> {
    let spawn = |closure| {
        rayon::spawn(closure);
        Ok(())
    };
    map_with(items, depth, spawn, work)
}

/// The same for work that mostly waits: each of up to `depth + 2` items gets a thread.
pub fn map_on_threads<T: Send + 'static, U: Send + 'static>(
    items: TryIter<T>,
    depth: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> TryIter<U> {
    map_with(items, depth, |closure| threads::spawn(closure).map(drop), work)
}

/// A fixed set of reusable items, such as GPU workspaces, that threads borrow one at a time.
pub struct Pool<T> {
    pub size: usize,
    idle: std::sync::Mutex<Vec<T>>,
    returned: std::sync::Condvar,
}

impl<T> Pool<T> {
    pub fn new(items: Vec<T>) -> Self {
        Pool { size: items.len(), idle: items.into(), returned: Default::default() }
    }

    /// Waits for an item and lends it to `work`.
    pub fn with<U>(&self, work: impl FnOnce(&mut T) -> U) -> U {
        self.with_one_that(|_| true, work)
    }

    /// The same for an item that `fits`, of which the pool must have one.
    pub fn with_one_that<U>(&self, fits: impl Fn(&T) -> bool, work: impl FnOnce(&mut T) -> U) -> U {
        let idle = self.returned.wait_while(lock(&self.idle), |idle| !idle.iter().any(&fits));
        let mut idle = idle.expect("nothing panics under this lock");
        let place = idle.iter().position(fits).expect("it was waited for");
        let mut item = idle.remove(place);
        drop(idle);
        let result = work(&mut item);
        lock(&self.idle).push(item);
        self.returned.notify_all();
        result
    }
}

/// Turns each item into several, in order and on a thread of its own.
pub fn flat_map<T: 'static, U: Send + 'static>(
    items: TryIter<T>,
    mut work: impl FnMut(T) -> Result<Vec<U>> + Send + 'static,
) -> TryIter<U> {
    flatten(ahead(items.map(move |item| Ok(work(item?)?.into_iter().map(Ok))), 0))
}

/// The items of each group in turn.
pub fn flatten<T: Send + 'static>(groups: TryIter<impl Iterator<Item = Result<T>> + Send + 'static>) -> TryIter<T> {
    Box::new(groups.flat_map(|group| {
        let (items, error) = group.map_or_else(|error| (None, Some(Err(error))), |items| (Some(items), None));
        items.into_iter().flatten().chain(error)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_held_after_the_last_result() {
        let held = Arc::new(());
        for _ in 0..2000 {
            let captured = Arc::clone(&held);
            let results = map_on_threads(Box::new((0..3).map(Ok)), 1, move |_| Ok(Arc::strong_count(&captured)));
            assert_eq!((results.count(), Arc::strong_count(&held)), (3, 1));
        }
    }
}
