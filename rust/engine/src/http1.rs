//! HTTP/1.1 with keep-alive, one request at a time (RFC 9112).

use std::io::Write;
use std::mem::{MaybeUninit, take};

use httparse::Status;

use crate::failure::{Code, Failure, MAX_HEAD_BYTES, MESSAGE_BYTES};
use crate::plan::{Plan, Request, Target};
use crate::session::{Body, CallId, Finished, Outcome, Route, Session, UPLOAD_CHUNK};

const MAX_HEADERS: usize = 256;

pub fn head(target: &Target, request: &Request) -> Vec<u8> {
    let Target { method, path, authority, .. } = target;
    let mut head = format!("{method} {path} HTTP/1.1\r\nhost: {authority}\r\n").into_bytes();
    for (name, value) in target.headers.iter().chain(&request.headers) {
        write!(head, "{name}: {value}\r\n").expect("a Vec takes any write");
    }
    if !request.body.is_empty() || !matches!(method.as_str(), "GET" | "HEAD") {
        write!(head, "content-length: {}\r\n", request.body.len()).expect("a Vec takes any write");
    }
    head.extend(b"\r\n");
    head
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
    route: &'p Route,
    head_only: bool,
    call: Option<CallId>,
    unsent: &'p [u8],
    expect: Expect,
    status: u16,
    body: Body,
    /// Whether any of this call's reply has arrived.
    answering: bool,
    reused: bool,
    last_reply: bool,
    retired: bool,
}

impl<'p> Http1<'p> {
    pub fn new(plan: &'p Plan, route: &'p Route, head_only: bool) -> Self {
        Self {
            plan,
            route,
            head_only,
            call: None,
            unsent: &[],
            expect: Expect::Nothing,
            status: 0,
            body: Body::default(),
            answering: false,
            reused: false,
            last_reply: false,
            retired: false,
        }
    }

    fn succeeded(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Consumes one element of the reply; `None` means that it has not all arrived.
    fn step(&mut self, input: &[u8]) -> Result<Option<usize>, Failure> {
        let (used, next) = match self.expect {
            Expect::Head => return self.read_head(input),
            Expect::Bytes(left) | Expect::Chunk(left) => {
                let used = self.read_body(&input[..left.min(input.len())])?;
                let next = match (self.expect, left - used) {
                    (Expect::Bytes(_), 0) => Expect::Nothing,
                    (Expect::Bytes(_), left) => Expect::Bytes(left),
                    (_, 0) => Expect::ChunkEnd,
                    (_, left) => Expect::Chunk(left),
                };
                (used, next)
            }
            Expect::ChunkSize => match httparse::parse_chunk_size(input) {
                Ok(Status::Complete((used, 0))) => (used, Expect::Trailers),
                Ok(Status::Complete((used, size))) => (used, Expect::Chunk(size as usize)),
                Ok(Status::Partial) => return Ok(None),
                Err(_) => return Err(Failure::protocol("the reply has a malformed chunk size")),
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
            Expect::Close => (self.read_body(input)?, Expect::Close),
            Expect::Nothing => return Ok(None),
        };
        self.expect = next;
        Ok(Some(used))
    }

    fn read_body(&mut self, data: &[u8]) -> Result<usize, Failure> {
        let keep = if self.succeeded() { self.plan.kept_reply_bytes } else { MESSAGE_BYTES };
        self.body.push(data, keep, self.plan.max_reply_bytes)?;
        Ok(data.len())
    }

    fn read_head(&mut self, input: &[u8]) -> Result<Option<usize>, Failure> {
        let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut reply = httparse::Response::new(&mut []);
        let parser = httparse::ParserConfig::default();
        let used = match parser.parse_response_with_uninit_headers(&mut reply, input, &mut slots) {
            Ok(Status::Complete(used)) => used,
            Ok(Status::Partial) => return Ok(None),
            Err(_) => return Err(Failure::foreign("HTTP/1.1", input)),
        };
        self.status = reply.code.unwrap_or_default();
        if self.status < 200 && self.status != 101 {
            return Ok(Some(used));
        }
        let (mut length, mut chunked, mut keep_alive) = (None, None, reply.version == Some(1));
        for httparse::Header { name, value } in reply.headers.iter() {
            if name.eq_ignore_ascii_case("content-length") {
                let number = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
                length = Some(number.ok_or_else(|| Failure::protocol("bad Content-Length"))?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                chunked = Some(lists(value, b"chunked"));
            } else if name.eq_ignore_ascii_case("connection") {
                keep_alive = !lists(value, b"close") && (keep_alive || lists(value, b"keep-alive"));
            }
        }
        self.expect = match (chunked, length) {
            _ if self.head_only || matches!(self.status, 101 | 204 | 304) => Expect::Nothing,
            (Some(true), _) => Expect::ChunkSize,
            (None, Some(0)) => Expect::Nothing,
            (None, Some(length)) => Expect::Bytes(length),
            _ => Expect::Close,
        };
        self.last_reply = !keep_alive || self.status == 101;
        Ok(Some(used))
    }

    fn outcome(&mut self) -> Outcome {
        let body = take(&mut self.body).kept;
        if self.succeeded() {
            return Outcome::Reply(body);
        }
        Outcome::Failed(Failure::new(Code::Http(self.status), String::from_utf8_lossy(&body)))
    }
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

    fn send(&mut self, call: CallId, request: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.route.heads[request]);
        self.unsent = &self.plan.requests[request].body;
        (self.call, self.expect, self.answering) = (Some(call), Expect::Head, false);
        self.upload(out);
    }

    fn upload(&mut self, out: &mut Vec<u8>) {
        let size = UPLOAD_CHUNK.saturating_sub(out.len()).min(self.unsent.len());
        out.extend_from_slice(&self.unsent[..size]);
        self.unsent = &self.unsent[size..];
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        finished: &mut Finished,
    ) -> Result<usize, Failure> {
        self.answering = true;
        let mut rest = input;
        while !rest.is_empty()
            && let Some(used) = self.step(rest)?
        {
            rest = &rest[used..];
        }
        if self.expect != Expect::Nothing {
            if rest.len() > MAX_HEAD_BYTES {
                return Err(Failure::headers_too_large());
            }
            return Ok(input.len() - rest.len());
        }
        // After an early reply or stray bytes, the two sides disagree on where messages start.
        let out_of_step = !self.unsent.is_empty() || !out.is_empty() || !rest.is_empty();
        self.retired |= self.last_reply || out_of_step;
        self.reused = true;
        if let Some(call) = self.call.take() {
            finished.push((call, self.outcome()));
        }
        Ok(input.len())
    }

    fn cancel(&mut self, _: CallId, _: &mut Vec<u8>) -> bool {
        self.retired = true;
        self.call.take().is_some()
    }

    fn close(&mut self, cause: &Failure, clean: bool, finished: &mut Finished) {
        let Some(call) = self.call.take() else { return };
        let outcome = if clean && self.expect == Expect::Close {
            self.outcome()
        } else if self.reused && !self.answering && cause.code == Code::Disconnected {
            // The keep-alive race: the server closed an idle connection as we wrote to it.
            Outcome::Unprocessed(cause.clone())
        } else {
            Outcome::Failed(cause.clone())
        };
        finished.push((call, outcome));
    }
}
