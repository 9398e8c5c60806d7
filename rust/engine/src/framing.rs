//! Cuts a reply's bytes into events, wherever the reads have split them.

use std::mem::take;

use crate::failure::{Code, Failure};

/// What a reply's `Content-Type` says of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Media {
    Sse,
    Lines,
    Json,
    /// gRPC's length-prefixed messages.
    Messages,
    #[default]
    Other,
}

impl Media {
    pub fn named(value: &[u8]) -> Self {
        let name = value.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
        const LINES: [&str; 6] = [
            "application/x-ndjson",
            "application/ndjson",
            "application/jsonl",
            "application/jsonlines",
            "application/x-jsonlines",
            "application/stream+json",
        ];
        match () {
            () if is("application/json") => Self::Json,
            () if is("text/event-stream") => Self::Sse,
            () if LINES.into_iter().any(is) => Self::Lines,
            () => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Data,
    /// An SSE event named `error`.
    Error,
    /// A gRPC message whose prefix says that it is compressed.
    Packed,
}

pub type Sink<'a> = &'a mut dyn FnMut(Kind, &[u8]);

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// Until the first bytes show: many servers stream under a general type, or none.
    Unknown,
    Sse,
    /// JSON values, each ending with its last bracket: one a line, or one over many lines.
    Values,
    Messages,
    /// Text with no framing, where each piece that arrives is an event.
    Pieces,
}

const BOM: &[u8] = b"\xef\xbb\xbf";
const SSE_STARTS: [&[u8]; 6] = [b"data:", b"event:", b"id:", b"retry:", b"error:", b":"];

pub struct Framer {
    media: Media,
    cut: Cut,
    most: usize,
    /// The unfinished line, value or message.
    held: Vec<u8>,
    sse: Sse,
    json: Nesting,
}

#[derive(Default)]
struct Sse {
    data: Vec<u8>,
    error: bool,
    heartbeat: bool,
    after_cr: bool,
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
}

impl Framer {
    pub fn new(media: Media, most: usize) -> Self {
        let cut = if media == Media::Messages { Cut::Messages } else { Cut::Unknown };
        Self { media, cut, most, held: Vec::new(), sse: Sse::default(), json: Nesting::default() }
    }

    pub fn push(&mut self, data: &[u8], sink: Sink) -> Result<(), Failure> {
        match self.cut {
            Cut::Unknown => {
                self.hold(&data[..data.len().min(1)])?;
                if let Some(cut) = self.recognised() {
                    self.cut = cut;
                    let start = [&take(&mut self.held), &data[1..]].concat();
                    return self.push(start.strip_prefix(BOM).unwrap_or(&start), sink);
                }
                // Blank lines say nothing, and would otherwise each take a turn here.
                if self.held.trim_ascii().is_empty() {
                    self.held.clear();
                    let rest = data.trim_ascii_start();
                    return if rest.is_empty() { Ok(()) } else { self.push(rest, sink) };
                }
                if data.len() > 1 { self.push(&data[1..], sink) } else { Ok(()) }
            }
            Cut::Sse => self.lines(data, sink),
            Cut::Values => self.values(data, sink),
            Cut::Messages => self.messages(data, sink),
            Cut::Pieces => {
                sink(Kind::Data, data);
                Ok(())
            }
        }
    }

    fn recognised(&self) -> Option<Cut> {
        let start = self.held.strip_prefix(BOM).unwrap_or(&self.held);
        if BOM.starts_with(&self.held) || self.held.trim_ascii().is_empty() {
            return None;
        }
        match self.media {
            Media::Lines => Some(Cut::Values),
            _ if start.starts_with(b"{") => match start[1..].trim_ascii() {
                [] if start.len() < 16 => None,
                [] | [b'"' | b'}'] => Some(Cut::Values),
                _ => Some(if self.media == Media::Sse { Cut::Sse } else { Cut::Pieces }),
            },
            Media::Sse => Some(Cut::Sse),
            _ if SSE_STARTS.iter().any(|field| start.starts_with(field)) => Some(Cut::Sse),
            _ if SSE_STARTS.iter().any(|field| field.starts_with(start)) => None,
            _ => Some(Cut::Pieces),
        }
    }

    /// At the reply's end. Says whether that came between two events.
    pub fn finish(&mut self, sink: Sink) -> bool {
        let held = take(&mut self.held);
        match self.cut {
            Cut::Messages => held.is_empty(),
            Cut::Sse => {
                // An unfinished event is dropped, but nothing is lost with the end marker.
                self.field(&held);
                if self.sse.error {
                    sink(Kind::Error, self.sse.data.trim_ascii());
                }
                matches!(self.sse.data.trim_ascii(), b"" | b"[DONE]")
            }
            _ if self.json.depth > 0 || self.json.quoted => false,
            _ => {
                if !held.trim_ascii().is_empty() {
                    sink(Kind::Data, &held);
                }
                true
            }
        }
    }

    fn hold(&mut self, data: &[u8]) -> Result<(), Failure> {
        self.check(self.held.len() + self.sse.data.len() + data.len())?;
        self.held.extend_from_slice(data);
        Ok(())
    }

    fn check(&self, size: usize) -> Result<(), Failure> {
        if size <= self.most {
            return Ok(());
        }
        let message = format!("an event passed servemark's own limit of {} bytes", self.most);
        Err(Failure::new(Code::ReplyTooLarge, message))
    }

    fn lines(&mut self, mut data: &[u8], sink: Sink) -> Result<(), Failure> {
        while !data.is_empty() {
            if take(&mut self.sse.after_cr) && data[0] == b'\n' {
                data = &data[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', data) else { return self.hold(data) };
            self.hold(&data[..end])?;
            (self.sse.after_cr, data) = (data[end] == b'\r', &data[end + 1..]);
            let mut line = take(&mut self.held);
            if line.is_empty() {
                self.dispatch(sink);
            } else {
                self.field(&line);
            }
            line.clear();
            self.held = line;
        }
        Ok(())
    }

    fn field(&mut self, line: &[u8]) {
        let (name, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.strip_prefix(b": ").or(value.strip_prefix(b":")).unwrap_or(value);
        match name {
            // Some builds of llama.cpp send a field named `error` in place of the data.
            b"data" | b"error" => {
                self.sse.error |= name == b"error";
                self.sse.data.extend_from_slice(value);
                self.sse.data.push(b'\n');
            }
            b"event" => {
                self.sse.error = value == b"error";
                self.sse.heartbeat = matches!(value, b"ping" | b"heartbeat" | b"keepalive");
            }
            _ => {}
        }
    }

    fn dispatch(&mut self, sink: Sink) {
        let Sse { data, error, heartbeat, .. } = &mut self.sse;
        match (take(error), take(heartbeat), data.pop()) {
            (true, ..) => sink(Kind::Error, data),
            (false, false, Some(_)) => sink(Kind::Data, data),
            _ => {}
        }
        data.clear();
    }

    fn values(&mut self, data: &[u8], sink: Sink) -> Result<(), Failure> {
        let mut start = 0;
        for (at, &byte) in data.iter().enumerate() {
            let Nesting { depth, quoted, escaped } = &mut self.json;
            let mut ends = false;
            match byte {
                // No string holds a line break, so a damaged line ends here.
                b'\n' if *quoted || *depth == 0 || self.media == Media::Lines => {
                    (self.json, ends) = (Nesting::default(), true)
                }
                _ if take(escaped) => {}
                b'\\' => *escaped = *quoted,
                b'"' => *quoted = !*quoted,
                _ if *quoted => {}
                b'{' | b'[' => *depth += 1,
                b'}' | b']' => (ends, *depth) = (*depth == 1, depth.saturating_sub(1)),
                _ => {}
            }
            if ends {
                self.hold(&data[start..=at])?;
                if !self.held.trim_ascii().is_empty() {
                    sink(Kind::Data, self.held.trim_ascii());
                }
                self.held.clear();
                start = at + 1;
            }
        }
        self.hold(&data[start..])
    }

    fn messages(&mut self, mut data: &[u8], sink: Sink) -> Result<(), Failure> {
        loop {
            let stated =
                self.held.first_chunk::<5>().map(|&[_, length @ ..]| u32::from_be_bytes(length));
            let whole = 5 + stated.unwrap_or(0) as usize;
            self.check(whole - 5)?;
            if stated.is_some() && self.held.len() == whole {
                sink(if self.held[0] == 0 { Kind::Data } else { Kind::Packed }, &self.held[5..]);
                self.held.clear();
            } else if data.is_empty() {
                return Ok(());
            } else {
                let (now, later) = data.split_at(data.len().min(whole - self.held.len()));
                self.held.extend_from_slice(now);
                data = later;
            }
        }
    }
}
