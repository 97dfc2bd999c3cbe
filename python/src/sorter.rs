//! The suffix array and the BWT of a text.

use std::sync::{Arc, Mutex};

use bwtsw_gpu::{Dna, Error, Sorter, Stop};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use crate::job;
use crate::values::{Settings, Text};

struct Kept {
    settings: Settings,
    sorter: Arc<Sorter>,
    stop: Stop,
}

/// Opening a GPU takes longer than sorting a chromosome, so the last sorter waits for the next call.
static IDLE: Mutex<Option<Kept>> = Mutex::new(None);

fn sort<T: Send + 'static>(
    python: Python,
    text: Text,
    settings: Settings,
    work: fn(&Sorter, &Dna) -> Result<T, Error>,
) -> PyResult<T> {
    job::start_threads()?;
    let idle = IDLE.lock().expect("no holder panics").take();
    let kept = match idle.filter(|kept| kept.settings == settings) {
        Some(kept) => kept,
        None => {
            let resources = settings.resources()?;
            Kept { settings, stop: resources.stop.clone(), sorter: Sorter::new(resources).into() }
        }
    };
    let sorter = Arc::clone(&kept.sorter);
    let sorted = job::run(python, &kept.stop, move |_| work(&sorter, &Dna::from_ascii(text.as_ref())?))?;
    *IDLE.lock().expect("no holder panics") = Some(kept);
    Ok(sorted)
}

#[pyfunction]
pub fn suffix_array(python: Python<'_>, text: Text, settings: Settings) -> PyResult<Bound<'_, PyArray1<u64>>> {
    Ok(sort(python, text, settings, Sorter::suffix_array)?.into_pyarray(python))
}

#[pyfunction]
pub fn bwt(python: Python, text: Text, settings: Settings) -> PyResult<Vec<u8>> {
    sort(python, text, settings, |sorter, text| {
        let bwt = sorter.bwt(text)?;
        let mut letters = bwt.symbols.to_ascii();
        letters.reserve_exact(1);
        letters.insert(bwt.primary as usize, b'$');
        Ok(letters)
    })
}
