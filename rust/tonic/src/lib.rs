//! The clustering service on tonic, with health, reflection and a graceful stop.

mod service;

use std::error::Error;
use std::net::SocketAddr;
use std::thread::JoinHandle;
use std::time::Duration;

use servemark_linfa::Model;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;

use service::clustering_service_server::ClusteringServiceServer as Service;
use service::{Clustering, DESCRIPTORS};

pub type Fault = Box<dyn Error + Send + Sync>;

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
    pub fn start(model: Model, settings: Settings) -> Result<Self, Fault> {
        // With one thread, the work-stealing scheduler's synchronisation is pure cost.
        let runtime = match settings.threads {
            1 => tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            n => tokio::runtime::Builder::new_multi_thread()
                .worker_threads(n)
                .enable_all()
                .build()?,
        };
        let listener = {
            let _context = runtime.enter();
            let v4 = settings.address.is_ipv4();
            let socket = if v4 { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            socket.set_reuseaddr(true)?;
            socket.bind(settings.address)?;
            socket.listen(4096)?
        };
        let port = listener.local_addr()?.port();
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let (stop, stopped) = watch::channel(false);
        let serving = async move { serve(model, incoming, &settings, stopped).await };
        Ok(Self { port, stop, thread: std::thread::spawn(move || runtime.block_on(serving)) })
    }

    pub fn stop(self) -> Result<(), Fault> {
        self.stop.send_replace(true);
        self.thread.join().map_err(|_| "the server panicked")?
    }
}

async fn serve(
    model: Model,
    incoming: TcpIncoming,
    settings: &Settings,
    mut stopped: watch::Receiver<bool>,
) -> Result<(), Fault> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<Service<Clustering>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let clustering =
        Service::new(Clustering(model)).max_decoding_message_size(settings.max_message_bytes);
    let mut draining = stopped.clone();
    let server = tonic::transport::Server::builder()
        // A load test cancels calls by the thousand when they time out; that is no attack.
        .http2_max_pending_accept_reset_streams(Some(100_000))
        .add_service(clustering)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(incoming, async move {
            let _ = draining.changed().await;
            reporter.set_not_serving::<Service<Clustering>>().await;
        });
    let server = tokio::spawn(server);
    let _ = stopped.changed().await;
    match tokio::time::timeout(settings.grace, server).await {
        Ok(ended) => Ok(ended??),
        Err(_out_of_grace) => Ok(()),
    }
}
