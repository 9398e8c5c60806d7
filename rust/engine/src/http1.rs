//! HTTP/1.1 with keep-alive, one request at a time (RFC 9112).

use std::borrow::Cow;
use std::io::Write;
use std::mem::{MaybeUninit, take};

use httparse::Status;

use crate::blanks::Order;
use crate::body::{Body, Head};
use crate::failure::{Code, Failure, MAX_HEAD_BYTES};
use crate::framing::Media;
use crate::packing::Coding;
use crate::plan::{Plan, Request, Target};
use crate::session::{CallId, Inbox, Outcome, Session, UPLOAD_CHUNK};

/// So many fit on the stack. A head with more is parsed again, with room for all.
const USUAL_HEADERS: usize = 128;

/// A request's line and headers. Those of a script still lack their end.
pub struct Start {
    bytes: Vec<u8>,
    /// It says `Connection: close`, after which a server need not say so itself.
    closes: bool,
}

impl Start {
    pub fn new(target: &Target, request: &Request) -> Self {
        let (method, path) = (&request.method, &target.paths[request.path]);
        let mut bytes = format!("{method} {path} HTTP/1.1\r\n").into_bytes();
        let host = ("host".to_owned(), target.authority.clone());
        let host = request.headers.iter().all(|(name, _)| name != "host").then_some(&host);
        let mut closes = false;
        for (name, value) in host.into_iter().chain(&target.headers).chain(&request.headers) {
            write!(bytes, "{name}: {value}\r\n").expect("a Vec takes any write");
            closes |= name == "connection" && lists(value.as_bytes(), b"close");
        }
        if request.script.is_none() {
            end_head(method, request.body.len(), &mut bytes);
        }
        Self { bytes, closes }
    }
}

fn end_head(method: &str, length: usize, out: &mut Vec<u8>) {
    if length > 0 || !matches!(method, "GET" | "HEAD") {
        write!(out, "content-length: {length}\r\n").expect("a Vec takes any write");
    }
    out.extend(b"\r\n");
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Head,
    Bytes(usize),
    ChunkSize,
    Chunk(usize),
    ChunkEnd,
    Trailers,
    Close,
    Nothing,
}

pub struct Http1<'p> {
    plan: &'p Plan,
    heads: &'p [Start],
    head_only: bool,
    call: Option<CallId>,
    upload: Cow<'p, [u8]>,
    uploaded: usize,
    expect: Expect,
    body: Body,
    /// Whether any of this call's reply has arrived.
    answering: bool,
    reused: bool,
    last_reply: bool,
    retired: bool,
}

impl<'p> Http1<'p> {
    pub fn new(plan: &'p Plan, heads: &'p [Start]) -> Self {
        Self {
            plan,
            heads,
            head_only: false,
            call: None,
            upload: Cow::default(),
            uploaded: 0,
            expect: Expect::Nothing,
            body: Body::default(),
            answering: false,
            reused: false,
            last_reply: false,
            retired: false,
        }
    }

    /// Consumes one element of the reply; `None` means that it has not all arrived.
    fn step(&mut self, input: &[u8], inbox: &mut Inbox) -> Result<Option<usize>, Failure> {
        let (used, next) = match self.expect {
            Expect::Head => return self.read_head(input),
            Expect::Bytes(left) | Expect::Chunk(left) => {
                let used = self.read_body(&input[..left.min(input.len())], inbox)?;
                let next = match (self.expect, left - used) {
                    (Expect::Bytes(_), 0) => Expect::Nothing,
                    (Expect::Bytes(_), left) => Expect::Bytes(left),
                    (_, 0) => Expect::ChunkEnd,
                    (_, left) => Expect::Chunk(left),
                };
                (used, next)
            }
            // httparse reads a line without digits as zero, which would end the body early.
            Expect::ChunkSize if !input[0].is_ascii_hexdigit() => return Err(bad_chunk_size()),
            Expect::ChunkSize => match httparse::parse_chunk_size(input) {
                Ok(Status::Complete((used, 0))) => (used, Expect::Trailers),
                Ok(Status::Complete((used, size))) => (used, Expect::Chunk(size as usize)),
                Ok(Status::Partial) => return Ok(None),
                Err(_) => return Err(bad_chunk_size()),
            },
            Expect::ChunkEnd => match input {
                [b'\r', b'\n', ..] => (2, Expect::ChunkSize),
                [b'\r'] => return Ok(None),
                _ => return Err(Failure::protocol("a chunk is longer than its stated size")),
            },
            Expect::Trailers => match input.windows(2).position(|pair| pair == b"\r\n") {
                Some(0) => (2, Expect::Nothing),
                Some(length) => (length + 2, Expect::Trailers),
                None => return Ok(None),
            },
            Expect::Close => (self.read_body(input, inbox)?, Expect::Close),
            Expect::Nothing => return Ok(None),
        };
        self.expect = next;
        Ok(Some(used))
    }

    fn read_body(&mut self, data: &[u8], inbox: &mut Inbox) -> Result<usize, Failure> {
        self.body.push(data, self.call.unwrap_or_default(), inbox, self.plan)?;
        Ok(data.len())
    }

    fn read_head(&mut self, input: &[u8]) -> Result<Option<usize>, Failure> {
        let mut parser = httparse::ParserConfig::default();
        parser.allow_obsolete_multiline_headers_in_responses(true);
        let (mut slots, mut more);
        slots = [const { MaybeUninit::uninit() }; USUAL_HEADERS];
        let mut reply = httparse::Response::new(&mut []);
        let mut parsed = parser.parse_response_with_uninit_headers(&mut reply, input, &mut slots);
        if parsed == Err(httparse::Error::TooManyHeaders) {
            more = vec![MaybeUninit::uninit(); memchr::memchr_iter(b'\n', input).count()];
            parsed = parser.parse_response_with_uninit_headers(&mut reply, input, &mut more);
        }
        let used = match parsed {
            Ok(Status::Complete(used)) => used,
            Ok(Status::Partial) => return Ok(None),
            Err(_) => return Err(Failure::foreign("HTTP/1.1", input)),
        };
        let mut head = Head { status: reply.code.unwrap_or_default(), ..Head::default() };
        if head.status < 200 && head.status != 101 {
            return Ok(Some(used));
        }
        let (mut length, mut chunked, mut keep_alive) = (None, None, reply.version == Some(1));
        for httparse::Header { name, value } in reply.headers.iter() {
            if name.eq_ignore_ascii_case("content-length") {
                for item in value.split(|&byte| byte == b',') {
                    let number = decimal(item.trim_ascii())
                        .filter(|&new| length.is_none_or(|old| old == new));
                    length = Some(number.ok_or_else(|| Failure::protocol("bad Content-Length"))?);
                }
            } else if name.eq_ignore_ascii_case("content-type") {
                head.media = Media::named(value);
            } else if name.eq_ignore_ascii_case("content-encoding") {
                head.coding = Coding::named(value);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                chunked = Some(lists(value, b"chunked"));
            } else if name.eq_ignore_ascii_case("connection") {
                keep_alive = !lists(value, b"close") && (keep_alive || lists(value, b"keep-alive"));
            }
        }
        self.expect = match (chunked, length) {
            _ if self.head_only || matches!(head.status, 101 | 204 | 304) => Expect::Nothing,
            (Some(true), _) => Expect::ChunkSize,
            (None, Some(0)) => Expect::Nothing,
            (None, Some(length)) => Expect::Bytes(length),
            _ => Expect::Close,
        };
        self.last_reply |= !keep_alive || head.status == 101;
        self.body = Body::new(head, self.plan);
        Ok(Some(used))
    }
}

fn bad_chunk_size() -> Failure {
    Failure::protocol("the reply has a malformed chunk size")
}

fn decimal(digits: &[u8]) -> Option<usize> {
    str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

fn lists(value: &[u8], token: &[u8]) -> bool {
    value.split(|&byte| byte == b',').any(|item| item.trim_ascii().eq_ignore_ascii_case(token))
}

impl Session for Http1<'_> {
    fn limit(&self) -> Option<usize> {
        Some(1)
    }

    fn in_flight(&self) -> usize {
        self.call.is_some().into()
    }

    fn retired(&self) -> bool {
        self.retired
    }

    fn send(&mut self, call: CallId, order: Order, now: u64, out: &mut Vec<u8>) {
        let (start, request) = (&self.heads[order.request], &self.plan.requests[order.request]);
        out.extend_from_slice(&start.bytes);
        (self.upload, self.uploaded) = (Cow::Borrowed(&request.body[..]), 0);
        if let Some(script) = &request.script {
            for (name, value) in order.headers(self.plan) {
                out.extend([name.as_bytes(), b": ", &value, b"\r\n"].concat());
            }
            let body = script.messages.first().map(|pieces| order.filled(pieces, self.plan));
            self.upload = Cow::Owned(body.unwrap_or_default());
            end_head(&request.method, self.upload.len(), out);
        }
        (self.head_only, self.last_reply) = (request.method == "HEAD", start.closes);
        (self.call, self.expect, self.answering) = (Some(call), Expect::Head, false);
        self.upload(now, out);
    }

    fn upload(&mut self, _: u64, out: &mut Vec<u8>) {
        let unsent = &self.upload[self.uploaded..];
        let size = UPLOAD_CHUNK.saturating_sub(out.len()).min(unsent.len());
        out.extend_from_slice(&unsent[..size]);
        self.uploaded += size;
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        inbox: &mut Inbox,
    ) -> Result<usize, Failure> {
        self.answering = true;
        let mut rest = input;
        // A step sees no more than the limit, so a long head fails even if it arrives at once.
        while !rest.is_empty()
            && let Some(used) = self.step(&rest[..rest.len().min(MAX_HEAD_BYTES)], inbox)?
        {
            rest = &rest[used..];
        }
        if self.expect != Expect::Nothing {
            if rest.len() >= MAX_HEAD_BYTES {
                return Err(Failure::headers_too_large());
            }
            return Ok(input.len() - rest.len());
        }
        // After an early reply or stray bytes, the two sides disagree on where messages start.
        let out_of_step = self.uploaded < self.upload.len() || !out.is_empty() || !rest.is_empty();
        self.retired |= self.last_reply || out_of_step;
        self.reused = true;
        if let Some(call) = self.call.take() {
            let outcome = take(&mut self.body).finish(call, inbox);
            inbox.finished.push((call, outcome));
        }
        Ok(input.len())
    }

    fn cancel(&mut self, _: CallId, _: &mut Vec<u8>) -> bool {
        self.retired = true;
        self.call.take().is_some()
    }

    fn close(&mut self, cause: &Failure, clean: bool, inbox: &mut Inbox) {
        let Some(call) = self.call.take() else { return };
        let outcome = if clean && self.expect == Expect::Close {
            take(&mut self.body).finish(call, inbox)
        } else if self.reused && !self.answering && cause.code == Code::Disconnected {
            // The keep-alive race: the server closed an idle connection as we wrote to it.
            Outcome::Unprocessed(cause.clone())
        } else {
            take(&mut self.body).lost(cause.clone())
        };
        inbox.finished.push((call, outcome));
    }
}
