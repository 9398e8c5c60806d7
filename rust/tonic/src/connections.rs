//! One port for HTTP/1.1 and HTTP/2: accepts connections, closes those that stall, and drains.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::codegen::Service;
use tonic::service::Routes;
use tonic_health::ServingStatus;

use crate::app::App;
use crate::body::{Upload, Whole};
use crate::refusal::Fault;
use crate::{grpc, routes, standard};

/// Of an HTTP/1.1 connection, and so the limit of a request's headers there.
const BUFFER_BYTES: usize = 256 << 10;
/// Calls at once on one HTTP/2 connection. hyper's own 200 would make clients queue out of sight.
const STREAMS: u32 = 100_000;

struct Shared {
    app: App,
    standard: Routes,
    http: Builder<TokioExecutor>,
}

struct Connection {
    shared: Arc<Shared>,
    /// Requests that have no reply yet.
    open: AtomicUsize,
    /// Whether one has ended since the last look.
    used: AtomicBool,
}

/// A request in flight.
struct Open(Arc<Connection>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.used.store(true, Relaxed);
        self.0.open.fetch_sub(1, Relaxed);
    }
}

pub async fn serve(
    app: App,
    listener: TcpListener,
    mut stopped: watch::Receiver<bool>,
) -> Result<(), Fault> {
    let grace = Duration::try_from_secs_f64(app.limits.grace_s)?;
    let (health, standard) = standard::services(grpc::DESCRIPTORS)?;
    health.set_service_status(grpc::SERVICE, ServingStatus::Serving).await;
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(BUFFER_BYTES);
    http.http2()
        .max_concurrent_streams(STREAMS)
        // A load test cancels calls by the thousand when they time out; that is no attack.
        .max_pending_accept_reset_streams(STREAMS as usize)
        .max_local_error_reset_streams(STREAMS as usize);
    let shared = Arc::new(Shared { app, standard, http });
    let (drain, draining) = watch::channel(false);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(shared.clone(), stream, draining.clone()))),
                // Out of file descriptors. The connection waits in the backlog until one is free.
                Err(_) => sleep(Duration::from_millis(10)).await,
            },
            Some(_) = connections.join_next() => {}
            _ = stopped.changed() => break,
        }
    }
    drop(listener);
    shared.app.draining.store(true, Relaxed);
    for service in ["", grpc::SERVICE] {
        health.set_service_status(service, ServingStatus::NotServing).await;
    }
    drain.send_replace(true);
    let _ = timeout(grace, async { while connections.join_next().await.is_some() {} }).await;
    shared.app.queue.close();
    Ok(())
}

/// A connection that goes a whole period without a request is asked to close, and after another
/// is cut. That bounds the idle, the silent, the slow to send headers and the slow to read alike,
/// with no timer for each request.
async fn converse(shared: Arc<Shared>, stream: TcpStream, mut draining: watch::Receiver<bool>) {
    let _ = stream.set_nodelay(true);
    let own = Arc::new(Connection { shared: shared.clone(), open: 0.into(), used: false.into() });
    let for_requests = own.clone();
    let service = service_fn(move |request| {
        for_requests.open.fetch_add(1, Relaxed);
        // Boxed, since the server moves a future several times and this one is large.
        Box::pin(answer(Open(for_requests.clone()), request))
    });
    let mut connection = pin!(shared.http.serve_connection(TokioIo::new(stream), service));
    let (mut period, mut drain) = (pin!(sleep(shared.app.patience)), pin!(draining.changed()));
    let mut closing = false;
    loop {
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = &mut drain, if !closing => {}
            () = &mut period => {
                period.as_mut().reset(Instant::now() + shared.app.patience);
                if own.open.load(Relaxed) > 0 || own.used.swap(false, Relaxed) {
                    continue;
                }
                if closing {
                    return;
                }
            }
        }
        closing = true;
        connection.as_mut().graceful_shutdown();
    }
}

async fn answer(
    open: Open,
    request: Request<Incoming>,
) -> Result<Response<Either<Whole, tonic::body::Body>>, Infallible> {
    let Shared { app, standard, .. } = &*open.0.shared;
    let upload = |body| Upload::new(body, app.patience);
    let kind = request.headers().get(CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return Ok(routes::answer(app, request.map(upload)).await.map(Either::Left));
    }
    if grpc::method(request.uri().path()).is_none() {
        // These may wait on their client for as long as it likes, so they keep no connection open.
        let response = standard.clone().call(request);
        drop(open);
        return Ok(response.await?.map(Either::Right));
    }
    Ok(match grpc::answer(app, request.map(upload)).await {
        Ok(response) => response.map(Either::Left),
        Err(refusal) => {
            let status = tonic::Status::new(refusal.kind.statuses().1, refusal.message);
            status.into_http().map(Either::Right)
        }
    })
}
