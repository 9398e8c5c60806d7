//! A reply's body, on any transport: all of it is counted, the start of it is kept, and the events
//! of a stream are reported as they are read.

use crate::dialects::Told;
use crate::failure::{Code, Failure, MESSAGE_BYTES};
use crate::framing::{Framer, Kind, Media};
use crate::packing::{Coding, Inflater, inflate};
use crate::plan::{Dialect, Plan, Streaming};
use crate::session::{Answer, CallId, Inbox, Outcome};

/// gzip grows a thousandfold at most, so this much of it is safe to unpack before the next check.
const PACKED_PIECE: usize = 1024;

/// What a reply's headers say of its body.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head {
    pub status: u16,
    pub media: Media,
    pub coding: Coding,
}

impl Head {
    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

#[derive(Default)]
pub struct Body {
    pub head: Head,
    kept: Vec<u8>,
    pub received: usize,
    /// With what a stream has unpacked to.
    length: usize,
    keep: usize,
    events: Option<Box<Events>>,
}

struct Events {
    rules: Streaming,
    framer: Framer,
    gzip: Option<Inflater>,
    listener: Listener,
}

struct Listener {
    dialect: Dialect,
    /// Whether events are text, which may be JSON.
    text: bool,
    room: usize,
    most: usize,
    told: Told,
    answered: bool,
}

impl Listener {
    fn hear(&mut self, kind: Kind, event: &[u8], call: CallId, inbox: &mut Inbox) {
        let Self { dialect, text, room, most, told, .. } = self;
        let (blanks, ended) = (told.usage.blanks, told.ended);
        let answers = match kind {
            Kind::Error => told.fail(if event.is_empty() { b"an error event" } else { event }),
            Kind::Packed if *dialect == Dialect::Triton => {
                told.hear(*dialect, false, &inflate(event, *most), *room)
            }
            _ => told.hear(*dialect, *text, event, *room),
        };
        match told.usage.blanks > blanks {
            true if self.answered => {
                told.usage.last_blank = inbox.now;
                inbox.blanks.push((call, inbox.now));
            }
            true => told.usage.blanks = 0,
            false => {}
        }
        if told.ended && !ended {
            told.usage.ended_at = inbox.now;
        }
        if answers && told.error.is_none() {
            self.answered = true;
            inbox.events.push((call, inbox.now));
        }
    }
}

impl Body {
    pub fn new(head: Head, plan: &Plan) -> Self {
        let keep = if head.succeeded() { plan.kept_reply_bytes } else { MESSAGE_BYTES };
        let events = plan.stream.filter(|_| head.succeeded()).map(|rules| {
            let (dialect, most) = (rules.dialect, rules.max_event_bytes);
            let text = head.media != Media::Messages;
            let told = Told::default();
            Box::new(Events {
                rules,
                framer: Framer::new(head.media, most),
                gzip: (head.coding != Coding::Plain).then(Inflater::default),
                listener: Listener { dialect, text, room: keep, most, told, answered: false },
            })
        });
        // Where the events are understood, their words are kept in place of their bytes.
        let worded = events.as_ref().is_some_and(|it| it.rules.dialect.has_words());
        Self {
            head,
            kept: Vec::new(),
            received: 0,
            length: 0,
            keep: if worded { 0 } else { keep },
            events,
        }
    }

    pub fn push(
        &mut self,
        data: &[u8],
        call: CallId,
        inbox: &mut Inbox,
        plan: &Plan,
    ) -> Result<(), Failure> {
        let room = self.keep.saturating_sub(self.kept.len());
        self.count(data.len(), plan)?;
        self.kept.extend_from_slice(&data[..data.len().min(room)]);
        let Some(events) = &mut self.events else { return Ok(()) };
        let Events { framer, gzip, listener, .. } = &mut **events;
        let mut sink = |kind, event: &[u8]| listener.hear(kind, event, call, inbox);
        let Some(gzip) = gzip else { return framer.push(data, &mut sink) };
        for piece in data.chunks(PACKED_PIECE) {
            let plain = gzip.push(piece).map_err(|_| {
                Failure::protocol("the stream is compressed, but with neither gzip nor deflate")
            })?;
            self.length += plain.len();
            if self.length > plan.max_reply_bytes {
                return Err(Failure::reply_too_large(plan.max_reply_bytes));
            }
            if !plain.is_empty() {
                framer.push(&plain, &mut sink)?;
            }
        }
        Ok(())
    }

    fn count(&mut self, size: usize, plan: &Plan) -> Result<(), Failure> {
        (self.received, self.length) = (self.received + size, self.length + size);
        // ghz's limit, like gRPC's, is on each message.
        let limited = self.events.as_ref().is_none_or(|it| it.rules.dialect != Dialect::Bare);
        if limited && self.length > plan.max_reply_bytes {
            return Err(Failure::reply_too_large(plan.max_reply_bytes));
        }
        Ok(())
    }

    /// The transport has ended the reply in good order.
    pub fn finish(self, call: CallId, inbox: &mut Inbox) -> Outcome {
        let Self { head, kept, events, .. } = self;
        if !head.succeeded() {
            let packed = head.coding == Coding::Deflated;
            let words = if packed { inflate(&kept, MESSAGE_BYTES) } else { kept };
            let words = String::from_utf8_lossy(&words);
            return Outcome::Failed(Failure::new(Code::Http(head.status), words));
        }
        let Some(events) = events else {
            let streamed = matches!(head.media, Media::Sse | Media::Lines);
            return Outcome::Reply(Answer {
                body: kept,
                coding: head.coding,
                streamed,
                told: None,
            });
        };
        let Events { rules: Streaming { dialect, .. }, mut framer, mut listener, gzip } = *events;
        let whole = framer.finish(&mut |kind, event| listener.hear(kind, event, call, inbox));
        let whole = whole && gzip.is_none_or(Inflater::finish);
        let Listener { mut told, answered, .. } = listener;
        let (code, message) = match told.error.take() {
            Some(error) => (Code::StreamError, error),
            None if !(whole || told.ended && dialect.has_words()) => {
                (Code::Truncated, "the stream ended inside an event".into())
            }
            None if !told.ended && dialect.has_words() => {
                (Code::Truncated, format!("the stream ended without {}", dialect.end_marker()))
            }
            None if !answered && dialect != Dialect::Bare => {
                (Code::StreamError, "the stream ended with an empty answer".into())
            }
            None => {
                let (body, coding) = match dialect.has_words() {
                    true => (told.as_json(), Coding::Plain),
                    false => (kept, head.coding),
                };
                let told = Some(Box::new(told));
                return Outcome::Reply(Answer { body, coding, streamed: false, told });
            }
        };
        Outcome::Failed(Failure::new(code, message))
    }

    /// The transport has lost the reply, or reset it.
    pub fn lost(self, cause: Failure) -> Outcome {
        let cut = matches!(cause.code, Code::Disconnected | Code::Reset);
        Outcome::Failed(match self.events.map(|it| (it.rules.dialect, it.listener.told.error)) {
            Some((_, Some(error))) => Failure::new(Code::StreamError, error),
            Some((dialect, None)) if cut && dialect != Dialect::Bare => {
                Failure::new(Code::Truncated, cause.message)
            }
            _ => cause,
        })
    }
}
