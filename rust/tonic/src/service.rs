//! `ml.ClusteringService` on linfa. Its messages match those of `servemark/servers/clustering.py`.

use servemark_linfa::Model;
use tonic::{Request, Response, Status};

tonic::include_proto!("ml");

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/clustering.bin"));

pub struct Clustering(pub Model);

impl Clustering {
    fn predict_row(&self, index: usize, row: &[f64]) -> Result<i32, Status> {
        let (found, expected) = (row.len(), self.0.features());
        let cause = if found != expected {
            format!("has {found} features, but the model takes {expected}")
        } else if row.iter().any(|value| value.is_nan()) {
            "holds NaN; features must be finite".to_owned()
        } else if row.iter().any(|value| value.is_infinite()) {
            "holds infinity; features must be finite".to_owned()
        } else {
            return Ok(self.0.predict(row));
        };
        Err(Status::invalid_argument(format!("observation {index} {cause}")))
    }
}

#[tonic::async_trait]
impl clustering_service_server::ClusteringService for Clustering {
    async fn predict(
        &self,
        request: Request<PredictRequest>,
    ) -> Result<Response<PredictResponse>, Status> {
        let cluster_index = self.predict_row(0, &request.get_ref().features)?;
        Ok(Response::new(PredictResponse { cluster_index }))
    }

    async fn predict_batch(
        &self,
        request: Request<PredictBatchRequest>,
    ) -> Result<Response<PredictBatchResponse>, Status> {
        let rows = request.get_ref().observations.iter().enumerate();
        let clusters = rows.map(|(index, row)| self.predict_row(index, &row.features));
        let cluster_indexes = clusters.collect::<Result<_, _>>()?;
        Ok(Response::new(PredictBatchResponse { cluster_indexes }))
    }
}
