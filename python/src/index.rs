//! Building an index, and asking it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use bwtsw_gpu::{Site, Stop};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::job;
use crate::values::{Settings, Text};

/// Whether all was up to date, and the warnings.
#[pyfunction]
pub fn build(
    python: Python,
    references: Vec<PathBuf>,
    flags: Vec<OsString>,
    settings: Settings,
) -> PyResult<(bool, Vec<String>)> {
    let resources = settings.resources()?;
    let built = job::run(python, &resources.stop.clone(), |_| bwtsw_gpu::build(references, flags, resources))?;
    Ok((built.was_up_to_date, built.warnings))
}

#[pyclass(frozen, module = "bwtsw._native")]
pub struct Index(Arc<bwtsw_gpu::Index>);

#[pymethods]
impl Index {
    #[new]
    fn new(python: Python, prefix: PathBuf) -> PyResult<Index> {
        job::run(python, &Stop::default(), |_| bwtsw_gpu::Index::open(prefix)).map(|index| Index(index.into()))
    }

    fn contigs(&self) -> Vec<(String, u64)> {
        self.0.contigs().map(|(name, length)| (String::from_utf8_lossy(name).into(), length)).collect()
    }

    fn count<'py>(
        &self,
        python: Python<'py>,
        patterns: Vec<Text>,
        mismatches: u32,
    ) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let index = Arc::clone(&self.0);
        let counts = job::run(python, &Stop::default(), move |stop| index.count_sites(&patterns, mismatches, stop))?;
        Ok(counts.into_iter().map(u64::cast_signed).collect::<Vec<_>>().into_pyarray(python))
    }

    /// The columns of `bwtsw.Sites`.
    fn locate<'py>(&self, python: Python<'py>, patterns: Vec<Text>, mismatches: u32) -> PyResult<Bound<'py, PyTuple>> {
        let index = Arc::clone(&self.0);
        let (numbers, reverse) = job::run(python, &Stop::default(), move |stop| {
            let sites = index.sites(&patterns, mismatches, stop)?;
            let column = |field: &dyn Fn(&Site) -> u64| sites.iter().map(|site| field(site).cast_signed()).collect();
            let numbers: [Vec<i64>; 5] = [
                column(&|site| site.pattern as u64),
                column(&|site| site.contig as u64),
                column(&|site| site.position),
                column(&|site| site.position + patterns[site.pattern].as_ref().len() as u64),
                column(&|site| site.mismatches.into()),
            ];
            Ok((numbers, sites.iter().map(|site| site.reverse).collect::<Vec<_>>()))
        })?;
        let [pattern, contig, start, end, mismatches] = numbers.map(|column| column.into_pyarray(python));
        (pattern, contig, start, end, mismatches, reverse.into_pyarray(python)).into_pyobject(python)
    }
}
