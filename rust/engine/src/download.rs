//! What one HTTP/2 call receives, by the rules of gRPC or of plain HTTP.

use crate::body::{Body, Head};
use crate::failure::{Code, Failure};
use crate::framing::Media;
use crate::hpack::Verdict;
use crate::packing::Coding;
use crate::plan::{Plan, Transport};
use crate::session::{CallId, Inbox, Outcome};
use crate::upload::PREFIX_BYTES;

pub const REFUSED_STREAM: u32 = 7;

pub struct Download {
    pub verdict: Verdict,
    /// Of a unary gRPC reply.
    prefix: [u8; PREFIX_BYTES],
    prefix_length: usize,
    body: Body,
}

fn unary(plan: &Plan) -> bool {
    plan.transport == Transport::Grpc && plan.stream.is_none()
}

impl Download {
    pub fn new(plan: &Plan) -> Self {
        let head = Head { status: 200, media: Media::Messages, coding: Coding::Plain };
        let body =
            if plan.transport == Transport::Grpc { Body::new(head, plan) } else { Body::default() };
        Self { verdict: Verdict::default(), prefix: [0; PREFIX_BYTES], prefix_length: 0, body }
    }

    /// After each header block. Interim statuses come before the real one, and trailers after it.
    pub fn note_headers(&mut self, plan: &Plan) {
        let Verdict { http_status, media, coding, .. } = self.verdict;
        if let (Some(status @ 200..), 0) = (http_status, self.body.head.status) {
            self.body = Body::new(Head { status, media, coding }, plan);
        }
    }

    pub fn push(
        &mut self,
        mut data: &[u8],
        call: CallId,
        inbox: &mut Inbox,
        plan: &Plan,
    ) -> Result<(), Failure> {
        if unary(plan) {
            let head;
            (head, data) = data.split_at(data.len().min(PREFIX_BYTES - self.prefix_length));
            self.prefix[self.prefix_length..][..head.len()].copy_from_slice(head);
            self.prefix_length += head.len();
        } else if plan.transport == Transport::Grpc && self.verdict.http_status != Some(200) {
            // A proxy's error page is no series of messages.
            return Ok(());
        }
        self.body.push(data, call, inbox, plan)
    }

    pub fn finish(mut self, call: CallId, inbox: &mut Inbox, plan: &Plan) -> Outcome {
        if plan.transport != Transport::Grpc {
            return match self.body.head.status {
                0 => Outcome::Failed(Failure::protocol("the reply has no status")),
                // The reply to a HEAD has a length and no body.
                _ if self.body.received > 0
                    && self.verdict.length.is_some_and(|it| it != self.body.received) =>
                {
                    Outcome::Failed(Failure::protocol("the reply is not as long as it says"))
                }
                _ => self.body.finish(call, inbox),
            };
        }
        let [compressed, length @ ..] = self.prefix;
        let one_message = self.prefix_length == PREFIX_BYTES
            && compressed <= 1
            && u32::from_be_bytes(length) as usize == self.body.received;
        Outcome::Failed(match (self.verdict.grpc_status, self.verdict.http_status) {
            (Some(0), _) if one_message || !unary(plan) => {
                self.body.head.coding =
                    if compressed == 1 { Coding::Deflated } else { Coding::Plain };
                return self.body.finish(call, inbox);
            }
            (Some(0), _) => Failure::protocol(
                "the reply is not exactly one gRPC message. If the method streams, give --stream",
            ),
            (Some(status), _) => {
                let text = self.verdict.grpc_message.as_deref().unwrap_or_default();
                let text = percent_encoding::percent_decode(text);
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

    pub fn lost(self, cause: Failure) -> Outcome {
        match self.verdict.http_status {
            Some(_) => self.body.lost(cause),
            None => Outcome::Failed(cause),
        }
    }

    /// The server sent RST_STREAM with this code, for which gRPC's specification names a status.
    pub fn reset(self, code: u32, plan: &Plan) -> Outcome {
        let class = match (plan.transport == Transport::Grpc, code) {
            (true, REFUSED_STREAM) => Code::Grpc(14),
            (true, 8) => Code::Grpc(1),
            (true, 11) => Code::Grpc(8),
            (true, 12) => Code::Grpc(7),
            (true, _) => Code::Grpc(13),
            (false, REFUSED_STREAM | 11) => Code::Refused,
            (false, _) => Code::Reset,
        };
        let cause =
            Failure::new(class, format!("the server reset the stream with HTTP/2 code {code}"));
        if code == REFUSED_STREAM && self.verdict.http_status.is_none() {
            return Outcome::Unprocessed(cause);
        }
        self.lost(cause)
    }
}
