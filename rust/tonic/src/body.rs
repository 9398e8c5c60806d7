//! The bodies of requests and replies, and the budget of memory that they share.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{HeaderName, HeaderValue};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::refusal::{Kind, Outcome, bad};

/// From this size on, work on a body would hold up other connections.
pub const LARGE: usize = 256 << 10;

pub struct Budget {
    used: AtomicUsize,
    limit: usize,
}

/// Bytes of the budget, given back as it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn share(self: &Arc<Self>, bytes: usize) -> Share {
        self.used.fetch_add(bytes, Relaxed);
        Share { budget: self.clone(), bytes }
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Outcome<Share> {
        let mut share = self.share(0);
        share.grow(bytes).map(|()| share)
    }

    /// A large reply counts until the client has taken it.
    pub fn hold(self: &Arc<Self>, reply: Vec<u8>) -> Bytes {
        struct Held {
            reply: Vec<u8>,
            _share: Share,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.reply
            }
        }
        match reply.len() {
            ..LARGE => reply.into(),
            bytes => Bytes::from_owner(Held { reply, _share: self.share(bytes) }),
        }
    }
}

impl Share {
    fn grow(&mut self, bytes: usize) -> Outcome<()> {
        let limit = self.budget.limit;
        self.bytes += bytes;
        if self.budget.used.fetch_add(bytes, Relaxed) + bytes > limit {
            return Err(Kind::Unavailable.because(format!("the queue is full, at {limit} bytes")));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// A request's body. If it is refused before its end, the rest is read and thrown away: closing
/// the connection on a client that is still sending would keep it from seeing the reason.
pub struct Upload {
    unread: Option<Incoming>,
    patience: Duration,
}

impl Upload {
    pub fn new(body: Incoming, patience: Duration) -> Self {
        Self { unread: Some(body), patience }
    }

    /// Memory is taken as bytes arrive, never on a header's word.
    pub async fn receive(mut self, budget: &Arc<Budget>, limit: usize) -> Outcome<(Bytes, Share)> {
        let patience = self.patience;
        let Some(body) = &mut self.unread else { unreachable!("only this and `drop` take it") };
        match timeout(patience, gather(body, budget, limit)).await {
            Ok(Err(refusal)) => Err(refusal),
            ended => {
                self.unread = None;
                let late = || Kind::TooSlow.because(format!("the body took over {patience:?}"));
                ended.unwrap_or_else(|_| Err(late()))
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut body) = self.unread.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(timeout(self.patience, discard));
        }
    }
}

async fn gather(
    body: &mut Incoming,
    budget: &Arc<Budget>,
    limit: usize,
) -> Outcome<(Bytes, Share)> {
    // Clients know an oversized gRPC message by these words.
    let too_large =
        || Kind::TooLarge.because(format!("the request is larger than max: {limit} bytes"));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut first, mut joined, mut share) = (Bytes::new(), Vec::new(), budget.share(0));
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| bad!("the request's body broke off: {error}"))?;
        let Ok(chunk) = frame.into_data() else { continue };
        if share.bytes + chunk.len() > limit {
            return Err(too_large());
        }
        share.grow(chunk.len())?;
        if share.bytes == chunk.len() {
            first = chunk;
        } else {
            joined.extend_from_slice(&std::mem::take(&mut first));
            joined.extend_from_slice(&chunk);
        }
    }
    Ok((if joined.is_empty() { first } else { joined.into() }, share))
}

/// One of our own replies, which is complete before it is sent.
pub struct Whole {
    data: Option<Bytes>,
    /// Whether gRPC's status has yet to follow.
    status_due: bool,
}

impl Whole {
    pub fn rest(data: Bytes) -> Self {
        Self { data: Some(data), status_due: false }
    }

    pub fn grpc(data: Bytes) -> Self {
        Self { data: Some(data), status_due: true }
    }
}

impl Body for Whole {
    type Data = Bytes;
    type Error = std::convert::Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = self.data.take().map(Frame::data).or_else(|| {
            std::mem::take(&mut self.status_due).then(|| {
                let ok = const {
                    (HeaderName::from_static("grpc-status"), HeaderValue::from_static("0"))
                };
                Frame::trailers(HeaderMap::from_iter([ok]))
            })
        });
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_none() && !self.status_due
    }

    fn size_hint(&self) -> SizeHint {
        match self.status_due {
            true => SizeHint::default(),
            false => SizeHint::with_exact(self.data.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}
