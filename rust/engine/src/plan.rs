//! What to send, where and when. `servemark/engine/job.py` checks these values, and `plan.py` beside
//! it builds them.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_bytes::ByteBuf;

#[derive(Default, Deserialize)]
pub struct Plan {
    pub transport: Transport,
    pub targets: Vec<Target>,
    pub requests: Vec<Request>,
    /// Indexes into `requests`, cycled.
    pub order: Vec<usize>,
    pub lanes: Vec<Share>,
    /// Once connected, wait for `Run::release`: several generators then start together.
    pub hold: bool,
    /// The arrivals of all lanes together, warm-up included. With none, the loop is closed: each
    /// reply releases the next request.
    pub stages: Vec<Stage>,
    pub poisson: bool,
    /// Or the time of each arrival, warm-up included, as little-endian u64s in order.
    pub times: ByteBuf,
    /// From when, in the window, so many requests may be in flight in all lanes together.
    pub levels: Vec<(u64, usize)>,
    /// Where each stretch of the window that has results of its own ends.
    pub stage_ends_ns: Vec<u64>,
    /// The sum of the counts of all lanes, those of other generators too.
    pub count: Option<u64>,
    pub warmup_ns: u64,
    pub duration_ns: Option<u64>,
    pub timeout_ns: u64,
    pub connect_timeout_ns: u64,
    /// What a connection's first request may wait, beyond twice the slowest reply, before idle
    /// connections give way: on a server that has only ever held one connection, and on any other.
    pub grace_ns: [u64; 2],
    /// Whether to wait for the requests in flight when the time is up.
    pub drain: bool,
    /// A longer reply is a failure.
    pub max_reply_bytes: usize,
    /// How much of each reply is kept. Zero keeps nothing.
    pub kept_reply_bytes: usize,
    /// Whether each distinct reply is wanted for judging.
    pub judged: bool,
    /// The objective. A reply that keeps to all of them is good.
    pub limits: Vec<Limit>,
    /// Replies are streams of events.
    pub stream: Option<Streaming>,
    pub uploads: Uploads,
    /// Only over HTTP/2.
    pub keepalive: Option<Keepalive>,
    /// gRPC messages are sent in gzip.
    pub compress: bool,
    /// What `Piece::Words` draws from.
    pub words: Vec<String>,
    /// Seeds every blank. The generators of one load have the same.
    pub salt: u64,
}

/// A connection is pinged after this silence, and closed if the timeout passes in silence too.
#[derive(Clone, Copy, Deserialize)]
pub struct Keepalive {
    pub silence_ns: u64,
    pub timeout_ns: u64,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Limit {
    pub metric: Metric,
    pub percentile: f64,
    pub ns: u64,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Latency,
    Ttft,
    Tpot,
    Gap,
    Stall,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Streaming {
    pub dialect: Dialect,
    /// The longest wait for the next event, or the first.
    pub silence_ns: u64,
    pub max_event_bytes: usize,
    /// We end the call at this event, or at the first that comes after this long.
    pub cancel_at_event: Option<u64>,
    pub cancel_after_ns: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Events are only counted, and the transport alone gives the outcome.
    Bare,
    /// Anyone's stream, in which we know an error when we see one.
    Plain,
    Openai,
    Ollama,
    Triton,
}

impl Dialect {
    pub fn has_words(self) -> bool {
        !matches!(self, Self::Bare | Self::Plain)
    }

    pub fn end_marker(self) -> &'static str {
        match self {
            Self::Ollama => "a line with done: true",
            Self::Triton => "triton_final_response",
            _ => "a finish reason or [DONE]",
        }
    }
}

/// How a gRPC call sends the messages of its script.
#[derive(Default, Deserialize)]
pub struct Uploads {
    /// So many, cycling through them. By default each once.
    pub count: Option<u64>,
    pub interval_ns: u64,
    /// After this long, no more.
    pub duration_ns: Option<u64>,
    /// Whether random blanks are drawn anew for each message.
    pub renew: bool,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Http,
    Http2,
    Grpc,
}

/// The rate goes from start to end in a straight line.
#[derive(Clone, Copy, Deserialize)]
pub struct Stage {
    pub start_rps: f64,
    pub end_rps: f64,
    pub seconds: f64,
}

pub type Headers = Vec<(String, String)>;

#[derive(Deserialize)]
pub struct Target {
    /// Tried in order until one accepts a connection.
    pub addresses: Vec<SocketAddr>,
    pub authority: String,
    pub paths: Vec<String>,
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

#[derive(Default, Deserialize)]
pub struct Request {
    pub method: String,
    /// An index into each target's `paths`.
    pub path: usize,
    pub headers: Headers,
    /// For gRPC, the bare message: the engine frames it.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Requests of one group share a latency histogram.
    pub group: usize,
    /// In place of the body, where it differs each time or is several messages.
    pub script: Option<Script>,
    /// The next turn of its conversation, which is sent before any new one is begun.
    pub next: Option<usize>,
    /// If not, its replies are only counted.
    pub judged: bool,
}

#[derive(Deserialize)]
pub struct Script {
    pub headers: Vec<(String, Vec<Piece>)>,
    pub messages: Vec<Vec<Piece>>,
}

/// `servemark/core/blanks.py` describes each. Within a call, one key gives one value.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Piece {
    Bytes(ByteBuf),
    Sized(Vec<Piece>),
    Base64(Vec<Piece>),
    Number { source: Source, steps: Vec<(Operation, i64)>, form: Form },
    Uuid { key: u64 },
    Letters { key: u64, alphabet: String, least: usize, most: usize },
    Words { key: u64, count: usize, shared: bool },
    Answer { turn: usize },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Call,
    Worker,
    Time,
    Random { key: u64, low: i64, high: i64 },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Add,
    Mul,
    Div,
    Mod,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Decimal,
    Varint,
    Zigzag,
    Fixed32,
    Fixed64,
    Float,
    Double,
    Rfc3339,
}

/// One lane's part of the plan.
#[derive(Deserialize)]
pub struct Share {
    pub target: usize,
    pub thread: usize,
    pub max_in_flight: usize,
    /// Opened before the clock starts.
    pub connections: usize,
    /// Close them again once they are established: they only show that the server can be reached.
    pub knock: bool,
    /// Opened on demand, when all the others are busy.
    pub spare_connections: usize,
    /// Of every `turns` arrivals, this lane takes the one numbered `turn`; or as many, at random.
    pub turn: usize,
    pub turns: usize,
    pub seed: u64,
    /// Stop after this many requests, warm-up apart.
    pub count: Option<u64>,
    /// Leave this many of the first requests unmeasured.
    pub skip: u64,
    /// The lane sends `order[first]`, `order[first + stride]` and so on.
    pub first: usize,
    pub stride: usize,
    /// Its calls are numbered from the first of these, in steps of the second.
    pub numbering: (u64, u64),
    pub max_samples: usize,
    /// So many requests are kept whole, with their replies.
    pub transcripts: usize,
    pub reply_budget_bytes: usize,
}
