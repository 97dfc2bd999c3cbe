//! Aligning reads that Python holds.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use bwtsw_gpu::{Error, Read, Records, Stop};
use pyo3::prelude::*;

use crate::job;
use crate::values::{Settings, Text};

/// The name, the bases and any qualities.
#[derive(FromPyObject)]
struct GivenRead(Text, Text, Option<Text>);

impl GivenRead {
    fn read(&self) -> Read<'_> {
        let GivenRead(name, bases, qualities) = self;
        let read = Read::new(name, bases);
        qualities.as_ref().map_or(read, |qualities| read.with_qualities(qualities))
    }
}

#[pyclass(frozen, module = "bwtsw._native")]
pub struct Aligner(Arc<bwtsw_gpu::Aligner>);

impl Aligner {
    fn records(
        &self,
        python: Python,
        start: impl FnOnce(&bwtsw_gpu::Aligner) -> Result<Records, Error> + Send + 'static,
    ) -> PyResult<Vec<String>> {
        let aligner = Arc::clone(&self.0);
        job::run(python, &Stop::default(), move |stop| start(&aligner)?.take_while(|_| !stop.is_requested()).collect())
    }
}

#[pymethods]
impl Aligner {
    #[new]
    fn new(python: Python, prefix: PathBuf, method: &str, flags: Vec<OsString>, settings: Settings) -> PyResult<Self> {
        let load = match method {
            "mem" => bwtsw_gpu::Aligner::mem,
            "aln" => bwtsw_gpu::Aligner::aln,
            _ => return Err(job::Error::new_err(format!("method {method:?}: expected mem or aln"))),
        };
        let resources = settings.resources()?;
        let aligner = job::run(python, &resources.stop.clone(), move |_| load(prefix, flags, resources))?;
        Ok(Aligner(aligner.into()))
    }

    fn header(&self) -> &str {
        self.0.header()
    }

    fn align(&self, python: Python, reads: Vec<GivenRead>) -> PyResult<Vec<String>> {
        self.records(python, move |aligner| aligner.align(&reads.iter().map(GivenRead::read).collect::<Vec<_>>()))
    }

    fn align_pairs(&self, python: Python, pairs: Vec<(GivenRead, GivenRead)>) -> PyResult<Vec<String>> {
        self.records(python, move |aligner| {
            aligner.align_pairs(&pairs.iter().map(|(first, second)| [first.read(), second.read()]).collect::<Vec<_>>())
        })
    }
}
