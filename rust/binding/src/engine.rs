use pyo3::exceptions::{PyConnectionError, PyValueError};
use pyo3::prelude::*;
use pythonize::{depythonize, pythonize};

#[pyclass]
pub struct Run(servemark_engine::Run);

#[pymethods]
impl Run {
    #[new]
    fn new(py: Python, plan: &Bound<PyAny>) -> PyResult<Self> {
        let plan = depythonize(plan)?;
        py.detach(|| servemark_engine::Run::start(plan)).map(Self).map_err(PyValueError::new_err)
    }

    fn connected(&self) -> bool {
        self.0.connected()
    }

    fn release(&self) {
        self.0.release();
    }

    fn elapsed_ns(&self) -> Option<u64> {
        self.0.elapsed_ns()
    }

    fn progress<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.0.progress())?)
    }

    fn finished(&self) -> bool {
        self.0.finished()
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn join<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let tallies = py.detach(|| self.0.join()).map_err(|(target, failure)| {
            PyConnectionError::new_err((target, (failure.code.to_string(), failure.message)))
        })?;
        Ok(pythonize(py, &tallies)?)
    }
}
