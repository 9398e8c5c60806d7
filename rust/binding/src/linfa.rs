use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use servemark_linfa::Model;

/// Below this many values, handing the GIL over costs more than the prediction.
const WORTH_RELEASING: usize = 512;

fn row_major<'a>(array: &'a PyReadonlyArray2<f64>, features: usize) -> PyResult<&'a [f64]> {
    if array.shape()[1] != features || !array.is_c_contiguous() {
        let message = format!("expected a C-contiguous array of {features} columns");
        return Err(PyValueError::new_err(message));
    }
    Ok(array.as_slice()?)
}

pub fn model(centroids: &[Vec<f64>]) -> PyResult<Model> {
    let features = centroids.first().map_or(0, Vec::len);
    Model::new(&centroids.concat(), features).map_err(PyValueError::new_err)
}

#[pyfunction]
pub fn linfa_fit(
    py: Python,
    points: PyReadonlyArray2<f64>,
    start: PyReadonlyArray2<f64>,
    max_iterations: u64,
    tolerance: f64,
) -> PyResult<(Vec<Vec<f64>>, u64)> {
    let features = points.shape()[1];
    let (points, start) = (row_major(&points, features)?, row_major(&start, features)?);
    let (centroids, iterations) = py
        .detach(|| servemark_linfa::fit(points, start, features, max_iterations, tolerance))
        .map_err(PyValueError::new_err)?;
    Ok((centroids.chunks(features).map(<[f64]>::to_vec).collect(), iterations))
}

#[pyclass(frozen)]
pub struct LinfaModel(Model);

#[pymethods]
impl LinfaModel {
    #[new]
    fn new(centroids: Vec<Vec<f64>>) -> PyResult<Self> {
        model(&centroids).map(Self)
    }

    fn predict<'py>(
        &self,
        rows: PyReadonlyArray2<'py, f64>,
    ) -> PyResult<Bound<'py, PyArray1<i32>>> {
        let (py, features) = (rows.py(), self.0.features());
        let values = row_major(&rows, features)?;
        let predict = || values.chunks(features).map(|row| self.0.predict(row)).collect();
        let clusters = if values.len() < WORTH_RELEASING { predict() } else { py.detach(predict) };
        Ok(PyArray1::from_vec(py, clusters))
    }
}
