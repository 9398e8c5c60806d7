//! Why a request got no usable reply. Python maps these codes to failure classes.

use std::fmt;

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    Timeout,
    Connect,
    Tls,
    Disconnected,
    Protocol,
    ReplyTooLarge,
    Abandoned,
    /// An HTTP/2 stream that the server reset, and one that it would not take.
    Reset,
    Refused,
    StreamError,
    Truncated,
    Http(u16),
    Grpc(u8),
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Timeout => f.write_str("timeout"),
            Self::Connect => f.write_str("connect"),
            Self::Tls => f.write_str("tls"),
            Self::Disconnected => f.write_str("disconnected"),
            Self::Protocol => f.write_str("protocol"),
            Self::ReplyTooLarge => f.write_str("reply-too-large"),
            Self::Abandoned => f.write_str("abandoned"),
            Self::Reset => f.write_str("reset"),
            Self::Refused => f.write_str("refused"),
            Self::StreamError => f.write_str("stream-error"),
            Self::Truncated => f.write_str("truncated"),
            Self::Http(status) => write!(f, "http-{status}"),
            Self::Grpc(status) => write!(f, "grpc-{status}"),
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Failure {
    pub code: Code,
    pub message: String,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn protocol(message: impl Into<String>) -> Self {
        Self::new(Code::Protocol, message)
    }

    /// The reply does not start like `expected`; shows how it does start.
    pub fn foreign(expected: &str, reply: &[u8]) -> Self {
        let start = reply[..reply.len().min(MESSAGE_BYTES)].escape_ascii();
        Self::protocol(format!("the reply is not {expected}; it starts \"{start}\""))
    }

    pub fn headers_too_large() -> Self {
        Self::new(Code::ReplyTooLarge, "the reply's headers pass servemark's own limit of 256 KiB")
    }

    pub fn reply_too_large(limit: usize) -> Self {
        let message = format!("the reply passed servemark's own limit of {limit} bytes");
        Self::new(Code::ReplyTooLarge, message)
    }
}

/// Each distinct failure, and how often it came. Entries keep their places.
#[derive(Clone, Default, Serialize)]
pub struct Failures(Vec<Counted>);

#[derive(Clone, Serialize)]
struct Counted {
    failure: Failure,
    count: u64,
    /// Stands for every message of its code that found no room, and is the first of them.
    various: bool,
}

const MESSAGES_PER_CODE: usize = 100;
const MESSAGES: usize = 400;

impl Failures {
    /// Returns the place of the entry under which it is counted.
    pub fn count(&mut self, failure: Failure) -> usize {
        let (mut alike, mut place) = (0, None);
        for (index, known) in self.0.iter().enumerate() {
            if known.failure.code == failure.code {
                alike += 1;
                if known.various || known.failure.message == failure.message {
                    place = Some(index);
                    break;
                }
            }
        }
        let place = place.unwrap_or_else(|| {
            let various = alike >= MESSAGES_PER_CODE || self.0.len() >= MESSAGES;
            self.0.push(Counted { failure, count: 0, various });
            self.0.len() - 1
        });
        self.0[place].count += 1;
        place
    }

    /// Brings an earlier copy up to date, without copying the messages that it has.
    pub fn refresh(&self, copy: &mut Self) {
        copy.0.iter_mut().zip(&self.0).for_each(|(old, new)| old.count = new.count);
        copy.0.extend_from_slice(&self.0[copy.0.len()..]);
    }
}

/// How much of a server's error text is kept.
pub const MESSAGE_BYTES: usize = 16 << 10;
pub const MAX_HEAD_BYTES: usize = 256 << 10;
