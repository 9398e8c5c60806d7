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

/// How much of a server's error text is kept.
pub const MESSAGE_BYTES: usize = 16 << 10;
pub const MAX_HEAD_BYTES: usize = 256 << 10;
