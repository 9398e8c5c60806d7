//! What one HTTP/2 call sends: a body, a gRPC message, or a stream of messages with pauses.

use std::borrow::Cow;

use crate::blanks::{Order, mix, unix_ns};
use crate::clock::NEVER;
use crate::packing::gzip;
use crate::plan::{Plan, Transport};

pub const PREFIX_BYTES: usize = 5;

pub struct Upload<'p> {
    prefix: [u8; PREFIX_BYTES],
    message: Cow<'p, [u8]>,
    /// How much of the two is on its way. A plain body starts past the prefix.
    at: usize,
    /// Until the last message has been taken up.
    later: Option<Box<Later>>,
    pub closed: bool,
}

struct Later {
    order: Order,
    next: u64,
    count: u64,
    /// Set once the message before is on its way.
    due: Option<u64>,
    until: u64,
}

impl<'p> Upload<'p> {
    pub fn new(order: Order, plan: &'p Plan, now: u64) -> Self {
        let request = &plan.requests[order.request];
        let (prefix, message) = ([0; PREFIX_BYTES], Cow::default());
        let mut upload = Self { prefix, message, at: PREFIX_BYTES, later: None, closed: false };
        match &request.script {
            None => upload.load(Cow::Borrowed(&request.body), plan),
            Some(script) if script.messages.is_empty() => {}
            Some(script) => {
                let count = plan.uploads.count.unwrap_or(script.messages.len() as u64);
                let until = plan.uploads.duration_ns.map_or(NEVER, |ns| now + ns);
                upload.later = Some(Box::new(Later { order, next: 0, count, due: None, until }));
                upload.take_next(plan);
            }
        }
        upload
    }

    fn load(&mut self, message: Cow<'p, [u8]>, plan: &Plan) {
        let [a, b, c, d] = (message.len() as u32).to_be_bytes();
        self.prefix = [plan.compress.into(), a, b, c, d];
        self.at = if plan.transport == Transport::Grpc { 0 } else { PREFIX_BYTES };
        self.message = message;
    }

    fn take_next(&mut self, plan: &'p Plan) {
        let Some(later) = &mut self.later else { return };
        let script = plan.requests[later.order.request].script.as_ref().expect("it has messages");
        let mut order = later.order.clone();
        if plan.uploads.renew {
            (order.seed, order.time_ns) = (mix(order.seed, !later.next), unix_ns());
        }
        let message =
            order.filled(&script.messages[later.next as usize % script.messages.len()], plan);
        (later.next, later.due) = (later.next + 1, None);
        if later.next >= later.count {
            self.later = None;
        }
        self.load(Cow::Owned(if plan.compress { gzip(&message) } else { message }), plan);
    }

    /// The bytes that are ready to go.
    pub fn left(&self) -> usize {
        PREFIX_BYTES + self.message.len() - self.at
    }

    /// Whether nothing follows those.
    pub fn last(&self) -> bool {
        self.later.is_none()
    }

    pub fn due(&self) -> u64 {
        self.later.as_ref().and_then(|later| later.due).unwrap_or(NEVER)
    }

    /// Takes up the next message if it is due, or gives up the rest if the time is over.
    pub fn refill(&mut self, plan: &'p Plan, now: u64) {
        let sent = self.left() == 0;
        let Some(later) = self.later.as_mut().filter(|_| sent) else { return };
        let due = *later.due.get_or_insert(later.until.min(now + plan.uploads.interval_ns));
        if now >= later.until {
            self.later = None;
        } else if now >= due {
            self.take_next(plan);
        }
    }

    pub fn write(&mut self, size: usize, out: &mut Vec<u8>) {
        extend(out, &[&self.prefix, &self.message], self.at, size);
        self.at += size;
    }
}

/// Appends `size` bytes of the concatenation of `parts`, starting `skip` bytes in.
pub fn extend(out: &mut Vec<u8>, parts: &[&[u8]], mut skip: usize, mut size: usize) {
    for part in parts {
        let start = skip.min(part.len());
        let taken = size.min(part.len() - start);
        out.extend_from_slice(&part[start..start + taken]);
        (skip, size) = (skip - start, size - taken);
    }
}
