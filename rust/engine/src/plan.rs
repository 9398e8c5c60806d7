//! What to send, where and when. `servemark/generator/plan.py` validates these values.

use std::net::SocketAddr;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Plan {
    pub transport: Transport,
    pub targets: Vec<Target>,
    pub requests: Vec<Request>,
    /// Indexes into `requests`, cycled.
    pub order: Vec<usize>,
    pub lanes: Vec<Share>,
    /// Once connected, wait for `Run::release`: several generators then start together.
    pub hold: bool,
    pub warmup_ns: u64,
    pub duration_ns: Option<u64>,
    pub timeout_ns: u64,
    pub connect_timeout_ns: u64,
    /// Whether to wait for the requests in flight when the time is up.
    pub drain: bool,
    /// A longer reply is a failure.
    pub max_reply_bytes: usize,
    /// How much of each reply is kept for judging. Zero keeps nothing.
    pub kept_reply_bytes: usize,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Http,
    Grpc,
}

pub type Headers = Vec<(String, String)>;

#[derive(Deserialize)]
pub struct Target {
    /// Tried in order until one accepts a connection.
    pub addresses: Vec<SocketAddr>,
    pub authority: String,
    pub method: String,
    pub path: String,
    pub headers: Headers,
    pub tls: Option<Tls>,
}

#[derive(Deserialize)]
pub struct Tls {
    pub server_name: String,
    pub verify: bool,
    pub ca_file: Option<String>,
    pub cert_file: Option<String>,
    pub key_file: Option<String>,
}

#[derive(Deserialize)]
pub struct Request {
    pub headers: Headers,
    /// For gRPC, the bare message: the engine frames it.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Requests of one group share a latency histogram.
    pub group: usize,
}

/// One lane's part of the plan.
#[derive(Deserialize)]
pub struct Share {
    pub target: usize,
    pub thread: usize,
    pub max_in_flight: usize,
    /// Opened before the clock starts.
    pub connections: usize,
    /// Opened on demand, when all the others are busy.
    pub spare_connections: usize,
    /// Requests per second. Without it, each reply releases the next request.
    pub rate: Option<f64>,
    pub poisson: bool,
    /// Staggers lanes at a constant rate, so that together they are evenly spaced.
    pub phase_ns: u64,
    pub seed: u64,
    /// Stop after this many requests, warm-up apart.
    pub count: Option<u64>,
    /// With a rate and a count: how long the counts of all lanes take at their joint rate.
    pub span_ns: Option<u64>,
    /// Leave this many of the first requests unmeasured.
    pub skip: u64,
    /// The lane sends `order[first]`, `order[first + stride]` and so on.
    pub first: usize,
    pub stride: usize,
    pub max_samples: usize,
    pub reply_budget_bytes: usize,
}
