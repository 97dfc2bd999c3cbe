//! Building an index, and asking it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use bwtsw_gpu::{PamSide, Site, SiteRules, Stop};
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::PyValueError;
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

/// The mismatches, the PAM, its side, and the sizes of a DNA and of an RNA bulge.
#[derive(FromPyObject)]
struct Rules(u32, Option<Text>, u32, u32, u32);

impl Rules {
    fn site_rules(self) -> PyResult<SiteRules> {
        let Rules(mismatches, pam, side, dna, rna) = self;
        let rules = SiteRules::from(mismatches).with_bulges(dna, rna);
        match (pam, side) {
            (None, 3) => Ok(rules),
            (Some(pam), 3) => Ok(rules.with_pam(pam, PamSide::ThreePrime)),
            (Some(pam), 5) => Ok(rules.with_pam(pam, PamSide::FivePrime)),
            _ => Err(PyValueError::new_err("pam_side must be 3 or 5, and needs a pam")),
        }
    }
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

    /// Each pattern's counts for each number of mismatches, in one row.
    fn count<'py>(
        &self,
        python: Python<'py>,
        patterns: Vec<Text>,
        rules: Rules,
    ) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let (index, rules) = (Arc::clone(&self.0), rules.site_rules()?);
        let counts = job::run(python, &Stop::default(), move |stop| index.count_by_mismatches(&patterns, rules, stop))?;
        Ok(counts.into_iter().flatten().map(u64::cast_signed).collect::<Vec<_>>().into_pyarray(python))
    }

    /// The columns of `bwtsw.SpelledSites`. Those that `bwtsw.Sites` lacks are empty unless `sequence` is set.
    fn locate<'py>(
        &self,
        python: Python<'py>,
        patterns: Vec<Text>,
        rules: Rules,
        sequence: bool,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (index, rules) = (Arc::clone(&self.0), rules.site_rules()?);
        let (numbers, reverse, sequences) = job::run(python, &Stop::default(), move |stop| {
            let sites = index.sites(&patterns, &rules, stop)?;
            let spelled = if sequence { &sites[..] } else { &[] };
            let column = |field: &dyn Fn(&Site) -> u64| sites.iter().map(|site| field(site).cast_signed()).collect();
            let numbers: [Vec<i64>; 7] = [
                column(&|site| site.pattern as u64),
                column(&|site| site.contig as u64),
                column(&|site| site.position),
                column(&|site| site.position + u64::from(site.length)),
                column(&|site| site.mismatches.into()),
                spelled.iter().map(|site| site.bulge.size.into()).collect(),
                spelled.iter().map(|site| site.bulge.offset.into()).collect(),
            ];
            let spell = |site: &Site| index.sequence(site, patterns[site.pattern].as_ref(), &rules);
            let sequences: Vec<String> = spelled.iter().map(spell).collect();
            Ok((numbers, sites.iter().map(|site| site.reverse).collect::<Vec<_>>(), sequences))
        })?;
        let [pattern, contig, start, end, mismatches, bulge, bulge_offset] =
            numbers.map(|column| column.into_pyarray(python));
        (pattern, contig, start, end, mismatches, reverse.into_pyarray(python), sequences, bulge, bulge_offset)
            .into_pyobject(python)
    }
}
