use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pythonize::depythonize;
use servemark_tonic::{Fault, Server, Settings};

#[pyclass]
pub struct TonicServer {
    #[pyo3(get)]
    port: u16,
    server: Option<Server>,
}

fn os_error(fault: Fault) -> PyErr {
    PyOSError::new_err(fault.to_string())
}

fn resolve(address: &(String, u16)) -> PyResult<SocketAddr> {
    let unknown = || PyOSError::new_err(format!("{} has no address", address.0));
    address.to_socket_addrs()?.next().ok_or_else(unknown)
}

#[pymethods]
impl TonicServer {
    #[new]
    fn new(
        centroids: Vec<Vec<f64>>,
        address: (String, u16),
        threads: usize,
        max_message_bytes: usize,
        grace_s: f64,
    ) -> PyResult<Self> {
        let address = resolve(&address)?;
        let grace = Duration::from_secs_f64(grace_s);
        let settings = Settings { address, threads, max_message_bytes, grace };
        let server =
            Server::clustering(crate::linfa::model(&centroids)?, settings).map_err(os_error)?;
        Ok(Self { port: server.port, server: Some(server) })
    }

    #[staticmethod]
    fn onnx(config: &Bound<PyAny>, address: (String, u16)) -> PyResult<Self> {
        let (py, config, address) = (config.py(), depythonize(config)?, resolve(&address)?);
        let server = py.detach(|| Server::onnx(config, address)).map_err(os_error)?;
        Ok(Self { port: server.port, server: Some(server) })
    }

    fn stop(&mut self, py: Python) -> PyResult<()> {
        let server = self.server.take();
        py.detach(|| server.map_or(Ok(()), Server::stop)).map_err(os_error)
    }
}
