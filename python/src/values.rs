//! Arguments that several functions take.

use bwtsw_gpu::Resources;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyString;

use crate::job::Error;

/// A `str` or `bytes`, which stays where Python has it.
pub enum Text {
    String(PyBackedStr),
    Bytes(PyBackedBytes),
}

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Text> {
        if object.is_instance_of::<PyString>() {
            return object.extract().map(Text::String);
        }
        let refusal = |_| PyTypeError::new_err(format!("expected str or bytes, not {}", object.get_type()));
        object.extract().map(Text::Bytes).map_err(refusal)
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        match self {
            Text::String(text) => text.as_bytes(),
            Text::Bytes(bytes) => bytes,
        }
    }
}

/// The device, the GPU's budget and the host's.
#[derive(Clone, PartialEq, FromPyObject)]
pub struct Settings(String, Option<u64>, Option<u64>);

impl Settings {
    pub fn resources(&self) -> PyResult<Resources> {
        let Settings(device, gpu_memory, host_memory) = self;
        let mut resources = Resources::default();
        resources.device = device.parse().map_err(|problem| Error::new_err(format!("device {device:?}: {problem}")))?;
        resources.gpu_memory = *gpu_memory;
        resources.host_memory = *host_memory;
        Ok(resources)
    }
}
