//! What every request shares, and the steps that all routes take.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::Handle;

use crate::batch::Model;
use crate::body::{Budget, LARGE, Upload};
use crate::config::{Config, Limits};
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::refusal::{Fault, Kind, Outcome};
use crate::signature::Signature;
use crate::tensor::{self, Tensor};

pub struct App {
    pub signature: Arc<Signature>,
    pub limits: Limits,
    pub patience: Duration,
    pub budget: Arc<Budget>,
    pub queue: Arc<Queue>,
    pub metrics: Arc<Metrics>,
    pub draining: AtomicBool,
}

impl App {
    /// Starts a worker for each model.
    pub fn new(config: Config, models: Vec<Box<Model<'static>>>) -> Result<Self, Fault> {
        let Config { model_name, inputs, outputs, finite_only, limits, max_batch, .. } = config;
        let (queue, metrics) =
            (Queue::new(limits.queue_requests, max_batch), Arc::new(Metrics::new()));
        for mut model in models {
            let (queue, metrics, network) = (queue.clone(), metrics.clone(), Handle::current());
            // As large as a main thread's, on which the Python stacks call the same library.
            let worker = std::thread::Builder::new().name("model".into()).stack_size(8 << 20);
            worker.spawn(move || queue.work(&mut *model, &metrics, &network))?;
        }
        Ok(Self {
            signature: Arc::new(Signature::new(model_name, inputs, outputs, finite_only)),
            limits,
            patience: Duration::try_from_secs_f64(limits.client_timeout_s)?,
            budget: Budget::new(limits.queue_bytes),
            queue,
            metrics,
            draining: AtomicBool::new(false),
        })
    }

    pub fn is_ready(&self) -> bool {
        !self.draining.load(Relaxed)
    }

    /// Receives a body and decodes it.
    pub async fn read<T: Send + 'static>(
        &self,
        body: Upload,
        decode: impl FnOnce(&Signature, &[u8]) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (bytes, share) = body.receive(&self.budget, self.limits.message_bytes).await?;
        self.convert(bytes.len(), move |signature| {
            let _share = share;
            decode(signature, &bytes)
        })
        .await
    }

    pub async fn predict(&self, inputs: Vec<Tensor>) -> Outcome<Vec<Tensor>> {
        let share = self.budget.reserve(tensor::size(&inputs))?;
        self.queue.ask(inputs, share).await
    }

    /// Decodes or encodes so many bytes: here if they are few, else on a thread that may block.
    pub async fn convert<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&Signature) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        if bytes < LARGE {
            return work(&self.signature);
        }
        let signature = self.signature.clone();
        let done = tokio::task::spawn_blocking(move || work(&signature)).await;
        done.unwrap_or_else(|error| Err(Kind::Failed.because(error.to_string())))
    }
}
