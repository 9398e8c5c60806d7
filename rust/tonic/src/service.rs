//! `ml.ClusteringService` on linfa. Its messages match `catalog/stacks/grpcio/clustering.py`.

use std::time::Duration;

use servemark_linfa::Model;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::refusal::Fault;
use crate::standard;
use clustering_service_server::ClusteringServiceServer as Service;

tonic::include_proto!("ml");

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/clustering.bin"));

pub async fn serve(
    model: Model,
    listener: TcpListener,
    max_message_bytes: usize,
    grace: Duration,
    mut stopped: watch::Receiver<bool>,
) -> Result<(), Fault> {
    let (reporter, routes) = standard::services(DESCRIPTORS)?;
    reporter.set_serving::<Service<Clustering>>().await;
    let clustering = Service::new(Clustering(model)).max_decoding_message_size(max_message_bytes);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let mut draining = stopped.clone();
    let server = tonic::transport::Server::builder()
        // A load test cancels calls by the thousand when they time out; that is no attack.
        .http2_max_pending_accept_reset_streams(Some(100_000))
        .add_routes(routes.add_service(clustering))
        .serve_with_incoming_shutdown(incoming, async move {
            let _ = draining.changed().await;
            reporter.set_not_serving::<Service<Clustering>>().await;
        });
    let server = tokio::spawn(server);
    let _ = stopped.changed().await;
    match tokio::time::timeout(grace, server).await {
        Ok(ended) => Ok(ended??),
        Err(_out_of_grace) => Ok(()),
    }
}

struct Clustering(Model);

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
