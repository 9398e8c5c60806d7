//! `servemark._native`. Conversions only: the work is done by crates that know nothing of Python.

mod engine;
mod linfa;
mod tonic;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::engine::Run;
    #[pymodule_export]
    use crate::linfa::{LinfaModel, linfa_fit};
    #[pymodule_export]
    use crate::tonic::TonicServer;

    #[pymodule_export]
    const LINFA_VERSION: &str = servemark_linfa::LINFA_VERSION;
}
