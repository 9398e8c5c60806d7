//! The seam between the loop and a wire protocol. Sessions do no I/O and read no clock.

use crate::failure::Failure;
use crate::plan::{Plan, Target, Transport};
use crate::tls::Connector;
use crate::{http1, http2};

pub type CallId = usize;

/// An upload is copied into the output buffer about this much at a time.
pub const UPLOAD_CHUNK: usize = 256 << 10;

pub enum Outcome {
    Reply(Vec<u8>),
    Failed(Failure),
    /// The server retired the connection without running the call, so it may be sent again.
    Unprocessed(Failure),
}

pub type Finished = Vec<(CallId, Outcome)>;

pub trait Session {
    /// How many calls the server takes at once; `None` until it has said.
    fn limit(&self) -> Option<usize>;
    fn in_flight(&self) -> usize;
    /// A retired session takes no more calls, though those in flight may still finish.
    fn retired(&self) -> bool;
    fn send(&mut self, call: CallId, request: usize, out: &mut Vec<u8>);
    /// Continues the request bodies that are still being sent.
    fn upload(&mut self, out: &mut Vec<u8>);
    /// Returns how much of `input` was used; the rest must be offered again with what follows.
    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        finished: &mut Finished,
    ) -> Result<usize, Failure>;
    /// Says whether the call was in flight here.
    fn cancel(&mut self, call: CallId, out: &mut Vec<u8>) -> bool;
    /// Settles the calls in flight when the connection ends.
    fn close(&mut self, cause: &Failure, clean: bool, finished: &mut Finished);
}

/// A target with its requests encoded once, before the clock starts.
pub struct Route {
    /// Per request: the whole HTTP/1.1 head, or the HPACK block of the request's own headers.
    pub heads: Vec<Vec<u8>>,
    /// gRPC only: the headers that every call carries.
    pub common: crate::hpack::Common,
    pub tls: Option<Connector>,
}

impl Route {
    pub fn new(plan: &Plan, target: &Target) -> Result<Self, String> {
        let heads = plan.requests.iter().map(|request| match plan.transport {
            Transport::Http => http1::head(target, request),
            Transport::Grpc => crate::hpack::literals(&request.headers),
        });
        Ok(Self {
            heads: heads.collect(),
            common: crate::grpc::common_headers(target, plan.timeout_ns),
            tls: target.tls.as_ref().map(|tls| Connector::new(tls, plan.transport)).transpose()?,
        })
    }
}

pub fn open<'p>(
    plan: &'p Plan,
    target: &Target,
    route: &'p Route,
    out: &mut Vec<u8>,
) -> Box<dyn Session + 'p> {
    match plan.transport {
        Transport::Http => Box::new(http1::Http1::new(plan, route, target.method == "HEAD")),
        Transport::Grpc => Box::new(http2::Http2::new(plan, route, out)),
    }
}

/// A reply body: all of it is counted, and the start of it is kept.
#[derive(Default)]
pub struct Body {
    pub kept: Vec<u8>,
    pub length: usize,
}

impl Body {
    pub fn push(&mut self, data: &[u8], keep: usize, limit: usize) -> Result<(), Failure> {
        self.length += data.len();
        if self.length > limit {
            return Err(Failure::reply_too_large(limit));
        }
        let room = keep.saturating_sub(self.kept.len());
        self.kept.extend_from_slice(&data[..data.len().min(room)]);
        Ok(())
    }
}
