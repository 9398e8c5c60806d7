use numpy::{Element, PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use servemark_linfa::{Float, Model};

/// Below this many values, handing the GIL over costs more than the prediction.
const WORTH_RELEASING: usize = 512;

fn row_major<'a, F: Element>(array: &'a PyReadonlyArray2<F>, features: usize) -> PyResult<&'a [F]> {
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

#[derive(FromPyObject)]
pub enum Matrix<'py> {
    Double(PyReadonlyArray2<'py, f64>),
    Single(PyReadonlyArray2<'py, f32>),
}

type Fitted = PyResult<(Vec<Vec<f64>>, u64)>;

#[pyfunction]
pub fn linfa_fit(points: Matrix, start: Matrix, max_iterations: u64, tolerance: f64) -> Fitted {
    match (points, start) {
        (Matrix::Double(points), Matrix::Double(start)) => {
            fit(&points, &start, max_iterations, tolerance)
        }
        (Matrix::Single(points), Matrix::Single(start)) => {
            fit(&points, &start, max_iterations, tolerance)
        }
        _ => Err(PyValueError::new_err("the points and the start differ in dtype")),
    }
}

fn fit<F: Element + Float + Into<f64>>(
    points: &PyReadonlyArray2<F>,
    start: &PyReadonlyArray2<F>,
    max_iterations: u64,
    tolerance: f64,
) -> Fitted {
    let (py, features) = (points.py(), points.shape()[1]);
    let (points, start) = (row_major(points, features)?, row_major(start, features)?);
    let (centroids, iterations) = py
        .detach(|| servemark_linfa::fit(points, start, features, max_iterations, tolerance))
        .map_err(PyValueError::new_err)?;
    let widen = |row: &[F]| row.iter().map(|&value| value.into()).collect();
    Ok((centroids.chunks(features).map(widen).collect(), iterations))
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
