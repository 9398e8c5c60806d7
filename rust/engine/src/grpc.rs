//! gRPC's rules on top of HTTP/2: headers, message framing and status.

use crate::clock::MILLISECOND;
use crate::failure::{Code, Failure, MESSAGE_BYTES};
use crate::hpack::{Common, Verdict};
use crate::plan::{Plan, Target};
use crate::session::{Body, Outcome};

pub const PREFIX_BYTES: usize = 5;

pub fn common_headers(target: &Target, timeout_ns: u64) -> Common {
    // grpc-timeout takes at most eight digits.
    let timeout = format!("{}m", timeout_ns.div_ceil(MILLISECOND).min(99_999_999));
    let standard = [
        (":method", "POST"),
        (":scheme", if target.tls.is_some() { "https" } else { "http" }),
        (":path", &target.path),
        (":authority", &target.authority),
        ("te", "trailers"),
        ("content-type", "application/grpc"),
        ("grpc-timeout", &timeout),
    ];
    let standard = standard.map(|(name, value)| (name.to_owned(), value.to_owned()));
    Common::new(&[&standard[..], &target.headers].concat())
}

pub fn prefix(message: &[u8]) -> [u8; PREFIX_BYTES] {
    let [a, b, c, d] = (message.len() as u32).to_be_bytes();
    [0, a, b, c, d]
}

/// The status that gRPC's specification gives to an RST_STREAM code.
pub fn reset(code: u32) -> Failure {
    let status = match code {
        7 => 14,
        8 => 1,
        11 => 8,
        12 => 7,
        _ => 13,
    };
    Failure::new(Code::Grpc(status), format!("the server reset the stream with HTTP/2 code {code}"))
}

#[derive(Default)]
pub struct Reply {
    pub verdict: Verdict,
    prefix: [u8; PREFIX_BYTES],
    prefix_length: usize,
    message: Body,
}

impl Reply {
    pub fn push(&mut self, data: &[u8], plan: &Plan) -> Result<(), Failure> {
        let (head, rest) = data.split_at(data.len().min(PREFIX_BYTES - self.prefix_length));
        self.prefix[self.prefix_length..][..head.len()].copy_from_slice(head);
        self.prefix_length += head.len();
        self.message.push(rest, plan.kept_reply_bytes, plan.max_reply_bytes)
    }

    pub fn outcome(self) -> Outcome {
        let [compressed, length @ ..] = self.prefix;
        let one_message = self.prefix_length == PREFIX_BYTES
            && u32::from_be_bytes(length) as usize == self.message.length;
        Outcome::Failed(match (self.verdict.grpc_status, self.verdict.http_status) {
            (Some(0), _) if compressed != 0 => {
                Failure::protocol("the reply is compressed, which the call did not allow")
            }
            (Some(0), _) if one_message => return Outcome::Reply(self.message.kept),
            (Some(0), _) => Failure::protocol("the reply is not exactly one gRPC message"),
            (Some(status), _) => {
                let text = &self.verdict.grpc_message;
                let text = percent_encoding::percent_decode(&text[..text.len().min(MESSAGE_BYTES)]);
                // gRPC defines 16 codes and reads any other as 2, UNKNOWN.
                let status = if status <= 16 { status as u8 } else { 2 };
                Failure::new(Code::Grpc(status), text.decode_utf8_lossy())
            }
            (None, Some(status)) if status != 200 => {
                Failure::new(Code::Http(status), "the reply has no grpc-status")
            }
            (None, _) => Failure::protocol("the reply has no grpc-status"),
        })
    }
}
