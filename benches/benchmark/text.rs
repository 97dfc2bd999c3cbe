//! The library's suffix array and LCP array of real text, beside libsais's.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use bwtsw_gpu::{Resources, Sorter};
use rayon::prelude::*;

use crate::bench::{row, table};

const MOST_BYTES: usize = 1_000_000_000;

#[cfg(feature = "libsais-openmp")]
macro_rules! run_on_all_threads {
    ($construction:expr) => {
        $construction.multi_threaded(libsais::ThreadCount::fixed(rayon::current_num_threads() as u16)).run()
    };
}

#[cfg(not(feature = "libsais-openmp"))]
macro_rules! run_on_all_threads {
    ($construction:expr) => {
        $construction.single_threaded().run()
    };
}

fn timed<T, E: std::fmt::Debug>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64)> {
    let start = Instant::now();
    work().map(|result| (result, start.elapsed().as_secs_f64())).map_err(|error| anyhow!("{error:?}"))
}

pub fn beside_libsais(real: Option<&Path>) -> Result<()> {
    ensure!(cfg!(feature = "libsais-openmp"), "libsais would have one thread; pass --features libsais-openmp to cargo");
    let path = real.context("this suite needs --real")?.join("text");
    let mut text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    text.truncate(MOST_BYTES);
    let construction = libsais::SuffixArrayConstruction::for_text(&text).in_owned_buffer32();
    let (sorted, sort_seconds) = timed(|| run_on_all_threads!(construction))?;
    let (measured, lcp_seconds) = timed(|| {
        run_on_all_threads!(sorted.plcp_construction())
            .and_then(|permuted| run_on_all_threads!(permuted.lcp_construction()))
    })?;
    let (suffixes, lengths, ..) = measured.into_parts();

    let title = format!("{} bytes of text, on {} threads", text.len(), rayon::current_num_threads());
    table(&title, &["array", "device", "time", "libsais", "ratio"]);
    let mut devices = vec![std::env::var("BWTSW_DEVICE").unwrap_or("gpu".into()), "cpu".into()];
    devices.dedup();
    for device in devices {
        let mut resources = Resources::default();
        resources.device = device.parse().map_err(|problem| anyhow!("BWTSW_DEVICE: {problem}"))?;
        let report = |name: &str, (ours, seconds): &(Vec<u64>, f64), theirs: &[i32], their_seconds: f64| {
            let is_equal = ours.par_iter().zip_eq(theirs).all(|(&ours, &theirs)| ours == theirs as u64);
            ensure!(is_equal, "the {name} is not libsais's");
            let ratio = format!("{:.1}", their_seconds / seconds);
            row(&[name, &device, &format!("{seconds:.2} s"), &format!("{their_seconds:.2} s"), &ratio]);
            Ok(())
        };
        // The first call includes opening the GPU.
        let sorter = Sorter::new(resources);
        let own = timed(|| sorter.suffix_array(&text))?;
        report("suffix array", &own, &suffixes, sort_seconds)?;
        report("LCP array", &timed(|| sorter.lcp_array(&text, &own.0))?, &lengths, lcp_seconds)?;
    }
    Ok(())
}
