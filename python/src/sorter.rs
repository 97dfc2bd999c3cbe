//! The suffix array, the LCP array and the BWT of a text.

use std::sync::{Arc, Mutex};

use bwtsw_gpu::{Dna, Error, Sorter, Stop};
use numpy::{IntoPyArray, PyArray1, PyArrayMethods};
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

fn with_sorter<T: Send + 'static>(
    python: Python,
    settings: Settings,
    work: impl FnOnce(&Sorter) -> Result<T, Error> + Send + 'static,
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
    let sorted = job::run(python, &kept.stop, move |_| work(&sorter))?;
    *IDLE.lock().expect("no holder panics") = Some(kept);
    Ok(sorted)
}

/// The text as DNA, if `dna` says so or, without a word from the caller, if it has no other letters.
fn as_dna(text: &Text, dna: Option<bool>) -> Result<Option<Dna>, Error> {
    let is_base = |letter: &u8| matches!(letter.to_ascii_uppercase(), b'A' | b'C' | b'G' | b'T');
    // Whole chunks are tested without a branch, which lets them be vectorised.
    let has_only_bases =
        || text.as_ref().chunks(1 << 12).all(|chunk| chunk.iter().fold(true, |all, own| all & is_base(own)));
    dna.unwrap_or_else(has_only_bases).then(|| Dna::from_ascii(text.as_ref())).transpose()
}

/// A numpy array's elements, which stay where Python has them.
struct HeldArray {
    elements: *const [u64],
    _owner: Py<PyArray1<u64>>,
}

// SAFETY: the elements are only read, and `Py` may be dropped on any thread.
unsafe impl Send for HeldArray {}

impl HeldArray {
    fn elements(&self) -> &[u64] {
        // SAFETY: the owner keeps them alive, and numpy does not resize an array that has other references. As with
        // numpy's own functions that release the GIL, the caller must not write to them meanwhile.
        unsafe { &*self.elements }
    }
}

type Array<'py> = Bound<'py, PyArray1<u64>>;

#[pyfunction]
pub fn suffix_array(python: Python<'_>, text: Text, dna: Option<bool>, settings: Settings) -> PyResult<Array<'_>> {
    let sort = move |sorter: &Sorter| match as_dna(&text, dna)? {
        Some(bases) => sorter.suffix_array(&bases),
        None => sorter.suffix_array(&text),
    };
    Ok(with_sorter(python, settings, sort)?.into_pyarray(python))
}

#[pyfunction]
pub fn lcp_array<'py>(text: Text, suffixes: Array<'py>, dna: Option<bool>, settings: Settings) -> PyResult<Array<'py>> {
    let python = suffixes.py();
    let elements: *const [u64] = suffixes.try_readonly()?.as_slice()?;
    let suffixes = HeldArray { elements, _owner: suffixes.unbind() };
    let measure = move |sorter: &Sorter| match as_dna(&text, dna)? {
        Some(bases) => sorter.lcp_array(&bases, suffixes.elements()),
        None => sorter.lcp_array(&text, suffixes.elements()),
    };
    Ok(with_sorter(python, settings, measure)?.into_pyarray(python))
}

/// The BWT with `$` in its primary row, and that row.
#[pyfunction]
pub fn bwt(python: Python, text: Text, dna: Option<bool>, settings: Settings) -> PyResult<(Vec<u8>, u64)> {
    with_sorter(python, settings, move |sorter| {
        let (mut letters, primary) = match as_dna(&text, dna)? {
            Some(bases) => sorter.bwt(&bases).map(|bwt| (bwt.symbols.to_ascii(), bwt.primary)),
            None => sorter.bwt(&text).map(|bwt| (bwt.symbols, bwt.primary)),
        }?;
        letters.reserve_exact(1);
        letters.insert(primary as usize, b'$');
        Ok((letters, primary))
    })
}
