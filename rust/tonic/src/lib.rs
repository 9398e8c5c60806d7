//! Two servers, each with health, reflection and a graceful stop: the clustering service on linfa,
//! and any ONNX model on ONNX Runtime.
//!
//! A request to the second goes from `connections` through `routes` or `grpc` to a codec (`rest`,
//! `records` or `protobuf`), and then as tensors through `queue` and `batch` to `onnx`.

mod app;
mod batch;
mod body;
mod checks;
mod config;
mod connections;
mod grpc;
mod json;
mod metrics;
mod onnx;
#[cfg(test)]
mod properties;
mod protobuf;
mod queue;
mod records;
mod refusal;
mod rest;
mod routes;
mod service;
mod signature;
mod standard;
mod tensor;
mod values;

use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;
use tokio::sync::watch;

pub use config::Config;
pub use refusal::Fault;

/// The kernel lowers it to its own limit.
const BACKLOG: u32 = 65_535;

pub struct Server {
    pub port: u16,
    stop: watch::Sender<bool>,
    thread: JoinHandle<Result<(), Fault>>,
}

pub struct Settings {
    pub address: SocketAddr,
    pub threads: usize,
    pub max_message_bytes: usize,
    /// How long calls in flight may take to finish after `stop`.
    pub grace: Duration,
}

impl Server {
    /// Returns once the port is listening.
    pub fn clustering(model: servemark_linfa::Model, settings: Settings) -> Result<Self, Fault> {
        Self::start(settings.address, settings.threads, move |listener, stopped| {
            service::serve(model, listener, settings.max_message_bytes, settings.grace, stopped)
        })
    }

    /// Returns once every worker has loaded the model and the port is listening.
    pub fn onnx(config: Config, address: SocketAddr) -> Result<Self, Fault> {
        let models = onnx::load(&config)?;
        Self::start(address, config.workers, move |listener, stopped| async move {
            connections::serve(app::App::new(config, models)?, listener, stopped).await
        })
    }

    fn start<F: Future<Output = Result<(), Fault>> + Send + 'static>(
        address: SocketAddr,
        threads: usize,
        serve: impl FnOnce(TcpListener, watch::Receiver<bool>) -> F,
    ) -> Result<Self, Fault> {
        // With one thread, the work-stealing scheduler's synchronisation is pure cost.
        let runtime = match threads {
            0 | 1 => Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?,
            n => Builder::new_multi_thread()
                .worker_threads(n)
                .max_blocking_threads(n)
                .enable_all()
                .build()?,
        };
        let listener = {
            let _context = runtime.enter();
            let v4 = address.is_ipv4();
            let socket = if v4 { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            socket.set_reuseaddr(true)?;
            socket.bind(address).map_err(|error| format!("cannot listen on {address}: {error}"))?;
            socket.listen(BACKLOG)?
        };
        let port = listener.local_addr()?.port();
        let (stop, stopped) = watch::channel(false);
        let serving = serve(listener, stopped);
        let thread = std::thread::spawn(move || {
            let ended = runtime.block_on(serving);
            runtime.shutdown_background();
            ended
        });
        Ok(Self { port, stop, thread })
    }

    pub fn stop(self) -> Result<(), Fault> {
        self.stop.send_replace(true);
        self.thread.join().map_err(|_| "the server panicked")?
    }
}
