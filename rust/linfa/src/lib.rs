//! Training and prediction with linfa-clustering, over plain row-major slices.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use linfa::DatasetBase;
pub use linfa::Float;
use linfa::traits::{Fit, PredictInplace};
use linfa_clustering::{KMeans, KMeansAlgorithm, KMeansInit};
use linfa_nn::distance::{Distance, L2Dist};
use ndarray::{ArrayView, ArrayView1, ArrayView2, Dimension};
use rand_xoshiro::Xoshiro256Plus;
use rand_xoshiro::rand_core::SeedableRng;

/// The version pinned in Cargo.toml.
pub const LINFA_VERSION: &str = "0.9.0";

fn matrix<F>(values: &[F], features: usize) -> Result<ArrayView2<'_, F>, String> {
    if features == 0 || values.is_empty() || !values.len().is_multiple_of(features) {
        return Err(format!("{} values do not make rows of {features} features", values.len()));
    }
    ArrayView2::from_shape((values.len() / features, features), values).map_err(|e| e.to_string())
}

/// linfa does not report its iterations. Its Lloyd loop calls `distance` once in each, to test for
/// convergence, and only `rdistance` for the points; so counting costs the hot path nothing.
#[derive(Clone, Default)]
struct CountingL2(Arc<AtomicU64>);

impl<F: Float> Distance<F> for CountingL2 {
    fn distance<D: Dimension>(&self, a: ArrayView<F, D>, b: ArrayView<F, D>) -> F {
        self.0.fetch_add(1, Ordering::Relaxed);
        L2Dist.distance(a, b)
    }

    #[inline]
    fn rdistance<D: Dimension>(&self, a: ArrayView<F, D>, b: ArrayView<F, D>) -> F {
        L2Dist.rdistance(a, b)
    }
}

/// One run of Lloyd's algorithm from `start`. Returns the centroids and the iterations made.
pub fn fit<F: Float>(
    points: &[F],
    start: &[F],
    features: usize,
    max_iterations: u64,
    tolerance: f64,
) -> Result<(Vec<F>, u64), String> {
    let (points, start) = (matrix(points, features)?, matrix(start, features)?);
    let counter = CountingL2::default();
    let unused_rng = Xoshiro256Plus::seed_from_u64(0);
    let model = KMeans::params_with(start.nrows(), unused_rng, counter.clone())
        .algorithm(KMeansAlgorithm::Lloyd)
        .init_method(KMeansInit::Precomputed(start.to_owned()))
        .n_runs(1)
        .max_n_iterations(max_iterations)
        // linfa refuses zero, to which a tiny tolerance would round in float32.
        .tolerance(F::cast(tolerance).max(F::min_positive_value()))
        .fit(&DatasetBase::from(points))
        .map_err(|error| error.to_string())?;
    Ok((model.centroids().iter().copied().collect(), counter.0.load(Ordering::Relaxed)))
}

pub struct Model(KMeans<f64, L2Dist>);

impl Model {
    /// linfa builds a model from given centroids only by deserialising one.
    pub fn new(centroids: &[f64], features: usize) -> Result<Self, String> {
        let centroids = matrix(centroids, features)?;
        let fields = serde_json::json!({
            "centroids": centroids,
            "cluster_count": ndarray::Array1::<f64>::zeros(centroids.nrows()),
            "inertia": 0.0,
            "dist_fn": null,
        });
        serde_json::from_value(fields).map(Self).map_err(|error| error.to_string())
    }

    pub fn features(&self) -> usize {
        self.0.centroids().ncols()
    }

    /// The nearest centroid of one row of `features()` values. linfa's batch form hands work to a
    /// thread pool, which only adds latency inside a server that has its own.
    pub fn predict(&self, row: &[f64]) -> i32 {
        let mut cluster = 0_usize;
        self.0.predict_inplace(&ArrayView1::from(row), &mut cluster);
        cluster as i32
    }
}
